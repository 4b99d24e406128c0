"""The Python package, against a real server."""

import asyncio
import gc
import inspect
import pickle
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import tensord
import torch
from rpc import BF16, PLAIN, POOL, Rpc
from support import ASTRONAUT, DESCRIPTORS, ROOT, await_true, sparse_head
from tensord._results import _rows_by_image

PACKAGE = ROOT / "client" / "python"


@pytest.fixture
def server(sharing):
    return sharing


@pytest.fixture
def client(server):
    with tensord.Client(server.address, timeout=120) as connected:
        yield connected
    assert not server.json("ls", "tmp/")["tensors"]


@pytest.fixture
def head():
    return sparse_head((2, 39, 500), 300)


class OnlyDLPack:
    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def assert_same(found, images):
    assert [len(image) for image in found] == [len(image["detections"]) for image in images]
    assert len(found[0]) > 0
    names = {"boxes": "box", "scores": "score", "classes": "class", "anchors": "anchor"}
    for ours, image in zip(found, images, strict=True):
        for name, key in names.items():
            values = getattr(ours, name)
            assert np.array_equal(
                values, np.array([d[key] for d in image["detections"]], values.dtype)
            )


def test_the_generated_files_and_the_version_are_fresh(client, tmp_path):
    subprocess.run([sys.executable, PACKAGE / "generate.py", DESCRIPTORS, tmp_path], check=True)
    for name in ("_ops.py", "local/ops.py", "descriptors.pb"):
        assert (tmp_path / name).read_bytes() == (PACKAGE / "tensord" / name).read_bytes()
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    assert client.info().version == project["version"]
    compiled = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert compiled | {"description": ""} == project | {"description": ""}


def test_every_op_is_a_method_and_both_clients_have_the_same():
    for op in POOL.FindMessageTypeByName("tensord.v1.Op").fields:
        assert hasattr(tensord.Tensor, op.name) or hasattr(tensord.Program, op.name)
    for pair in (tensord.Client, tensord.AsyncClient), (tensord.Tensor, tensord.AsyncTensor):
        blocking, awaited = ({name for name in dir(kind) if name[0] != "_"} for kind in pair)
        assert blocking == awaited
        for name in blocking:
            first, second = (inspect.signature(getattr(kind, name)) for kind in pair)
            assert list(first.parameters) == list(second.parameters), name
            # Only the frames to track are of another type, since they are awaited.
            for key in first.parameters.keys() - {"frames"}:
                assert first.parameters[key] == second.parameters[key], name


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_arrays_come_back_as_they_went(client, dtype):
    values = np.arange(1_200_000).reshape(4, -1, 3).astype(dtype)
    forms = [values, values.T, values[::-2, 5], values[:0], values[0, 0, 1]]
    forms += [] if dtype == BF16 else [values.astype(dtype.newbyteorder(">"))]
    for form in forms:
        tensor = client.put(form)
        assert tensor.shape == form.shape
        assert tensor.numpy().dtype == dtype
        assert np.array_equal(tensor, form)


def test_dlpack(client):
    values = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    for form in (values, values.T, values[:, 1:, ::-2], values[:0], values > 4):
        assert np.array_equal(client.put(OnlyDLPack(form)), form)
    with pytest.raises(tensord.InvalidArgumentError, match="host memory"):
        client.put(OnlyDLPack(values, device=10))


def test_pytorch_tensors(client, head):
    (ours, _), (expected, _) = (
        client.detect(form, "yolov8") for form in (torch.tensor(head).bfloat16(), head.astype(BF16))
    )
    assert len(ours) > 0
    assert np.array_equal(ours.boxes, expected.boxes)


def test_detect_takes_the_options_of_the_command_line(server, client, head):
    flags = ["--multi-label", "--max-detections=none", "--only-classes=1,4,9", "--pad=3,4"]
    flags += ["--suppression=soft-linear", "--score-threshold=0.1", "--image-size=900x500,700x900"]
    options = {"multi_label": True, "max_detections": "none", "only_classes": np.array([1, 4, 9])}
    options |= {"pad": (3, 4), "scale": 0.5, "suppression": "soft-linear", "score_threshold": 0.1}
    expected = server.json("detect", head, "--head=yolov8", "--scale=0.5", *flags)["images"]
    for form in (head, head.astype(np.float64), client.put(head)):
        sizes = [(900, 500), (700, 900)]
        assert_same(client.detect(form, "yolov8", image_size=sizes, **options), expected)

    real = [ASTRONAUT / "head.npy", ASTRONAUT / "anchors.npy"]
    flags = ["--head=ssd", "--anchors", real[1], "--image-size=512x400"]
    found = client.detect(np.load(real[0]), "ssd", anchors=np.load(real[1]), image_size=(512, 400))
    assert_same(found, server.json("detect", real[0], *flags)["images"])


