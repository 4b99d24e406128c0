"""Suppression of many boxes: the usual scene, and the hard ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torchvision
from timing import Array, Row, Timed, Timer

COLUMNS = ["Boxes", "tensord", "Its scratch", "torchvision", "Faster by", "Answers"]
# As with torchvision, the indices stay on the device and the host learns their number.
OUTPUTS = "outputs {name: 'indices' store: true} outputs {name: 'counts' fetch: true}"
# Its time and memory grow with the square of the boxes.
MOST_FOR_TORCHVISION = {"cuda": 100_000, "cpu": 10_000}

Scene = dict[str, Array]


def scene_of(centres: Array, sizes: Array, scores: Array) -> Scene:
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def clusters(count: int, reports: int = 8) -> Scene:
    """Scattered objects of 16 to 64 px, each reported several times with jitter."""
    random = np.random.default_rng(count)
    objects = -(-count // reports)
    which = random.permutation(count) // reports
    sizes = random.uniform(16, 64, (objects, 2))[which]
    centres = random.uniform(0, 48 * np.sqrt(objects), (objects, 2))[which]
    jitter = random.normal(0, 0.1, (2, count, 2))
    return scene_of(centres + sizes * jitter[0], sizes * np.exp(jitter[1]), random.random(count))


def identical(count: int) -> Scene:
    return scene_of(
        np.zeros((count, 2)), np.full((count, 2), 40), np.random.default_rng(0).random(count)
    )


def chain(count: int, width: int = 10) -> Scene:
    steps = np.arange(count)
    return scene_of(np.column_stack([3 * steps, 0 * steps]), np.full((count, 2), width), -steps)


def all_sizes(count: int) -> Scene:
    random = np.random.default_rng(0)
    side = 48 * np.sqrt(count / 8)
    sizes = side ** random.random((count, 1)) * random.uniform(0.7, 1.4, (count, 2))
    return scene_of(random.uniform(0, side, (count, 2)), sizes, random.random(count))


def mostly_large(count: int) -> Scene:
    random = np.random.default_rng(0)
    side = 48 * np.sqrt(count / 8)
    centres, sizes = random.uniform(1, side, (2, count, 2))
    return scene_of(centres, sizes, random.random(count))


def equal_scores(count: int) -> Scene:
    return clusters(count) | {"scores": np.ones(count, np.float32)}


def many_classes(count: int) -> Scene:
    return clusters(count, count) | {"classes": np.random.default_rng(0).integers(5000, size=count)}


def rotated(count: int) -> Scene:
    scene = clusters(count)
    low, high = np.hsplit(scene["boxes"], 2)
    angles = np.random.default_rng(0).normal(0.5, 0.1, (count, 1))
    return scene | {"boxes": np.hstack([(low + high) / 2, high - low, angles]).astype(np.float32)}


@dataclass
class Case:
    name: str
    make: Callable[[int], Scene]
    attributes: str = ""
    most: int = 2**31


HARD_CASES = [
    Case("One pile of identical boxes", identical),
    Case("One pile of jittered boxes", lambda count: clusters(count, count)),
    Case("Piles of 1,000", partial(clusters, reports=1000)),
    Case("A chain: each overlaps the next", chain),
    Case("A chain: each overlaps the next 1,000", partial(chain, width=9000)),
    Case("Sizes from 1 px to the whole image, log-uniform", all_sizes),
    Case("The same, uniform", mostly_large),
    Case("Equal scores", equal_scores),
    Case("5,000 classes in one pile", many_classes),
]
METHOD_CASES = [
    Case("Fast", clusters, "suppression: SUPPRESSION_FAST"),
    Case(
        "Merge, over the smaller box",
        clusters,
        "suppression: SUPPRESSION_MERGE overlap: OVERLAP_IOS",
    ),
    Case("Rotated", rotated, "box_format: BOX_FORMAT_CXCYWHA"),
    Case(
        "Soft, Gaussian",
        clusters,
        "suppression: SUPPRESSION_SOFT_GAUSSIAN score_threshold {value: 0.05}",
        100_000,
    ),
]


def run(timer: Timer, scene: Scene, attributes: str = "") -> tuple[Timed, Array]:
    timed = timer.ours("nms", attributes, scene, OUTPUTS)
    return timed, timed.outputs["indices"][0, : timed.outputs["counts"][0]]


def dense_rows(timer: Timer, other: Timer | None, counts: Sequence[int]) -> Iterator[Row]:
    """`other` is a second back end, which checks the sizes that torchvision cannot."""
    for count in counts:
        scene = clusters(count)
        ours, kept = run(timer, scene)
        cells = [f"{count:,}", f"{ours.median_us:,.0f}", f"{ours.scratch_bytes / 1e6:.1f} MB"]
        if count <= MOST_FOR_TORCHVISION[timer.device]:
            tensors = [torch.from_numpy(array).to(timer.device) for array in scene.values()]
            micros, theirs = timer.peer(partial(torchvision.ops.nms, *tensors, 0.5))
            agrees = np.array_equal(kept, theirs.cpu())
            cells += [
                f"{micros:,.0f}",
                f"{micros / ours.median_us:.1f}x",
                "agree" if agrees else "DIFFER",
            ]
        elif other:
            agrees = np.array_equal(kept, run(other, scene)[1])
            cells += ["not run", "", f"{'agree' if agrees else 'DIFFER'} with the CPU back end"]
        else:
            agrees = True
            cells += ["not run", "", "not checked"]
        yield Row(cells, agrees)


def case_rows(
    timer: Timer, other: Timer | None, cases: Sequence[Case], counts: Sequence[int]
) -> Iterator[Row]:
    for case in cases:
        cells, agrees = [case.name], True
        for count in counts:
            if count > case.most:
                cells.append("not run")
                continue
            scene = case.make(count)
            ours, kept = run(timer, scene, case.attributes)
            cells.append(f"{ours.median_us:,.0f}")
            agrees &= other is None or np.array_equal(kept, run(other, scene, case.attributes)[1])
        verdict = (
            f"{'agree' if agrees else 'DIFFER'} with the CPU back end" if other else "not checked"
        )
        yield Row([*cells, verdict], agrees)
