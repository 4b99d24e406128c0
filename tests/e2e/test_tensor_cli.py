"""The tensor ops on the command line, and how it prints tensors."""

import numpy as np
import pytest
from cases import assert_matches, sample
from rpc import F32, POOL
from support import ROOT


@pytest.fixture
def server(cpu_server):
    return cpu_server


def test_the_reference_is_fresh(server):
    written = (ROOT / "docs" / "ops.md").read_text()
    assert server.ok("reference") == written, "run: tensorctl reference > docs/ops.md"


def test_every_op_has_help_and_a_kernel(server, rpc):
    listing = server.ok("op", "--help")
    for field in POOL.FindMessageTypeByName("tensord.v1.Op").fields:
        assert f"\n  {field.name} " in listing
        assert server.ok("op", field.name, "--help").split("Usage")[0].strip()
        try:
            rpc.outputs(field.name, 1)
        except Exception as error:
            assert error.details().startswith(f"{field.name}: ")


def test_flags_and_operands(server):
    x = np.arange(6, dtype=F32).reshape(2, 3)
    assert_matches(server.op("add", x, -1.5, "--alpha=-2"), x + 3)
    assert_matches(server.op("add", x, "-.5"), x - 0.5)
    assert_matches(server.op("where", x > 2, x, "-inf"), np.where(x > 2, x, -np.inf))
    assert_matches(server.op("fill", "--dtype=bool", "--value=true"), np.array(True))
    assert_matches(server.op("clip", x, "--min", 1, "--max", x[0] + 2), np.clip(x, 1, x[0] + 2))
    assert_matches(server.op("slice", x, "--axis=-1", "--start=-1", "--step=-2"), x[:, ::-2])
    assert_matches(server.op("concat", x, x, x, "--axis", 1), np.hstack([x] * 3))
    assert_matches(server.op("sum", x, "--axes", "0,1", "--keep-dims"), x.sum(keepdims=True))
    assert_matches(
        server.op("fill", "--shape", "", "--dtype=i64", f"--value={2**62 + 1}"), np.array(2**62 + 1)
    )
    assert_matches(server.op("fill_linear", "--shape=2,3", "--coefficients=3,1"), x)
    assert_matches(server.op("linear_transform", x, np.eye(3), 1), x + 1)
    assert server.op("random", "--shape=9", f"--seed={2**64 - 1}").shape == (9,)
    assert server.op("initialize", "--shape=3,4", "--initializer=he_normal").shape == (3, 4)
    assert server.ok("op", "top_k", x, "--k=1", "--out", ",best") == "best  i64 [2, 1]\n"
    assert (
        server.ok("op", "linear_transform", x, x[0], np.eye(3), 0, "--out=a,b")
        == "a  f32 [2, 3]\nb  f32 [3]\n"
    )
    assert "OFFSET is required" in server.error("op", "linear_transform", x, x, "--out=a")
    assert "--k: expected INTEGER, got '1.5'" in server.error(
        "op", "top_k", x, "--k=1.5", "--out=a"
    )


def test_print_formats(server):
    server.ok("put", "t", np.float32([[1, 2.5], [-1 / 3, 1e9]]))
    assert (
        server.ok("print", "t", "--format", "%.2f")
        == "f32 [2, 2]\n[[1.00, 2.50],\n [-0.33, 1000000000.00]]\n"
    )
    assert server.ok("print", "t", "--format", "8.1e").endswith("[-3.3e-01,  1.0e+09]]\n")
    for pattern in ["%s", "%n", "%f%f", "%*f", "%999f", "%d"]:
        assert "--format: expected" in server.error("print", "t", "--format", pattern)
    server.ok("put", "t", np.arange(2000))
    assert server.ok("print", "t", "--format=%03x").endswith(
        "[000, 001, 002, ..., 7cd, 7ce, 7cf]\n"
    )
    assert server.ok("print", "t", "--all") == f"i64 [2000]\n{list(range(2000))}\n"


def test_print_shows_what_packed_values_stand_for(server):
    server.ok("op", "quantize", sample(F32, (40, 256)), "--dtype=q4_0", "--out=packed")
    server.ok("op", "dequantize", "packed", "--out=plain")
    assert server.ok("print", "packed") == server.ok("print", "plain").replace("f32", "q4_0")
