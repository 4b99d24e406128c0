"""From a head to its detections."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import peers
import torch
from timing import Array, Row, Timed, Timer

COLUMNS = ["Work", "tensord", "Peer", "Which peer", "Faster by", "Answers"]
OUTPUTS = " ".join(
    f"outputs {{name: '{name}' fetch: true}}"
    for name in ("boxes", "scores", "classes", "anchors", "counts", "invalid", "truncated")
)
SETTINGS = {"predict": peers.YoloSetting(0.25, False), "val": peers.YoloSetting(0.001, True)}
Peer = Callable[[], list[peers.Detections]]


def generated_yolo(seed: int, classes: int = 80, anchors: int = 8400) -> Array:
    """Twenty objects, each seen by ten anchors, over a faint background."""
    random = np.random.default_rng(seed)
    head = np.empty((1, 4 + classes, anchors), np.float32)
    head[0, :2] = random.uniform(0, 640, (2, anchors))
    head[0, 2:4] = random.uniform(10, 200, (2, anchors))
    head[0, 4:] = np.exp(1.8 * random.standard_normal((classes, anchors), np.float32) - 12)
    for seen in random.choice(anchors, (20, 10), replace=False):
        head[0, :4, seen] = head[0, :4, seen[0]] + random.normal(0, 2, (10, 4))
        head[0, 4 + random.integers(min(classes, 5)), seen] = random.uniform(0.1, 0.9, 10)
    return head


def generated_squeezedet() -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    anchors = random.uniform([0, 0, 30, 30], [1248, 384, 300, 170], (16848, 4))
    return random.normal(0, 0.7, (1, 72, 24, 78)).astype(np.float32), anchors.astype(np.float32)


def differences(ours: Timed, theirs: list[peers.Detections], cap: int) -> int:
    """The detections that only one side has, or has more than 0.01 px away."""
    parts = [[torch.as_tensor(values).cpu().numpy() for values in part] for part in theirs]
    counts = ours.outputs["counts"]
    if len(parts[0]) == 5:
        parts = [
            [values[parts[0][4] == image] for values in parts[0][:4]]
            for image in range(len(counts))
        ]
    different = 0
    for image, (boxes, _, classes, anchors) in enumerate(parts):
        own = [
            ours.outputs[name][image, : counts[image]] for name in ("anchors", "classes", "boxes")
        ]
        mine = {(a, c): box for a, c, box in zip(*own, strict=True)}
        other = {(a, c): box for a, c, box in zip(anchors[:cap], classes, boxes, strict=False)}
        different += len(mine.keys() ^ other.keys())
        different += sum(
            np.abs(mine[key] - other[key]).max() > 0.01 for key in mine.keys() & other.keys()
        )
    return different


def against(timer: Timer, work: str, ours: Timed, rivals: Mapping[str, Peer], cap: int) -> Row:
    timed = {name: timer.peer(call) for name, call in rivals.items()}
    best = min(timed, key=lambda name: timed[name][0])
    micros, answer = timed[best]
    different = differences(ours, answer, cap)
    cells = [
        work,
        f"{ours.median_us:,.0f}",
        f"{micros:,.0f}",
        best,
        f"{micros / ours.median_us:.1f}x",
    ]
    return Row([*cells, f"{different} differ" if different else "agree"], different == 0)


def yolo_rows(timer: Timer, heads: Sequence[Array], batches: Sequence[int]) -> Iterator[Row]:
    for name, setting in SETTINGS.items():
        attributes = (
            f"head: HEAD_YOLOV8 score_threshold {{value: {setting.score}}} "
            f"multi_label: {setting.multi_label}"
        )
        for size in batches:
            # One image at a time, the row shows the head on which tensord is slowest.
            inputs = (
                heads
                if size == 1
                else [np.concatenate([heads[i % len(heads)] for i in range(size)])]
            )
            runs = [
                (timer.ours("detect", attributes, {"predictions": x}, OUTPUTS), x) for x in inputs
            ]
            ours, batch = max(runs, key=lambda run: run[0].median_us)
            tensor = torch.from_numpy(batch).to(timer.device)
            rivals: dict[str, Peer] = {
                "torchvision, per image": partial(peers.yolo_per_image, tensor, setting)
            }
            if not setting.multi_label:
                rivals["torchvision, batched"] = partial(peers.yolo_batched, tensor, setting)
                if timer.device == "cpu":
                    rivals["NumPy and OpenCV"] = partial(peers.yolo_opencv, batch, setting)
            yield against(timer, f"YOLOv8 {name}, B={size}", ours, rivals, setting.detections)


def squeezedet_rows(
    timer: Timer, head: Array, anchors: Array, batches: Sequence[int]
) -> Iterator[Row]:
    for size in batches:
        batch = np.concatenate([head] * size)
        ours = timer.ours(
            "detect", "head: HEAD_SQUEEZEDET", {"predictions": batch, "anchors": anchors}, OUTPUTS
        )
        peer = partial(
            peers.squeezedet, *(torch.from_numpy(x).to(timer.device) for x in (batch, anchors))
        )
        yield against(timer, f"SqueezeDet, B={size}", ours, {"torchvision, batched": peer}, 64)
