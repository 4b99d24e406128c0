"""Stopping, running out of memory, losing the GPU, and limits."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from rpc import HEALTH, NOT_SERVING, SERVICE, SERVING, Rpc, message
from support import BIN, Server, await_true, sparse_head


def start_put(rpc, name, size):
    call, sent = rpc.open("Put")
    text = f"info {{name: '{name}' dtype: D_TYPE_U8 shape: {size}}} chunk: 'a'"
    sent.put(message("PutRequest", text).SerializeToString())
    await_true(lambda: rpc.call("ServerInfo").memory_used_bytes > 0)
    return call, sent


def test_sigterm_fails_readiness_and_finishes_what_is_in_flight(tmp_path):
    with (
        Server(tmp_path, "--device=cpu", "--drain-delay=1h", "--drain-timeout=1h") as server,
        Rpc(server) as rpc,
        triton.InferenceServerClient(server.address) as stock,
    ):
        watch = rpc.channel.unary_stream(f"{HEALTH}/Watch")(b"")
        assert next(watch) == SERVING
        upload, chunks = start_put(rpc, "late", 2)
        stream, jobs = rpc.open("Stream")

        server.process.terminate()
        assert next(watch) == NOT_SERVING
        assert "is not serving" in server.error("health")
        assert stock.is_server_live()
        assert not stock.is_server_ready()
        assert not stock.is_model_ready("nms")
        assert server.json("nms", np.float32([[0, 0, 1, 1]]), np.float32([1]))["keep"] == [0]

        server.process.terminate()  # A second signal ends the delay.
        with pytest.raises(grpc.RpcError, match="the server is stopping"):
            next(stream)
        jobs.put(None)
        assert "UNAVAILABLE" in server.error("status")
        chunks.put(message("PutRequest", "chunk: 'b'").SerializeToString())
        chunks.put(None)
        assert message("PutResponse").FromString(next(upload)).info.name == "late"
        assert server.stop(None) == 0


def test_a_call_that_outlasts_the_drain_is_ended(tmp_path):
    with Server(tmp_path, "--device=cpu", "--drain-timeout=200ms") as server, Rpc(server) as rpc:
        upload, chunks = start_put(rpc, "never", 2)
        assert server.stop() == 0
        assert upload.code() == grpc.StatusCode.UNAVAILABLE
        chunks.put(None)


@pytest.mark.parametrize("size", [1, 1000], ids=["whole", "part"])
def test_a_cancelled_upload_leaves_nothing(tmp_path, device, size):
    with Server(tmp_path, "--device", device) as server, Rpc(server) as rpc:
        upload, chunks = start_put(rpc, "broken", size)
        upload.cancel()
        await_true(lambda: rpc.call("ServerInfo").memory_used_bytes == 0)
        assert not rpc.call("List").tensors
        chunks.put(None)


def test_a_tensor_that_changes_under_a_request_is_the_old_or_the_new(tmp_path, device):
    size, done = 700_000, threading.Event()
    with (
        Server(tmp_path, "--device", device) as server,
        tensord.Client(server.address) as client,
        ThreadPoolExecutor() as threads,
    ):

        def read(how, seen):
            while not done.is_set():
                try:
                    values = how()
                except tensord.NotFoundError:
                    continue
                assert len(values) == size
                assert values.min() == values.max()
                seen.add(int(values[0]))

        def write():
            for number in range(60):  # Without a pause, so that one read can span several writes.
                client.put(np.full(size, number, np.int32), "x")
                if number % 4 == 0:
                    client.delete("x")
            failed = any(reader.done() for reader in readers)
            return failed or all(len(seen) > 1 for seen in sightings)

        sort = tensord.Program()
        sort.fetch(y=sort.input("x").sort()[0])
        ways = (lambda: client.get("x"), lambda: client.run(sort, x="x")["y"])
        sightings = (set(), set())
        readers = [threads.submit(read, *pair) for pair in zip(ways, sightings, strict=True)]
        try:
            await_true(write)  # A reader's first call can outlast any fixed number of writes.
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_the_server_goes_on_when_the_device_itself_runs_out(tmp_path, device):
    with (
        Server(
            tmp_path,
            "--device",
            device,
            "--memory-limit=1000TB",
            env={"ASAN_OPTIONS": "allocator_may_return_null=1"},
        ) as server,
        tensord.Client(server.address) as client,
    ):
        kept = client.put([1.0, 2])
        for _ in range(3):
            with pytest.raises(tensord.ResourceExhaustedError, match="out of memory"):
                kept.tile(repeats=1 << 45)
            assert (kept + 1).numpy().tolist() == [2, 3]
        server.ok("health")


def test_a_real_gpu_fault_fails_health_and_ends_the_process(tmp_path, gpu):
    head = sparse_head((1, 14, 3000), 1000)
    with (
        Server(tmp_path, "--device=cuda", env={"LD_PRELOAD": BIN / "libgpu_fault.so"}) as server,
        Rpc(server) as rpc,
        tensord.Client(server.address) as client,
    ):
        check = rpc.channel.unary_unary(f"{HEALTH}/Check")
        assert len(client.detect(head, "yolov8")[0]) > 0
        assert check(b"") == SERVING
        server.process.send_signal(signal.SIGUSR1)
        assert b"illegal memory access" in server.process.stderr.readline()
        with pytest.raises(tensord.UnavailableError, match="illegal memory access"):
            client.detect(head, "yolov8")
        assert check(b"") == NOT_SERVING
        assert server.stop(None) == 70
        assert "exiting: CUDA: an illegal memory access" in server.log


def test_a_request_that_meets_a_gpu_fault_is_not_repeated_on_the_replicas(tmp_path, gpu):
    with Server(tmp_path, "--device=cuda", env={"LD_PRELOAD": BIN / "libgpu_fault.so"}) as server:
        server.process.send_signal(signal.SIGUSR1)
        assert b"illegal memory access" in server.process.stderr.readline()
        with (
            tensord.Client(f"replicas:{server.address}") as client,
            pytest.raises(tensord.AbortedError, match="may be the cause"),
        ):
            client.nms([[0, 0, 1, 1]], [1.0])
        assert server.stop(None) == 70


def test_messages_past_their_memory_limit_are_refused(tmp_path):
    with (
        Server(tmp_path, "--device=cpu", "--message-memory-limit=32MiB") as server,
        tensord.Client(server.address) as client,
    ):
        program = tensord.Program()
        program.fetch(y=program.input("x").max())
        baseline = server.resident_bytes()
        with pytest.raises(tensord.ResourceExhaustedError):
            client.run(program, x=np.ones(400 << 20, np.uint8))
        assert server.resident_bytes() - baseline < 200 << 20
        assert client.run(program, x=np.ones(8 << 20, np.uint8))["y"] == 1
        assert client.put(np.ones(100 << 20, np.uint8)).max().numpy() == 1


def test_calls_past_their_limits_are_refused_and_health_checks_are_not(tmp_path):
    async def main(server):
        own = [("grpc.use_local_subchannel_pool", 1)]
        async with (
            grpc.aio.insecure_channel(server.address, own) as first,
            grpc.aio.insecure_channel(server.address, own) as second,
        ):
            calls = []  # Each waits for its request.
            for channel, count, limit in (
                (first, 12288, "12288 calls can be open on one connection"),
                (second, 4096, "16384 calls can be open"),
            ):
                info = channel.stream_stream(f"{SERVICE}/ServerInfo")
                calls += [info() for _ in range(count + 100)]
                assert await calls[-1].details() == f"at most {limit}"
                assert await channel.unary_unary(f"{HEALTH}/Check")(b"") == SERVING
            await calls[0].write(b"")
            assert message("ServerInfoResponse").FromString(await calls[0].read()).backend == "cpu"
            for call in calls:
                call.cancel()

    with Server(tmp_path, "--device=cpu") as server:
        asyncio.run(main(server))
        await_true(lambda: server.run("status").returncode == 0)


def test_an_idle_server_returns_the_host_memory_of_a_burst(tmp_path):
    with Server(tmp_path, "--device=cpu") as server, tensord.Client(server.address) as client:
        baseline = server.resident_bytes()
        assert client.put(np.ones(1, "u1")).add(np.ones(200 << 20, "u1")).max().numpy() == 2
        client.info()  # It deletes the temporaries.
        await_true(lambda: server.resident_bytes() < baseline + (60 << 20))


def test_a_call_without_a_request_is_refused(cpu_server):
    with Rpc(cpu_server) as rpc:
        for method, cause in (
            ("Detect", "a request"),
            ("Get", "a request"),
            ("Put", "first message"),
        ):
            with pytest.raises(grpc.RpcError, match=f"{cause}, got none"):
                list(rpc.channel.stream_stream(f"{SERVICE}/{method}")(iter([])))
        with pytest.raises(grpc.RpcError, match="no service is named 'x'"):
            rpc.channel.unary_unary(f"{HEALTH}/Check")(b"\x0a\x01x")
