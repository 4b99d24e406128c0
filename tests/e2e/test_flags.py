"""The server's flags and their variables."""

import os
import re
import subprocess

import numpy as np
import pytest
from support import BIN, ROOT, Server, output_of, refusal

BOXES, SCORES = np.float32([[0, 0, 9, 9]]), np.float32([1])


def test_a_unix_socket(tmp_path):
    address = f"unix:{tmp_path}/socket"
    with Server(tmp_path, "--device", "cpu", listen=address) as server:
        with Server(tmp_path, "--device", "cpu", listen=address) as second:
            assert "another server" in second.greeting
        environment = {**os.environ, "TENSORD_ADDRESS": address}
        assert subprocess.run([BIN / "tensorctl", "status"], env=environment).returncode == 0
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


def test_flags_come_from_the_environment_unless_they_are_given(tmp_path):
    env = {"TENSORD_DEVICE": "cpu", "TENSORD_MEMORY_LIMIT": "1MiB", "TENSORD_THREADS": "7"}
    for shares in ("true", "false"):
        with Server(
            tmp_path, "--threads=1", env=env | {"TENSORD_ALLOW_SHARED_MEMORY": shares}
        ) as server:
            assert "1 thread), memory limit 1.0 MiB" in server.greeting
            bench = server.run("bench", "nms", BOXES, SCORES, "--transport=shm", "--duration=1ms")
            assert (bench.returncode == 0) == (shares == "true")
    assert "expected a duration" in refusal(tmp_path, env={"TENSORD_TTL": "60"})
    assert "--max-queue" in refusal(tmp_path, env={"TENSORD_MAX_QUEUE": "-1"})


def test_every_flag_is_documented():
    flags = re.findall(r"^  (--[\w-]+)", output_of(BIN / "tensord", "-h"), re.M)
    documented = re.findall(r"`(--[\w-]+)`", (ROOT / "docs" / "server.md").read_text())
    assert {"--listen"} < {*flags} - {"--version"} <= {*documented}
