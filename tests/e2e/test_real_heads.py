"""Real detector outputs against the results of their models' own post-processing."""

import json

import numpy as np
import pytest
from support import ASTRONAUT, DATA, FACE, need

HEADS = DATA / "heads"
FAMILIES = {
    "squeezedet": "squeezedet",
    "ultraface": "ssd",
    "yolo11n_pose": "yolo-pose",
    "yolov5n": "yolov5",
    "yolov8n": "yolov8",
    "yolov8n_seg": "yolo-seg",
}
EXPECTATIONS = sorted(HEADS.glob("*/*/expected_*.json")) or [HEADS / "absent"]


def size(params, which):
    return f"{params[which + '_width']}x{params[which + '_height']}"


def flags_for(path, params):
    flags = {
        "head": FAMILIES[path.parts[-3]],
        "input-size": size(params, "input"),
        "image-size": size(params, "image"),
        "num-classes": params["num_classes"],
        "score-threshold": params["score_threshold"] or "none",
        "iou-threshold": params["iou_threshold"],
        "max-candidates": params.get("top_k") or params["max_nms"],
        "suppression": "fast" if params["suppressed_boxes_suppress"] else "greedy",
    }
    if "anchors" in params:
        flags["anchors"] = path.parent / params["anchors"]
    if "x_shift" in params:
        flags["shift"] = f"{params['x_shift']},{params['y_shift']}"
    switches = [
        f"--{key.replace('_', '-')}" for key in ("multi_label", "class_agnostic") if params.get(key)
    ]
    return [f"--{name}={value}" for name, value in flags.items()] + switches


def assert_same(got, expected):
    assert [(d["anchor"], d["class"]) for d in got] == [(d["anchor"], d["class"]) for d in expected]
    for key, tolerance in (("box", 0.01), ("score", 1e-6), ("keypoints", 0.01)):
        np.testing.assert_allclose(
            [d.get(key, 0) for d in got], [d.get(key, 0) for d in expected], rtol=0, atol=tolerance
        )


def test_the_astronaut(server):
    flags = ["--image-size=512x512", "--score-threshold=0.7", "--iou-threshold=0.3"]
    result = server.json(*FACE, *flags)
    expected = json.loads((ASTRONAUT / "expected_demo.json").read_text())
    assert_same(result["images"][0]["detections"], expected["detections"])


@pytest.mark.parametrize("path", EXPECTATIONS, ids=lambda path: "/".join(path.parts[-3:]))
def test_expectation(server, path):
    expected = json.loads(need(path).read_text())
    result = server.json("detect", path.parent / "head.npy", *flags_for(path, expected["params"]))
    (image,) = result["images"]
    assert_same(image["detections"], expected["detections"])
    assert image["invalid"] == 0
    if "max_det" in expected["params"]:
        margins = expected["margins"]
        cut = margins["cut_by_max_det"] or margins["candidates"] > expected["params"]["max_nms"]
        assert image["truncated"] == cut


@pytest.mark.parametrize("setting", ["predict", "val"])
def test_a_stored_f32_batch_with_a_size_per_image(server, setting):
    folders = [
        need(HEADS / "yolov8n" / case) for case in ("crowd", "empty", "street", "bus", "group")
    ]
    expected = [json.loads((folder / f"expected_{setting}.json").read_text()) for folder in folders]
    batch = np.concatenate([np.load(folder / "head.npy") for folder in folders])
    server.ok("put", "batch", batch.astype(np.float32))
    sizes = ",".join(size(one["params"], "image") for one in expected)
    flags = ["--multi-label", "--score-threshold=0.001"] if setting == "val" else []
    result = server.json("detect", "batch", "--head=yolov8", "--image-size", sizes, *flags)
    for image, one in zip(result["images"], expected, strict=True):
        assert_same(image["detections"], one["detections"])


def decode_runs(mask):
    runs = mask["counts"]
    return np.repeat(np.arange(len(runs)) % 2, runs).reshape(mask["size"], order="F")


@pytest.mark.parametrize("case", ["bus", "group"])
def test_masks_are_the_prototypes_combined_inside_the_box(server, case):
    folder = need(HEADS / "yolov8n_seg" / case)
    head = np.load(folder / "head.npy")[0].astype(np.float64)
    protos = np.load(folder / "protos.npy")[0].astype(np.float64)
    command = ["detect", folder / "head.npy", "--head=yolo-seg", "--input-size=320x320"]
    command += ["--protos", folder / "protos.npy"]
    detections = server.json(*command)["images"][0]["detections"]
    server.ok(*command, "--store-as=seg")
    stored = np.unpackbits(server.get("seg.masks")[0], axis=-1)
    assert len(detections) >= 4
    assert not stored[len(detections) :].any()
    y, x = np.mgrid[:80, :80]
    for detection, mask in zip(detections, stored, strict=False):
        x1, y1, x2, y2 = np.array(detection["box"]) / 4
        logits = np.tensordot(head[84:, detection["anchor"]], protos, 1)
        expected = (logits > 0) & (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
        assert expected.any()
        np.testing.assert_array_equal(mask, expected)
        np.testing.assert_array_equal(
            decode_runs(detection["mask"]), np.kron(mask, np.ones((4, 4)))
        )


def test_coco_results(cpu_server):
    folder = need(HEADS / "yolo11n_pose" / "bus")
    expected = json.loads((folder / "expected_predict.json").read_text())["detections"]
    text = cpu_server.ok(
        "detect", folder / "head.npy", "--head=yolo-pose", "--image-size=810x1080", "--coco",
        "--image-ids=139", "--category-ids=1",
    )  # fmt: skip
    for result, detection in zip(json.loads(text), expected, strict=True):
        x1, y1, x2, y2 = detection["box"]
        assert (result["image_id"], result["category_id"]) == (139, 1)
        assert result["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.01)
        assert result["keypoints"] == pytest.approx(np.ravel(detection["keypoints"]), abs=0.01)


def test_generated_anchors_are_the_models_own(server):
    sides = [10, 16, 24, 32, 48, 64, 96, 128, 192, 256]
    ultraface = server.op(
        "generate_anchors", "--input-size=320x240", "--grids=40x30,20x15,10x8,5x4", "--normalize",
        "--clamp", "--shapes-per-grid=3,2,2,3", "--shapes", ",".join(f"{s},{s}" for s in sides),
    )  # fmt: skip
    np.testing.assert_allclose(ultraface, np.load(ASTRONAUT / "anchors.npy"), atol=1e-6)
    expected = np.load(need(HEADS / "squeezedet" / "anchors.npy"))
    squeezedet = server.op(
        "generate_anchors", "--input-size=1248x384", "--grids=78x24", "--offset=1",
        f"--steps={1248 / 79},{384 / 25}", "--shapes", ",".join(map(str, expected[:9, 2:].ravel())),
    )  # fmt: skip
    np.testing.assert_allclose(squeezedet, expected, atol=1e-3)


def test_decode_boxes_gives_squeezedets_boxes(server):
    folder = need(HEADS / "squeezedet" / "video_shift")
    deltas = np.load(folder / "head.npy")[0, 36:].transpose(1, 2, 0).reshape(-1, 4)
    boxes = server.op(
        "decode_boxes", deltas, folder.parent / "anchors.npy", "--coding=squeezedet",
        "--image-size=1392x512", "--shift", "-20,-20",
    )  # fmt: skip
    expected = json.loads((folder / "expected_trt.json").read_text())["detections"]
    np.testing.assert_allclose(
        boxes[[d["anchor"] for d in expected]], [d["box"] for d in expected], atol=0.01
    )
