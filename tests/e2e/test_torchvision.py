"""Agreement with torchvision."""

import inspect

import numpy as np
import pytest
import torch
import torchvision
from tensord import InvalidArgumentError, local


def random_boxes(random, count, side):
    corners = random.uniform(0, side, (count, 2))
    return np.hstack([corners, corners + random.uniform(10, 60, (count, 2))]).astype(np.float32)


def test_nms(server):
    random = np.random.default_rng(1)
    boxes, scores = random_boxes(random, 20_000, 1500), random.random(20_000, np.float32)
    expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.5)
    assert server.json("nms", boxes, scores)["keep"] == expected.tolist()


@pytest.mark.parametrize(
    ("metric", "peer"),
    [("iou", "box_iou"), ("giou", "generalized_box_iou"), ("diou", "distance_box_iou")],
)
def test_pairwise_overlaps(server, metric, peer):
    random = np.random.default_rng(2)
    first, second = random_boxes(random, 70, 100), random_boxes(random, 90, 100)
    expected = getattr(torchvision.ops, peer)(torch.from_numpy(first), torch.from_numpy(second))
    np.testing.assert_allclose(
        server.op("box_iou", first, second, "--metric", metric), expected, atol=1e-5
    )


def test_rcnn(server):
    random = np.random.default_rng(3)
    logits = random.normal(0, 2, (1, 300, 5)).astype(np.float32)
    deltas = random.normal(0, 4, (1, 300, 20)).astype(np.float32)
    proposals = random_boxes(random, 300, 200)[None]
    heads = torchvision.models.detection.roi_heads.RoIHeads(
        None, None, None, 0.5, 0.5, 1, 0.5, None, 0.05, 0.5, 100
    )
    (boxes,), (scores,), (classes,) = heads.postprocess_detections(
        torch.from_numpy(logits[0]),
        torch.from_numpy(deltas[0]),
        [torch.from_numpy(proposals[0])],
        [(180, 220)],
    )
    detections = server.json(
        "detect", logits, "--head=rcnn", "--boxes", deltas, "--proposals", proposals,
        "--input-size=220x180", "--image-size=440x360",
    )["images"][0]["detections"]  # fmt: skip
    assert [d["class"] for d in detections] == classes.tolist()
    np.testing.assert_allclose([d["box"] for d in detections], boxes * 2, atol=0.01)
    np.testing.assert_allclose([d["score"] for d in detections], scores, atol=1e-6)


def test_enlarged_masks_are_bilinear(server):
    random = np.random.default_rng(4)
    protos = random.normal(size=(1, 32, 10, 12)).astype(np.float32)
    coefficients = random.normal(size=32).astype(np.float32)
    head = np.concatenate([[320, 320, 640, 640, 1], coefficients]).astype(np.float32)[None, :, None]
    server.ok(
        "detect", head, "--head=yolo-seg", "--protos", protos, "--mask-size=56x40", "--store-as=m"
    )
    logits = torch.from_numpy(np.tensordot(coefficients, protos[0], 1))[None, None]
    expected = torch.nn.functional.interpolate(logits, (40, 56), mode="bilinear") > 0
    np.testing.assert_array_equal(np.unpackbits(server.get("m.masks"), axis=-1), expected)


def scene(device, count=2000, dtype=torch.float32):
    random = np.random.default_rng(count)
    boxes = torch.from_numpy(random_boxes(random, count, 10 * count**0.5)).to(device, dtype)
    scores = torch.from_numpy(random.permutation(count) / max(count, 1)).to(device, dtype)
    return boxes, scores, torch.from_numpy(random.integers(0, 3, count)).to(device)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["nms", "batched_nms", "box_iou"])
def test_the_replacements_have_the_same_parameters(name):
    ours, theirs = (inspect.signature(getattr(ops, name)) for ops in (local, torchvision.ops))
    assert [(p.name, p.default) for p in ours.parameters.values()] == [
        (p.name, p.default) for p in theirs.parameters.values()
    ]


