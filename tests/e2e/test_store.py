"""The server's flags, and tensors on their way in and out."""

import filecmp
import io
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


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_way_numpy_saves_an_array(cpu_server, tmp_path, version):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for saved in (
        array,
        np.asfortranarray(array),
        array.astype(">f4"),
        np.asfortranarray(array, ">f4"),
    ):
        (tmp_path / "a b.NPY").write_bytes(npy_bytes(saved, version))
        cpu_server.ok("put", "t", tmp_path / "a b.NPY")
        np.testing.assert_array_equal(cpu_server.get("t"), array, strict=True)


GOOD = npy_bytes(np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a .npy file"),
        (b"1,2,3\n", "expected a .npy file"),
        (GOOD[:7], "truncated"),
        (GOOD[:40], "truncated: expected 128 bytes of header, got 40"),
        (GOOD[:-1], "truncated: expected 24 bytes of data for f32 [2, 3], got 23"),
        (GOOD + b"x", "expected 24 bytes of data for f32 [2, 3], got 25"),
        (GOOD.replace(b"(2, 3)", b"(2,-3)"), "expected dimensions of 0 or more"),
        (GOOD.replace(b"(2, 3)", b"(2, x)"), "expected integers in the shape"),
        (GOOD.replace(b"\x01\x00", b"\x09\x00", 1), "version 1, 2 or 3, got 9"),
        (GOOD.replace(b"\x01\x00", b"\x02\x00", 1), "header of at most"),
        (npy_bytes(np.zeros(2, np.complex64)), "got the type '<c8'"),
        (npy_bytes(np.array([None])), "got the type '|O'"),
        (npy_bytes(np.zeros(2, "i4,f4")), "expected a plain descr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_and_changes_nothing(cpu_server, tmp_path, content, message):
    cpu_server.ok("put", "t", np.array([7]))
    (tmp_path / "bad.npy").write_bytes(content)
    error = cpu_server.error("put", "t", tmp_path / "bad.npy")
    assert error.startswith("INVALID_ARGUMENT: ")
    assert "bad.npy" in error
    assert message in error
    assert cpu_server.get("t").tolist() == [7]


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


def test_a_unix_socket(tmp_path):
    address = f"unix:{tmp_path}/socket"
    with Server(tmp_path, "--device", "cpu", listen=address) as server:
        with Server(tmp_path, "--device", "cpu", listen=address) as second:
            assert "another server" in second.greeting
        environment = {**os.environ, "TENSORD_ADDRESS": address}
        assert subprocess.run([server.command()[0], "status"], env=environment).returncode == 0
    error = server.error("status")
    assert error.startswith("UNAVAILABLE")
    assert address in error


@pytest.mark.parametrize(
    ("flags", "listen", "message"),
    [
        (["--device=gpu"], "127.0.0.1:0", "expected auto, cpu, cuda or cuda:N"),
        (["--device=cuda:99"], "127.0.0.1:0", "device cuda:99"),
        (["--memory-limit=lots"], "127.0.0.1:0", "--memory-limit"),
        (["--device=cpu"], "127.0.0.1", "expected HOST:PORT or unix:PATH"),
        (["--device=cpu"], "::1:80", "expected HOST:PORT or unix:PATH"),
        (["--device=cpu"], "0.0.0.0:0", "--allow-unauthenticated"),
    ],
)
def test_the_server_refuses_bad_flags(tmp_path, flags, listen, message):
    with Server(tmp_path, *flags, listen=listen) as server:
        assert message in server.greeting
        assert server.process.wait(timeout=30) != 0
