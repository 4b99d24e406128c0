"""The clients beside a proxy, in a forked process, and when a name moves."""

import os
import socket
import subprocess
import sys

import pytest
from support import BIN, ROOT, Server, free_address, output_of

PYTHON_PATH = {"PYTHONPATH": str(ROOT / "client" / "python")}
ASK = "import tensord; print(tensord.Client(timeout=30).info().backend)"
FORKED = """
import multiprocessing, tensord

def ask(_):
    with tensord.Client(timeout=30) as own:
        return own.info().backend

parent = tensord.Client(timeout=30)
parent.info()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(ask, range(2)), parent.info().backend)
"""


@pytest.fixture
def proxy():
    """A proxy's port that never answers, and the variables that name it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield (
            listener,
            PYTHON_PATH | {"https_proxy": f"http://127.0.0.1:{listener.getsockname()[1]}"},
        )


@pytest.mark.parametrize(
    "form",
    [
        "127.0.0.1:{}",
        "localhost:{}",
        "dns:///localhost:{}",
        "replicas:localhost:{}",
        "replicas:127.0.0.1:{0},127.0.0.1:{0}",
    ],
)
def test_a_proxy_does_not_capture_calls_to_this_host(cpu_server, proxy, form):
    environment = proxy[1] | {"TENSORD_ADDRESS": form.format(cpu_server.address.split(":")[1])}
    output_of(BIN / "tensorctl", "health", env=environment)
    assert output_of(sys.executable, "-c", ASK, env=environment) == "cpu\n"


@pytest.mark.parametrize("command", [[BIN / "tensorctl", "health"], [sys.executable, "-c", ASK]])
def test_a_proxy_still_gets_the_calls_to_other_hosts(proxy, command):
    listener, environment = proxy
    environment["TENSORD_ADDRESS"] = "127.detect.invalid:1"
    with subprocess.Popen(command, env=environment) as client:
        try:
            with listener.accept()[0] as connection:
                assert connection.recv(100).startswith(b"CONNECT 127.detect.invalid:1 ")
        finally:
            client.kill()


def test_a_forked_worker_makes_its_own_connection(cpu_server):
    environment = PYTHON_PATH | {"TENSORD_ADDRESS": cpu_server.address}
    assert output_of(sys.executable, "-c", FORKED, env=environment, timeout=120) == "cpu cpu cpu\n"


# It answers each line with the boot id of a replica. gRPC's own pause between look-ups is 30 s.
FOLLOW = """
import contextlib, sys, time, tensord

client = tensord.Client()
for _ in sys.stdin:
    give_up, answer = time.monotonic() + 15, None
    while not answer and time.monotonic() < give_up:
        with contextlib.suppress(tensord.UnavailableError):
            answer = client.info().boot_id
    print(answer, flush=True)
"""


def test_replicas_are_found_again_when_they_restart_at_other_addresses(tmp_path):
    hosts = tmp_path / "hosts"
    hosts.touch()
    # Only the client sees this file in the place of /etc/hosts.
    with_hosts = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount --bind "$0" /etc/hosts && exec "$@"',
        hosts,
    ]
    if subprocess.run([*with_hosts, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    port = free_address().split(":")[1]
    environment = os.environ | PYTHON_PATH | {"TENSORD_ADDRESS": f"replicas:detect.test:{port}"}
    command = [*with_hosts, sys.executable, "-c", FOLLOW]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as client:
        for address in ("127.0.0.2", "127.0.0.3"):
            # With both families in the file, no name server is asked.
            hosts.write_text("".join(f"{a}{address} detect.test\n" for a in ("", "::ffff:")))
            with Server(tmp_path, "--device=cpu", listen=f"{address}:{port}") as server:
                print(file=client.stdin, flush=True)
                assert client.stdout.readline().strip() == server.json("status")["boot_id"]
