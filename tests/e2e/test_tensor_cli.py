"""The tensor ops on the command line, and the files that tensors go to and come from."""

import struct

import gguf
import numpy as np
import pytest
from cases import assert_matches, sample
from PIL import Image
from rpc import BOOL, F16, F32, F64, I64, POOL, U8
from support import ROOT

Q4_0, Q8_0 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0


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


@pytest.mark.parametrize("dtype", [BOOL, I64, F16, F32, F64], ids=str)
def test_text_reads_back_exactly(server, tmp_path, dtype):
    x = sample(dtype, (2, 3, 5), special=True)
    server.ok("put", "t", x)
    for name, delimiter in [("t.txt", None), ("t.CSV", ",")]:
        server.ok("get", "t", "-o", tmp_path / name)
        assert_matches(np.loadtxt(tmp_path / name, dtype, delimiter=delimiter), x.reshape(6, 5))


def test_png(server, tmp_path):
    def picture(array, *flags):
        server.ok("put", "t", array)
        server.ok("get", "t", "-o", tmp_path / "t.png", *flags)
        return np.asarray(Image.open(tmp_path / "t.png"))

    for shape in [(5, 7), (5, 7, 2), (1, 7, 3), (5, 7, 4), (1, 5, 7, 3), (1, 1, 5, 7)]:
        image = sample(U8, shape)
        assert np.array_equal(picture(image).squeeze(), image.squeeze())
    assert picture(np.float32([[0, 0.2, np.nan]])).tolist() == [[0, 51, 0]]
    assert picture(np.float32([[-1, 0, 4, np.inf]])).tolist() == [[0, 51, 255, 255]]
    assert picture(np.float32([[-3, 0, 4]]), "--range=-1,1").tolist() == [[0, 128, 255]]
    shown = server.op("visualize_activation", np.float32([[[-5], [1]]]), "--channels=4")
    assert picture(shown).tolist() == [[[255, 0, 0, 255], [0, 51, 0, 255]]]
    server.ok("put", "t", np.zeros((3, 9, 9)))
    assert "1 to 4 channels" in server.error("get", "t", "-o", tmp_path / "t.png")


@pytest.fixture
def model(tmp_path):
    """A GGUF file as the gguf package writes it, and the values of its tensors."""
    path = tmp_path / "a model.gguf"
    writer = gguf.GGUFWriter(path, "test")
    writer.add_custom_alignment(64)
    writer.add_token_list([f"token {i}" for i in range(3000)])
    writer.add_array("scores", [0.5] * 3000)
    writer.add_array("nested", [[1, 2], [3]])
    packed = gguf.quants.quantize(sample(F32, (5, 64)), Q4_0)
    values = {"norm": sample(F16, (3, 7)), "blk.0:w": gguf.quants.dequantize(packed, Q4_0)}
    writer.add_tensor("norm", values["norm"])
    writer.add_tensor("blk.0:w", packed, raw_dtype=Q4_0)
    writer.add_tensor("other", np.zeros((1, 22), U8), raw_dtype=gguf.GGMLQuantizationType.Q5_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path, values


def test_tensors_from_a_gguf_file(server, model):
    path, values = model
    server.ok("put", "t", f"{path}:norm")
    assert_matches(server.get("t"), values["norm"])
    assert_matches(server.op("dequantize", f"{path}:blk.0:w"), values["blk.0:w"])
    assert "FILE:NAME; it has 3: 'norm'" in server.error("put", "t", path)
    assert server.error("put", "t", f"{path}:absent").startswith("NOT_FOUND")
    assert "got GGUF's type 6" in server.error("put", "t", f"{path}:other")


def test_a_gguf_file_is_loaded_whole_or_not_at_all(server, model):
    path, values = model
    assert "'other': expected f16" in server.error("load", path, "--prefix=gguf/")
    assert server.error("print", "gguf/norm").startswith("NOT_FOUND")
    q5_0, q4_0 = (struct.pack("<QQI", 32, 1, kind) for kind in (6, Q4_0))
    path.write_bytes(path.read_bytes().replace(q5_0, q4_0))
    server.ok("load", path, "--prefix=gguf/")
    assert_matches(server.get("gguf/norm"), values["norm"])
    assert_matches(server.op("dequantize", "gguf/blk.0:w"), values["blk.0:w"])


def test_a_damaged_gguf_file_is_refused(server, model):
    path, _ = model
    whole = path.read_bytes()
    huge = struct.pack("<Q", 2**63)
    for data, cause in [
        (b"", "cut short"),
        (whole[:5000], "cut short"),
        (whole[:-200], "cut short"),
        (b"version https://git-lfs", "expected a GGUF file"),
        (whole[:4] + struct.pack(">I", 3) + whole[8:], "little-endian"),
        (whole[:24] + huge + whole[32:], "expected a name of at most"),
        (whole.replace(struct.pack("<Q", 3000), huge), "cut short"),
        (whole.replace(b"\5\0\0\0\0\0\0\0other", b"\4\0\0\0\0\0\0\0norm"), "'norm' twice"),
    ]:
        path.write_bytes(data)
        assert cause in server.error("put", "t", f"{path}:blk.0:w")


def test_a_packed_tensor_is_saved_as_gguf(server, tmp_path):
    x = sample(F32, (3, 64))
    server.ok("op", "quantize", x, "--dtype", "q8_0", "--out", "w")
    assert "cannot hold q8_0" in server.error("get", "w", "-o", tmp_path / "w.npy")
    server.ok("get", "w", "-o", tmp_path / "w.gguf")
    (tensor,) = gguf.GGUFReader(tmp_path / "w.gguf").tensors
    assert (tensor.name, tensor.tensor_type) == ("w", Q8_0)
    assert np.array_equal(tensor.data, gguf.quants.quantize(x, Q8_0))
    server.ok("put", "again", tmp_path / "w.gguf")
    assert server.ok("print", "again") == server.ok("print", "w")
