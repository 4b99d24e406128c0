"""The rules of docs/architecture.md on which folder may use what."""

import re

import pytest
from support import ROOT

FOLDERS = ["core", "kernels", "proto", "formats", "engine", "server", "client", "cli"]
ENGINE = ["core", "kernels", "proto", "engine"]
STATE = [*ENGINE, "formats", "server/models", "server/state"]


def sources(folder):
    found = [
        path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu", ".cuh")
    ]
    assert found
    return {str(path.relative_to(ROOT)): path.read_text() for path in found}


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("core", ["core"]),
        ("kernels", ["core", "kernels"]),
        ("engine", [*ENGINE, "v1"]),
        ("server/models", [*ENGINE, "formats", "server/models", "v1"]),
        ("server/state", [*STATE, "v1"]),
        ("server/api", [*STATE, "v1", "server/monitor", "server/api"]),
        (
            "server/http",
            [*STATE, "v1", "server/monitor", "server/api", "server/net", "server/http"],
        ),
        ("client/python/native", [*ENGINE, "client/python/native"]),
    ],
)
def test_a_layer_uses_only_those_below_it_and_no_grpc(folder, allowed):
    for name, text in sources(folder).items():
        for header in re.findall(r'#include ["<](.*)[">]', text):
            assert not re.search(r"^grpc|grpc_(client|server)\.h|\.grpc\.pb", header), name
            if header.startswith("tensord/"):
                assert header.startswith(tuple(f"tensord/{one}/" for one in allowed)), (
                    name,
                    header,
                )


def test_the_executor_names_no_op():
    for name, text in sources("engine/exec").items():
        assert not re.search(r"v1::Op::k|v1::[A-Z]\w+Op\b", text), name


def test_private_interfaces_are_used_in_one_place():
    private = r"(grpc|protobuf)::(internal|experimental)|base_internal|experimental\(\)|c_call\(\)"
    for folder in FOLDERS:
        for name, text in sources(folder).items():
            assert name.startswith("proto/private_api/") or not re.search(private, text), name