def test_what_other_heads_add(client, head):
    protos = np.ones((2, 32, 16, 20), np.float32)
    for threshold in (0.25, 2):
        pose, obb, plain = (
            client.detect(head[:, :8], kind, score_threshold=threshold)[0]
            for kind in ("yolo-pose", "yolo-obb", "yolov8")
        )
        assert np.array_equal(pose.keypoints[:, :1, 0].ravel(), head[0, 5, pose.anchors])
        assert np.array_equal(obb.rotated_boxes[:, 0], head[0, 0, obb.anchors])
        assert plain.keypoints.size == plain.masks.size == plain.rotated_boxes.size == 0
        masks = client.detect(head, "yolo-seg", protos=protos, score_threshold=threshold)[0].masks
        assert masks.shape[1:] == (16, 20)
        assert masks.any() == (threshold < 1)
        assert not masks[:, 9:].any()  # No box reaches that low.


def test_nms_on_lists(client):
    boxes = [[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 29, 29], [0, 0, 9, 9]]
    (kept,) = client.nms(boxes, [1, 3, 2, np.nan], classes=[0, 0, 0, 1], iou_threshold=0.5)
    assert (kept.indices.tolist(), kept.invalid, kept.truncated) == ([1, 2], 1, False)


def test_ops_and_operators(client):
    values = np.float32([[3, 1, 2], [5, 6, 4]])
    x = client.put(values)
    assert np.array_equal(
        (1 - x / 2 * values + values) @ values.T, (1 - values**2 / 2 + values) @ values.T
    )
    assert np.array_equal(values.T @ (2 * x), values.T @ (2 * values))
    assert [t.numpy().tolist() for t in x.top_k(k=1)] == [[[3], [6]], [[0], [1]]]
    assert [t.shape for t in x.split(axis=1, sizes=[1, -1])] == [(2, 1), (2, 2)]
    assert [t.shape for t in x.matmul_each([x, values[:1]], transpose_b=True)] == [(2, 2), (2, 1)]
    assert x.sum(axes=0).cast(dtype=np.int8).numpy().tolist() == [8, 7, 6]
    assert x.linear_transform([[1.0, 0, 0]], 1).numpy().tolist() == [[4], [6]]
    assert client.concat([x, values], axis=1).shape == (2, 6)
    assert client.fill(shape=2, dtype="i64", value=2**60 + 1).numpy().tolist() == [2**60 + 1] * 2
    wide = client.arange(stop=32)
    assert [t.dtype for t in wide.quantize(dtype="i8")] == ["i8", "f32"]
    with pytest.raises(tensord.InvalidArgumentError, match="cannot hold q4_0"):
        wide.quantize(dtype="q4_0")[0].numpy()


def test_temporaries_go_with_their_handles_and_named_tensors_stay(server):
    with tensord.Client(server.address) as client:
        kept = client.put([1.0, 4.0]).sqrt(out="roots").exp()
        assert [t.name for t in client.tensors("tmp/")] == [kept.name]
    with tensord.Client(server.address) as client:
        assert not client.tensors("tmp/")
        assert client.tensor("roots").numpy().tolist() == [1, 2]
        client.delete("roots")
        with pytest.raises(tensord.NotFoundError, match="'roots'"):
            client.get("roots")


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda i: (client.put([i, 1]) * 2).sum().numpy(), range(100))
        assert list(sums) == [2 * i + 2 for i in range(100)]


def test_programs(client, head):
    program = tensord.Program()
    scaled = program.input("head", "f32", [-1, 39, 500]) * program.constant("one", [1.0])
    boxes, _, _, anchors, counts, *_ = scaled.detect("yolov8", score_threshold=0.5)
    program.fetch(anchors=anchors, counts=counts, widest=boxes.max(out="widest"))
    client.register("ours", program)
    assert client.programs() == ["ours"]
    expected = client.detect(head, "yolov8", score_threshold=0.5)
    for form in (program, "ours"):
        outputs = client.run(form, head=head)
        assert outputs["counts"].tolist() == [len(image) for image in expected]
        assert np.array_equal(outputs["anchors"][0, : len(expected[0])], expected[0].anchors)
        assert outputs["widest"] == client.get("widest")
    client.unregister("ours")
    with pytest.raises(tensord.InvalidArgumentError, match="already named 'counts'"):
        program.fetch(again=counts)
    with pytest.raises(tensord.InvalidArgumentError, match="output of a step"):
        program.fetch(given=program.input("given"))


