"""Versions, conditional changes, and changes whose callers have given up."""

import asyncio
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pytest
import tensord
from rpc import SERVICE, Rpc, message
from support import Server, await_true
from test_state import file_of

ADD_ONE = "steps {op {add {a {name: 'n'} b {integer: 1}}} outputs {name: 'n' store: true}}"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, "--device=cpu", "--state-dir", tmp_path / "state") as running:
        yield running


@pytest.fixture
def client(server):
    with tensord.Client(server.address, timeout=60) as connected:
        yield connected


def storing(value, name):
    program = tensord.Program()
    program.fill(shape=[1], dtype="i64", value=value, out=name)
    return program


@contextmanager
def disk_held(server, client):
    """Another caller's change waits for its file, which is a pipe that nobody reads."""
    pipe = f"{file_of(server.folder / 'state', 'other')}.partial"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as threads:
        other = threads.submit(client.put, [0], "other", persist=True)
        try:
            with tensord.Client(server.address, timeout=0.5) as probe:

                def waits():
                    try:
                        probe.put([0], "probe", persist=True)
                    except tensord.DeadlineExceededError:
                        return True

                await_true(waits)
            yield
        finally:
            open(pipe).close()  # noqa: PTH123
            assert isinstance(other.exception(), tensord.Error)


def test_every_kind_of_change_can_depend_on_a_version(client):
    first = client.put([1], "x", if_version=0)
    assert first.version == client.tensor("x").version == client.tensors("x")[0].version > 0
    second = first.add(1, out="x")
    assert second.version == client.tensor("x").version > first.version
    for change in (
        lambda version: client.put([7], "x", if_version=version),
        lambda version: client.delete("x", if_version=version),
        lambda version: client.run(storing(7, "y"), if_versions={"x": version}),
    ):
        for stale in (0, first.version):
            with pytest.raises(tensord.AbortedError, match=f"'x', got version {second.version}"):
                change(stale)
        with pytest.raises(tensord.InvalidArgumentError, match="expected 0 or more"):
            change(-1)
    assert [(t.name, t.numpy().tolist()) for t in client.tensors()] == [("x", [2])]
    client.run(storing(7, "y"), if_versions={"x": second.version, "y": 0})
    client.delete("x", if_version=second.version)
    assert [t.name for t in client.tensors()] == ["y"]
    with pytest.raises(tensord.InvalidArgumentError, match="stores none"):
        client.run(storing(7, None), if_versions={"x": 0})


def test_asyncio_and_the_command_line_have_the_conditions_too(server):
    async def main():
        async with tensord.AsyncClient(server.address) as client:
            stored = await client.put([1], "n", if_version=0)
            for stale in (
                client.put([2], "n", if_version=0),
                client.delete("n", if_version=1),
                client.run(storing(2, "n"), if_versions={"n": 0}),
            ):
                with pytest.raises(tensord.AbortedError):
                    await stale
            return stored.version

    def version():
        return server.json("ls", "--versions")["tensors"][0]["version"]

    first = asyncio.run(main())
    assert first == version()
    program = server.folder / "add.txtpb"
    program.write_text(ADD_ONE)
    server.ok("run", program, f"--if-version=n={first}")
    assert server.error("run", program, f"--if-version=n={first}").startswith("ABORTED")
    assert server.error("put", "n", np.ones(1), f"--if-version={first}").startswith("ABORTED")
    assert server.error("rm", "n", f"--if-version={first}").startswith("ABORTED")
    assert "expected a version" in server.error("rm", "n", "--if-version", "")
    assert server.get("n").tolist() == [2]
    server.ok("put", "n", np.ones(1), f"--if-version={version()}")
    server.ok("rm", "n", f"--if-version={version()}")


def test_a_version_outlasts_a_restart_and_is_never_used_again(tmp_path):
    flags = ["--device=cpu", "--state-dir", tmp_path / "state"]
    with Server(tmp_path, *flags) as server, tensord.Client(server.address) as client:
        kept = client.put([1], "kept", persist=True).version
        lost = client.put([1], "lost").version
        server.stop(signal.SIGKILL)
    with Server(tmp_path, *flags) as server, tensord.Client(server.address) as client:
        assert client.tensor("kept").version == kept
        assert client.put([2], "lost").version > lost


def test_changes_that_time_out_while_they_wait_for_the_disk_are_not_made(server, client):
    before = {name: client.put([1], name, persist=True).version for name in "abc"}
    with disk_held(server, client), tensord.Client(server.address, timeout=0.1) as hurried:
        for change in (
            lambda: hurried.put([2], "a"),
            lambda: hurried.delete("b"),
            lambda: hurried.run(storing(2, "c")),
            lambda: hurried.put([2], "d", persist=True),
        ):
            with pytest.raises(tensord.DeadlineExceededError):
                change()
        # The server's own deadline is a little later, and it has no more use for the data then.
        client.put([1], "volatile")
        await_true(lambda: client.info().memory_used_bytes == 256 * (len(client.tensors()) + 1))
    client.put([1], "last", persist=True)
    assert {t.name: t.version for t in client.tensors() if len(t.name) == 1} == before


