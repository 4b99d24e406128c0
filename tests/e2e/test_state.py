"""Expiry, and tensors that outlast the server."""

import asyncio
import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors
import tensord
from rpc import PLAIN
from support import Server, await_true, refusal

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "new" / "state"


@pytest.fixture
def start(tmp_path, state):
    def server(*flags, device="cpu", **options):
        return Server(tmp_path, "--device", device, "--state-dir", state, *flags, **options)

    return server


def file_of(state, name):
    return state / f"{hashlib.sha256(name.encode()).hexdigest()}.safetensors"


def names(server):
    return [tensor["name"] for tensor in server.json("ls")["tensors"]]


def test_tensors_expire_and_their_memory_returns(tmp_path):
    with Server(tmp_path, "--device=cpu", "--ttl=2s") as server:
        server.ok("put", "long", VALUES, "--ttl=1h")
        server.ok("put", "renewed", VALUES, "--ttl=1s")
        server.ok("put", "renewed", VALUES, "--ttl=1h")
        baseline = server.json("status")["memory_used_bytes"]
        server.ok("put", "short", VALUES, "--ttl=1ms")
        assert "NOT_FOUND" in server.error("print", "short")
        server.ok("put", "default", VALUES)
        server.ok("op", "add", "long", "1", "--out=result")
        assert 3500 < server.json("ls", "long")["tensors"][0]["ttl_seconds"] <= 3600
        await_true(lambda: server.json("status")["memory_used_bytes"] == baseline)
        assert names(server) == ["long", "renewed"]
        assert "expected a duration" in server.error("put", "x", VALUES, "--ttl=0s")
        assert "--state-dir" in server.error("put", "x", VALUES, "--persist")


def test_only_persistent_tensors_are_back_after_a_kill(start, device):
    tensors = {str(dtype): VALUES.astype(dtype) for dtype in PLAIN}
    tensors |= {"scalar": np.float32(2), "empty": VALUES[:0], "large": np.arange(700_001)}
    with start("--ttl=1h", device=device) as server, tensord.Client(server.address) as client:
        for name, values in tensors.items():
            client.put(values, name, persist=True)
        client.put(VALUES, "volatile")
        client.put(VALUES, "packed", persist=True)
        (packed,) = client.put(np.ones((2, 32), "f4")).quantize(dtype="q4_0", out=["packed"])
        expected = packed.dequantize().numpy()
        server.stop(signal.SIGKILL)
    with start(device=device) as server, tensord.Client(server.address) as client:
        assert names(server) == sorted([*tensors, "packed"])
        assert all(t["persistent"] and "ttl_seconds" not in t for t in server.json("ls")["tensors"])
        for name, values in tensors.items():
            assert client.get(name).dtype == values.dtype
            assert np.array_equal(client.get(name), values)
        assert np.array_equal(client.tensor("packed").dequantize(), expected)


def test_overwriting_deleting_and_expiry_last_too(start, state):
    with start() as server:
        for name in ("put", "op", "deleted", "reused"):
            server.ok("put", name, VALUES, "--persist")
        server.ok("put", "put", VALUES + 1)
        server.ok("op", "add", "op", "2", "--out=op")
        server.ok("rm", "deleted", "reused")
        server.ok("put", "reused", VALUES)
        server.ok("put", "swept", VALUES, "--persist", "--ttl=1ms")
        await_true(lambda: not file_of(state, "swept").exists())
        server.ok("put", "later", VALUES, "--persist", "--ttl=1h")
        server.ok("put", "meanwhile", VALUES, "--persist", "--ttl=1s")
        server.stop(signal.SIGKILL)
    time.sleep(1)
    with start() as server:
        assert names(server) == ["later", "op", "put"]
        assert server.json("ls", "later")["tensors"][0]["ttl_seconds"] < 3600
        assert np.array_equal(server.get("put"), VALUES + 1)
        assert np.array_equal(server.get("op"), VALUES + 2)
    assert len(list(state.iterdir())) == 3


