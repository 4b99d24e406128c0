"""Heads that options describe. Values give the same answer however they are stored."""

import ml_dtypes
import numpy as np
import pytest
import tensord
from random_heads import Heads, assert_detections, assert_identical, cells, sigmoid

pytestmark = pytest.mark.filterwarnings("error::tensord.MismatchWarning")
SMALL = {"input_size": (320, 320), "image_size": [(640, 480), (100, 300)]}
VAL = {"multi_label": True, "score_threshold": 0.001}


def own_scans():
    heads = Heads()
    anchors = heads.cxcywh(300)[0]
    probabilities = sigmoid(heads.logits(300, 20, objects=0.05))
    return {
        "yolov8": (heads.yolov8(classes=19), SMALL),
        "yolo-obb": (heads.yolov8(extras=1), {}),
        "yolo-seg": (heads.yolov8(extras=4), {"protos": heads.normal(4, 20, 20), **SMALL}),
        "yolov5": (heads.yolov5(classes=19), SMALL),
        "ssd": (np.dstack([heads.normal(300, 4), probabilities]), {"anchors": anchors}),
        "squeezedet": (heads.normal(24, 10, 10), {"anchors": anchors * 300}),
        "rcnn": (
            heads.normal(300, 9, deviation=3),
            {
                "boxes": heads.normal(300, 36),
                "proposals": heads.corners(300, 500),
                "image_size": (400, 400),
            },
        ),
        "detr": (
            np.dstack([heads.logits(300, 20), heads.normal(300, 1, mean=1, deviation=0.1)]),
            {"boxes": heads.cxcywh(300)},
        ),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "selection",
    [
        {},
        VAL,
        {"multi_label": False, "score_threshold": "none"},
        {"only_classes": [1, 2], "score_threshold": 0.1},
    ],
    ids=["default", "val", "all", "only"],
)
@pytest.mark.parametrize("name", own_scans())
def test_the_general_scan_equals_a_heads_own(detect, name, selection, dtype):
    head, options = own_scans()[name]
    if name == "yolov5" and dtype != np.float32:
        selection = selection | {
            "multi_label": True
        }  # Rounded products can tie where their factors do not.
    expected = detect(head.astype(dtype), name, **options, **selection)
    assert any(expected)
    assert_identical(
        detect(head.astype(dtype), name, dequantize=(1, 0), **options, **selection), expected
    )


@pytest.mark.parametrize("selection", [{}, VAL], ids=["default", "val"])
def test_other_arrangements_of_a_yolov8_head(detect, selection):
    head = Heads().yolov8()
    rows = head.swapaxes(1, 2)
    expected = detect(head, "yolov8", **SMALL, **selection)
    custom = {"box_coding": "cxcywh", "iou_threshold": 0.7, "resize": "letterbox"}
    for predictions, name, options in (
        (rows, "yolov8", {"layout": "channels-last"}),
        (head[:, 4:], "yolov8", {"boxes": rows[..., :4]}),
        (np.split(head, [1600, 2000], 2), "yolov8", {}),
        (np.dstack([rows[..., 4:], rows[..., :4]]), "custom", {"parts": "scores,box", **custom}),
    ):
        assert_identical(detect(predictions, name, **SMALL, **selection, **options), expected)


