import threading

import numpy as np
import pytest
from cases import RANDOM, assert_matches, sample
from rpc import F16, F32, I32, I64, U8, Rpc, message, step
from support import PROGRAMS, Server

SCALE = """
inputs { name: "x" dtype: D_TYPE_F32 shape: [-1, 2] }
constants { name: "weights" file: "data/weights.npy" }  # Größe
steps {
  op { multiply { a { name: "x" } b { name: "weights" } } }
  outputs { name: "y" fetch: true }
}
"""


@pytest.fixture
def client(server):
    with Rpc(server) as opened:
        yield opened


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "weights.npy", np.float32([2, 3]))
    (tmp_path / "scale.txtpb").write_text(SCALE)
    return tmp_path


def test_names_are_outputs_then_inputs_then_stored_tensors(client):
    client.run([step("fill", "+x", value=1), step("fill", "+y", value=10)])
    program = [step("add", "x", a="x", b="y"), step("add", ">z", a="x", b="x")]
    assert client.run(program)["z"] == 22
    assert client.run(program, x=np.float32(2))["z"] == 24
    assert client.run(program, x="y", y="x")["z"] == 22
    eye = np.eye(2, dtype=F32)
    program = [step("matmul", "w v", a=2 * eye, b=["u", "w"]), step("copy", ">z", input="w")]
    assert_matches(client.run(program, u=eye, w=5 * eye)["z"], 2 * eye)


def test_a_number_as_an_input_takes_the_type_of_each_use(client):
    program = [
        step("add", ">a", a=np.uint8([1]), b="n"),
        step("gather", ">b", input=np.float16([5, 6, 7]), indices="n"),
    ]
    got = client.run(program, n=2)
    assert_matches(got["a"], np.uint8([3]))
    assert_matches(got["b"], np.array(7, F16))


def test_reshape_shares_memory_and_outlives_its_input(server, client):
    x = sample(I32, (300, 1000))
    server.ok("put", "whole", x)
    used = client.call("ServerInfo").memory_used_bytes
    client.run(
        [
            step("reshape", "flat", input="whole", shape=[-1]),
            step("reshape", "+pairs", input="flat", shape=[-1, 2]),
        ]
    )
    server.ok("rm", "whole")
    assert client.call("ServerInfo").memory_used_bytes == used
    assert_matches(server.get("pairs"), x.reshape(-1, 2))
    server.ok("rm", "pairs")
    assert client.call("ServerInfo").memory_used_bytes <= used - x.nbytes


def test_intermediates_share_memory(device, tmp_path):
    program = [step("fill", "x", shape=[4 << 20]), *[step("add", "x", a="x", b=1)] * 50]
    with (
        Server(tmp_path, "--device", device, "--memory-limit", "33MiB") as small,
        Rpc(small) as rpc,
    ):
        assert rpc.run([*program, step("max", ">top", input="x")])["top"] == 50
        assert rpc.call("ServerInfo").memory_used_bytes == 0


def test_the_sort_rpc(server, client):
    server.ok("put", "unsorted", np.int32([3, 9, 3]))
    request = message("SortRequest", 'op { input { name: "unsorted" } descending: true }')
    response = client.call("Sort", request)
    assert np.frombuffer(response.values.data, I32).tolist() == [9, 3, 3]
    assert np.frombuffer(response.indices.data, I64).tolist() == [1, 0, 2]
    request.store_as = "s"
    assert [info.name for info in client.call("Sort", request).stored] == ["s.values", "s.indices"]


def test_register_list_run_and_unregister(server, repository):
    used = server.json("status")["memory_used_bytes"]
    server.ok("register", "scale", repository / "scale.txtpb")
    assert server.ok("programs") == "scale(x) -> y\n"
    x = f"x={server.save(np.float32([[1, 1], [0.5, np.nan]]))}"
    assert server.ok("run", "scale", x) == "y  f32 [2, 2]\n[[2, 3],\n [1, nan]]\n"
    assert server.json("run", "scale", x)["fetched"]["y"]["values"] == [2, 3, 1, None]
    assert server.json("bench", "run", "scale", x, "--duration", "20ms")["errors"] == 0
    for arguments, cause in [
        ([], "inputs: expected 'x', got none"),
        ([x, "z=1"], "expected only those that the program declares, got 'z'"),
        ([x, "weights=1"], "expected names other than the constants'"),
        ([x, x], "expected each input once"),
        (["x"], "expected NAME=OPERAND"),
        (["x=1"], "the input 'x': expected the shape [-1, 2], got []"),
        ([f"x={server.save(np.full((1, 2), 1e39))}"], "expected values that fit f32, got 1e+39"),
    ]:
        assert cause in server.error("run", "scale", *arguments)
    server.ok("unregister", "scale")
    assert server.error("run", "scale", x).startswith("NOT_FOUND: no program is registered")
    assert server.json("status")["memory_used_bytes"] == used


