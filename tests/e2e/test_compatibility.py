"""What was written against the release, or stored with it, works today."""

import os
import shutil
import sys

import numpy as np
import tensord
from support import BIN, ROOT, Server, output_of, tool

# The release's own tests of its package, less those that compare it with today's sources.
RELEASED_TESTS = "not fresh and not every_op_is_a_method"


def test_the_protocol_has_no_breaking_change(released):
    output_of(tool("buf"), "breaking", ROOT / "proto", "--against", released / "proto")


def test_the_released_python_package_passes_its_tests_and_its_manual(released):
    tests = ["tests/e2e/test_python.py", "tests/e2e/test_docs.py::test_the_snippets_run"]
    command = [sys.executable, "-m", "pytest", "-q", "-k", RELEASED_TESTS, *tests]
    environment = os.environ | {"TENSORD_BIN": str(BIN)}
    assert " passed" in output_of(*command, cwd=released, env=environment)


def test_a_released_state_folder_opens_whole_and_can_be_changed(tmp_path, device):
    state = shutil.copytree(ROOT / "tests" / "released" / "state-v1", tmp_path / "state")
    files = {path: path.read_bytes() for path in state.iterdir()}
    flags = ["--device", device, "--state-dir", state]
    with Server(tmp_path, *flags) as server, tensord.Client(server.address) as client:
        assert server.json("status")["damaged_state_files"] == 0
        listed = {tensor["name"]: tensor for tensor in server.json("ls")["tensors"]}
        assert {name: (t["dtype"], t["shape"], t["persistent"]) for name, t in listed.items()} == {
            "ramp": ("f32", [2, 3, 4], True),
            "caméra/1 ids": ("i64", [3], True),
            "empty": ("f16", [0, 4], True),
            "packed": ("q4_0", [2, 32], True),
        }
        assert [name for name, t in listed.items() if "ttl_seconds" in t] == ["caméra/1 ids"]
        assert np.array_equal(client.get("ramp").ravel(), np.arange(24) / 4)
        assert client.get("caméra/1 ids").tolist() == [-(2**62), 0, 7]
        unpacked = client.tensor("packed").dequantize().numpy()
        assert np.array_equal(unpacked.ravel(), np.tile(np.arange(-8, 8), 4))
        assert {path: path.read_bytes() for path in state.iterdir()} == files
        version = client.tensor("ramp").version
    with Server(tmp_path, *flags) as server, tensord.Client(server.address) as client:
        assert client.put([1.0], "ramp", if_version=version).version > version > 0
