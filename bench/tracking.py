"""Times tensord.local.Tracker and Ultralytics' BYTETracker from Python, on one CPU thread.

They take turns at whole sequences, and must give the same tracks. A time is the median frame's.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from tensord import local
from timing import Array, Row, print_table

Frame = tuple[Array, Array, Array]  # Boxes, scores and classes.


def frames_in(path: Path) -> Iterator[Frame]:
    rows = np.loadtxt(path, np.float32, delimiter=",")
    for number in range(1, int(rows[:, 0].max()) + 1):
        own = rows[rows[:, 0] == number]
        boxes = np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]])
        yield boxes, own[:, 6].copy(), np.zeros(len(own), np.int32)


def crowd(objects: int, length: int) -> Iterator[Frame]:
    """People as densely packed as in MOT20, of whom a twentieth are missed in each frame."""
    random = np.random.default_rng(0)
    places = random.uniform(0, 150 * objects**0.5, (objects, 2))
    speeds = random.normal(0, 2, (objects, 2))
    sizes = random.uniform(0.6, 1.4, (objects, 1)) * [70, 180]
    for _ in range(length):
        places += speeds
        seen = random.random(objects) > 0.05
        boxes = np.hstack([places, places + sizes])[seen] + random.normal(0, 2, (seen.sum(), 4))
        scores = 1 - 0.8 * random.random(len(boxes)) ** 3
        yield boxes.astype(np.float32), scores.astype(np.float32), np.zeros(len(boxes), np.int32)


def timed(update: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> tuple[float, list[Any]]:
    times, results = [], []
    for arguments in calls:
        start = time.perf_counter()
        results.append(update(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6, results


def compare(name: str, frames: list[Frame], turns: int) -> Row:
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.byte_tracker import BYTETracker

    settings = SimpleNamespace(
        track_high_thresh=0.5,
        track_low_thresh=0.1,
        new_track_thresh=0.6,
        match_thresh=0.8,
        track_buffer=30,
        fuse_score=True,
    )
    tables = [[Boxes(np.column_stack(frame).astype(np.float32), (1080, 1920))] for frame in frames]
    ours, peers = [], []
    for _ in range(turns):
        own_time, found = timed(local.Tracker().update, frames)
        peer_time, expected = timed(BYTETracker(settings).update, tables)
        ours.append(own_time)
        peers.append(peer_time)
    agrees = True
    for tracks, table in zip(found, expected, strict=True):
        rows = table.reshape(-1, 8)
        rows = rows[np.argsort(rows[:, 4])]
        agrees &= np.array_equal(tracks.ids, rows[:, 4]) and np.allclose(
            tracks.boxes, rows[:, :4], rtol=0, atol=0.01
        )
    own_time, peer_time = statistics.median(ours), statistics.median(peers)
    boxes = statistics.mean(len(scores) for _, scores, _ in frames)
    cells = [
        f"{boxes:,.0f}",
        f"{own_time:,.0f}",
        f"{peer_time:,.0f}",
        f"{peer_time / own_time:.0f}",
    ]
    return Row([name, *cells, "yes" if agrees else "NO"], agrees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="detections in MOTChallenge's format")
    parser.add_argument("--objects", type=int, default=2000, help="in the simulated crowd")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["YOLO_OFFLINE"] = "1"
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    scenes = {path.stem: list(frames_in(path)) for path in arguments.files}
    scenes["A simulated crowd"] = list(crowd(arguments.objects, 30))
    columns = ["Scene", "Boxes a frame", "tensord µs", "Ultralytics µs", "Ratio", "Same tracks"]
    if not print_table(columns, (compare(*scene, arguments.turns) for scene in scenes.items())):
        raise SystemExit("the tracks differ")


if __name__ == "__main__":
    main()
