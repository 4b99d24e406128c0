"""Files as people save them, and as tensorctl writes them."""

import io
import json
import struct
import zipfile

import gguf
import numpy as np
import pytest
import safetensors.numpy
from cases import assert_matches, sample
from PIL import Image
from rpc import BF16, BOOL, F16, F32, F64, I64, PLAIN, U8
from support import ASTRONAUT

Q4_0, Q8_0 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0
TABLE = np.float32([[1.5, -2, 30], [4, 0.25, 6e-3]])
BOXES = np.array([[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 29, 29], [0, 0, 9, 9]])


@pytest.fixture
def server(cpu_server):
    return cpu_server


def write(server, name, content):
    (server.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return server.folder / name


def read(server, path, *flags):
    server.ok("put", "read", path, *flags)
    return server.get("read")


def assert_equal(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,30\n4,0.25,6e-3",
        "\ufeffx,y,z\r\n1.5, -2, +30\r\n\r\n,,\r\n4, .25, 6E-3\r\n",
        "1.5\t-2\t30\t\r4\t0.25\t0.006\t\r",
        "# made by hand\n  1.5  -2 30  # first\n% more\n// more\n4\t.25 .006\n",
        "Run 12 of the day\nx y z\n1.5 -2 30\n4 0.25 0.006\n",
        "Boxes, 2026;;\nBreite;H\xf6he;Tiefe\n1,5;-2;30\n4;0,25;0,006\n;;\n".encode("cp1252"),
        "sep=;\n1,5;-2;30\n4;0,25;6,00E-03\n",
        "1,5 -2 30\n4 0,25 0,006\n",
        '"a, b","c","d"\n"1,5",-2,"30"\n4,"0,25","0,006"\n',
        ",x,y,z\n0,1.5,-2,30\n1,4,0.25,0.006\n",
        ",0,1,2\n0,1.5,-2,30\n1,4,0.25,0.006\n",
        '"","x","y","z"\n"1",1.5,-2,30\n"2",4,0.25,0.006\n',
        ",,,\n,1.5,-2,30\n,4,0.25,0.006\n",
    ],
)
def test_a_table_reads_as_the_clean_one(server, text):
    assert_equal(read(server, write(server, "table.CSV", text)), TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5\n", "line 2: expected 3 values, as on line 1, got 2"),
        ("0,0,9,9\n1,1,8,8\n5", "line 3: expected 4 values, as on line 1, got 1"),
        ("1.5,2.5\n3.5,4.5\n5.5", "line 3: expected 2 values, as on line 1, got 1"),
        ("1;2\n3;4\nEnd of report\n", "line 3: expected 2 values, as on line 1, got 1"),
        ("10,20\n30,40\n7\n", "line 3: expected 2 values, as on line 1, got 1; if the commas"),
        ("1,2,3\n\n4,,6\n", "line 3, column 2: expected a number, got an empty cell"),
        ("x,2,3\n4,5,6\n", "line 1, column 1: expected a number, got 'x'"),
        ("0.9x\n0.8\n", "line 1, column 1: expected a number, got '0.9x'"),
        ("NA\n0.8\n", "line 1, column 1: expected a number, got 'NA'"),
        ("0.9\n#DIV/0!\n0.8\n", "line 2, column 1: expected a number, got '#DIV/0!'"),
        ("0.9\n0.8\nTotal\n", "line 3, column 1: expected a number, got 'Total'"),
        ("1e999\n", "expected a number, got '1e999'"),
        ("1e39\n", "expected values that fit f32, got 1e+39"),
        ("1.234,5;2\n", "line 1, column 1: the comma may mark thousands or decimals"),
        ("1,234\t5\n", "line 1, column 1: the comma may mark thousands or decimals"),
        ("0,9\n0,05\n", "line 2: '0,05' may be two numbers or one with a decimal comma"),
        ("0,1,2\n1.5,2.5,3.5\n", "line 1: it may be column numbers or data"),
        (",x\n7,1\n3,2\n", "column 1: it has no heading"),
        ("1\t2\n".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_an_ambiguous_or_damaged_table_names_the_place(server, text, expected):
    error = server.error("put", "read", write(server, "table.txt", text))
    assert "table.txt'" in error
    assert expected in error


def test_the_type_and_shape_of_text(server):
    path = write(server, "t.tsv", "score\n1\nnan\n-inf\n")
    assert_equal(read(server, path), np.float32([1, np.nan, -np.inf]))
    assert_equal(read(server, write(server, "t.txt", "1 2\n")), np.float32([[1, 2]]))
    assert_equal(read(server, write(server, "t.txt", "x,y\n")), np.float32([]))
    assert_equal(read(server, write(server, "t.txt", f"{2**60 + 1}")), np.int64([2**60 + 1]))
    assert_equal(read(server, write(server, "t.txt", "0.1"), "--dtype=f64"), np.float64([0.1]))
    assert_equal(read(server, write(server, "t.txt", "-3.0"), "--dtype=i8"), np.int8([-3]))
    assert "fit u8, got -3" in server.error("put", "read", server.folder / "t.txt", "--dtype=u8")


def test_operands_take_the_type_that_they_need(server):
    np.savetxt(server.folder / "boxes.csv", BOXES, "%d", ",", header="x1,y1,x2,y2")
    np.savez(server.folder / "all.npz", scores=[0.1, 0.9, 0.5, 0.2], classes=[0.0, 0, 0, 1])
    both = f"{server.folder}/all.npz"
    scores, classes = write(server, "s.csv", ".1,.9,.5,.2"), write(server, "c.txt", "0 0 0 1")
    for operands in (
        [BOXES, f"{both}:scores", "--classes", f"{both}:classes"],
        [BOXES.astype(">f8"), scores, "--classes", np.uint32([0, 0, 0, 1])],
        [server.folder / "boxes.csv", scores, "--classes", classes],
    ):
        assert server.json("nms", *operands)["keep"] == [1, 2, 3]
    assert "fit i64, got 0.1 at flat index 0" in server.error(
        "nms", BOXES, scores, "--classes", scores
    )
    program = write(
        server,
        "p.txtpb",
        "inputs {name: 'x' dtype: D_TYPE_I32 shape: [-1]}"
        "constants {name: 'c' file: 'boxes.csv' dtype: D_TYPE_I32}"
        "steps {op {add {a {name: 'x'} b {name: 'c'}}} outputs {name: 'sum' store: true}}",
    )
    server.ok("register", "adds", program)
    for form in (program, "adds"):
        server.ok("run", form, f"x={classes}")
        assert_equal(server.get("sum"), (BOXES + np.int32([0, 0, 0, 1])).astype(np.int32))


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_way_numpy_saves_an_array(server, tmp_path, version):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for saved in (
        array,
        np.asfortranarray(array),
        array.astype(">f4"),
        np.asfortranarray(array, ">f4"),
    ):
        (tmp_path / "a b.NPY").write_bytes(npy_bytes(saved, version))
        server.ok("put", "t", tmp_path / "a b.NPY")
        np.testing.assert_array_equal(server.get("t"), array, strict=True)


NPY = npy_bytes(np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a .npy file"),
        (b"1,2,3\n", "expected a .npy file"),
        (NPY[:7], "truncated"),
        (NPY[:40], "truncated: expected 128 bytes of header, got 40"),
        (NPY[:-1], "truncated: expected 24 bytes of data for f32 [2, 3], got 23"),
        (NPY + b"x", "expected 24 bytes of data for f32 [2, 3], got 25"),
        (NPY.replace(b"(2, 3)", b"(2,-3)"), "expected dimensions of 0 or more"),
        (NPY.replace(b"(2, 3)", b"(2, x)"), "expected integers in the shape"),
        (NPY.replace(b"\x01\x00", b"\x09\x00", 1), "version 1, 2 or 3, got 9"),
        (NPY.replace(b"\x01\x00", b"\x02\x00", 1), "header of at most"),
        (npy_bytes(np.zeros(2, np.complex64)), "got the type '<c8'"),
        (npy_bytes(np.array([None])), "got the type '|O'"),
        (npy_bytes(np.zeros(2, "i4,f4")), "expected a plain descr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_npy_file_is_named_and_changes_nothing(server, tmp_path, content, message):
    server.ok("put", "t", np.array([7]))
    (tmp_path / "bad.npy").write_bytes(content)
    error = server.error("put", "t", tmp_path / "bad.npy")
    assert error.startswith("INVALID_ARGUMENT: ")
    assert "bad.npy" in error
    assert message in error
    assert server.get("t").tolist() == [7]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(server, save):
    path = server.folder / "a:b.npz"
    save(path, **{"t": np.asfortranarray(TABLE), "é/x:y": np.uint64([7])})
    assert_equal(read(server, f"{path}:t"), TABLE)
    assert_equal(read(server, f"{path}:é/x:y"), np.int64([7]))
    assert "FILE:NAME; it has 2: 't', 'é/x:y'" in server.error("put", "read", path)
    assert server.error("put", "read", f"{path}:z").startswith("NOT_FOUND")
    save(path, np.arange(1000))
    assert_equal(read(server, path), np.arange(1000))
    damaged = bytearray(path.read_bytes())
    assert "whole .npz" in server.error("put", "read", write(server, "d.npz", damaged[:-30]))
    damaged[len(damaged) // 2] ^= 1
    assert "'arr_0': the data is damaged" in server.error(
        "put", "read", write(server, "d.npz", damaged)
    )
    assert server.error("put", "read", server.folder / "absent.npz").startswith("NOT_FOUND")


def test_save_and_load_move_every_type(server):
    path = server.folder / "all.safetensors"
    arrays = {f"s/{dtype}": np.arange(3).astype(dtype) for dtype in PLAIN}
    arrays |= {'s/"empty"': np.zeros((0, 2), np.float32), "s/scalar": np.array(2.5)}
    for name, array in arrays.items():
        server.ok("put", name, array)
    server.ok("op", "quantize", np.arange(64.0).reshape(2, 32), "--dtype=q4_0", "--out=s/packed")
    server.ok("save", path, "--prefix=s/")
    theirs = dict(safetensors.deserialize(path.read_bytes()))
    assert theirs["s/packed"]["shape"] == [2, 18]
    server.ok("load", path, "--prefix=again/")
    for name, array in arrays.items():
        assert bytes(theirs[name]["data"]) == array.tobytes()
        assert_equal(server.get(f"again/{name}").view(array.dtype), array)
    assert_equal(server.op("dequantize", "again/s/packed"), server.op("dequantize", "s/packed"))
    before = path.read_bytes()
    assert server.error("save", path, "s/scalar", "absent").startswith("NOT_FOUND")
    assert server.error("save", path, "--prefix=absent").startswith("NOT_FOUND")
    assert path.read_bytes() == before


def test_safetensors_from_its_own_library(server):
    arrays = {"t": TABLE, "half": TABLE.astype(BF16), "wide": np.uint32([2**32 - 1])}
    path = write(server, "t.SafeTensors", safetensors.numpy.save(arrays, {"format": "pt"}))
    assert_equal(read(server, f"{path}:t"), TABLE)
    assert_equal(read(server, f"{path}:half").view(BF16), arrays["half"])
    assert_equal(read(server, f"{path}:wide"), np.int64([2**32 - 1]))


def test_one_of_very_many_safetensors(server):
    arrays = {f"t{number}": np.int32([number]) for number in range(100_000)}
    path = write(server, "many.safetensors", safetensors.numpy.save(arrays))
    assert_equal(read(server, f"{path}:t77777"), np.int32([77777]))


def entry(start=0, end=4, shape=(4,), dtype="U8"):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [start, end]})


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (f'{{"a": {entry()}, "a": {entry()}}}', "is there twice"),
        (f'{{"a": {entry()}, "b": {entry(2, 4, [2])}}}', "'b': expected its data at 4, got 2"),
        (f'{{"a": {entry(end=2**62)}}}', "the file is truncated"),
        (f'{{"a": {entry(shape=[2**40])}}}', "'a': expected 1099511627776 bytes"),
        (f'{{"a": {entry(shape=[-4])}}}', "'a': shape: expected a list of counts"),
        (f'{{"a": {entry(dtype="F8_E4M3")}}}', "got 'F8_E4M3'"),
        ('{"a": {}}', "the header is damaged"),
        ("[" * 1000, "nested too deeply"),
        ("[]", "expected a JSON object"),
    ],
    ids=range(9),
)
def test_a_damaged_safetensors_file(server, header, expected):
    path = write(
        server, "d.safetensors", struct.pack("<Q", len(header)) + header.encode() + b"abcd"
    )
    assert expected in server.error("load", path)
    path.write_bytes(struct.pack("<Q", 2**63) + b"{}")
    assert "header of at most 2 bytes" in server.error("load", path)


def test_a_damaged_archive_replaces_nothing(server):
    server.ok("put", "first", TABLE)
    with zipfile.ZipFile(server.folder / "d.npz", "w") as archive:
        archive.writestr("first.npy", server.save(BOXES).read_bytes())
        archive.writestr("second.npy", b"text")
    assert "'second': expected a .npy file" in server.error("load", server.folder / "d.npz")
    assert_equal(server.get("first"), TABLE)


def test_pictures(server):
    random = np.random.default_rng(0)
    for shape, dtype in ((5, 7), "u1"), ((5, 7), "u2"), ((5, 7, 3), "u1"), ((5, 7, 4), "u1"):
        pixels = random.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
        Image.fromarray(pixels).save(server.folder / "p.PNG")
        assert_equal(read(server, server.folder / "p.PNG"), pixels.reshape(5, 7, -1))
    photo = ASTRONAUT / "photo.jpg"
    assert np.abs(read(server, photo).astype(int) - np.asarray(Image.open(photo))).mean() < 1

    png = io.BytesIO()
    Image.open(photo).save(png, "png")
    for name, whole in ("cut.png", png.getvalue()), ("cut.jpg", photo.read_bytes()):
        assert "damaged" in server.error(
            "put", "read", write(server, name, whole[: len(whole) // 2])
        )
    huge = png.getvalue()[:16] + struct.pack(">II", 15000, 15000) + png.getvalue()[24:200]
    assert "claims 15000x15000" in server.error("put", "read", write(server, "huge.png", huge))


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
