"""Photos through the command line, Python and the Open Inference Protocol."""

import asyncio
import json
import os
import shutil

import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from http_support import save_detectors
from photo_support import ModelServer, brightness_model, encoded, grey, noise
from PIL import Image
from support import ASTRONAUT, DATA, need
from test_model_settings import yolo_head
from tritonclient.utils import InferenceServerException

BOX = [4, 12, 20, 36]  # In a grey photo of the default size.


@pytest.fixture(scope="module")
def served(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    save_detectors(folder)
    brightness_model(folder / "yolov8.onnx")
    with ModelServer(
        folder, "--repository", folder, "--allow-shared-memory", device=device
    ) as server:
        yield server


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "album"
    (folder / "more.jpg").mkdir(parents=True)
    for name, level in {"7.PNG": 51, "10.png": 102, "._7.PNG": 0}.items():
        (folder / name).write_bytes(encoded(grey(level)))
    (folder / "notes.txt").touch()
    return folder


def test_a_folder_as_json_coco_and_a_table(served, album):
    first, second = served.json("detect", album, "--model=light")["images"]
    assert [first["source"], second["source"]] == [str(album / "10.png"), str(album / "7.PNG")]
    assert (first["width"], first["height"]) == (32, 48)
    expected = {
        "box": BOX,
        "score": pytest.approx(0.4, 1e-4),
        "class": 0,
        "anchor": 0,
        "label": "light",
    }
    assert first["detections"] == [expected]
    assert min(first["timings"][f"{stage}_us"] for stage in ("decode", "resize", "model")) > 0
    coco = json.loads(
        served.ok("detect", album, "--model=light", "--coco", "--score-threshold=0.3")
    )
    assert [(one["image_id"], one["bbox"]) for one in coco] == [(10, [4, 12, 16, 24])]
    table = served.ok("detect", album, "--model=light", "--labels=coco")
    assert f"{album}/7.PNG: 1 detection" in table
    assert "person" in table


def test_a_bad_photo_fails_alone(served, album):
    (album / "8.jpg").write_bytes(encoded(noise(64, 64), "jpeg")[:900])
    (album / "scan.tiff").touch()
    (album / os.fsdecode(b"9\xff\n.png")).write_bytes(encoded(grey(1)))
    with (album / "a.png").open("wb") as huge:
        huge.truncate(1 << 30)
    done = served.run("detect", album, album / "gone.jpg", "--model=light", "--json")
    images = json.loads(done.stdout)["images"]
    assert ["error" in image for image in images] == [False, False, True, False, True, True]
    assert images[2].keys() == {"source", "error"}
    assert done.returncode == 1
    for said in (
        "8.jpg'",
        "damaged",
        "at most 128",
        "gone.jpg",
        "3 of the 6",
        "1 of its images are left out",
    ):
        assert said in done.stderr


def test_more_photos_than_the_server_lets_wait(tmp_path):
    for level in range(1, 61):
        (tmp_path / f"{level:02}.png").write_bytes(encoded(grey(level, 1200, 1200)))
    flags = ["--model", brightness_model(tmp_path / "m.onnx"), "--threads=1", "--max-queue=0"]
    with ModelServer(tmp_path, *flags) as server:
        images = server.json("detect", tmp_path)["images"]
    assert [round(image["detections"][0]["score"] * 255) for image in images] == list(range(1, 61))


def test_drawings(served, album, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (album / "7.webp").write_bytes(encoded(grey(90, 200, 100), "webp", exif=exif))
    served.ok("detect", album, "--model=light", "-o", tmp_path / "drawn")
    names = sorted(path.name for path in (tmp_path / "drawn").iterdir())
    assert names == ["10.png", "7.PNG.png", "7.webp.png"]
    served.ok("detect", album / "7.webp", "--model=light", "-o", tmp_path / "one.png")
    drawn = np.asarray(Image.open(tmp_path / "one.png"))
    assert drawn.shape == (200, 100, 3)
    assert np.ptp(drawn[100, 12]) > 30 > np.ptp(drawn[190, 90])
    assert "would replace a photo" in served.error("detect", album, "--model=light", "-o", album)
    assert "expected a folder" in served.error(
        "detect", album, "--model=light", "-o", tmp_path / "x.png"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=dark"], "expected one of 'light', "),
        ([], "got none"),
        (["--model=light", "--iou-threshold=7"], "iou_threshold"),
        (["--model=light", "--image-size=4x4"], "follows from the photo"),
        (["--model=light", "--boxes=3"], "the model gives"),
        (["--model=light", "--store-as=x"], "for a head"),
        (["--model=light", "--tile-size=8x8", "--tile-margin=8"], "0 to 7 pixels"),
        (["--model=light", "--tile-margin=8"], "a tile_size"),
        (["--model=segment", "--tile-size=8x8"], "masks"),
    ],
)
def test_a_wrong_option_fails_the_command_once(served, album, flags, message):
    assert served.error("detect", album, *flags).count(message) == 1


def test_masks_keypoints_and_rotated_boxes(served, album):
    def first(model):
        return served.json("detect", album, f"--model={model}")["images"][0]["detections"][0]

    assert first("segment")["mask"]["size"] == [48, 32]
    assert len(first("pose")["keypoints"]) == 1
    assert first("obb")["rotated_box"][4] == 0.5


def test_bench(served, album):
    runs = served.json(
        "bench",
        "detect",
        album / "7.PNG",
        "--model=light",
        "--batch=1,3",
        "--duration=100ms",
        "--stream",
    )
    assert [(run["errors"], run["requests"] > 0) for run in runs["runs"]] == [(0, True)] * 2
    (album / "bad.png").touch()
    assert "empty file" in served.error("bench", "detect", album / "bad.png", "--model=light")


def test_every_kind_of_photo_gives_the_same(served, device, tmp_path):
    pixels = noise(320, 240)
    exif = Image.Exif()
    exif[0x0112] = 8
    path = tmp_path / "turned.png"
    path.write_bytes(encoded(np.rot90(pixels, -1), exif=exif))
    shared = served.client.shared_array(pixels.shape, "u8")
    shared[...] = pixels
    photos = [
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        Image.fromarray(pixels).convert("RGBA"),
    ]
    photos += [pixels, np.asfortranarray(pixels), shared, served.client.put(pixels)]
    (score,) = {served.client.detect_photos([one], "light")[0].scores.item() for one in photos}
    results = served.client.detect_photos(photos, "light")
    results += served.client.detect_photos(np.stack([pixels] * 2), "light")
    # On a GPU, the model's rounding depends on the size of the batch.
    expected = score if device == "cpu" else pytest.approx(score, rel=1e-6)
    assert [one.scores.item() for one in results] == [expected] * 11
    assert {(one.image_size, *one.boxes[0].round(2)) for one in results} == {
        ((320, 240), 40, 60, 200, 180)
    }
    assert results[0].seconds["decode"] > 0 == results[5].seconds["decode"]
    assert results[0][results[0].scores > 2].labels.tolist() == []
    assert results[0].to_supervision().data["class_name"].tolist() == ["light"]


def test_python_names_the_photo_that_failed(served, tmp_path):
    photos = [tmp_path / "gone.jpg", grey(9), grey(9).astype("f4"), b"text"]
    gone, fine, floats, text = served.client.try_detect_photos(photos, "light")
    assert isinstance(gone, tensord.NotFoundError)
    assert fine.boxes.tolist() == [BOX]
    assert floats.message.startswith("photo 2: pixels: expected RGB pixels as u8")
    assert text.message.startswith("photo 3: expected a JPEG")
    with pytest.raises(tensord.NotFoundError, match=r"gone\.jpg"):
        served.client.detect_photos(photos, "light")
    with pytest.raises(tensord.InvalidArgumentError, match="8 bits"):
        served.client.detect_photos(Image.new("I;16", (4, 4)), "light")
    assert served.client.detect_photos([], "light") == []


def test_asyncio(served):
    async def call():
        async with tensord.AsyncClient(served.address) as client:
            assert "light" in await client.models()
            return await client.detect_photos([grey(51), grey(153)], "light", score_threshold=0.5)

    assert [len(found) for found in asyncio.run(call())] == [0, 1]


def test_tiles_cover_the_photo(served):
    photo = grey(0, 100, 40)
    photo[:, 60:] = 255
    options = {"tile_size": (40, 64), "tile_margin": 10, "score_threshold": 0.1}
    (found,) = served.client.detect_photos(photo, "light", **options)
    assert found.boxes.tolist() == [[65, 10, 85, 30], [35, 10, 55, 30]]
    assert (found.tiles.tolist(), found.image_size) == ([2, 1], (100, 40))
    np.testing.assert_allclose(found.scores, [1, 0.25], rtol=1e-4)
    assert served.client.detect_photos(grey(255), "light", **options)[0].boxes.tolist() == [BOX]
    with pytest.raises(tensord.InvalidArgumentError, match="at most 1024 tiles"):
        served.client.detect_photos(photo, "light", tile_size=(1, 1))


def test_tiles_find_what_is_too_small_for_the_whole_photo(tmp_path):
    shutil.copy(need(DATA / "models" / "yolov8n.onnx"), tmp_path)
    wide = Image.new("RGB", (6000, 640), "grey")
    wide.paste(Image.open(ASTRONAUT / "photo.jpg").resize((96, 96)), (4000, 300))
    with ModelServer(tmp_path, "--repository", tmp_path) as server:
        options = {"only_classes": [0], "score_threshold": 0.4}
        assert len(server.client.detect_photos(wide, **options)[0]) == 0
        (found,) = server.client.detect_photos(wide, tile_size=(640, 640), **options)
    ((x1, y1, x2, y2),) = found.boxes
    assert 3995 < x1 < x2 < 4101
    assert 295 < y1 < y2 < 401


def infer(served, model, values, datatype="BYTES", name="image", **options):
    given = triton.InferInput(name, list(values.shape), datatype).set_data_from_numpy(values)
    with triton.InferenceServerClient(served.address) as client:
        return client.infer(model, [given], **options)


def test_the_open_inference_protocol(served):
    files = np.array([encoded(grey(25)), encoded(noise(320, 240))], object)
    answer = infer(served, "light", files, parameters={"score_threshold": 0.3})
    assert answer.as_numpy("counts").tolist() == [0, 1]
    assert answer.as_numpy("boxes").round(2).tolist() == [[[0] * 4], [[40, 60, 200, 180]]]
    assert answer.as_numpy("classes").tolist() == [[-1], [0]]
    assert answer.as_numpy("labels").tolist() == [[b""], [b"light"]]
    assert answer.as_numpy("image_sizes").tolist() == [[32, 48], [320, 240]]
    frame = infer(
        served, "light", grey(25), "UINT8", outputs=[triton.InferRequestedOutput("boxes")]
    )
    assert [output.name for output in frame.get_response().outputs] == ["boxes"]
    assert frame.as_numpy("boxes").tolist() == [[BOX]]
    with triton.InferenceServerClient(served.address) as client:
        for model in ("light", "pose", "obb", "segment"):
            assert client.is_model_ready(model)
            metadata, answer = client.get_model_metadata(model), infer(served, model, files)
            assert (metadata.inputs[0].name, metadata.inputs[0].datatype) == ("image", "BYTES")
            for output in metadata.outputs:
                assert answer.as_numpy(output.name).ndim == len(output.shape)
    bits = np.unpackbits(answer.as_numpy("masks")[1], axis=-1)
    assert np.array_equal(bits, served.client.detect_photos(files[1], "segment")[0].masks)


def test_what_that_protocol_refuses(served):
    files = np.array([encoded(grey(25)), b"text"], object)
    for options, message in [
        ({}, "image 1: expected a JPEG"),
        ({"name": "images"}, "named 'image'"),
        ({"parameters": {"scor_threshold": 1}}, "did you mean 'score_threshold'"),
        ({"outputs": [triton.InferRequestedOutput("masks")]}, "expected some of boxes"),
    ]:
        with pytest.raises(InferenceServerException, match=message):
            infer(served, "light", files, **options)


def test_a_detector_does_not_hide_the_head_of_its_name(served):
    assert infer(served, "yolov8", grey(25), "UINT8").as_numpy("boxes").tolist() == [[BOX]]
    answer = infer(
        served, "yolov8", yolo_head(), "FP32", "head", parameters={"input_size": "96x64"}
    )
    assert answer.as_numpy("boxes").tolist() == [[[38, 27, 58, 37]]]
