"""Stored tensors, on their way in and out."""

import filecmp
import os
import pty
import subprocess

import numpy as np
import pytest
from support import FACE, Server


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "i4", "i8", "f2", "f4", "f8", "V2"])
def test_every_type_comes_back_unchanged(server, dtype):
    for shape in [(), (0,), (5,), (2, 0, 3), (3, 1, 2, 1, 1, 2, 1, 2)]:
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        array = values.astype("u2").view("V2") if dtype == "V2" else values.astype(dtype)
        server.ok("put", "t", array)
        got = server.get("t")
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, shape, array.tobytes())


def test_a_failed_get_keeps_the_old_file(cpu_server, tmp_path):
    (tmp_path / "old.npy").write_text("old")
    assert cpu_server.error("get", "absent", "-o", tmp_path / "old.npy").startswith("NOT_FOUND")
    assert (tmp_path / "old.npy").read_text() == "old"
    cpu_server.ok("put", "t", np.array([7]))
    assert "No such file" in cpu_server.error("get", "t", "-o", tmp_path / "no" / "t.npy")


def test_a_tensor_past_two_gibibytes(server, tmp_path):
    source, copy = tmp_path / "source.npy", tmp_path / "copy.npy"
    array = np.lib.format.open_memmap(source, "w+", np.uint8, (2**31 + 2**20 + 3,))
    array[::65521] = np.arange(len(array[::65521])) % 251
    array[-1] = 99
    array.flush()
    try:
        server.ok("put", "huge", source)
        assert server.ok("print", "huge").endswith("0, 99]\n")
        server.ok("get", "huge", "-o", copy)
        server.ok("rm", "huge")
        assert filecmp.cmp(source, copy, shallow=False)
    finally:
        source.unlink()
        copy.unlink(missing_ok=True)


def test_a_long_transfer_shows_progress_on_a_terminal_only(cpu_server):
    command = cpu_server.command("put", "t", np.zeros(20 << 20, np.uint8))
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True)
    assert b"100% of 20.0 MiB" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


def test_ls_print_and_rm(cpu_server):
    name = "ls/../ü {} %s $(x)"
    cpu_server.ok("put", name, np.array([[0.1, -2], [np.nan, 1e20]], np.float32))
    cpu_server.ok("put", "ls/large", np.arange(7000).reshape(1000, 7))
    assert cpu_server.json("ls", "ls/")["tensors"] == [
        {"name": name, "dtype": "f32", "shape": [2, 2], "bytes": 16},
        {"name": "ls/large", "dtype": "i64", "shape": [1000, 7], "bytes": 56000},
    ]
    assert "54.7 KiB  [1000, 7]" in cpu_server.ok("ls")
    assert cpu_server.ok("print", name) == "f32 [2, 2]\n[[0.1, -2],\n [nan, 1e+20]]\n"
    lines = cpu_server.ok("print", "ls/large").splitlines()
    assert lines[1] == "[[0, 1, 2, ..., 4, 5, 6],"
    assert lines[4:6] == [" ...,", " [6979, 6980, 6981, ..., 6983, 6984, 6985],"]
    cpu_server.ok("rm", name, "ls/large")
    assert cpu_server.error("rm", name).startswith("NOT_FOUND")
    assert "'a\\nb'" in cpu_server.error("put", "a\nb", np.zeros(1))


def test_the_memory_limit_refuses_and_recovers(device, tmp_path):
    with Server(tmp_path, "--device", device, "--memory-limit", "1MiB") as server:
        server.ok("put", "filler", np.zeros(850_000, np.uint8))
        before = server.json("status")
        assert (before["backend"], before["memory_limit_bytes"]) == (device, 1 << 20)
        assert server.error("put", "filler", np.zeros(2 << 20, np.uint8)).startswith(
            "RESOURCE_EXHAUSTED"
        )
        assert server.error(*FACE, "--store-as=out").startswith("RESOURCE_EXHAUSTED")
        assert server.json("status") == before
        server.ok("rm", "filler")
        assert len(server.json(*FACE)["images"][0]["detections"]) == 1