def test_a_repository_is_loaded_at_the_start(device, repository):
    (repository / "windows.PBTXT").write_bytes(SCALE.replace("\n", "\r\n").encode("utf-8-sig"))
    (repository / "._scale.txtpb").write_bytes(b"\0\5\26\7")
    (repository / "README.md").write_text("Not a program.")
    with (
        Server(repository, "--device", device, "--repository", repository) as started,
        Rpc(started) as rpc,
    ):
        assert [one["name"] for one in started.json("programs")["programs"]] == ["scale", "windows"]
        assert rpc.run("windows", x=np.ones((1, 2), F32))["y"].tolist() == [[2, 3]]
    with Server(repository, "--device", device, "--repository", PROGRAMS) as started:
        assert len(started.json("programs")["programs"]) == 3


FILL = "steps { op { fill {} } }"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"steps {\n  op { nothing {} } }", "line 2, column"),
        (FILL.encode("utf-16"), "save the file as UTF-8"),
        (FILL.encode("utf-16-le"), "save the file as UTF-8"),
        (b"", "steps: expected from 1 to 1024, got 0"),
        (FILL.encode() * 1025, "steps: expected from 1 to 1024, got 1025"),
        (b"steps {}", "step 1: op: expected one"),
        (b"constants { name: 'c' file: 'absent.npy' }", "No such file"),
        (b"constants { name: 'c' file: '../c.npy' }", "within the program's folder"),
        (b"constants { name: 'c' values: 1 shape: 2 }" + FILL.encode(), "values: expected 2"),
        (b"constants { name: 'c' } inputs { name: 'c' }" + FILL.encode(), "got 'c' twice"),
    ],
    ids=range(10),
)
def test_a_bad_program_file_stops_the_start(tmp_path, text, cause):
    (tmp_path / "bad.txtpb").write_bytes(text)
    with Server(tmp_path, "--device", "cpu", "--repository", tmp_path) as refused:
        assert refused.process.wait() == 1
        assert "bad" in refused.greeting
        assert cause in refused.greeting


def test_a_request_cannot_name_a_file_of_the_server(client):
    request = message("RunRequest", f"program {{ constants {{ name: 'c' file: 'c.npy' }} {FILL} }}")
    with pytest.raises(Exception, match="file: expected one only in a program file"):
        client.call("Run", request)


CHAIN = [
    step("matmul", "product", a="x", b="weights"),
    step("add", "product", a="product", b="shift"),
    step("reshape", "flat", input="product", shape=[-1]),
    step("sort", ">sorted", input="flat"),
    step("cast", "+whole", input="sorted", dtype=I32),
    step("gather", "picked", input="whole", indices="place"),
    *[step("add", "picked", a="picked", b=1)] * 10,
    step("copy", ">result", input="picked"),
]


def run_chain(rpc, weights, shift=1, rows=40, random=RANDOM):
    """Checks the result on new data, and returns how many steps were replayed."""
    x, place = random.integers(-9, 9, (rows, 8)).astype(F32), random.integers(0, 64, 3)
    response = rpc.send(CHAIN, {"x": x, "shift": shift, "place": place})
    expected = np.sort(x @ weights + shift, None)
    assert response.fetched[0].tensor.data == expected.tobytes()
    assert response.fetched[1].tensor.data == (expected[place] + 10).astype(I32).tobytes()
    return response.replayed_steps


def test_a_repeated_program_follows_every_change(server, client, device):
    for shift, rows in [(1, 40), (2, 40), (2, 41), (1, 40)]:
        weights = RANDOM.integers(-9, 9, (8, 64)).astype(F32)
        server.ok("put", "weights", weights)
        replayed = [run_chain(client, weights, shift, rows) for _ in range(40)]
        assert max(replayed) == (len(CHAIN) if device == "cuda" else 0)
        error = client.error(
            CHAIN, x=np.zeros((rows, 8), F32), shift=shift, place=np.array([0, 9999, 0])
        )
        assert error.startswith("INVALID_ARGUMENT: step 6 (gather): indices")


