"""Real servers and the real command line, for the end-to-end tests."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TENSORD_BIN", ROOT / "build" / "bin"))
DATA = Path(os.environ.get("TENSORD_TEST_DATA", ROOT.parent / "shared" / "data"))
ONNX_NODES = Path(os.environ.get("TENSORD_ONNX_NODES", "/usr/share/libonnx-testdata/data/node"))
DESCRIPTORS = BIN.parent / "proto" / "generated" / "descriptors.pb"
CLIENTS = ROOT / "build" / "clients"  # As .ci/install-clients leaves them.
RELEASE = "777729d"  # The commit that later ones stay compatible with.
TOKEN = "s3cret-Token_42"
PROGRAMS = ROOT / "examples" / "programs"
ASTRONAUT = ROOT / "examples" / "astronaut"
FACE = ["detect", ASTRONAUT / "head.npy", "--head=ssd", "--anchors", ASTRONAUT / "anchors.npy"]


def need(path):
    """Skips the test if this data is absent, unless all data is required."""
    if not path.exists():
        (pytest.fail if "TENSORD_REQUIRE_DATA" in os.environ else pytest.skip)(f"no {path}")
    return path


def tool(name):
    return need(CLIENTS / "bin" / name)


def await_true(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def output_of(*command, **options):
    """Of a program that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requests_by_perf_analyzer(address, flags):
    """How many succeed in a short run on the model yolov8."""
    command = [need(CLIENTS / "triton" / "bin" / "perf_analyzer"), "-u", address]
    command += f"-m yolov8 --shape head:1,8,100 --concurrency-range 4 {flags}".split()
    command += ["--measurement-mode=count_windows", "--stability-percentage=999", "-p", "100"]
    libraries = {"LD_LIBRARY_PATH": str(CLIENTS / "triton" / "nvidia" / "cuda_runtime" / "lib")}
    printed = output_of(*command, env=os.environ | libraries, timeout=120)
    return int(re.search(r"Successful request count: (\d+)", printed)[1])


def free_address():
    """For a program that cannot say which port it took."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def refusal(folder, *flags, **options):
    """What a server says that does not start."""
    with Server(folder, "--device=cpu", *flags, **options) as server:
        assert not server.listening
        assert server.stop(None) > 0
    return server.greeting + server.log


def sparse_head(shape, rarity):
    """A YOLOv8 head whose scores are uniform values to the power `rarity`."""
    values = np.random.default_rng(0).random(shape, np.float32)
    values[:, :4] *= 200
    values[:, 4:] **= rarity
    return values


class Server:
    """A server process. Its methods run tensorctl; an array among the arguments becomes a file."""

    def __init__(self, folder, *flags, listen="127.0.0.1:0", program="tensord", env=None, under=()):
        """`under` is a command that replaces itself with the server, such as prlimit."""
        self.folder = folder
        self.files = 0
        self.log = None  # After the greeting, once the process has ended.
        self.process = subprocess.Popen(
            [*under, BIN / program, "--listen", listen, *map(str, flags)],
            stderr=subprocess.PIPE,
            bufsize=0,
            env=os.environ | (env or {}),
        )
        self.greeting = self.process.stderr.readline().decode()
        self.listening = re.search(r'info.*listening on ([^\s"]+)', self.greeting)

    @cached_property
    def address(self):
        """It fails if the server did not start, since a client would use the default address."""
        assert self.listening, self.greeting
        return self.listening[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.log is None:
            assert self.stop() == 0 or not self.listening, self.log

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status. With None, the process is to end by itself."""
        if how is not None:
            self.process.send_signal(how)
        self.log = self.process.communicate(timeout=60)[1].decode()
        return self.process.returncode

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def status(self, field):
        """A number from /proc, such as that of Threads."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", text)[1])

    def peak_resident_bytes(self):
        return self.status("VmHWM") << 10

    def address_of(self, port):
        """Of "metrics" or "health"."""
        return re.search(rf"{port} at ([^\s,]+)", self.greeting)[1]

    def metrics(self):
        """By their names and labels. It needs --metrics-listen."""
        with closing(HTTPConnection(self.address_of("metrics"), timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def command(self, *arguments):
        words = [self.save(a) if isinstance(a, np.ndarray) else str(a) for a in arguments]
        return [BIN / "tensorctl", "--server", self.address, *words]

    def save(self, array):
        self.files += 1
        path = self.folder / f"{self.files}.npy"
        np.save(path, array)
        return path

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=600)

    def ok(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def error(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode > 0
        assert result.stdout == ""
        return result.stderr

    def get(self, name):
        self.ok("get", name, "-o", self.folder / "got.npy")
        return np.load(self.folder / "got.npy")

    def op(self, *arguments):
        self.ok("op", *arguments, "--out", "result")
        return self.get("result")
