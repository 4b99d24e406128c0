"""Files as people save them."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from rpc import BF16, PLAIN
from support import ASTRONAUT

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
