"""The wire, shared memory and overload, between real processes."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import grpc
import numpy as np
import pytest
from rpc import HEALTH, SERVICE, SERVING, Rpc, message, set_operand, step, to_array
from support import Server, await_true, sparse_head


@pytest.fixture
def head():
    """A YOLOv8 head in which one anchor in a hundred passes."""
    return sparse_head((1, 14, 3000), 1000)


def copy_request(array):
    request = message("RunRequest")
    request.program.steps.append(step("copy", ">out", input=array))
    return request


def test_large_operands_arrive_whole_wherever_they_are_in_a_request(rpc):
    random = np.random.default_rng(1)
    sizes = [65535, 65536, 65537, 5_000_003, 7]
    parts = [random.integers(256, size=size, dtype=np.uint8) for size in sizes]
    request = message("RunRequest")
    request.program.steps.append(
        step("concat", ">out", inputs=[*parts[:3], "given", parts[4], "c"])
    )
    set_operand(request.inputs["given"], parts[3])
    constant = request.program.constants.add(name="c").tensor
    constant.CopyFrom(request.inputs["given"].tensor)
    joined = to_array(rpc.call("Run", request).fetched[0].tensor)
    assert np.array_equal(joined, np.concatenate([*parts, parts[3]]))


def test_a_registered_program_keeps_a_large_operand(rpc):
    values = np.arange(50_000, dtype=np.int32)
    request = message("RegisterProgramRequest", "name: 'holds'")
    request.program.CopyFrom(copy_request(values).program)
    rpc.call("RegisterProgram", request)
    assert np.array_equal(rpc.run("holds")["out"], values)
    rpc.call("UnregisterProgram", message("UnregisterProgramRequest", "name: 'holds'"))


def test_a_compressed_request_with_unknown_fields_is_read(rpc):
    values = np.arange(50_000, dtype=np.int32)
    unknown = b"\xf8\x07\x05" + b"\xfd\x07abcd" + b"\xfb\x07\x08\x01\xfc\x07"
    answer = rpc.channel.unary_unary(f"{SERVICE}/Run")(
        unknown + copy_request(values).SerializeToString() + unknown,
        compression=grpc.Compression.Gzip,
    )
    fetched = message("RunResponse").FromString(answer).fetched
    assert np.array_equal(to_array(fetched[0].tensor), values)


def test_a_damaged_request_is_refused_or_is_another_valid_one(rpc):
    whole = copy_request(np.zeros(20_000, np.int32)).SerializeToString()
    call = rpc.channel.unary_unary(f"{SERVICE}/Run")
    for cut in (1, 20, 70_000, len(whole) - 1):
        with pytest.raises(grpc.RpcError, match=f"RunRequest, got {cut} bytes that are not one"):
            call(whole[:cut])
    random = np.random.default_rng(2)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(-12, 36)] = random.integers(256)
        try:
            call(bytes(damaged))
        except grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND"), error
    assert call(whole)


def test_a_stream_reports_a_damaged_message_and_goes_on(rpc):
    good = message("StreamRequest", "id: 9")
    good.job.run.CopyFrom(copy_request(np.arange(3)))
    sent = [b"\xff", message("StreamRequest", "timeout_ns: -1").SerializeToString()]
    answers = rpc.channel.stream_stream(f"{SERVICE}/Stream")(
        iter([*sent, good.SerializeToString()])
    )
    damaged, negative, last = (message("StreamResponse").FromString(a) for a in answers)
    assert (damaged.result.code, negative.result.code, last.result.code, last.id) == (3, 3, 0, 9)
    assert "not one" in damaged.result.message
    assert "timeout_ns" in negative.result.message
    assert to_array(last.result.run.fetched[0].tensor).tolist() == [0, 1, 2]


@pytest.mark.parametrize("stream", [[], ["--stream"]], ids=["calls", "stream"])
def test_every_transport_gives_the_answer_of_an_inline_request(sharing, device, head, stream):
    transports = ["inline", "stored", "shm", *["cuda-ipc"] * (device == "cuda")]
    flags = [f"--transport={','.join(transports)}", "--batch=1,3", "--concurrency=1,12", *stream]
    runs = sharing.json("bench", "detect", head, "--head=yolov8", "--duration=30ms", *flags)["runs"]
    settings = [(run["transport"], run["batch"], run["concurrency"]) for run in runs]
    assert settings == [(t, b, c) for t in transports for b in (1, 3) for c in (1, 12)]
    for run in runs:
        assert run["requests"] > 0
        assert run["errors"] == 0
        assert 0 < run["p50_us"] <= run["p99_us"] <= run["p999_us"]
        assert run["server"]["compute_us"] > 0
    with Rpc(sharing) as client:
        assert not client.call("ListRegions").regions
    assert sharing.json("status")["memory_used_bytes"] == 0


def test_filtering_anchors_changes_nothing_in_the_output(server, head):
    whole = server.json("detect", head, "--head=yolov8")["images"]
    assert len(whole[0]["detections"]) > 10
    assert server.json("detect", head, "--head=yolov8", "--filter-anchors")["images"] == whole


def test_shared_memory_is_off_by_default(cpu_server, head):
    error = cpu_server.error("bench", "detect", head, "--head=yolov8", "--transport=shm")
    assert error.startswith(
        "UNIMPLEMENTED: shared memory is off; start tensord with --allow-shared"
    )


def test_a_client_that_is_killed_leaves_nothing(sharing, head):
    command = sharing.command(
        "bench", "detect", head, "--head=yolov8", "--transport=shm", "--duration=30s"
    )
    with Rpc(sharing) as client, subprocess.Popen(command) as victim:
        try:
            await_true(lambda: client.call("ListRegions").regions)
            name = client.call("ListRegions").regions[0].name
            await_true(lambda: not Path("/dev/shm", name).exists())
        finally:
            victim.kill()
        await_true(lambda: not client.call("ListRegions").regions)
    assert sharing.json("status")["memory_used_bytes"] == 0


def test_a_region_that_changes_under_requests_harms_no_other_caller(sharing, head):
    memory = SharedMemory(create=True, size=head.nbytes)
    register = f"name: 'r' system_key: '{memory.name}' length: {head.nbytes}"
    shared = f"shared {{region: 'r' dtype: D_TYPE_F32 shape: {list(head.shape)}}}"
    request = message("DetectRequest", f"op {{head: HEAD_YOLOV8 predictions {{{shared}}}}}")
    bystander = ["bench", "detect", head, "--head=yolov8", "--concurrency=8", "--duration=1s"]
    codes = set()
    with (
        Rpc(sharing) as client,
        ThreadPoolExecutor() as threads,
        Path("/dev/shm", memory.name).open("r+b", buffering=0) as file,
    ):
        client.call("RegisterRegion", message("RegisterRegionRequest", register))
        memory.close()
        memory.unlink()
        checked = threads.submit(sharing.json, *bystander)
        random = np.random.default_rng(3)
        while not checked.done():
            file.truncate(head.nbytes)
            answer = threads.submit(client.call, "Detect", request)
            time.sleep(random.uniform(0, 0.001))
            os.pwrite(file.fileno(), random.bytes(head.nbytes), 0)
            file.truncate(random.integers(head.nbytes))
            codes.add(answer.exception().code().name if answer.exception() else "OK")
        with pytest.raises(grpc.RpcError, match="shorter than when it was registered"):
            client.call("Detect", request)
        client.call("UnregisterRegion", message("UnregisterRegionRequest", "name: 'r'"))
    assert codes <= {"OK", "FAILED_PRECONDITION"}
    assert checked.result()["errors"] == 0


def test_health_and_small_requests_are_answered_while_long_ones_fill_the_server(tmp_path, head):
    count = 400_000  # One pile, on which soft suppression is quadratic.
    request = message("NmsRequest", "op {suppression: SUPPRESSION_SOFT_GAUSSIAN sigma: 1e9}")
    set_operand(request.op.boxes, np.tile(np.float32([0, 0, 9, 9]), (count, 1)))
    set_operand(request.op.scores, np.ones(count, np.float32))
    with Server(tmp_path, "--device=cpu", "--max-queue=2") as server, Rpc(server) as client:
        nms = client.channel.unary_unary(f"{SERVICE}/Nms")
        data = request.SerializeToString()
        calls = []
        while client.call("ServerInfo").queued_requests < 2:
            calls.append(nms.future(data, timeout=120))
            time.sleep(0.05)
        with pytest.raises(grpc.RpcError, match="its queue is full"):
            nms(data, timeout=120)
        assert client.channel.unary_unary(f"{HEALTH}/Check")(b"") == SERVING
        assert server.json("detect", head, "--head=yolov8")["images"][0]["detections"]
        assert client.call("ServerInfo").queued_requests == 2
        for call in calls:
            call.cancel()
        await_true(lambda: client.call("ServerInfo").memory_used_bytes == 0)


def test_a_fixed_rate_counts_every_request_that_fell_due(cpu_server):
    result = cpu_server.json("bench", "ping", "--rate=200", "--duration=250ms", "--stream")
    assert result["requests"] + result["unsent"] == 50
    result = cpu_server.json("bench", "ping", "--rate=1e7", "--duration=100ms", "--concurrency=1")
    assert result["unsent"] > 900_000
    # The last was due at the start, so it waited for nearly the whole run.
    assert result["p999_us"] > 50_000


def test_bench_notices_an_answer_that_differs(cpu_server):
    program = cpu_server.folder / "count.txtpb"
    program.write_text(
        "steps {op {add {a {name: 'count'} b {integer: 1}}}"
        " outputs {name: 'count' store: true fetch: true}}"
    )
    cpu_server.ok("put", "count", np.zeros(1, np.float32))
    assert cpu_server.error("bench", "run", program).startswith("DATA_LOSS: an answer differs")
    assert cpu_server.json("bench", "run", program, "--no-verify", "--duration=20ms")["errors"] == 0
    cpu_server.ok("rm", "count")


def test_a_deadline_holds_while_the_server_is_stopped(tmp_path):
    large = np.zeros((1, 84, 100_000), np.float32)
    with Server(tmp_path, "--device=cpu") as server:
        flags = ["--head=yolov8", "--duration=5s", "--timeout=1s", "--json"]
        command = server.command("bench", "detect", large, *flags)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as bench:
            time.sleep(1)
            server.process.send_signal(signal.SIGSTOP)
            try:
                output, error = bench.communicate(timeout=60)
            finally:
                server.process.send_signal(signal.SIGCONT)
    assert error.startswith(b"DEADLINE_EXCEEDED")
    assert not output or json.loads(output)["errors_by_code"].keys() == {"DEADLINE_EXCEEDED"}
