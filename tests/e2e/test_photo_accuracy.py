"""From a file to boxes, against each model's own package."""

import os
import re
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from photo_support import ModelServer
from PIL import Image
from support import ASTRONAUT, DATA, ROOT, need, output_of

MANUAL = (ROOT / "docs" / "models.md").read_text()
ULTRAFACE_SETTINGS = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """The last is stored on its side."""
    names = ["1080p.jpg", "480p.jpg", "crowd.jpg", "group.jpg"]
    paths = [need(DATA / "photos" / name) for name in names]
    turned = tmp_path_factory.mktemp("photos") / "turned.jpg"
    exif = Image.Exif()
    exif[0x0112] = 6
    portrait = Image.open(ASTRONAUT / "photo.jpg").resize((333, 517))
    portrait.transpose(Image.ROTATE_90).save(turned, exif=exif)
    return [*paths, turned]


def worst_difference(found, boxes, scores, classes):
    """In pixels. Detections whose scores all but tie may be in either order."""
    assert len(found) == len(boxes) > 0
    distances = np.abs(found.boxes[:, None] - np.asarray(boxes)).max(-1)
    match = distances.argmin(1)
    assert len(set(match)) == len(match)
    assert np.array_equal(found.classes, np.asarray(classes)[match])
    np.testing.assert_allclose(found.scores, np.asarray(scores)[match], atol=2e-4)
    return distances.min(1).max()


def test_yolov8n_equals_ultralytics(tmp_path, photos, report, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics import YOLO

    path = need(DATA / "models" / "yolov8n.onnx")
    model, worst = YOLO(path, task="detect"), 0
    with ModelServer(tmp_path, "--model", path) as server:
        for photo, found in zip(
            photos, server.client.detect_photos(photos, "yolov8n"), strict=True
        ):
            # By default it pads a model of free size only to a multiple of 32.
            (own,) = model.predict(photo, rect=False, verbose=False)
            assert found.image_size == own.orig_shape[::-1]
            worst = max(
                worst, worst_difference(found, own.boxes.xyxy, own.boxes.conf, own.boxes.cls)
            )
            assert found.labels.tolist() == [own.names[one] for one in found.classes]
    assert worst < 0.1
    report(f"yolov8n from a file: within {worst:.1e} px of Ultralytics")


def test_yolov8n_on_a_gpu_equals_the_cpu(tmp_path, photos, report, gpu):
    flags = ["--model", need(DATA / "models" / "yolov8n.onnx"), "--jpeg-decoder=libjpeg-turbo"]
    with ModelServer(tmp_path, *flags) as server:
        expected = server.client.detect_photos(photos)
    flags += ["--max-batch=4", "--model-provider-option=use_tf32=0"]
    with ModelServer(tmp_path, *flags, device=gpu) as server:
        pairs = zip(server.client.detect_photos(photos), expected, strict=True)
    worst = max(worst_difference(found, own.boxes, own.scores, own.classes) for found, own in pairs)
    assert worst < 0.1
    report(f"yolov8n on a GPU, with exact pixels and no TF32: within {worst:.1e} px of the CPU")


def test_ultraface_with_settings_of_its_own(tmp_path, photos, report, device):
    path = tmp_path / "faces.onnx"
    path.symlink_to(need(DATA / "models" / "ultraface.onnx"))
    (tmp_path / "faces.tensord.yaml").write_text(ULTRAFACE_SETTINGS)
    session, worst = onnxruntime.InferenceSession(path), 0
    exact = ["--jpeg-decoder=libjpeg-turbo", "--model-provider-option=use_tf32=0"]
    flags = ["--model", path, *(exact if device == "cuda" else [])]
    with ModelServer(tmp_path, *flags, device=device) as server:
        for photo, found in zip(photos, server.client.detect_photos(photos), strict=True):
            image = cv2.imread(photo, cv2.IMREAD_COLOR_RGB)
            batch = ((cv2.resize(image, (320, 240)) - 127.0) / 128).transpose(2, 0, 1)[None]
            scores, boxes = session.run(["scores", "boxes"], {"input": batch.astype("f4")})
            likely = scores[0, :, 1] > 0.7
            scores, boxes = scores[0, likely, 1], boxes[0, likely]
            kept = torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3).numpy()
            boxes = boxes[kept].clip(0, 1) * np.tile(image.shape[1::-1], 2)
            worst = max(worst, worst_difference(found, boxes, scores[kept], [1] * len(kept)))
            assert set(found.labels) == {"face"}
    assert worst < 0.1
    report(f"ultraface from a file: within {worst:.1e} px of OpenCV and ONNX Runtime")


def test_detr_equals_transformers(tmp_path, photos, report):
    import transformers
    from transformers.image_utils import load_image

    name = "facebook/detr-resnet-50"
    try:
        processor = transformers.DetrImageProcessorPil.from_pretrained(name)
        model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    except OSError as error:
        (pytest.fail if "TENSORD_REQUIRE_DATA" in os.environ else pytest.skip)(
            f"no {name}: {error}"
        )
    output_of(sys.executable, ROOT / "examples" / "export_detr.py", tmp_path / "detr")
    worst = 0
    with ModelServer(tmp_path, "--model", tmp_path / "detr") as server:
        for photo in photos[::2]:
            image = load_image(str(photo))
            with torch.no_grad():
                outputs = model(**processor(images=image, return_tensors="pt"))
            (own,) = processor.post_process_object_detection(outputs, 0.5, [image.size[::-1]])
            (found,) = server.client.detect_photos(photo, "detr")
            worst = max(worst, worst_difference(found, own["boxes"], own["scores"], own["labels"]))
            assert found.labels.tolist() == [model.config.id2label[one] for one in found.classes]
    assert worst < 0.1
    report(f"DETR from a file: within {worst:.1e} px of transformers")
