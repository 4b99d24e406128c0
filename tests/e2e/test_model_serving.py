"""Models under load: batches, threads, memory, deadlines and reloads."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
from photo_support import ModelServer, brightness_model, encoded, grey, save_model
from rpc import SERVICE, Rpc, message
from support import await_true, refusal

MEANS = """
model (float[{batch}, 3, 4, 4] x)
    => (float[{batch}, 1, 1, 1] mean, float[{batch}, 3, 4, 4] twice) {{
    mean = ReduceMean<axes = [1, 2, 3]>(x)
    twice = Add(x, x)
}}
"""
# It multiplies matrices `count` times.
BUSY = """
model (int64[b, 1] count) => (float[b, 1] out) {
    size = Constant<value = int64[2] {512, 512}>()
    start = ConstantOfShape(size)
    always = Constant<value = bool {1}>()
    times = Squeeze(count)
    last = Loop(times, always, start) <body = step (int64 i, bool on, float[512, 512] a)
        => (bool more, float[512, 512] c) {
        more = Identity(on)
        c = MatMul(a, a)
    }>
    out = ReduceMax(last)
}
"""
# Joining parts of unequal lengths makes ONNX Runtime upload a table of them in each run.
JOINED = """
model (float[b, 5] x) => (float[b, 11] out) {
    most = ReduceMax<axes = [1]>(x)
    twice = Add(x, x)
    out = Concat<axis = 1>(x, most, twice)
}
"""
# The host has to learn how many of its values are not zero.
COUNTED = """
model (float[1, 5] x) => (float[1, 1] out) {
    places = NonZero(x)
    count = Shape<start = 1>(places)
    flat = Flatten(count)
    out = Cast<to = 1>(flat)
}
"""
NO_HEAD = "head: none"
ENDLESS = """program {steps {
    op {run_model {model: "busy" inputs {tensor {dtype: D_TYPE_I64 shape: [1, 1]}}}}
    outputs {name: "out" fetch: true}
}}"""


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_no_batch_is_stale_after_another(tmp_path, device, batch):
    path = save_model(tmp_path / "means.onnx", MEANS.format(batch=batch), NO_HEAD)
    with ModelServer(tmp_path, "--model", path, device=device) as server:
        for count in (10, 2, 10, 0, 1, 23):
            x = np.random.default_rng(count).random((count, 3, 4, 4), np.float32)
            mean, twice = server.client.run_model([x], model="means", out=["mean", "twice"])
            np.testing.assert_allclose(mean.numpy().ravel(), x.mean((1, 2, 3)), rtol=1e-5)
            assert np.array_equal(twice.numpy(), 2 * x)
        with pytest.raises(
            tensord.InvalidArgumentError, match=r"'x': expected f32 \[-1, 3, 4, 4\]"
        ):
            server.client.run_model([x[:, :2]], model="means")
        with pytest.raises(tensord.InvalidArgumentError, match="which has no head"):
            server.client.detect_photos(grey(0))


def test_a_gpu_replays_a_model_as_a_graph_only_if_that_is_safe(tmp_path, gpu):
    joined = save_model(tmp_path / "joined.onnx", JOINED, NO_HEAD)
    counted = save_model(tmp_path / "counted.onnx", COUNTED, NO_HEAD)
    for flags, expected in (([], "up to 32, as CUDA graphs"), (["--no-graphs"], "without CUDA")):
        with ModelServer(
            tmp_path, "--model", joined, "--model", counted, *flags, device=gpu
        ) as server:
            runtimes = {one["name"]: one["runtime"] for one in server.json("models")["models"]}
            assert expected in runtimes["joined"]
            assert "without CUDA graphs" in runtimes["counted"]

            def call(count, client=server.client):
                x = np.random.default_rng(count).normal(size=(count, 5)).astype(np.float32)
                (out,) = client.run_model([x], model="joined")
                assert np.array_equal(out.numpy(), np.hstack([x, x.max(1, keepdims=True), 2 * x]))
                (out,) = client.run_model([np.maximum(x[:1], 0)], model="counted")
                assert out.numpy().item() == (x[0] > 0).sum()

            with ThreadPoolExecutor(8) as pool:
                list(pool.map(call, range(1, 100)))


def test_the_three_ops_make_a_program(tmp_path, device):
    with ModelServer(
        tmp_path, "--model", brightness_model(tmp_path / "m.onnx"), device=device
    ) as server:
        program = tensord.Program()
        image = program.decode_image(program.input("file"))
        batch = program.resize_images([image], size=(16, 16), deviation=255)
        (head,) = program.run_model([batch], model="m")
        program.fetch(head=head)
        server.client.register("light", program)
        got = server.client.run("light", file=np.frombuffer(encoded(grey(51)), np.uint8))
        np.testing.assert_allclose(got["head"], [[[2, 4, 10, 12, 0.2, 0]]], rtol=1e-5)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_each_caller_gets_its_own_answer(tmp_path, device, batch):
    """Photos of all sizes share batches, and a damaged one spoils none."""
    flags = [
        "--model",
        brightness_model(tmp_path / "m.onnx", batch),
        "--max-batch=8",
        "--threads=1",
    ]
    with ModelServer(tmp_path, *flags, device=device) as server:

        def call(number):
            level, side = number % 250 + 1, 16 * (1 + number % 40)
            file = encoded(grey(level, side, 320))
            photo = [file, file[:-30], grey(level, side, 320), file, file][number % 5]
            (found,) = server.client.try_detect_photos(photo)
            if number % 5 == 1:
                assert "damaged" in found.message
            else:
                assert found.scores.item() == pytest.approx(level / 255, rel=1e-4)
                assert found.boxes[0] == pytest.approx([side / 8, 80, side * 5 / 8, 240])

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(call, range(600)))


def test_the_photos_of_a_call_are_batched(tmp_path, device):
    flags = ["--model", brightness_model(tmp_path / "m.onnx"), "--max-batch=8"]
    with ModelServer(tmp_path, *flags, "--metrics-listen=127.0.0.1:0", device=device) as server:
        files = [
            encoded(grey(level, 16 * level, 64), kind, lossless=True)
            for level, kind in enumerate(["png", "webp"] * 4, 1)
        ]
        for photos in (files, [grey(level) for level in range(1, 9)]):
            before = server.metrics()["tensord_batch_size_sum"]
            found = server.client.detect_photos(photos)
            np.testing.assert_allclose(
                [one.scores.item() * 255 for one in found], range(1, 9), 1e-4
            )
            assert server.metrics()["tensord_batch_size_sum"] - before == 8 * 8
        files[3] = files[3][:-4]
        found = server.client.try_detect_photos(files)
        assert [isinstance(one, tensord.Error) for one in found] == [i == 3 for i in range(8)]
        assert [one.boxes[0, 0] for one in found[4:]] == pytest.approx([10, 12, 14, 16])
        metrics = server.metrics()
        assert metrics['tensord_photos_total{code="OK",model="m"}'] == 23
        assert metrics['tensord_photos_total{code="INVALID_ARGUMENT",model="m"}'] == 1
        for stage in ("decode", "resize", "model", "postprocess"):
            assert metrics[f'tensord_photo_stage_seconds_sum{{model="m",stage="{stage}"}}'] > 0


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("threads", [1, 2])
def test_four_models_keep_to_the_threads_and_leave_them_idle(tmp_path, threads):
    path = save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD)
    with ModelServer(
        tmp_path, f"--threads={threads}", *[f"--model={i}={path}" for i in range(4)]
    ) as server:
        start, before = time.monotonic(), cpu_seconds(server)
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda name: server.client.run_model([np.int64([[60]])], model=name), "0123"
                )
            )
        busy = cpu_seconds(server)
        assert busy - before < 1.2 * threads * (time.monotonic() - start)
        time.sleep(1)
        assert cpu_seconds(server) - busy < 0.1


def test_instances_of_a_model_run_side_by_side(tmp_path):
    busy = save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD)
    flags = ["--model", busy, "--model", brightness_model(tmp_path / "m.onnx"), "--threads=2"]
    assert "at most 2, which is the number of threads" in refusal(
        tmp_path, *flags, "--model-instances=3"
    )
    with ModelServer(tmp_path, *flags) as server:
        alone = server.json("models")["models"][0]["memory_bytes"]
    with ModelServer(tmp_path, *flags, "--model-instances=2") as server:
        assert server.json("models")["models"][0]["memory_bytes"] == 2 * alone
        before = cpu_seconds(server)
        with Rpc(server) as rpc:
            request = message("RunRequest", ENDLESS)
            request.program.steps[0].op.run_model.inputs[0].tensor.data = np.int64(
                1 << 40
            ).tobytes()
            call = rpc.channel.unary_unary(f"{SERVICE}/Run").future(request.SerializeToString())
            await_true(lambda: cpu_seconds(server) > before + 0.2)

            def score_of(level):
                return server.client.detect_photos(grey(level), "m")[0].scores.item() * 255

            with ThreadPoolExecutor(8) as pool:
                assert list(pool.map(score_of, range(1, 99))) == pytest.approx(range(1, 99), 1e-4)
            assert call.cancel()


@pytest.mark.parametrize("instances", [1, 2])
def test_a_deadline_stops_a_run_and_those_that_wait_for_it(tmp_path, instances):
    flags = ["--model", save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD), "--threads=2"]
    with ModelServer(tmp_path, *flags, f"--model-instances={instances}") as server:

        def endless(timeout):
            with (
                tensord.Client(server.address, timeout=timeout) as client,
                pytest.raises(tensord.DeadlineExceededError),
            ):
                client.run_model([np.int64([[1 << 40]])], model="busy")

        with ThreadPoolExecutor() as pool:
            list(pool.map(endless, [0.6, 0.2, 0.4]))
        assert server.client.run_model([np.int64([[1]])], model="busy")[0].numpy() == 0


def test_models_and_photos_count_against_the_memory_limit(tmp_path):
    busy = save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD)
    assert "out of memory" in refusal(tmp_path, "--model", busy, "--memory-limit=512KiB")
    with ModelServer(
        tmp_path, "--model", brightness_model(tmp_path / "m.onnx"), "--memory-limit=16MiB"
    ) as server:
        held = server.client.info().memory_used_bytes
        assert held == server.json("models")["models"][0]["memory_bytes"] > 0
        huge, small = server.client.try_detect_photos([encoded(grey(9, 3000, 3000)), grey(9)])
        assert isinstance(huge, tensord.ResourceExhaustedError)
        assert len(small) == 1
        server.ok("models", "--reload")
        assert server.client.info().memory_used_bytes == held


def test_a_reload_drops_no_request(tmp_path, device):
    path = brightness_model(tmp_path / "m.onnx")
    with ModelServer(tmp_path, "--model", path, "--max-batch=4", device=device) as server:
        done = threading.Event()

        def keep_calling(_):
            seen = set()
            while not done.is_set():
                (found,) = server.client.detect_photos(encoded(grey(255)))
                seen.add((round(found.scores.item(), 3), found.labels[0]))
            return seen

        with ThreadPoolExecutor(8) as pool:
            callers = pool.map(keep_calling, range(8))
            try:
                for gain, label in [(0.5, "dim"), (1, "light")] * 4:
                    settings = path.with_suffix(".tensord.yaml").read_text().rpartition("[")[0]
                    brightness_model(path, gain=gain, settings=f"{settings}[{label}]")
                    server.ok("models", "--reload")
                    assert server.score(grey(255)) == pytest.approx(gain, rel=1e-4)
            finally:
                done.set()
            assert set().union(*callers) <= {(1, "light"), (0.5, "dim")}

        path.write_bytes(path.read_bytes()[:50])
        assert "m.onnx" in server.run("models", "--reload").stderr
        assert server.score(grey(255)) == pytest.approx(1, rel=1e-4)
    assert "keeps its old version" in server.log


def test_a_repository_is_read_again_at_sighup(tmp_path):
    folder = tmp_path / "repository"
    brightness_model(folder / "a.onnx")
    brightness_model(folder / "b" / "model.onnx")
    brightness_model(folder / ".hidden.onnx")
    brightness_model(folder / "unknown.onnx", settings=None)
    with ModelServer(tmp_path, "--repository", folder) as server:
        assert server.client.models() == ["a", "b"]
        with pytest.raises(tensord.Error, match=r"could not be loaded.*does not say"):
            server.client.detect_photos(grey(1), "unknown")
        with pytest.raises(tensord.NotFoundError, match="got none"):
            server.client.detect_photos(grey(1))
        (folder / "a.onnx").unlink()
        brightness_model(folder / "unknown.onnx")
        server.process.send_signal(signal.SIGHUP)
        await_true(lambda: server.client.models() == ["b", "unknown"])
    assert "'unknown' is not served" in server.log


def test_the_runtime_is_needed_only_for_a_model(tmp_path):
    path, missing = brightness_model(tmp_path / "m.onnx"), f"--onnx-runtime={tmp_path}/none.so"
    with (
        ModelServer(tmp_path, missing) as server,
        pytest.raises(tensord.NotFoundError, match="--model"),
    ):
        server.client.detect_photos(grey(1))
    assert "scripts/install-onnx-runtime" in refusal(tmp_path, missing, "--model", path)
    assert "several" in refusal(tmp_path, "--model", path, "--model", path)
    assert "nonsense" in refusal(tmp_path, "--model", path, "--model-provider=nonsense")
    assert "no options" in refusal(tmp_path, "--model", path, "--model-provider-option=a=b")
    assert "KEY=VALUE" in refusal(tmp_path, "--model-provider-option=a")


def test_nodes_that_a_provider_leaves_to_the_cpu_are_reported(tmp_path):
    """Every build of ONNX Runtime has this provider, which takes none of these nodes."""
    with ModelServer(
        tmp_path, "--model", brightness_model(tmp_path / "m.onnx"), "--model-provider=AZURE"
    ) as server:
        assert any("ReduceMean" in node for node in server.json("models")["models"][0]["cpu_nodes"])
    assert "of its nodes on the CPU" in server.log
