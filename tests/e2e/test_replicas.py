"""Three servers with one repository, reached directly and through HAProxy."""

import asyncio
import json
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensord
from support import BIN, ROOT, Server, await_true, free_address, need, sparse_head

HEAD = sparse_head((1, 84, 2000), 5000)  # More than gRPC keeps for a retry by default.
DOUBLE = "steps {op {multiply {a {name: 'x'} b {integer: 2}}} outputs {name: 'y' fetch: true}}"


@pytest.fixture
def replicas(tmp_path):
    (tmp_path / "double.txtpb").write_text(DOUBLE)
    (tmp_path / "keeps.txtpb").write_text(DOUBLE.replace("fetch", "store"))
    flags = ["--device=cpu", "--threads=1", "--repository", tmp_path]
    with ExitStack() as stack:
        yield [
            stack.enter_context(Server(tmp_path, *flags, "--metrics-listen=127.0.0.1:0"))
            for _ in range(3)
        ]


@contextmanager
def directly(replicas):
    yield "replicas:" + ",".join(server.address for server in replicas)


@contextmanager
def behind_haproxy(replicas):
    addresses = {f"TENSORD_{n}": server.address for n, server in enumerate(replicas, 1)}
    address = free_address()
    command = [need(Path("/usr/sbin/haproxy")), "-f", ROOT / "deploy" / "haproxy.cfg"]
    with subprocess.Popen(command, env=addresses | {"TENSORD_FRONT": address}) as proxy:
        try:
            probe = [BIN / "tensorctl", "--server", address, "health"]
            await_true(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
            yield f"replicas:{address}"
        finally:
            proxy.terminate()


def answered(server, method):
    return server.metrics()[f'tensord_requests_total{{code="OK",method="{method}"}}']


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
@pytest.mark.parametrize("reach", [directly, behind_haproxy])
def test_load_spreads_and_losing_a_replica_loses_no_request(replicas, reach, how):
    done = threading.Event()
    with (
        reach(replicas) as address,
        tensord.Client(address, timeout=60) as client,
        ThreadPoolExecutor() as threads,
    ):

        def double():
            while not done.is_set():
                assert np.array_equal(client.run("double", x=HEAD)["y"], 2 * HEAD)

        command = [
            BIN / "tensorctl",
            "--server",
            address,
            "bench",
            "detect",
            replicas[0].save(HEAD),
        ]
        command += ["--head=yolov8", "--concurrency=6", "--duration=4s", "--json"]
        bench = threads.submit(subprocess.run, command, capture_output=True, text=True, timeout=120)
        callers = [threads.submit(double) for _ in range(3)]
        try:
            await_true(
                lambda: min(answered(s, m) for s in replicas for m in ("Run", "Detect")) > 12
            )
            assert replicas[0].stop(how) == (0 if how == signal.SIGTERM else -how)
            assert bench.result().returncode == 0, bench.result().stderr
        finally:
            done.set()
        for caller in callers:
            caller.result()
    assert json.loads(bench.result().stdout)["errors"] == 0
    shares = [answered(server, "Detect") for server in replicas[1:]]
    assert min(shares) > max(shares) / 2


def test_python_repeats_a_call_even_after_its_response_began():
    """The stand-in fails as a replica does that dies while it writes a response."""
    failures = []

    def die_or_answer(_request, context):
        context.send_initial_metadata([("begun", "yes")])
        if failures:
            context.abort(failures.pop(), "Stream removed")
        return b""

    def blocking(address):
        with tensord.Client(address) as client:
            return client.programs()

    async def awaiting(address):
        async with tensord.AsyncClient(address) as client:
            return await client.programs()

    methods = {"ListPrograms": grpc.unary_unary_rpc_method_handler(die_or_answer)}
    service = grpc.method_handlers_generic_handler("tensord.v1.TensorService", methods)
    stand_in = grpc.server(ThreadPoolExecutor(1), [service])
    address = f"127.0.0.1:{stand_in.add_insecure_port('127.0.0.1:0')}"
    stand_in.start()
    try:
        for call in (blocking, lambda address: asyncio.run(awaiting(address))):
            failures[:] = [grpc.StatusCode.UNKNOWN] * 2
            assert call(f"replicas:{address}") == []
            for scheme, count in (("replicas:", 3), ("", 1)):
                failures[:] = [grpc.StatusCode.UNKNOWN] * count
                with pytest.raises(tensord.Error, match="Stream removed"):
                    call(scheme + address)
    finally:
        stand_in.stop(None).wait()


def test_a_call_to_replicas_cannot_change_one(replicas):
    with directly(replicas) as address, tensord.Client(address) as client:
        for change in (
            lambda: client.put([1.0], "x"),
            lambda: client.put([1.0]),
            lambda: client.delete("x"),
            lambda: client.run("keeps", x=[1.0]),
            lambda: client.random(shape=[1], seed=1),
            lambda: client.unregister("double"),
        ):
            with pytest.raises(tensord.Error, match=r"FAILED_PRECONDITION.*own address"):
                change()
        for server in replicas:
            assert not server.json("ls")["tensors"]
            server.ok("put", "everywhere", np.float32([4]))
        assert [client.run("double", x="everywhere")["y"] for _ in replicas] == [8] * 3
        replicas[0].address = address
        assert "own address" in replicas[0].error("put", "x", HEAD)


def test_a_list_of_names_is_explained():
    names, cause = "replicas:localhost:1,localhost:2", "or a list of IP:PORT"
    result = subprocess.run(
        [BIN / "tensorctl", "--server", names, "ls"], capture_output=True, text=True
    )
    assert re.match(f"INVALID_ARGUMENT.*{cause}", result.stderr)
    with pytest.raises(tensord.InvalidArgumentError, match=cause):
        tensord.Client(names)


def test_a_connection_that_reaches_its_age_loses_no_request(tmp_path):
    with Server(tmp_path, "--device=cpu", "--max-connection-age=1s") as server:
        for stream in ([], ["--stream"]):
            assert not server.json(
                "bench", "ping", "--duration=1500ms", "--concurrency=2", *stream
            )["errors"]
