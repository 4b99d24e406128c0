"""What one caller can make the server hold, and how the others fare beside it."""

import asyncio
import resource
import socket
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
import tensord
from rpc import HEALTH, SERVICE, SERVING, Rpc, message, step
from support import Server, await_true

MIB = 1 << 20
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


@pytest.fixture
def capped(tmp_path):
    """A server that must not grow by more than its three limits and the small requests' spare."""
    limits = ["--memory-limit=64MiB", "--message-memory-limit=64MiB"]
    with Server(tmp_path, "--device=cpu", "--metrics-listen=127.0.0.1:0", *limits) as server:
        baseline = server.peak_resident_bytes()
        yield server
        assert server.peak_resident_bytes() - baseline < (3 * 64 + 64) * MIB
        assert_serves_small_requests(server)


def assert_serves_small_requests(server):
    with tensord.Client(server.address, timeout=60) as client:
        boxes = client.put([[0.0, 0, 9, 9], [0, 0, 9, 8]])
        assert boxes.numpy().shape == (2, 4)
        assert client.nms(boxes, [0.5, 0.9])[0].indices.tolist() == [1]


def request_memory(server):
    return server.metrics()["tensord_request_memory_used_bytes"]


def field(number, value):
    """A length-delimited field, for messages that a library would take too long to build."""
    length, encoded = len(value), bytearray([number << 3 | 2])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length]) + value


FILL = step("fill", ">out", shape=[1]).SerializeToString()
TOO_MUCH = "out of host memory: the parsed request"


@pytest.mark.parametrize(
    ("method", "build", "expected"),
    [
        ("Batch", lambda: field(1, b"") * 5_000_000, "jobs: expected at most 1024, got 5000000"),
        ("Run", lambda: field(1, field(3, FILL) * 500_000), "steps: expected at most 1024, got"),
        ("Run", lambda: field(1, field(3, field(2, b"") * 5_000_000)), TOO_MUCH),
        ("Get", lambda: field(2, b"") * 5_000_000, TOO_MUCH),
        ("Sort", lambda: field(1, field(1, field(2, field(2, bytes(30 * MIB))))), TOO_MUCH),
        ("Stat", lambda: b"\x78\x00" * 10_000_000, TOO_MUCH),
        ("Stat", lambda: b"\x7b" + b"\x08\x00" * 10_000_000 + b"\x7c", TOO_MUCH),
    ],
    ids=["jobs", "steps", "outputs", "ranges", "shape", "unknown-fields", "group"],
)
def test_a_message_that_would_parse_into_too_much_is_refused(capped, method, build, expected):
    with Rpc(capped) as rpc, pytest.raises(grpc.RpcError) as raised:
        list(rpc.channel.unary_stream(f"{SERVICE}/{method}")(build()))
    assert expected in raised.value.details()


def test_a_message_that_inflates_too_much_is_refused(capped):
    with Rpc(capped) as rpc, pytest.raises(grpc.RpcError, match="inflating the request"):
        call = rpc.channel.unary_unary(f"{SERVICE}/Stat")
        call(field(1, bytes(300 * MIB)), compression=grpc.Compression.Gzip)


def test_a_plan_does_not_grow_with_the_classes_that_an_empty_head_claims(capped):
    head = "predictions {tensor {dtype: D_TYPE_F32 shape: [1, 16777216, 0]}}"
    classes = "num_classes: 16777212 only_classes: 0"
    job = f"jobs {{detect {{op {{head: HEAD_YOLOV8 {classes} {head}}}}}}}"
    with Rpc(capped) as rpc:
        results = rpc.call("Batch", message("BatchRequest", job * 40)).results
    assert [len(result.detect.images) for result in results] == [1] * 40


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("run {program_name: 'long'}", "the plan"),
        (
            "nms {op {boxes {tensor {dtype: D_TYPE_F32 shape: [20000, 0, 4]}}"
            " scores {tensor {dtype: D_TYPE_F32 shape: [20000, 0]}}}}",
            "the answer",
        ),
    ],
    ids=["plans", "images"],
)
def test_the_jobs_of_a_batch_that_would_take_too_much_fail(capped, job, cause):
    registration = message("RegisterProgramRequest", "name: 'long'")
    registration.program.steps.extend([step("fill", "x", shape=[1])] * 1000)
    with Rpc(capped) as rpc:
        rpc.call("RegisterProgram", registration)
        results = rpc.call("Batch", message("BatchRequest", f"jobs {{{job}}}" * 1024)).results
    assert results[-1].code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
    assert any(cause in result.message for result in results)