def test_anchors_of_a_cell_in_either_layout(detect):
    heads, shapes = Heads(), [10, 20, 30, 15, 40, 40, 60, 90]
    levels = [
        np.concatenate([heads.normal(*grid, 2, 4), heads.logits(*grid, 2, 3)], -1)
        for grid in ((19, 25), (10, 13))
    ]
    options = {"box_coding": "ssd", "activation": "sigmoid", "input_size": (200, 150)}
    grid = {"strides": [8, 16], "anchors_per_cell": 2, "anchor_shapes": shapes, "grid_offset": 0.5}
    sizes = np.reshape(shapes, (2, 2, 2))
    anchors = [
        ((x + 0.5) * s, (y + 0.5) * s, *size)
        for x, y, s in cells(200, 150, (8, 16))
        for size in sizes[int(s) // 16]
    ]
    flat = np.hstack([level.reshape(2, -1, 7) for level in levels])
    expected = detect(flat, "custom", anchors=np.float32(anchors), **options)
    assert all(expected)
    last = [level.reshape(*level.shape[:3], 14) for level in levels]
    first = [level.transpose(0, 3, 1, 2) for level in last]
    for given, more in (
        (flat, grid),
        (last, grid),
        (first, grid | {"layout": "channels-first"}),
        (first, {"layout": "channels-first", "anchors": np.float32(anchors)}),
    ):
        assert_identical(detect(given, "custom", **options, **more), expected)


@pytest.mark.parametrize(
    ("dtype", "zero"), [(np.int8, -128), (np.uint8, 3), (np.int16, -9), (np.uint16, 0)]
)
def test_quantised_heads_in_fractions(detect, dtype, zero):
    head, protos = Heads().yolov8(extras=4, side=1).clip(0, 1), Heads().normal(20, 24, 4)
    codes, proto_codes = (
        (np.round(head / 0.004) + zero).astype(dtype),
        np.round(protos * 20).astype(np.int8),
    )
    values = (codes.astype(np.float32) - zero) * np.float32(0.004)
    options = {"box_units": "fractions", "protos_layout": "channels-last", **SMALL}
    expected = detect(values, "yolo-seg", protos=proto_codes * np.float32(0.05), **options)
    assert_identical(
        detect(codes, "yolo-seg", protos=proto_codes, dequantize=(0.004, zero, 0.05, 0), **options),
        expected,
    )
    values[:, :4] *= 320
    in_pixels = detect(
        values, "yolo-seg", protos=proto_codes.transpose(0, 3, 1, 2) * np.float32(0.05), **SMALL
    )
    for found, same in zip(expected, in_pixels, strict=True):
        assert_detections(found, same.boxes, same.scores, same.classes)
        assert (found.masks != same.masks).mean() < 1e-3 < same.masks.mean()
        np.testing.assert_allclose(found.mask_extent, same.mask_extent, atol=1e-3)


def test_an_export_with_its_own_nms_and_four_tensors(detect):
    head = Heads().end_to_end()
    head[..., 4] = head[..., 4].clip(0.3)
    apart = {
        "boxes": head[..., :4],
        "classes": head[..., 5].astype(np.int64),
        "counts": np.int32([[7], [0]]),
    }
    first, second = detect(
        head[..., 4], "yolo-end2end", box_units="source", image_size=(9999, 9999), **apart
    )
    assert_detections(first, head[0, :7, :4].clip(0), head[0, :7, 4], head[0, :7, 5])
    assert len(second) == 0
    wanted = sorted({int(head[0, 0, 5]), 0})
    assert set(detect(head, "yolo-end2end", only_classes=wanted)[0].classes) <= set(wanted)
    thresholds = np.where(np.arange(80) % 2, 0.1, 1.0)
    assert (
        len(detect(head, "yolo-end2end", class_thresholds=thresholds)[0])
        == (head[0, :, 5] % 2).sum()
    )


@pytest.mark.parametrize("cap", [0, 1, 40, 700, 5000])
@pytest.mark.parametrize("threshold", ["none", 0.3])
def test_a_cap_per_level(detect, cap, threshold):
    heads = Heads()
    levels = [
        np.dstack([heads.corners(count, 500), np.round(heads.uniform(count, 20), 2)])
        for count in (3000, 150, 1)
    ]
    options = {
        "multi_label": True,
        "suppression": "none",
        "max_detections": "none",
        "score_threshold": threshold,
    }
    for capped, every in zip(
        detect(levels, "custom", max_per_level=cap, **options),
        detect(levels, "custom", **options),
        strict=True,
    ):
        level = np.digitize(every.anchors, [3000, 3150])
        kept = np.sort(np.concatenate([np.flatnonzero(level == one)[:cap] for one in range(3)]))
        assert capped.truncated
        assert (capped.anchors.tolist(), capped.classes.tolist()) == (
            every.anchors[kept].tolist(),
            every.classes[kept].tolist(),
        )


@pytest.mark.parametrize("objects", [0, 255, 256, 257, 3000])
def test_a_head_without_a_cap_returns_any_number(detect, objects):
    scores, boxes, landmarks = Heads().scrfd()
    scores = [np.zeros_like(level) for level in scores]
    scores[0][1, :objects] = 0.5
    found = detect(scores, "scrfd", boxes=boxes, keypoints=landmarks, suppression="none")
    assert [(len(one), len(one.keypoints), one.truncated) for one in found] == [
        (0, 0, False),
        (objects, objects, False),
    ]
    assert not any(detect(scores, "scrfd", boxes=boxes, score_inclusive=False))


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({"resize": "stretch"}, [400, 50, 600, 150]),
        ({"scale": (0.5, 2), "pad": (0, 0)}, [400, 50, 600, 150]),
        ({"resize": "top-left"}, [400, 200, 600, 320]),
        ({"box_units": "source"}, [200, 100, 300, 300]),
    ],
)
def test_other_ways_to_fit_the_photo(detect, options, box):
    (found,) = detect(
        np.float32([[[250], [200], [100], [200], [0.9]]]),
        "yolov8",
        image_size=(1280, 320),
        **options,
    )
    assert found.boxes.tolist() == [box]


