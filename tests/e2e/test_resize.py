"""resize-images, bit for bit against OpenCV and Pillow."""

import cv2
import numpy as np
import pytest
import tensord
import tensord.local
from photo_support import RANDOM, as_operand, encoded, grey, noise
from PIL import Image
from support import Server

ORACLES = {
    "opencv-linear": lambda image, size: cv2.resize(image, size, interpolation=cv2.INTER_LINEAR),
    "opencv-nearest": lambda image, size: cv2.resize(image, size, interpolation=cv2.INTER_NEAREST),
    "pillow-bilinear": lambda image, size: Image.fromarray(image).resize(size, Image.BILINEAR),
    "pillow-nearest": lambda image, size: Image.fromarray(image).resize(size, Image.NEAREST),
}
PILLOW_RELEASE = int(Image.__version__.split(".")[0])


@pytest.fixture(scope="module")
def client(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resize")
    with (
        Server(folder, "--device", device, program="guarded_server") as server,
        tensord.Client(server.address) as connected,
    ):
        yield connected


def pixels(client, images, size, **options):
    return client.resize_images(
        images, size=size, layout="channels-last", dtype="u8", **options
    ).numpy()


@pytest.mark.parametrize("name", ORACLES)
def test_random_sizes(client, name):
    fixed = [
        (1920, 1080, 640, 360),
        (1280, 720, 640, 360),
        (1, 1, 5, 3),
        (700, 3, 1, 1),
        (9, 9, 9, 9),
    ]
    for width, height, *size in [*fixed, *RANDOM.integers(1, 160, (120, 4)).tolist()]:
        goes_down_first = height - size[1] > max(0, 2 * (width - size[0]))
        if name == "pillow-bilinear" and goes_down_first and PILLOW_RELEASE < 13:
            continue
        image = noise(width, height)
        got = pixels(client, [image], size, filter=name)[0]
        assert np.array_equal(got, ORACLES[name](image, size)), (width, height, size)


@pytest.mark.parametrize(
    ("row", "name", "expected"),
    [
        ([0, 0, 0, 240, 0, 0, 0, 0], "opencv-linear", [0, 0]),
        ([0, 0, 0, 240, 0, 0, 0, 0], "pillow-bilinear", [43, 26]),
        ([0, 100], "opencv-linear", [0, 25, 75, 100]),
        ([0, 10, 20, 30, 40, 50], "opencv-nearest", [0, 30]),
        ([0, 10, 20, 30, 40, 50], "pillow-nearest", [10, 40]),
    ],
)
def test_the_filters_differ(client, row, name, expected):
    image = np.uint8(row)[None, :, None].repeat(3, 2)
    assert pixels(client, [image], (len(expected), 1), filter=name)[0, 0, :, 0].tolist() == expected


def test_padding_does_not_depend_on_the_batch(client):
    wide, tall = grey(200, 2560, 1443), encoded(grey(200, 300, 500))
    alone = pixels(client, [wide], (640, 640), resize="letterbox", fill=114)[0]
    assert alone[:, 0, 0].tolist() == [114] * 139 + [200] * 361 + [114] * 140
    both = pixels(client, [as_operand(tall), wide], (640, 640), resize="letterbox", fill=114)
    assert np.array_equal(both[1], alone)
    assert both[0, 0, :, 0].tolist() == [114] * 128 + [200] * 384 + [114] * 128


def test_channel_order_and_normalisation(client):
    orange = np.uint8([[[255, 128, 0]]])
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255
    for dtype, tolerance in (("f32", 1e-4), ("f16", 2e-3)):
        got = client.resize_images(
            [orange], size=(2, 1), mean=mean, deviation=deviation, dtype=dtype
        )
        assert got.shape == (1, 3, 1, 2)
        np.testing.assert_allclose(
            got.numpy()[0, :, 0, 1], [2.2489, 0.2052, -1.8044], atol=tolerance
        )
    blue_first = client.resize_images([orange], size=(1, 1), bgr=True, mean=[1, 2, 3])
    assert blue_first.numpy().ravel().tolist() == [-1, 126, 252]
    levels = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, 2)
    got = client.resize_images([levels], size=(256, 1), deviation=255).numpy()[0, 0, 0]
    assert np.array_equal(got, np.arange(256, dtype=np.float32) / np.float32(255))


@pytest.mark.parametrize(
    ("resize", "slack"),
    [
        ("stretch", 0),
        ("letterbox-per-axis", 0),
        ("letterbox", 0.5),
        ("top-left", 1),
        ("top-left-truncated", 2),
    ],
)
def test_detect_maps_the_resized_image_back_onto_the_photo(client, resize, slack):
    """`slack` is in input pixels, for the fits whose own packages map back with one scale."""
    for size in RANDOM.integers(100, 200, (30, 2)).tolist():
        image = pixels(client, [grey(255, *size)], (96, 64), resize=resize)[0, ..., 0]
        (top, left), (bottom, right) = np.argwhere(image)[[0, -1]]
        head = np.float32([[[left, top, right + 1, bottom + 1, 1]]])
        geometry = {"resize": resize, "input_size": (96, 64), "image_size": size, "clip": False}
        (found,) = client.detect(head, "custom", **geometry)
        tolerance = 1e-3 + slack * size[0] / (right - left)
        np.testing.assert_allclose(found.boxes[0], [0, 0, *size], atol=tolerance)


def test_regions_batches_and_turned_files(client):
    image = noise(50, 40)
    parts = pixels(client, [image], (8, 8), roi=[0, 0, 50, 40, 41, 7, 9, 33])
    assert np.array_equal(parts, [cv2.resize(image, (8, 8)), cv2.resize(image[7:, 41:], (8, 8))])
    batch = np.stack([image, image[::-1]])
    assert np.array_equal(pixels(client, [batch], (50, 40)), batch)
    assert pixels(client, [batch[:0]], (5, 4)).shape == (0, 4, 5, 3)
    exif = Image.Exif()
    exif[0x0112] = 8
    turned = pixels(
        client, [as_operand(encoded(image, exif=exif))], (13, 29), filter="pillow-bilinear"
    )
    assert np.array_equal(turned[0], ORACLES["pillow-bilinear"](np.rot90(image), (13, 29)))


def test_in_process():
    image = noise(50, 40)
    got = tensord.local.resize_images([image], size=(20, 30), layout="channels-last", dtype="u8")
    assert np.array_equal(got[0], cv2.resize(image, (20, 30)))
    with pytest.raises(tensord.Error):
        tensord.local.resize_images([as_operand(encoded(image))], size=(20, 30))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (grey(0)[..., 0], {}, r"u8 \[H, W, 3\]"),
        (grey(0).astype("f4"), {}, r"got f32"),
        (grey(0)[:0], {}, "sides from 1"),
        (grey(0), {"size": None}, "size: expected a width"),
        (grey(0), {"mean": 0.485, "deviation": 0.229}, "multiply both by 255"),
        (grey(0), {"mean": [1, 2]}, "1 or 3 numbers"),
        (grey(0), {"mean": np.nan}, "finite"),
        (grey(0), {"fill": 256}, "0 to 255"),
        (grey(0), {"dtype": "i32"}, "dtype"),
        (grey(0), {"resize": "letterbox-exact"}, "whole pixels"),
        (grey(0), {"resize": "short-side"}, "expected room"),
        (grey(0), {"roi": [30, 0, 3, 3]}, "within 32x48"),
        (grey(0), {"roi": [0, 0, 3]}, "x,y,width,height"),
    ],
)
def test_refusals(client, image, options, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        client.resize_images([image], **{"size": (8, 8), **options})
