"""decode-image, against Pillow and OpenCV."""

import struct
import zlib

import cv2
import numpy as np
import pytest
import tensord
from photo_support import RANDOM, as_operand, encoded, noise
from PIL import Image, ImageOps
from support import ASTRONAUT, Server

PHOTO = Image.open(ASTRONAUT / "photo.jpg").resize((131, 97))


@pytest.fixture(scope="module")
def server(device, tmp_path_factory):
    """test_nvjpeg.py has the decoder that a GPU uses for models."""
    flags = ["--device", device, "--jpeg-decoder=libjpeg-turbo"]
    with Server(tmp_path_factory.mktemp(device), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def decode(server):
    with tensord.Client(server.address) as client:
        yield lambda file: client.decode_image(as_operand(file)).numpy()


def by_opencv(file):
    return cv2.imdecode(as_operand(file), cv2.IMREAD_COLOR_RGB)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("jpeg", "RGB", {}),
        ("jpeg", "RGB", {"subsampling": 0}),
        ("jpeg", "RGB", {"subsampling": 1, "restart_marker_rows": 1}),
        ("jpeg", "RGB", {"progressive": True}),
        ("jpeg", "RGB", {"keep_rgb": True}),
        ("jpeg", "L", {}),
        *[("png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
        ("png", "P", {"transparency": 3}),
        ("webp", "RGB", {}),
        ("webp", "RGB", {"lossless": True}),
        ("webp", "RGBA", {"lossless": True}),
    ],
)
def test_the_pixels_are_opencvs(decode, kind, mode, options):
    file = encoded(PHOTO.convert(mode), kind, **options)
    assert np.array_equal(decode(file), by_opencv(file))


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_a_file_that_is_too_long_to_be_copied_with_its_request(decode, kind):
    file = encoded(noise(900, 700), kind, quality=95)
    assert len(file) > 300_000
    assert np.array_equal(decode(file), by_opencv(file))


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, lines, depth=8, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def test_deep_and_interlaced_png(decode):
    pixels = noise(19, 13)
    assert np.array_equal(decode(png(19, 13, (pixels * np.uint16(257)).astype(">u2"), 16)), pixels)
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4)]
    passes += [(2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    lines = [line for y, down, x, across in passes for line in pixels[y::down, x::across]]
    assert np.array_equal(decode(png(19, 13, lines, interlaced=True)), pixels)


def test_cmyk(decode):
    red = decode(encoded(Image.new("CMYK", (16, 16), (0, 255, 255, 0)), "jpeg"))
    assert np.abs(red.astype(int) - (255, 0, 0)).max() <= 2
    inks = RANDOM.integers(256, size=(24, 24, 4), dtype=np.uint8)
    file = encoded(Image.fromarray(inks, "CMYK"), "jpeg")
    assert np.abs(decode(file).astype(int) - by_opencv(file)).max() <= 2


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(decode, tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "photo"
    path.write_bytes(encoded(PHOTO, kind, exif=exif))
    with Image.open(path) as stored:
        assert np.array_equal(decode(path.read_bytes()), ImageOps.exif_transpose(stored))


def test_exif_after_another_segment_of_its_number(decode):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    file = encoded(stored, "jpeg", exif=exif, subsampling=0)
    xmp = b"http://ns.adobe.com/xap/1.0/\0<x/>"
    upright = decode(file[:2] + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + file[2:])
    assert upright.shape == (32, 16, 3)
    assert np.argwhere(upright[..., 0] > 128)[[0, -1]].tolist() == [[0, 8], [7, 15]]


def test_quirks_that_lose_no_pixel_are_accepted(decode):
    file = encoded(PHOTO, "jpeg")
    tables = file.index(b"\xff\xdb")
    for quirky in (
        file + b"a motion photo's video",
        file[:-2],
        file[:tables] + b"\0\0" + file[tables:],
    ):
        assert np.array_equal(decode(quirky), decode(file))


@pytest.mark.parametrize(
    ("kind", "options"), [("jpeg", {}), ("jpeg", {"progressive": True}), ("png", {}), ("webp", {})]
)
def test_a_file_that_is_cut_short_is_never_filled_in(decode, kind, options):
    file = encoded(PHOTO, kind, **options)
    cuts = [*RANDOM.integers(12, len(file) - 40, 25), file.rfind(b"\xff\xda") if options else 13]
    for cut in cuts:
        with pytest.raises(tensord.InvalidArgumentError, match="damaged"):
            decode(file[:cut])


def jpeg_that_claims(width, height):
    file = encoded(PHOTO, "jpeg")
    size = file.index(b"\xff\xc0") + 5
    return file[:size] + struct.pack(">HH", height, width) + file[size + 4 :]


def jpeg_of_many_scans():
    file = encoded(PHOTO.convert("L"), "jpeg", progressive=True)
    first = file.index(b"\xff\xda")
    return file[:first] + file[first : file.index(b"\xff\xc4", first)] * 200 + file[first:]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "an empty file"),
        (encoded(PHOTO, "gif"), "another kind of file"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"/9j/4AAQSkZJRg", "base64"),
        (jpeg_that_claims(20000, 20000), "at most 134217728 pixels.*got 20000x20000"),
        (png(1 << 30, 1 << 30, []), "at most 134217728 pixels"),
        (png(70000, 1, []), "65536 on a side"),
        (jpeg_that_claims(500, 500), "damaged"),
        (jpeg_of_many_scans(), "scans|progression"),
        (encoded(PHOTO, "webp", save_all=True, append_images=[PHOTO.rotate(90)]), "animation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(decode, file, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        decode(file)


def test_the_command_line_sends_the_file(server):
    path = ASTRONAUT / "photo.jpg"
    assert np.array_equal(server.op("decode_image", path), by_opencv(path.read_bytes()))
    server.ok("put", "stored", as_operand(path.read_bytes()))
    assert "sent with the request" in server.error("op", "decode_image", "stored", "--out=x")