def test_a_name_is_never_a_path(start, state):
    odd = ["../up", "/tmp/abs", ".", "a", "A", "__metadata__", "é" * 127, '"tensord.sha256":"']
    with start() as server, tensord.Client(server.address) as client:
        for number, name in enumerate(odd):
            client.put(VALUES + number, name, persist=True)
    assert {*state.parent.rglob("*")} == {state, *(file_of(state, name) for name in odd)}
    with start() as server, tensord.Client(server.address) as client:
        assert [client.get(name)[0, 0] for name in odd] == list(range(len(odd)))


def test_the_file_is_safetensors_with_the_documented_checksum(start, state):
    with start() as server:
        server.ok("put", "x", VALUES, "--persist")
    with safetensors.safe_open(file_of(state, "x"), "numpy") as file:
        metadata = file.metadata()
        assert np.array_equal(file.get_tensor("tensor"), VALUES)
    checksum = metadata.pop("tensord.sha256")
    assert int(metadata.pop("tensord.tensor_version")) > 1
    assert metadata == {"tensord.name": "x", "tensord.version": "1"}
    blank = file_of(state, "x").read_bytes().replace(checksum.encode(), b"0" * 64)
    assert hashlib.sha256(blank).hexdigest() == checksum


def write_by_hand(state, version):
    metadata = {"tensord.name": "x", "tensord.sha256": "0" * 64, "tensord.version": version}
    tensor = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
    header = json.dumps({"__metadata__": metadata, "tensor": tensor}, separators=(",", ":"))
    file = len(header).to_bytes(8, "little") + header.encode() + VALUES.tobytes()
    state.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256(file).hexdigest().encode()
    file_of(state, "x").write_bytes(file.replace(b"0" * 64, checksum))


def test_version_1_opens_and_what_cannot_be_loaded_is_left_alone(start, state, tmp_path):
    write_by_hand(state, "2")
    assert "expected format version 1, got '2'" in refusal(tmp_path, "--state-dir", state)
    write_by_hand(state, "1")
    assert "out of memory" in refusal(tmp_path, "--state-dir", state, "--memory-limit=8")
    with start() as server:
        assert np.array_equal(server.get("x"), VALUES)
        assert "another server is using" in refusal(tmp_path, "--state-dir", state)
    assert "Not a directory" in refusal(tmp_path, "--state-dir", file_of(state, "x"))


def test_a_damaged_file_is_reported_and_harms_no_other(start, state):
    with start() as server, tensord.Client(server.address) as client:
        client.put(VALUES, "000", persist=True)
        size = file_of(state, "000").stat().st_size
        for place in range(size + 3):
            client.put(VALUES, f"{place:03}", persist=True)
        client.put(VALUES, "whole", persist=True)
    for place in range(size):
        damaged = bytearray(file_of(state, f"{place:03}").read_bytes())
        damaged[place] ^= 1 << place % 8
        file_of(state, f"{place:03}").write_bytes(damaged)
    os.truncate(file_of(state, str(size)), 0)
    os.truncate(file_of(state, str(size + 1)), size - 1)
    shutil.copy(file_of(state, "whole"), file_of(state, str(size + 2)))
    Path(f"{file_of(state, 'whole')}.partial").write_text("from a crash")
    (state / "notes.safetensors").write_text("not ours")

    with start() as server, ThreadPoolExecutor() as threads:
        log = threads.submit(server.process.stderr.read)
        assert names(server) == ["whole"]
        assert np.array_equal(server.get("whole"), VALUES)
        assert server.json("status")["damaged_state_files"] == size + 3
        server.ok("put", "007", VALUES, "--persist")
        server.process.terminate()
        assert f"{file_of(state, '007')}'" in log.result().decode()
        assert server.stop(None) == 0
    assert len(list(state.glob("*.damaged"))) == size + 3
    assert not list(state.glob("*.partial"))
    assert (state / "notes.safetensors").exists()
    with start() as server:
        assert names(server) == ["007", "whole"]


