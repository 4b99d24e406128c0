import os
import subprocess
from importlib import import_module

import numpy as np
import pytest
import tensord
from cases import Checker, reseed
from random_heads import assert_identical
from rpc import Rpc
from support import BIN, RELEASE, ROOT, TOKEN, Server, need, output_of

# The package comes from its sources, and its compiled module from the build.
tensord.__path__.append(str(BIN.parent / "python" / "tensord"))
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("probe"), "--device", request.param) as probe:
        if "UNAVAILABLE" in probe.greeting and "TENSORD_REQUIRE_GPU" not in os.environ:
            pytest.skip("no GPU")
        assert probe.listening, probe.greeting
    return request.param


@pytest.fixture(scope="session")
def gpu(device):
    """The same as `device`, for a test that has no meaning on the CPU."""
    if device == "cpu":
        pytest.skip("it needs a GPU")
    return device


@pytest.fixture(scope="module")
def server(device, tmp_path_factory):
    """A server on each back end that is present."""
    with Server(tmp_path_factory.mktemp(device), "--device", device) as running:
        yield running


@pytest.fixture(scope="module")
def sharing(device, tmp_path_factory):
    """The same, with shared memory allowed."""
    folder = tmp_path_factory.mktemp("sharing")
    with Server(folder, "--device", device, "--allow-shared-memory") as running:
        yield running


@pytest.fixture(scope="module")
def cpu_server(tmp_path_factory):
    """For what does not depend on the back end."""
    with Server(tmp_path_factory.mktemp("cpu"), "--device", "cpu") as running:
        yield running


@pytest.fixture(scope="session")
def rpc(device, tmp_path_factory):
    """To a server on each back end, which poisons its memory and guards it."""
    folder = tmp_path_factory.mktemp("guarded")
    with (
        Server(folder, "--device", device, program="guarded_server") as running,
        Rpc(running) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def detect(device, tmp_path_factory):
    """Client.detect on a server that poisons its memory. It must give the CPU's bits."""
    folder = tmp_path_factory.mktemp("detect")
    with (
        Server(folder, "--device", device, program="guarded_server") as server,
        tensord.Client(server.address) as client,
    ):

        def both(predictions, head, **options):
            found = client.detect(predictions, head, **options)
            assert_identical(
                import_module("tensord.local").detect(predictions, head, **options), found
            )
            return found

        yield both


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The sources of the release, from the repository's history."""
    folder = tmp_path_factory.mktemp("released")
    archive = folder / f"{RELEASE}.tar"
    # A shallow clone, or a copy without git, lacks it.
    if subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, RELEASE]).returncode != 0:
        archive.unlink(missing_ok=True)
    output_of("tar", "--extract", "--file", need(archive), "--directory", folder)
    return folder


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A token; a server and a client with certificates from one authority; and a stranger."""
    folder = tmp_path_factory.mktemp("keys")
    (folder / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    for name in ("ca", "stranger", "server", "client"):
        command = f"{make} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        if name in ("server", "client"):
            command += " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
            command += " -addext subjectAltName=IP:127.0.0.1,DNS:tensord.test"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def check(rpc):
    return Checker(rpc)


@pytest.fixture(autouse=True)
def _seeded_and_quiet():
    reseed()
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def report(record_property):
    """Adds a line to the summary of the run."""
    return lambda line: record_property("report", line)


def pytest_terminal_summary(terminalreporter):
    for result in terminalreporter.getreports("passed"):
        for _, line in result.user_properties:
            terminalreporter.write_line(line)