@pytest.mark.parametrize("count", [0, 1, 10, 2000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("threshold", [-1, 0, 0.45, 1, 2])
def test_local_nms(device, count, dtype, threshold):
    boxes, scores, _ = scene(device, count, dtype)
    assert_same(local.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))


def by_class(boxes, scores, classes, threshold):
    """Without the offsets that batched_nms may add, which round the boxes."""
    return torchvision.ops.boxes._batched_nms_vanilla(boxes, scores, classes, threshold)


@pytest.mark.parametrize(
    "ids",
    [
        lambda classes: classes,
        lambda classes: classes.float(),
        lambda classes: classes.half() - 1,
        lambda classes: classes.double() / 4,
        lambda classes: classes * 2**40,
        lambda classes: classes.to(torch.uint8),
        lambda classes: classes > 0,
    ],
    ids=["i64", "f32", "negative", "fractions", "huge", "u8", "bool"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_local_batched_nms(device, ids, dtype):
    boxes, scores, classes = scene(device, dtype=dtype)
    kept = local.batched_nms(boxes, scores, ids(classes), 0.3)
    assert_same(kept, by_class(boxes, scores, ids(classes).double(), 0.3))


def test_the_columns_of_one_tensor_with_gradients(device):
    boxes, scores, classes = scene(device)
    rows = torch.column_stack([boxes, scores, classes]).requires_grad_()
    kept = local.batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.5)
    assert_same(kept, by_class(boxes, scores, classes, 0.5))


def test_f64_keeps_what_f32_would_lose(device):
    boxes, scores, _ = scene(device, dtype=torch.float64)
    far, close = boxes + boxes.new_tensor([4e9, -3e8, 4e9, -3e8]), 0.5 + scores * 1e-10
    assert_same(local.nms(far, close, 0.5), torchvision.ops.nms(far, close, 0.5))
    torch.testing.assert_close(local.box_iou(far, far[:9]), torchvision.ops.box_iou(far, far[:9]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("batch", [(), (2,), (2, 3)], ids=len)
def test_local_box_iou(device, dtype, fmt, batch):
    boxes = scene(device, 120)[0].round().mul(2).to(dtype)
    first, second = boxes.view(*batch, -1, 4), boxes[:60].view(*batch, -1, 4)
    expected = torchvision.ops.box_iou(first, second, fmt)
    torch.testing.assert_close(local.box_iou(first, second, fmt), expected)
    assert local.box_iou(first[..., :0, :], second, fmt).shape == expected[..., :0, :].shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, s: local.nms(b, s[:5], 0.5), "scores: expected one for each of the boxes"),
        (lambda b, s: local.nms(b[:, :3], s, 0.5), r"expected the shape \[-1, 4\], got \[10, 3\]"),
        (lambda b, s: local.nms(b, s[:, None], 0.5), r"'scores': expected the shape \[-1\]"),
        (lambda b, s: local.nms(b, s, "high"), "iou_threshold: expected a number, got 'high'"),
        (lambda b, s: local.nms(b, s, float("nan")), "iou_threshold"),
        (lambda b, s: local.nms(b, 1.0, 0.5), "expected tensors, got a number"),
        (lambda b, s: local.nms(b.to("meta"), s, 0.5), "boxes: expected a tensor on the CPU or"),
        (lambda b, s: local.nms(b.to_sparse(), s, 0.5), "boxes: "),
        (lambda b, s: local.nms(b, s.to(torch.complex64), 0.5), "scores: .* got complex numbers"),
        (lambda b, s: local.box_iou(b, s), r"boxes2: expected the shape \[..., N, 4\]"),
        (lambda b, s: local.box_iou(b, b, "xywhr"), "fmt: expected one of xyxy"),
    ],
)
def test_bad_arguments_of_the_replacements_are_named(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(*scene("cpu", 10)[:2])
