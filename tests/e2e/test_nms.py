"""Suppression against other people's cases and libraries."""

import json

import numpy as np
import onnx
import pytest
import shapely
from support import DATA, ONNX_NODES, need

ONNX_CASES = sorted(ONNX_NODES.glob("test_nonmaxsuppression_*")) or [ONNX_NODES / "absent"]


def test_the_cases_that_break_other_implementations(server):
    cases = json.loads(need(DATA / "nms_cases.json").read_text())["cases"]
    assert cases
    for case in cases:
        dtype = case.get("dtype", "float32")
        boxes, scores = np.array(case["boxes"], dtype), np.array(case["scores"], dtype)
        flags = [f"--{key.replace('_', '-')}={case[key]}" for key in case if "threshold" in key]
        if "classes" in case:
            flags += ["--classes", np.array(case["classes"])]
        invalid = int((np.isnan(boxes.reshape(-1, 4)).any(1) | np.isnan(scores)).sum())
        expected = {"keep": case["keep"], "invalid": invalid, "truncated": False}
        assert server.json("nms", boxes, scores, *flags) == expected, case["name"]


@pytest.mark.parametrize("folder", ONNX_CASES, ids=lambda folder: folder.name)
def test_onnx_node_case(server, folder):
    tensors = sorted(need(folder / "test_data_set_0").glob("*.pb"))
    boxes, scores, cap, iou, score, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in tensors
    )
    centred = any(a.i for a in onnx.load(folder / "model.onnx").graph.node[0].attribute)
    result = server.json(
        "nms", boxes, scores, f"--max-per-class={cap[0]}", f"--iou-threshold={iou[0]}",
        f"--score-threshold={score[0]}", "--box-format", "cxcywh" if centred else "yxyx",
    )  # fmt: skip
    rows = [
        [batch, class_id, index]
        for batch, image in enumerate(result["images"])
        for class_id, index in zip(image["classes"], image["keep"], strict=True)
    ]
    assert sorted(rows, key=lambda row: row[:2]) == expected.tolist()


def polygons(boxes):
    cx, cy, width, height, angle = boxes.astype(np.float64).T[:, :, None]
    u, v = width * np.array([-1, 1, 1, -1]) / 2, height * np.array([-1, -1, 1, 1]) / 2
    x = cx + u * np.cos(angle) - v * np.sin(angle)
    y = cy + u * np.sin(angle) + v * np.cos(angle)
    return shapely.polygons(np.stack([x, y], axis=-1))


@pytest.mark.parametrize("origin", [0, 1e6])
@pytest.mark.parametrize("aligned", [False, True])
def test_rotated_overlaps_agree_with_shapely(server, origin, aligned):
    random = np.random.default_rng(7)
    boxes = np.column_stack(
        [
            random.uniform(0, 60, (160, 2)) + origin,
            np.exp(random.uniform(0, 5, (160, 2))),
            random.uniform(-7, 7, 160),
        ]
    )
    if aligned:  # Shared edges and corners.
        boxes[:, :4] = np.ceil(boxes[:, :4] / 10) * 10
        boxes[:, 4] = np.round(boxes[:, 4]) * np.pi / 2
    boxes = boxes.astype(np.float32)
    shapes = polygons(boxes)
    areas = shapely.area(shapes)
    shared = shapely.area(shapely.intersection(shapes[:, None], shapes[None]))
    wholes = {"iou": areas[:, None] + areas - shared, "ios": np.minimum(areas[:, None], areas)}
    for metric, whole in wholes.items():
        got = server.op("box_iou", boxes, boxes, "--box-format=cxcywha", "--metric", metric)
        np.testing.assert_allclose(got, shared / whole, rtol=0, atol=2e-5)


def test_a_quadratic_input_stops_at_its_deadline(server):
    count = 500_000
    needles = np.zeros((count, 5), np.float32)
    needles[:, 2:] = np.column_stack(
        [np.full(count, 1000), np.full(count, 1e-4), np.linspace(0, 3, count)]
    )
    server.ok("put", "needles", needles)
    server.ok("put", "scores", np.ones(count, np.float32))
    before = server.json("status")["memory_used_bytes"]
    error = server.error("nms", "needles", "scores", "--box-format=cxcywha", "--timeout=300ms")
    assert error.startswith("DEADLINE_EXCEEDED")
    assert any(server.json("status")["memory_used_bytes"] == before for _ in range(200))


def test_json_carries_what_an_index_does_not_tell(cpu_server):
    boxes = np.array([[0, 0, 4, 4], [0, 1, 4, 5]], np.float32)
    scores = np.array([0.5, 1], np.float32)
    assert cpu_server.json("nms", boxes, scores, "--suppression=merge")["boxes"] == [[0, 0, 4, 5]]
    soft = cpu_server.json("nms", boxes, scores, "--suppression=soft-linear")
    assert soft["scores"] == pytest.approx([1, 0.2])
    assert cpu_server.json("nms", boxes[None], scores[None], "--max-detections=0") == {
        "images": [{"keep": [], "invalid": 0, "truncated": True}]
    }
    assert cpu_server.ok("nms", boxes, scores, "--max-detections=none").split() == [
        "1",
        "kept",
        "1",
    ]
