"""Seeded outputs of each family of detectors, with a few objects among many empty anchors."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Heads:
    def __init__(self, seed=0, images=2):
        self.random, self.images = np.random.default_rng(seed), images

    def normal(self, *shape, mean=0.0, deviation=1.0):
        return self.random.normal(mean, deviation, (self.images, *shape)).astype(np.float32)

    def uniform(self, *shape, low=0.0, high=1.0):
        return self.random.uniform(low, high, (self.images, *shape)).astype(np.float32)

    def logits(self, *shape, objects=0.01):
        """That share of them is high."""
        high = self.uniform(*shape) < objects
        return np.where(high, self.normal(*shape, mean=0.5), self.normal(*shape, mean=-8))

    def cxcywh(self, count, side=1.0):
        centres = self.uniform(count, 2, low=0.1, high=0.9)
        return np.dstack([centres, self.uniform(count, 2, low=0.05, high=0.4)]) * np.float32(side)

    def corners(self, count, side):
        centres, sizes = np.split(self.cxcywh(count, side), 2, -1)
        return np.dstack([centres - sizes / 2, centres + sizes / 2])

    def yolov8(self, anchors=2100, classes=5, extras=0, side=320):
        scores = sigmoid(self.logits(anchors, classes))
        rows = np.dstack([self.cxcywh(anchors, side), scores, self.normal(anchors, extras)])
        return np.ascontiguousarray(rows.swapaxes(1, 2))

    def yolov5(self, anchors=6300, classes=5, extras=0, side=320):
        objectness = sigmoid(self.logits(anchors, 1, objects=0.03))
        scores = self.uniform(anchors, classes)
        return np.dstack(
            [self.cxcywh(anchors, side), objectness, scores, self.normal(anchors, extras)]
        )

    def end_to_end(self, count=300, side=640):
        scores = -np.sort(-sigmoid(self.logits(count, 1, objects=0.1)), 1)
        return np.dstack(
            [self.corners(count, side), scores, np.floor(self.uniform(count, 1, high=80))]
        )

    def yolox(self, anchors=8400, classes=5):
        head = self.yolov5(anchors, classes)
        head[..., :4] = np.dstack(
            [self.normal(anchors, 2), self.normal(anchors, 2, mean=1.5, deviation=0.4)]
        )
        return head

    def dfl(self, width=320, height=256, classes=5, extras=0):
        grids = [(height // stride, width // stride) for stride in (8, 16, 32)]
        return [
            np.hstack(
                [
                    self.normal(64, *grid, deviation=2),
                    self.logits(classes, *grid),
                    self.normal(extras, *grid),
                ]
            )
            for grid in grids
        ]

    def scrfd(self, width=640, height=640):
        counts = [2 * (height // stride) * (width // stride) for stride in (8, 16, 32)]
        return (
            [sigmoid(self.logits(count, 1, objects=0.02)) for count in counts],
            [self.uniform(count, 4, low=1, high=5) for count in counts],
            [self.normal(count, 10) for count in counts],
        )


def cells(width, height, strides):
    """The column, row and stride of each cell of each level."""
    return np.array(
        [(x, y, s) for s in strides for y in range(-(-height // s)) for x in range(-(-width // s))],
        np.float32,
    )


def assert_detections(found, boxes, scores, classes=None, tolerance=0.02):
    """The expected rows may be in any order. Scores that are nearly equal may be so in either."""
    boxes, scores = np.asarray(boxes, float), np.asarray(scores, float)
    assert len(found) == len(scores) > 0
    assert np.all(np.diff(found.scores) <= 0)
    apart = np.abs(found.boxes[:, None] - boxes).max(-1) + 1e3 * np.abs(
        found.scores[:, None] - scores
    )
    if classes is not None:
        apart += found.classes[:, None] != np.asarray(classes)
    matches = apart.argmin(1)
    assert apart.min(1).max() < tolerance
    assert len(set(matches.tolist())) == len(found)
    return matches


def assert_identical(got, expected):
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected, strict=True):
        for field in (
            "boxes",
            "scores",
            "classes",
            "anchors",
            "keypoints",
            "masks",
            "rotated_boxes",
            "invalid",
            "truncated",
        ):
            # An answer from a server with no detection does not tell the number of keypoints.
            if len(ours) > 0 or field != "keypoints":
                np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field), field)