def test_unread_answers_count_until_they_are_read_or_dropped(capped):
    request = message("StreamRequest")
    request.job.run.program.steps.append(step("fill", ">out", shape=[5 * MIB]))
    with ExitStack() as stack:
        calls = []
        for count in range(1, 17):
            rpc = stack.enter_context(Rpc(capped, ("grpc.http2.bdp_probe", 0)))
            call, sent = rpc.open("Stream")
            stack.callback(sent.put, None)
            sent.put(request.SerializeToString())
            calls.append(call)
            if count <= 3:
                await_true(lambda count=count: request_memory(capped) > count * 20 * MIB)
        refused = [message("StreamResponse").FromString(next(call)).result for call in calls[3:]]
        assert all("out of" in result.message for result in refused)
        assert_serves_small_requests(capped)
        assert len(next(calls[0])) > 20 * MIB
    await_true(lambda: request_memory(capped) == 0)


def test_names_and_registered_programs_count_and_leave_room_for_requests(capped):
    with Rpc(capped) as rpc:
        rpc.send([step("fill", "+x", shape=[1])], {})
        # A reshaped tensor takes no memory but for its name.
        with pytest.raises(grpc.RpcError, match="allows stored names and registered programs"):
            for first in range(0, 200_000, 1000):
                names = [f"+{number:0250}" for number in range(first, first + 1000)]
                rpc.send([step("reshape", name, input="x", shape=[1]) for name in names], {})
        registration = message("RegisterProgramRequest", "name: 'long'")
        registration.program.steps.extend([step("fill", ">" + "x" * 250, shape=[1])] * 1000)
        with pytest.raises(grpc.RpcError, match="the program needs"):
            rpc.call("RegisterProgram", registration)
        with pytest.raises(grpc.RpcError, match="the list needs"):
            rpc.call("List")


