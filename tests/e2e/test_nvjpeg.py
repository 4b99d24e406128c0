"""Decoding on a GPU, against libjpeg-turbo in OpenCV."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tensord
from photo_support import ModelServer, as_operand, encoded, noise
from PIL import Image
from support import ASTRONAUT, refusal

PHOTO = Image.open(ASTRONAUT / "photo.jpg").resize((331, 197))
FILE = encoded(PHOTO, "jpeg", quality=90)


@pytest.fixture(scope="module", params=["nvjpeg", "nvjpeg-hybrid"])
def decoder(request, gpu):
    return f"--jpeg-decoder={request.param}"


@pytest.fixture(scope="module")
def client(decoder, tmp_path_factory):
    with ModelServer(tmp_path_factory.mktemp("nvjpeg"), decoder, device="cuda") as server:
        yield server.client


def decode(client, file):
    return client.decode_image(as_operand(file)).numpy()


def difference(client, file):
    expected = cv2.imdecode(as_operand(file), cv2.IMREAD_COLOR_RGB)
    return np.abs(decode(client, file).astype(int) - expected)


@pytest.mark.parametrize("size", [(331, 197), (640, 480), (7, 9), (1, 1), (9000, 17)])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"subsampling": 0, "optimize": True}),
        ("RGB", {"subsampling": 1, "restart_marker_rows": 1}),
        ("L", {}),
    ],
)
def test_baseline_files_are_within_a_few_levels(client, size, mode, options):
    levels = difference(client, encoded(PHOTO.convert(mode).resize(size), "jpeg", **options))
    assert levels.max() <= 4
    assert levels.mean() < 0.5


def test_other_files_are_left_to_their_usual_libraries(client):
    tables = FILE.index(b"\xff\xc4")
    without_tables = FILE[:tables] + FILE[FILE.index(b"\xff\xda") :]
    for file in (
        encoded(PHOTO, "jpeg", progressive=True),
        encoded(PHOTO, "jpeg", keep_rgb=True),
        encoded(PHOTO.resize((20000, 8)), "jpeg"),
        encoded(PHOTO, "png"),
        FILE[:tables] + b"\0\0" + FILE[tables:],
        without_tables,
    ):
        assert difference(client, file).max() == 0


def test_the_orientation_is_applied(client):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = decode(client, encoded(PHOTO, "jpeg", quality=90, exif=exif))
    assert np.array_equal(turned, np.rot90(decode(client, FILE), -1))


@pytest.mark.parametrize("least_side", [40, 900], ids=["small", "beyond-pinned-memory"])
def test_a_photo_does_not_depend_on_its_batch(client, least_side):
    photos = [noise(least_side + 9 * i, least_side + 160 - 3 * i) for i in range(40)]
    files = [encoded(photo, "jpeg", subsampling=i % 3) for i, photo in enumerate(photos)]
    assert least_side == 40 or sum(map(len, files)) > 21 << 20
    files[5] = encoded(PHOTO, "png")

    def resized(some):
        operands = [as_operand(file) for file in some]
        return client.resize_images(operands, size=(64, 64), dtype="u8").numpy()

    with ThreadPoolExecutor(8) as pool:
        alone = np.concatenate(list(pool.map(resized, ([file] for file in files))))
    assert np.array_equal(resized(files), alone)


def test_a_file_that_lacks_data_is_refused(client):
    """The hardware decoder by itself would fill the gap with the pixels of the photo before."""
    for cut in range(3000, len(FILE) - 40, 997):
        for file in (FILE[:cut], FILE[:cut] + FILE[-2:], FILE[:cut][:-2000] + FILE[cut:]):
            with pytest.raises(tensord.InvalidArgumentError, match="damaged"):
                decode(client, file)


def test_its_memory_counts_against_the_limit(decoder, tmp_path):
    large = encoded(PHOTO.resize((4000, 4000)), "jpeg", subsampling=0)
    with ModelServer(tmp_path, decoder, "--memory-limit=64MiB", device="cuda") as server:
        client = server.client
        with pytest.raises(tensord.ResourceExhaustedError, match="out of memory"):
            client.resize_images([as_operand(large)], size=(8, 8)).numpy()
        assert difference(client, FILE).mean() < 0.5
        assert client.info().memory_used_bytes <= 8 << 20


def test_the_cpu_has_only_libjpeg(tmp_path):
    assert "expected libjpeg-turbo on the CPU" in refusal(tmp_path, "--jpeg-decoder=nvjpeg")