def test_keypoints_of_two_values(detect):
    head = np.float32([150, 250, 100, 100, 0.9, *range(110, 122)])[None, :, None]
    (found,) = detect(head, "yolo-pose", keypoint_values=2)
    assert found.keypoints.tolist() == [[[x, x + 1, 1] for x in range(110, 122, 2)]]


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("head", "name", "options", "message"),
    [
        (zeros(1, 3549, 85), "yolox", {}, "expected 8400 anchors .* --input-size 416x416"),
        (zeros(1, 85, 8400), "yolox", {}, "got 85; check"),
        (
            [zeros(1, 65, 2, 2), zeros(1, 65, 4, 4), zeros(1, 65, 8, 8)],
            "yolo-dfl",
            {},
            "in the order of the strides",
        ),
        (
            [zeros(1, 65, 8, 8), zeros(1, 65, 4, 4)],
            "yolo-dfl",
            {},
            "a tensor for each of the strides 8,16,32",
        ),
        ([zeros(1, 65, 8, 8), zeros(1, 66, 4, 4)], "yolo-dfl", {}, "level 2: predictions"),
        (
            [zeros(1, 8, 1), zeros(1, 2, 1)],
            "scrfd",
            {"boxes": zeros(1, 8, 4)},
            "boxes: expected a tensor for every level",
        ),
        (zeros(1, 9, 3), "fcos", {"boxes": zeros(1, 9, 4)}, "objectness: expected a tensor"),
        (zeros(1, 9, 3), "retinanet", {"boxes": zeros(1, 9, 4)}, "input_size: expected the size"),
        (zeros(1, 9, 80), "detr-sigmoid", {}, "boxes: expected a tensor"),
        (zeros(1, 300, 57), "yolo-end2end", {}, "--protos, --keypoint-values or --parts"),
        (zeros(1, 13, 99), "yolo-pose", {}, "try --keypoint-values 2"),
        (
            zeros(1, 116, 999),
            "yolo-seg",
            {"protos": zeros(1, 160, 160, 32)},
            "--protos-layout channels-last",
        ),
        (zeros(1, 6, 9), "yolov8", {"dequantize": (1, 0, 1)}, "expected pairs"),
        (zeros(1, 6, 9), "yolov8", {"dequantize": (0, 0)}, "above 0"),
        (
            zeros(1, 9, 6),
            "custom",
            {"parts": ["box", "box", "scores"]},
            "parts: expected each once",
        ),
        (zeros(1, 9, 6), "custom", {"box_coding": "ltrb"}, "--strides"),
        (zeros(1, 6, 9), "yolov8", {"overlap": "probiou"}, "expected rotated boxes"),
        (zeros(1, 6, 9), "yolo-obb", {"resize": "stretch", "image_size": (9, 5)}, "no rectangle"),
        (zeros(1, 6, 9), "yolo-v8", {}, "did you mean 'yolov8'"),
        (zeros(1, 6, 9), "yolov8", {"imagesize": (9, 9)}, "did you mean 'image_size'"),
    ],
)
def test_a_description_that_does_not_fit_is_told_what_would(detect, head, name, options, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        detect(head, name, **options)


def test_levels_and_codes_on_the_command_line(server, detect):
    scores, boxes, landmarks = Heads().scrfd(64, 64)
    codes = [np.round(level * 255).astype(np.uint8) for level in scores]
    options = {"input_size": (64, 64), "dequantize": (1 / 255, 0), "plus_one": False}
    expected = detect(codes, "scrfd", boxes=boxes, keypoints=landmarks, **options)[0]
    words = [
        *codes,
        "--head=scrfd",
        "--input-size=64x64",
        f"--dequantize={1 / 255},0",
        "--no-plus-one",
    ]
    words += ["--boxes", ",".join(str(server.save(level)) for level in boxes)]
    words += [word for level in landmarks for word in ("--keypoints", level)]
    found = server.json("detect", *words)["images"][0]["detections"]
    assert [one["anchor"] for one in found] == expected.anchors.tolist() != []
    np.testing.assert_array_equal(
        np.float32([one["keypoints"] for one in found]), expected.keypoints
    )


@pytest.mark.parametrize("anchors", [2100, 2101])
@pytest.mark.parametrize("threshold", [0.001, 0.25, 0.9, 2, "none"])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -128), (np.uint8, 0)])
def test_codes_of_any_alignment_and_density(detect, dtype, zero, threshold, anchors):
    codes = (np.round(Heads().yolov8(anchors, classes=70, side=1).clip(0, 1) * 255) + zero).astype(
        dtype
    )
    values = (codes.astype(np.float32) - zero) * np.float32(1 / 255)
    for multi_label in (False, True):
        options = {"score_threshold": threshold, "multi_label": multi_label, "max_candidates": 3000}
        assert_identical(
            detect(codes, "yolov8", dequantize=(1 / 255, zero), **options),
            detect(values, "yolov8", **options),
        )


@pytest.mark.parametrize("selection", [{}, VAL], ids=["default", "val"])
def test_objectness_in_either_layout(detect, selection):
    head = Heads().yolov5(classes=19)
    assert_identical(
        detect(head.swapaxes(1, 2), "yolov5", layout="channels-first", **selection),
        detect(head, "yolov5", **selection),
    )