def test_what_a_repeated_program_stored_outlasts_later_runs(server, client):
    program = [
        step("add", "y", a="x", b=1),
        step("add", "+z", a="y", b="y"),
        step("reshape", "+w", input="x", shape=[1, -1]),
    ]
    for i in range(20):
        client.run(program, x=np.int32([i, 0]))
        client.run(
            [
                step("reshape", "+old_z", input="z", shape=[2]),
                step("reshape", "+old_w", input="w", shape=[2]),
            ]
        )
        client.run(program, x=np.int32([99, 99]))
        got = client.run([step("concat", ">all", inputs=["old_z", "old_w", "z"])])["all"]
        assert got.tolist() == [2 * i + 2, 2, i, 0, 200, 200]


def test_repeated_programs_from_many_clients(server):
    weights = RANDOM.integers(-9, 9, (8, 64)).astype(F32)
    server.ok("put", "weights", weights)
    finished = []

    def call(shift):
        random = np.random.default_rng(shift)
        with Rpc(server) as rpc:
            finished.append([run_chain(rpc, weights, shift, random=random) for _ in range(60)])

    threads = [threading.Thread(target=call, args=[shift]) for shift in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == len(threads)


def test_work_that_no_graph_can_hold_still_repeats(client):
    clip = step("clip_boxes", ">clipped", boxes="moved")
    for side in (4, 9):  # A size for each image is uploaded as the op runs.
        clip.op.clip_boxes.image_size.add(width=side, height=side)
    for shift in range(20):
        got = client.run(
            [step("add", "moved", a="boxes", b=1), clip], boxes=np.full((2, 1, 4), shift, F32)
        )
        assert got["clipped"][:, 0, 0].tolist() == [min(shift + 1, 4), min(shift + 1, 9)]


def test_graphs_can_be_turned_off(device, tmp_path):
    with Server(tmp_path, "--device", device, "--no-graphs") as plain, Rpc(plain) as rpc:
        weights = np.ones((8, 64), F32)
        plain.ok("put", "weights", weights)
        assert not any(run_chain(rpc, weights) for _ in range(30))


def test_a_tensor_past_2_to_the_31_elements(client, gpu):
    rows, columns = 65_539, 32_771
    last = rows * columns - 1
    places = np.array([0, 2**31 - 1, 2**31, 2**31 + 12_345, last])
    got = client.run(
        [
            step("fill_linear", "x", shape=[rows, columns], dtype=U8, coefficients=[7, 1]),
            step("clip", "x", input="x", max=250),
            step("update_slice", "x", input="x", values=253, index=[-1, -1]),
            step("add", "x", a="x", b=1),
            step("argmax", ">place >top", input="x"),
            step("sum", ">total", input="x"),
            step("top_k", "_ >columns", input="x", k=1),
            step("transpose", "turned", input="x"),
            step("slice", ">corner", input="turned", start=[-2, -2]),
            step("reshape", "flat", input="x", shape=[-1]),
            step("gather", ">picked", input="flat", indices=places),
            step("top_k", "_ >best", input="flat", k=2),
            step("cast", "halves", input="flat", dtype=F16),
            step("slice", ">end", input="halves", start=-1),
        ]
    )

    def value(row, column):
        return (
            np.where(row * columns + column == last, 253, np.minimum((7 * row + column) % 256, 250))
            + 1
        )

    row_sums = np.array([value(np.int64(row), np.arange(columns)).sum() for row in range(256)])
    unchanged = min((7 * (rows - 1) + columns - 1) % 256, 250)
    assert got["total"] == row_sums[np.arange(rows) % 256].sum() + 253 - unchanged
    assert (got["place"], got["top"], got["end"].item()) == (last, 254, 254)
    assert got["columns"][[0, -1], 0].tolist() == [250, columns - 1]
    assert got["best"].tolist() == [last, 250]
    assert np.array_equal(got["picked"], value(*np.divmod(places, columns)))
    assert np.array_equal(got["corner"].T, value(*np.mgrid[rows - 2 : rows, columns - 2 : columns]))
