"""The examples."""

import os
import re
import sys

import numpy as np
import pytest
from cases import RANDOM, sample
from PIL import Image
from rpc import F32
from support import ASTRONAUT, BIN, DATA, PROGRAMS, ROOT, need, output_of


def run(server, name, **inputs):
    given = [f"{key}={server.save(array)}" for key, array in inputs.items()]
    fetched = server.json("run", PROGRAMS / f"{name}.txtpb", *given)["fetched"]
    return {key: np.reshape(out["values"], out["shape"]) for key, out in fetched.items()}


def assert_equals_detect(server, head, anchors):
    fused = server.json("detect", head, "--head", "squeezedet", "--anchors", anchors)
    detections = fused["images"][0]["detections"]
    got = run(server, "squeezedet", head=head, anchors=anchors)
    assert 0 < len(detections) <= 64
    assert got["candidates"][got["keep"][0]].tolist() == [one["anchor"] for one in detections]
    assert got["classes"][0].tolist() == [one["class"] for one in detections]
    assert np.array_equal(F32.type(got["boxes"][0]), F32.type([one["box"] for one in detections]))
    np.testing.assert_allclose(got["scores"][0], [one["score"] for one in detections], rtol=1e-6)


def test_squeezedet_equals_detect_on_a_random_head(server):
    anchors = RANDOM.uniform(20, 90, (5 * 7 * 9, 4)).astype(F32)
    assert_equals_detect(server, sample(F32, (1, 72, 5, 7)) / 4, anchors)


@pytest.mark.parametrize("case", ["busy_street", "empty", "one_pedestrian", "sample"])
def test_squeezedet_equals_detect_on_real_heads(server, case):
    folder = need(DATA / "heads" / "squeezedet")
    assert_equals_detect(
        server, np.load(folder / case / "head.npy"), np.load(folder / "anchors.npy")
    )


def test_nearest_neighbours(server):
    gallery, queries = sample(F32, (5000, 64)), sample(F32, (7, 64))
    server.ok("put", "gallery", gallery)
    got = run(server, "nearest_neighbours", queries=queries)
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(gallery, axis=1))
    cosines = queries.astype(float) @ gallery.T / lengths
    assert np.array_equal(got["neighbours"], np.argsort(-cosines)[:, :5])
    np.testing.assert_allclose(got["similarities"], -np.sort(-cosines)[:, :5], rtol=1e-5)


def test_rgb_to_ycbcr_agrees_with_pillow(server):
    photo = Image.open(ASTRONAUT / "photo.jpg")
    saved = server.folder / "ycbcr.npy"
    rgb = server.save(np.asarray(photo))
    assert (
        server.ok("run", PROGRAMS / "rgb_to_ycbcr.txtpb", f"rgb={rgb}", f"--save=ycbcr={saved}")
        == ""
    )
    # Pillow rounds down.
    assert np.abs(np.load(saved) - np.asarray(photo.convert("YCbCr"), int)).max() <= 1


def test_ultralytics_gets_the_same_boxes_with_our_post_processing(tmp_path):
    photos = [need(DATA / "photos" / name) for name in ("crowd.jpg", "group.jpg", "1080p.jpg")]
    command = [ROOT / "examples" / "ultralytics_yolo.py", need(DATA / "models" / "yolov8n.onnx")]
    environment = {
        "PYTHONPATH": os.pathsep.join([str(BIN.parent / "python"), *sys.path]),
        "YOLO_CONFIG_DIR": str(tmp_path),
    }
    printed = output_of(
        sys.executable, *command, *photos, env=os.environ | environment, cwd=tmp_path
    )
    assert len(re.findall(r"the same [1-9]\d* boxes", printed)) == 3


def test_nms_on_a_cuda_stream_of_the_callers(gpu):
    assert output_of(BIN / "cuda_stream_nms") == "1\n2\n"