def test_a_temporary_whose_delete_times_out_is_deleted_later(server, client):
    temporary = client.put([1])
    name = temporary.name
    with tensord.Client(server.address) as other:
        other.put([1], name, persist=True)  # So that deleting it waits for the disk.
        with disk_held(server, other):
            del temporary
            client.timeout = 0.1
            with pytest.raises(tensord.DeadlineExceededError):
                client.info()
        client.timeout = 60
        client.info()
        assert not other.tensors("tmp/")


def test_a_replaced_persistent_tensor_keeps_its_expiry_unless_it_is_given_another(server, client):
    def seconds_left():
        (listed,) = server.json("ls")["tensors"]
        assert listed["persistent"]
        return listed.get("ttl_seconds")

    stored = client.put([1], "x", persist=True, ttl=3600)
    for replace in (lambda: stored.add(1, out="x"), lambda: client.put([3], "x")):
        before = seconds_left()
        replace()
        assert 3000 < seconds_left() <= before
    assert b"tensord.expiry_ms" in file_of(server.folder / "state", "x").read_bytes()
    client.put([4], "x", ttl=100)
    assert seconds_left() <= 100
    client.put([5], "x", persist=True)
    assert seconds_left() is None


class Event(NamedTuple):
    begun: float
    ended: float
    version: int
    value: int
    wrote: bool = False
    expected: int | None = None


@pytest.mark.parametrize("persist", [False, True], ids=["volatile", "persistent"])
def test_the_history_of_concurrent_callers_is_that_of_a_single_register(server, client, persist):
    start = client.put(np.int64([0]), "x", persist=persist)
    history = [Event(0, 0, start.version, 0, wrote=True)]
    unknown = {}  # The value of each write that timed out, and the version that it expected.

    def read(rpc):
        begun = time.monotonic()
        call = rpc.channel.unary_stream(f"{SERVICE}/Get")
        sent = message("GetRequest", "name: 'x'").SerializeToString()
        first, data = map(message("GetResponse").FromString, call(sent))
        value = int(np.frombuffer(data.chunk, np.int64)[0])
        history.append(Event(begun, time.monotonic(), first.info.version, value))
        return first.info.version

    def call(caller):
        choose = random.Random(caller)
        with Rpc(server) as rpc, tensord.Client(server.address) as own:
            for value in range(1000 * caller + 1, 1000 * caller + 61):
                expected = choose.choice([None, read(rpc)])
                own.timeout = choose.choice([60, 60, 0.001, 0.005])
                begun = time.monotonic()
                try:
                    if expected is None and choose.random() < 0.5:
                        stored = own.fill(shape=[1], dtype="i64", value=value, out="x")
                    else:
                        stored = own.put(np.int64([value]), "x", if_version=expected)
                except tensord.DeadlineExceededError:
                    unknown[value] = expected
                    continue
                except tensord.AbortedError:
                    continue
                history.append(
                    Event(begun, time.monotonic(), stored.version, value, True, expected)
                )

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(6)))
    with Rpc(server) as rpc:
        read(rpc)

    # The versions put the writes in one order. Each value was written once, and by a call that
    # succeeded or timed out.
    values = dict(sorted({(event.version, event.value) for event in history}))
    assert all(values[event.version] == event.value for event in history)
    assert len(set(values.values())) == len(values) > 50
    conditions = unknown | {event.value: event.expected for event in history if event.wrote}
    for previous, version in zip(values, list(values)[1:], strict=False):
        assert conditions[values[version]] in (None, previous)
    # That order agrees with the clock: no call sees or makes a version older than a finished one.
    for event in history:
        finished = max((e.version for e in history if e.ended < event.begun), default=0)
        assert event.version >= finished + event.wrote


def test_a_conditional_retry_is_applied_once_whether_or_not_the_first_try_was(server, client):
    program = tensord.Program()
    program.input("x").add(1, out="n")
    client.put([0], "n", persist=True)
    with tensord.Client(server.address) as hurried:
        for count in range(1, 41):
            version = client.tensor("n").version
            hurried.timeout = count / 10_000
            for caller in (hurried, client):
                with suppress(tensord.DeadlineExceededError, tensord.AbortedError):
                    caller.run(program, if_versions={"n": version}, x="n")
            assert client.get("n").tolist() == [count]
