"""Real servers and the real command line, for the end-to-end tests."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TENSORD_BIN", ROOT / "build" / "bin"))
DATA = Path(os.environ.get("TENSORD_TEST_DATA", ROOT.parent / "shared" / "data"))
ONNX_NODES = Path(os.environ.get("TENSORD_ONNX_NODES", "/usr/share/libonnx-testdata/data/node"))
CLIENTS = ROOT / "build" / "clients"  # As .ci/install-clients leaves them.
PROGRAMS = ROOT / "examples" / "programs"
ASTRONAUT = ROOT / "examples" / "astronaut"


def need(path):
    """Skips the test if this data is absent, unless all data is required."""
    if not path.exists():
        (pytest.fail if "TENSORD_REQUIRE_DATA" in os.environ else pytest.skip)(f"no {path}")
    return path


def await_true(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def sparse_head(shape, rarity):
    """A YOLOv8 head whose scores are uniform values to the power `rarity`."""
    values = np.random.default_rng(0).random(shape, np.float32)
    values[:, :4] *= 200
    values[:, 4:] **= rarity
    return values


class Server:
    """A server process. Its methods run tensorctl; an array among the arguments becomes a file."""

    def __init__(self, folder, *flags, listen="127.0.0.1:0", program="tensord"):
        self.folder = folder
        self.files = 0
        self.process = subprocess.Popen(
            [BIN / program, "--listen", listen, *flags], stderr=subprocess.PIPE, text=True
        )
        self.greeting = self.process.stderr.readline()
        found = re.search(r"listening on (\S+)$", self.greeting)
        self.address = found[1] if found and "[info]" in self.greeting else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        _, log = self.process.communicate(timeout=30)
        assert self.address is None or self.process.returncode == 0, log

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
