"""Agreement with torchvision, where it is installed."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")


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
