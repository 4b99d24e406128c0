"""Each named head against its model's own package, or its published formulas where it has none."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from random_heads import Heads, assert_detections, cells, sigmoid
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

pytestmark = pytest.mark.filterwarnings("error::tensord.MismatchWarning")
SIZES = [(1001, 563), (375, 500)]


@pytest.fixture(scope="module")
def yolo():
    from ultralytics.nn import modules
    from ultralytics.utils import nms, ops

    def suppress(head, **options):
        return nms.non_max_suppression(
            torch.as_tensor(head).clone(), 0.25, max_time_img=60, **{"iou_thres": 0.7} | options
        )

    return SimpleNamespace(suppress=suppress, ops=ops, modules=modules)


def greedy_plus_one(boxes, scores, threshold):
    """The NumPy suppression that YOLOX and RetinaFace publish."""
    areas = np.prod(boxes[:, 2:] - boxes[:, :2] + 1, 1)
    left, kept = np.argsort(-scores), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        sides = (
            np.minimum(boxes[best, 2:], boxes[left, 2:])
            - np.maximum(boxes[best, :2], boxes[left, :2])
            + 1
        )
        shared = np.prod(sides.clip(0), 1)
        left = left[shared / (areas[best] + areas[left] - shared) <= threshold]
    return np.array(kept)


def test_yolo_end2end(detect, yolo):
    head = Heads().end_to_end()
    images = zip(
        detect(head, "yolo-end2end", image_size=SIZES), yolo.suppress(head), SIZES, strict=True
    )
    for found, rows, size in images:
        boxes = yolo.ops.scale_boxes((640, 640), rows[:, :4], size[::-1])
        assert_detections(found, boxes, rows[:, 4], rows[:, 5])


def test_yolo_end2end_with_keypoints_or_masks(detect, yolo):
    heads = Heads()
    points = np.concatenate([heads.uniform(300, 4, 2, high=640), heads.uniform(300, 4, 1)], -1)
    head = np.dstack([heads.end_to_end(), points.reshape(2, 300, 12)])
    found = detect(head, "yolo-end2end", keypoint_values=3, image_size=SIZES)[0]
    expected = yolo.ops.scale_coords((640, 640), points[0, : len(found)], SIZES[0][::-1])
    np.testing.assert_allclose(found.keypoints, expected, atol=1e-3)

    protos, head = heads.normal(8, 40, 40), np.dstack([heads.end_to_end(), heads.normal(300, 8)])
    found, rows = (
        detect(head, "yolo-end2end", protos=protos)[1],
        yolo.suppress(head, end2end=True)[1],
    )
    masks = yolo.ops.process_mask(torch.from_numpy(protos[1]), rows[:, 6:], rows[:, :4], (640, 640))
    assert masks.any()
    np.testing.assert_array_equal(found.masks, masks)


def test_yolo_dfl(detect, yolo):
    levels = Heads().dfl()
    flat = np.dstack([level.reshape(2, 69, -1) for level in levels])
    from ultralytics.utils.tal import dist2bbox, make_anchors

    centres, strides = (x.T for x in make_anchors(list(map(torch.from_numpy, levels)), [8, 16, 32]))
    with torch.no_grad():
        boxes = (
            dist2bbox(yolo.modules.DFL(16)(torch.from_numpy(flat[:, :64])), centres[None], dim=1)
            * strides
        )
    expected = yolo.suppress(np.hstack([boxes, sigmoid(flat[:, 64:])]))
    for given, options in (
        (levels, {}),
        (flat, {"input_size": (320, 256)}),
        ([level.transpose(0, 2, 3, 1) for level in levels], {"layout": "channels-last"}),
        ([level[:, 64:] for level in levels], {"boxes": [level[:, :64] for level in levels]}),
    ):
        for found, rows, size in zip(
            detect(given, "yolo-dfl", image_size=SIZES, **options), expected, SIZES, strict=True
        ):
            boxes = yolo.ops.scale_boxes((256, 320), rows[:, :4].clone(), size[::-1])
            assert_detections(found, boxes, rows[:, 4], rows[:, 5])


def test_yolo_dfl_with_keypoints(detect):
    levels = Heads().dfl(classes=1, extras=6)
    found = detect(levels, "yolo-dfl", keypoint_values=3)[0]
    points = np.hstack([level[0, 65:].reshape(6, -1) for level in levels]).T.reshape(-1, 2, 3)[
        found.anchors
    ]
    grid = cells(320, 256, (8, 16, 32))[found.anchors, None]
    np.testing.assert_allclose(
        found.keypoints[..., :2], (2 * points[..., :2] + grid[..., :2]) * grid[..., 2:], atol=1e-3
    )
    np.testing.assert_allclose(found.keypoints[..., 2], sigmoid(points[..., 2]), atol=1e-6)


@pytest.mark.parametrize(("anchors", "threshold"), [(2100, 0.7), (2100, 0.05), (33600, 0.3)])
def test_rotated_boxes_as_ultralytics_suppresses_and_maps_them(detect, yolo, anchors, threshold):
    head = Heads().yolov8(anchors, classes=2, extras=1)
    options = {
        "overlap": "probiou",
        "suppression": "fast",
        "resize": "letterbox-per-axis",
        "iou_threshold": threshold,
    }
    ours = detect(head, "yolo-obb", image_size=SIZES, input_size=(320, 320), check=False, **options)
    for found, rows, size in zip(
        ours, yolo.suppress(head, nc=2, rotated=True, iou_thres=threshold), SIZES, strict=True
    ):
        np.testing.assert_array_equal(found.scores, rows[:, 4])
        boxes = yolo.ops.scale_boxes((320, 320), rows[:, :4], size[::-1], xywh=True)
        np.testing.assert_allclose(found.rotated_boxes, np.c_[boxes, rows[:, 6]], atol=1e-3)


def test_probiou_of_every_pair(server):
    from ultralytics.utils.metrics import batch_probiou

    boxes = np.dstack([Heads().cxcywh(200, 300), Heads(1).normal(200, 1)])
    got = server.op("box_iou", boxes[0], boxes[1], "--box-format=cxcywha", "--metric=probiou")
    np.testing.assert_allclose(got, batch_probiou(boxes[0], boxes[1]), atol=1e-4)


def test_yolov5_seg(detect, yolo):
    heads = Heads()
    head, protos = heads.yolov5(extras=32), heads.normal(32, 80, 80)
    scored = np.dstack([head[..., :4], head[..., 4:5] * head[..., 5:10], head[..., 10:]]).swapaxes(
        1, 2
    )
    ours = detect(head, "yolov5-seg", protos=protos, input_size=(320, 320))
    for found, rows, own in zip(
        ours, yolo.suppress(scored, nc=5, iou_thres=0.45), protos, strict=True
    ):
        order = assert_detections(found, rows[:, :4], rows[:, 4], rows[:, 5])
        masks = yolo.ops.process_mask(
            torch.from_numpy(own), rows[:, 6:], rows[:, :4], (320, 320)
        ).numpy()
        assert (
            (found.masks != masks[order]).sum() <= 2 < masks.sum()
        )  # Sums near 0 round either way.


def test_yolox(detect):
    head = Heads().yolox()
    grid = cells(640, 640, (8, 16, 32))
    for found, rows, size in zip(detect(head, "yolox", image_size=SIZES), head, SIZES, strict=True):
        centres, sides = (
            (rows[:, :2] + grid[:, :2]) * grid[:, 2:],
            np.exp(rows[:, 2:4]) * grid[:, 2:],
        )
        boxes = np.c_[centres - sides / 2, centres + sides / 2] / (640 / max(size))
        scores = rows[:, 4:5] * rows[:, 5:]
        (passing,) = np.nonzero(scores.max(1) > 0.3)
        kept = passing[greedy_plus_one(boxes[passing], scores[passing].max(1), 0.45)]
        assert_detections(found, boxes[kept], scores[kept].max(1), scores[kept].argmax(1))


@pytest.mark.parametrize(
    ("processor", "threshold", "options"),
    [
        ("RTDetrImageProcessor", 0.5, {}),
        ("RTDetrImageProcessor", 0.001, {}),
        ("OwlViTImageProcessor", 0.1, {"multi_label": False}),
        ("Owlv2ImageProcessor", 0.1, {"multi_label": False, "resize": "top-left"}),
    ],
)
def test_detr_sigmoid(detect, processor, threshold, options):
    processor = getattr(pytest.importorskip("transformers"), processor)()
    heads = Heads()
    logits, boxes = heads.logits(300, 80, objects=0.002), heads.cxcywh(300)
    outputs = SimpleNamespace(logits=torch.from_numpy(logits), pred_boxes=torch.from_numpy(boxes))
    expected = processor.post_process_object_detection(
        outputs, threshold=threshold, target_sizes=[size[::-1] for size in SIZES]
    )
    ours = detect(
        logits, "detr-sigmoid", boxes=boxes, image_size=SIZES, score_threshold=threshold, **options
    )
    for found, theirs in zip(ours, expected, strict=True):
        assert_detections(found, theirs["boxes"], theirs["scores"], theirs["labels"])


@pytest.mark.parametrize("objects", [0.002, 0.2], ids=["few", "past-the-caps"])
@pytest.mark.parametrize("name", ["retinanet", "fcos"])
def test_torchvision(detect, name, objects):
    backbone = torch.nn.Identity()
    backbone.out_channels = 32
    model = {"retinanet": detection.RetinaNet, "fcos": detection.FCOS}[name](backbone, 3).eval()
    sizes = [(641, 427), (500, 375)]
    images, _ = model.transform([torch.zeros(3, height, width) for width, height in sizes])
    height, width = images.tensors.shape[2:]
    grids = [(-(-height // stride), -(-width // stride)) for stride in (8, 16, 32, 64, 128)]
    counts = [rows * columns * (9 if name == "retinanet" else 1) for rows, columns in grids]
    anchors = model.anchor_generator(
        ImageList(images.tensors, images.image_sizes), [torch.zeros(1, 1, *g) for g in grids]
    )
    heads, total = Heads(), sum(counts)
    outputs = {
        "cls_logits": heads.logits(total, 3, objects=objects),
        "bbox_regression": heads.normal(total, 4, deviation=0.3)
        if name == "retinanet"
        else heads.uniform(total, 4, high=6),
        "bbox_ctrness": heads.normal(total, 1),
    }
    split = {key: torch.from_numpy(value).split(counts, 1) for key, value in outputs.items()}
    expected = model.postprocess_detections(
        split, [one.split(counts) for one in anchors], images.image_sizes
    )
    expected = model.transform.postprocess(
        expected, images.image_sizes, [size[::-1] for size in sizes]
    )

    operands = {"boxes": "bbox_regression"} | (
        {"objectness": "bbox_ctrness"} if name == "fcos" else {}
    )
    for form in (
        outputs,
        {key: [level.numpy() for level in levels] for key, levels in split.items()},
    ):
        given = {operand: form[key] for operand, key in operands.items()}
        for found, theirs in zip(
            detect(form["cls_logits"], name, image_size=sizes, **given), expected, strict=True
        ):
            assert_detections(found, theirs["boxes"], theirs["scores"], theirs["labels"])


@pytest.mark.parametrize("size", SIZES)
def test_scrfd(detect, size):
    scrfd = pytest.importorskip("insightface.model_zoo.scrfd")
    scores, boxes, landmarks = ([level[0] for level in part] for part in Heads().scrfd())
    outputs = [
        SimpleNamespace(name=str(i), shape=one.shape)
        for i, one in enumerate(scores + boxes + landmarks)
    ]
    session = SimpleNamespace(
        get_inputs=lambda: [SimpleNamespace(name="input", shape=[1, 3, 640, 640])],
        get_outputs=lambda: outputs,
        run=lambda *_: scores + boxes + landmarks,
    )
    rows, points = scrfd.SCRFD(session=session).detect(np.zeros((*size[::-1], 3), np.uint8))
    (found,) = detect(scores, "scrfd", boxes=boxes, keypoints=landmarks, image_size=size)
    order = assert_detections(found, rows[:, :4], rows[:, 4])
    np.testing.assert_allclose(found.keypoints[..., :2], points[order], atol=1e-2)
    assert np.all(found.keypoints[..., 2] == 1)


def test_retinaface(detect):
    width, height = 333, 250
    sides = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
    priors = np.array(
        [
            ((x + 0.5) * s, (y + 0.5) * s, side)
            for x, y, s in cells(width, height, sides)
            for side in sides[s]
        ]
    )
    heads, count = Heads(images=1), len(priors)
    faces, deltas, landmarks = (
        sigmoid(heads.logits(count, 1, objects=0.05)),
        heads.normal(count, 4),
        heads.normal(count, 10),
    )
    centres, extents = (
        priors[:, :2] + 0.1 * deltas[0, :, :2] * priors[:, 2:],
        priors[:, 2:] * np.exp(0.2 * deltas[0, :, 2:]),
    )
    boxes = np.c_[centres - extents / 2, centres + extents / 2]
    points = priors[:, None, :2] + 0.1 * landmarks.reshape(-1, 5, 2) * priors[:, None, 2:]
    (passing,) = np.nonzero(faces.ravel() > 0.05)
    kept = passing[greedy_plus_one(boxes[passing], faces.ravel()[passing], 0.3)]
    (found,) = detect(
        np.dstack([1 - faces, faces]),
        "retinaface",
        boxes=deltas,
        keypoints=landmarks,
        image_size=(width, height),
    )
    order = assert_detections(found, boxes[kept], faces.ravel()[kept], np.ones(len(kept)))
    np.testing.assert_allclose(found.keypoints[..., :2], points[kept][order], atol=1e-2)