def test_a_full_disk_changes_nothing(start, state):
    with start() as server:
        server.ok("put", "a", VALUES, "--persist")
        server.ok("put", "b", VALUES, "--persist")
        for name, command in (
            ("b", ["put", "b", VALUES + 1]),
            ("new", ["put", "new", VALUES, "--persist"]),
            ("b", ["op", "sort", VALUES + 5, "--out=a,b"]),
        ):
            Path(f"{file_of(state, name)}.partial").symlink_to("/dev/full")
            error = server.error(*command)
            assert error.startswith("RESOURCE_EXHAUSTED")
            assert f"persisting '{name}'" in error
            assert "No space left" in error
            assert {*state.iterdir()} == {file_of(state, "a"), file_of(state, "b")}
        assert np.array_equal([server.get(name) for name in names(server)], [VALUES] * 2)
    with start() as server:
        assert np.array_equal([server.get(name) for name in names(server)], [VALUES] * 2)


def test_a_client_tells_a_restart_from_a_missing_tensor(start, tmp_path):
    address = {"listen": f"unix:{tmp_path}/socket"}
    with tensord.Client(address["listen"]) as client:
        with start(**address):
            client.put(VALUES, "x")
            with pytest.raises(tensord.NotFoundError, match=r"'y'$"):
                client.get("y")
        with start(**address):
            with pytest.raises(tensord.ServerRestartedError, match=r"'x'.*has restarted"):
                client.nms("x", "x")
            with pytest.raises(tensord.ServerRestartedError):
                client.get("x")


@pytest.mark.parametrize("first_call", ["get", "tensor"])
def test_so_does_one_that_has_only_read(start, tmp_path, first_call):
    address = f"unix:{tmp_path}/socket"

    async def main():
        with tensord.Client(address) as blocking:
            async with tensord.AsyncClient(address) as awaiting:
                with start(listen=address) as server:
                    server.ok("put", "x", VALUES)
                    getattr(blocking, first_call)("x")
                    await getattr(awaiting, first_call)("x")
                with start(listen=address):
                    with pytest.raises(tensord.ServerRestartedError):
                        blocking.get("x")
                    with pytest.raises(tensord.ServerRestartedError):
                        await awaiting.get("x")

    asyncio.run(main())


def version_of(number):
    return np.full(1 + number * 7919 % 400_000, number, np.int64)


class Writer:
    """Changes one name until the server dies. None stands for deleted."""

    def __init__(self, name):
        self.name = name
        self.acknowledged = self.attempted = None
        self.numbers = itertools.count(1)
        self.changes = 0

    def write(self, address):
        with tensord.Client(address, timeout=60) as client, pytest.raises(tensord.UnavailableError):
            for number in self.numbers:
                deletes = number % 5 == 0 and self.acknowledged is not None
                self.attempted = None if deletes else number
                if deletes:
                    client.delete(self.name)
                else:
                    client.put(version_of(number), self.name, persist=True)
                self.acknowledged = self.attempted
                self.changes += 1

    def check(self, client):
        values = client.get(self.name) if client.tensors(self.name) else None
        found = None if values is None else int(values[0])
        assert found in (self.acknowledged, self.attempted)
        assert found is None or np.array_equal(values, version_of(found))
        self.acknowledged = self.attempted = found


def test_no_acknowledged_change_is_lost_to_a_kill(start, state, report):
    kills, choose = int(os.environ.get("TENSORD_KILLS", 8)), random.Random(0)
    writers = [Writer(name) for name in "abc"]
    mid_write = 0
    for done in range(kills + 1):
        with start() as server, ThreadPoolExecutor() as threads:
            with tensord.Client(server.address) as client:
                assert client.info().damaged_state_files == 0
                for writer in writers:
                    writer.check(client)
            if done < kills:
                before = sum(writer.changes for writer in writers)
                running = [threads.submit(writer.write, server.address) for writer in writers]
                await_true(lambda least=before + 3: sum(w.changes for w in writers) > least)
                time.sleep(choose.uniform(0, 0.1))
                server.stop(signal.SIGKILL)
                mid_write += any(state.glob("*.partial"))
                for writing in running:
                    writing.result()
    changes = sum(writer.changes for writer in writers)
    report(f"{kills} kills, {mid_write} with a file half written, {changes} acknowledged changes")