def test_a_shared_array_is_not_sent_and_its_region_goes_with_it(server, client, head):
    shared = client.shared_array(head.shape)
    shared[:] = head
    expected = server.json("detect", head, "--head=yolov8")["images"]
    assert_same(client.detect(shared, "yolov8"), expected)
    assert_same(client.detect(shared[1:], "yolov8"), expected[1:])
    assert_same(client.detect(shared[::-1], "yolov8"), expected[::-1])
    assert client._session.op_job("Detect", {"predictions": shared[1:]}).sent.ByteSize() < 100
    with Rpc(server) as rpc:
        assert len(rpc.call("ListRegions").regions) == 1
        del shared
        gc.collect()
        await_true(lambda: not rpc.call("ListRegions").regions)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"head": "yolov9"}, "head: expected one of yolov8, yolov5, .* got 'yolov9'"),
        ({"conf": 0.5}, "conf: there is no such option"),
        ({"image_size": (1, 2, 3)}, "image_size: expected .width, height."),
        ({"max_detections": 0.5}, "max_detections: "),
        ({"predictions": np.zeros(3, np.complex64)}, "predictions: .* got complex64"),
        ({"num_classes": 2}, r"detect: yolov8: .*\[2, 39, 500\]"),
    ],
)
def test_a_bad_argument_is_named(client, head, options, expected):
    with pytest.raises(ValueError, match=f"^INVALID_ARGUMENT: {expected}"):
        client.detect(**{"predictions": head, "head": "yolov8"} | options)


def test_the_arguments_of_put_in_the_wrong_order(client):
    with pytest.raises(tensord.InvalidArgumentError, match="expected a name or None, got ndarray"):
        client.put("name", np.ones(3))


@pytest.mark.parametrize("count", [63, 64, 20_000])
def test_short_and_long_results_are_the_same_kind_of_array(client, count, monkeypatch):
    monkeypatch.setattr(tensord._results, "_rows_by_image", read := Mock(wraps=_rows_by_image))
    boxes = np.arange(4 * count, dtype=np.float32).reshape(count, 4)
    scores = np.linspace(0.5, 0.9, count, dtype=np.float32)
    (kept,) = client.nms(boxes, scores)
    head = np.vstack([boxes[:, :2].T + 1, np.full((2, count), 2), scores]).astype(np.float32)
    (found,) = client.detect(head[None], "yolov8", max_detections=count)
    assert [call.args[0].HasField("raw") for call in read.call_args_list] == [count >= 64] * 2
    backwards = np.arange(count, dtype=np.int32)[::-1]
    for got, expected in (
        (kept.indices, backwards),
        (found.anchors, backwards),
        (found.classes, 0 * backwards),
        (found.scores, scores[::-1]),
        (found.boxes, boxes[::-1]),
    ):
        np.testing.assert_array_equal(got, expected, strict=True)
        assert got.flags.writeable


def test_a_long_result_is_divided_among_images_of_different_lengths(client):
    counts = [70, 0, 3, 100, 0]
    boxes = np.arange(2000, dtype=np.float32).reshape(5, 100, 4)
    scores = np.tile(np.linspace(0.9, 0.5, 100, dtype=np.float32), (5, 1))
    results = client.nms(boxes, scores, counts=np.array(counts), suppression="merge")
    for kept, own, count in zip(results, boxes, counts, strict=True):
        assert kept.indices.tolist() == list(range(count))
        np.testing.assert_array_equal(kept.boxes, own[:count], strict=True)


def test_errors_carry_the_code_and_the_message(client, cpu_server, tmp_path):
    with pytest.raises(tensord.ResourceExhaustedError):
        client.fill(shape=2**45)
    with pytest.raises(tensord.UnavailableError, match="no server is answering"):
        tensord.Client(f"unix:{tmp_path}/absent").info()
    # gRPC rounds a deadline up to the millisecond, which is time enough for a server to answer.
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(tensord.DeadlineExceededError),
    ):
        tensord.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0).info()
    with pytest.raises(tensord.Error) as raised:
        tensord.Client(cpu_server.address).shared_array([1])
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.code == "UNIMPLEMENTED"
    assert error.message.startswith("shared memory is off")


def test_asyncio(server, head):
    expected = server.json("detect", head, "--head=yolov8")["images"]

    async def main():
        async with tensord.AsyncClient(server.address) as client:
            shared = await client.shared_array(head.shape)
            shared[:] = head
            stored = await client.put(head)
            forms = [head, shared, stored] * 4
            for found in await asyncio.gather(*(client.detect(form, "yolov8") for form in forms)):
                assert_same(found, expected)
            _, indices = await (await (stored * 2)).sort()
            assert np.array_equal(await indices.numpy(), np.argsort(head * 2, kind="stable"))
            with pytest.raises(tensord.NotFoundError, match="'absent'"):
                await client.get("absent")
            with pytest.raises(tensord.ResourceExhaustedError):
                await client.fill(shape=2**45)

    asyncio.run(main())
    assert not server.json("ls", "tmp/")["tensors"]


def test_a_stored_input_of_another_type_is_refused(client):
    program = tensord.Program()
    program.fetch(y=program.input("x", "f32").copy())
    with pytest.raises(tensord.InvalidArgumentError, match="expected the type f32, got f64"):
        client.run(program, x=client.put(np.ones(2)))