def test_freed_memory_is_returned_before_it_outgrows_the_limits(tmp_path):
    limits = ["--memory-limit=256MiB", "--message-memory-limit=16MiB"]
    with Server(tmp_path, "--device=cpu", *limits) as server, Rpc(server) as rpc:
        baseline = server.resident_bytes()
        # The allocator keeps the pages of the short tensors, and cannot use them for the long one.
        for number in range(200):
            rpc.send([step("fill", f"+{number}", shape=[MIB // 4])], {})
        rpc.send([step("fill", "+last", shape=[MIB // 4])], {})
        for number in range(200):
            rpc.call("Delete", message("DeleteRequest", f"name: '{number}'"))
        rpc.send([step("fill", "+long", shape=[60 * MIB])], {})

        def within_the_limits():
            rpc.call("ServerInfo")  # It never becomes idle.
            return server.resident_bytes() - baseline < 300 * MIB

        await_true(within_the_limits)


def test_small_requests_pass_long_ones_that_have_few_bytes(tmp_path):
    flags = ["--device=cpu", "--threads=1", "--max-queue=4"]
    request = message("RunRequest")
    request.program.steps.append(step("all_close", ">out", a="column", b="row"))
    with Server(tmp_path, *flags) as server, ExitStack() as stack:
        rpcs = [stack.enter_context(Rpc(server)) for _ in range(7)]
        for name, shape in (("+column", [MIB, 1]), ("+row", [1, MIB])):
            rpcs[0].send([step("fill", name, shape=shape, dtype=np.dtype("f2"))], {})
        # Each would take many minutes. Three get a lane, and four fill the queue.
        calls = [
            rpc.channel.unary_unary(f"{SERVICE}/Run").future(request.SerializeToString())
            for rpc in rpcs
        ]
        await_true(lambda: rpcs[0].call("ServerInfo").queued_requests == 4)
        assert_serves_small_requests(server)
        assert not any(call.done() for call in calls)


@pytest.mark.parametrize("chunk", ["", "a"], ids=["nothing", "a-byte"])
def test_a_stalled_upload_of_all_the_memory_blocks_no_small_request(tmp_path, device, chunk):
    info = f"info {{name: 'all' dtype: D_TYPE_U8 shape: {64 * MIB}}} chunk: '{chunk}'"
    flags = ["--device", device, "--memory-limit=64MiB", "--stall-timeout=2s"]
    with Server(tmp_path, *flags) as server, Rpc(server) as rpc:
        # Nothing shows when an upload without data has arrived. It is rightly refused if a small
        # request holds some memory at that moment.
        for _ in range(1 if chunk else 3):
            call, sent = rpc.open("Put")
            sent.put(message("PutRequest", info).SerializeToString())
            await_true(
                lambda call=call: (
                    not chunk or rpc.call("ServerInfo").memory_used_bytes or call.done()
                )
            )
            assert_serves_small_requests(server)
            ending = call.details()
            sent.put(None)
            if "out of memory" not in ending:
                break
        assert "the upload stalled" in ending
        await_true(lambda: rpc.call("ServerInfo").memory_used_bytes == 0)


@pytest.mark.parametrize(
    ("path", "sent", "calls"),
    [
        (f"{SERVICE}/Stream", b"", "streams"),
        (f"{HEALTH}/Watch", b"", "health watches and reflection streams"),
        (REFLECTION, b"\x3a\x00", "health watches and reflection streams"),
    ],
    ids=["jobs", "watches", "reflection"],
)
def test_idle_streams_take_no_threads_and_block_nobody(tmp_path, path, sent, calls):
    async def answered(channel):
        call = channel.stream_stream(path)()
        await call.write(sent)
        await call.read()
        return call

    async def main(server):
        own = [("grpc.use_local_subchannel_pool", 1)]
        async with (
            grpc.aio.insecure_channel(server.address, own) as greedy,
            grpc.aio.insecure_channel(server.address, own) as other,
        ):
            threads = server.status("Threads")
            held = [await answered(greedy) for _ in range(1024)]
            refusal = await greedy.stream_stream(path)().details()
            assert refusal == f"at most 1024 {calls} can be open on one connection"
            assert server.status("Threads") < threads + 100
            held.append(await answered(other))
            assert_serves_small_requests(server)

    with Server(tmp_path, "--device=cpu") as server:
        asyncio.run(main(server))


def test_the_server_accepts_again_after_it_ran_out_of_descriptors(tmp_path):
    flags = ["--device=cpu", "--state-dir", tmp_path / "state"]
    with (
        Server(tmp_path, *flags, under=["prlimit", "--nofile=100:200"]) as server,
        tensord.Client(server.address) as client,
    ):
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (200, 200)
        client.info()
        host, port = server.address.split(":")
        with ExitStack() as stack:
            for _ in range(250):
                last = stack.enter_context(socket.create_connection((host, int(port)), 60))
            assert last.recv(1) == b""
            client.put([1.0], "x", persist=True)  # Its file gets one of the spare descriptors.
        await_true(lambda: server.run("health").returncode == 0)
    assert "may open only 200 files" in server.log


def test_the_server_goes_on_when_it_cannot_start_a_thread(tmp_path):
    # Each thread's stack takes a gibibyte of address space, and then none is left.
    request = message("RunRequest")
    request.program.steps.append(step("all_close", ">out", a="column", b="row"))
    flags = ["--device=cpu", "--drain-timeout=1s"]
    with (
        Server(tmp_path, *flags, under=["prlimit", f"--stack={1 << 30}"]) as server,
        Rpc(server) as rpc,
    ):
        for name, shape in (("+column", [MIB, 1]), ("+row", [1, MIB])):
            rpc.send([step("fill", name, shape=shape)], {})
        room = (server.status("VmSize") << 10) + 768 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (room, room))
        run = rpc.channel.unary_unary(f"{SERVICE}/Run")
        calls = [run.future(request.SerializeToString(), timeout=1) for _ in range(20)]
        assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
        assert rpc.channel.unary_unary(f"{HEALTH}/Check")(b"") == SERVING
    assert "cannot start another thread" in server.log
