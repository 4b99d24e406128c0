"""Scenes to track, and Ultralytics' tracker as the oracle."""

from types import SimpleNamespace

import numpy as np
from support import DATA, need

STILL = np.array([[10, 10, 50, 90]], np.float32)
NOTHING = np.empty((0, 4), np.float32)


def oracle(frames, high=0.5, low=0.1, birth=0.6, match=0.8, lost=30, by_score=True):
    """For each frame, rows of x1, y1, x2, y2, id, score, class and detection, in order of id."""
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.byte_tracker import BYTETracker

    tracker = BYTETracker(
        SimpleNamespace(
            track_high_thresh=high,
            track_low_thresh=low,
            new_track_thresh=birth,
            match_thresh=match,
            track_buffer=lost,
            fuse_score=by_score,
        )
    )
    for boxes, scores, classes in frames:
        table = np.column_stack([boxes, scores, classes]).astype(np.float32)
        rows = tracker.update(Boxes(table, (1080, 1920))).reshape(-1, 8)
        yield rows[np.argsort(rows[:, 4])]


def mot_rows(name):
    """A real detector's rows, with no score on a threshold."""
    rows = np.loadtxt(need(DATA / "tracks" / f"{name}.txt"), delimiter=",")
    rows[np.isin(rows[:, 6], [0.1, 0.5, 0.6]), 6] += 0.001
    return rows


def frames_in(rows):
    for number in range(1, int(rows[:, 0].max()) + 1):
        own = rows[rows[:, 0] == number].astype(np.float32)
        yield np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]]), own[:, 6], np.zeros(len(own))


def crowd(seed, objects=25, length=90, side=400):
    """Objects that cross, fade, vanish for a while and are seen twice; and some empty frames."""
    random = np.random.default_rng(seed)
    places = random.uniform(0, side, (objects, 2))
    speeds = random.normal(0, 2, (objects, 2))
    sizes = random.uniform(20, 90, (objects, 2))
    kinds = random.integers(3, size=objects)
    visible = np.ones(objects, bool)
    for _ in range(length):
        places += speeds
        visible ^= random.random(objects) < np.where(visible, 0.04, 0.1)
        seen = np.flatnonzero(visible & (random.random() > 0.05))
        seen = np.concatenate([seen, seen[random.random(len(seen)) < 0.1]])
        boxes = np.hstack([places, places + sizes])[seen] + random.normal(0, 1.5, (len(seen), 4))
        scores = 1 - random.random(len(seen)) ** 2
        order = np.argsort(-scores)
        yield boxes[order].astype(np.float32), scores[order].astype(np.float32), kinds[seen][order]


def as_head(boxes, scores, classes, rows=64):
    """A head of yolo-end2end, of which detect with HEAD_OPTIONS gives these back."""
    head = np.zeros((1, rows, 6), np.float32)
    head[0, : len(boxes)] = np.column_stack([boxes, scores, classes])
    return head


HEAD_OPTIONS = {"head": "yolo-end2end", "score_threshold": 0, "check": False}
