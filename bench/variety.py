"""Detection away from the headline's path: other types, sizes and heads, and never in the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from heads import OUTPUTS, generated_squeezedet, generated_yolo
from program_text import request, step
from timing import Array, Row, Timer

BATCHES = [1, 3, 32, 256]
IMAGES = 2  # A batch repeats them.
ROTATED_BYTES = 128 << 20  # The copies that are used in turn. An H100's L2 cache holds 50 MB.
MOST_VALUES = 2_113_929_216  # The server's limit on the scores in one call.
VAL = "score_threshold {value: 0.001} multi_label: true"
INPUT_640 = "input_size {width: 640 height: 640}"

Operands = dict[str, Array]


def yolov8(seed: int, classes: int = 80, anchors: int = 8400, dtype: str = "f4") -> Operands:
    return {"predictions": generated_yolo(seed, classes, anchors).astype(dtype)}


def yolo_with(extras: int, classes: int, seed: int) -> Operands:
    values = np.random.default_rng(seed).normal(0.5, 0.1, (1, extras, 8400)).astype(np.float32)
    return {"predictions": np.hstack([generated_yolo(seed, classes), values])}


def yolov5(seed: int) -> Operands:
    rows = generated_yolo(seed, anchors=25_200).transpose(0, 2, 1)
    objectness = rows[..., 4:].max(2, keepdims=True)
    return {"predictions": np.dstack([rows[..., :4], objectness, rows[..., 4:] / objectness])}


def ssd(seed: int) -> Operands:
    rows = generated_yolo(seed, 91, 8732).transpose(0, 2, 1)
    deltas = rows[..., :4] / 640
    anchors = np.random.default_rng(0).uniform(0.05, 0.5, (8732, 4)).astype(np.float32)
    return {"predictions": np.dstack([deltas, rows[..., 4:]]), "anchors": anchors}


def squeezedet(_seed: int) -> Operands:
    return dict(zip(("predictions", "anchors"), generated_squeezedet(), strict=True))


def logits(seed: int, rows: int, classes: int) -> Array:
    return np.log(generated_yolo(seed, classes, rows)[:, 4:]).transpose(0, 2, 1)


def rcnn(seed: int) -> Operands:
    random = np.random.default_rng(seed)
    predictions = logits(seed, 1000, 91)
    predictions[..., 0] = -1
    corners = random.uniform(0, 600, (1, 1000, 2)).astype(np.float32)
    deltas = random.normal(0, 1, (1, 1000, 4 * 91)).astype(np.float32)
    proposals = np.dstack([corners, corners + 100])
    return {"predictions": predictions, "boxes": deltas, "proposals": proposals}


def detr(seed: int) -> Operands:
    boxes = np.random.default_rng(seed).random((1, 300, 4), np.float32)
    return {"predictions": logits(seed, 300, 92), "boxes": boxes}


def quantized(seed: int) -> Operands:
    head = generated_yolo(seed)
    head[:, :4] /= 640
    return {"predictions": (head.clip(0, 1) * 255 - 128).round().astype(np.int8)}


def channels_last(seed: int) -> Operands:
    return {"predictions": generated_yolo(seed).transpose(0, 2, 1)}


def end_to_end(seed: int) -> Operands:
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 500, (1, 300, 2))
    scores, classes = 0.95 ** np.arange(300)[None], random.integers(0, 80, (1, 300))
    return {"predictions": np.dstack([corners, corners + 100, scores, classes]).astype(np.float32)}


def noise(seed: int, anchors: int, values: int, mean: float = 0) -> Array:
    return np.random.default_rng(seed).normal(mean, 0.3, (1, anchors, values)).astype(np.float32)


def sigmoid_logits(seed: int, anchors: int, classes: int) -> Array:
    scores = generated_yolo(seed, classes, anchors)[:, 4:].transpose(0, 2, 1).clip(1e-9, 0.999)
    return np.asarray(np.log(scores / (1 - scores)), np.float32)


def detr_sigmoid(seed: int) -> Operands:
    return detr(seed) | {"predictions": sigmoid_logits(seed, 300, 80)}


def yolox(seed: int) -> Operands:
    rows = generated_yolo(seed)[:, 4:].transpose(0, 2, 1)
    objectness = rows.max(2, keepdims=True)
    return {"predictions": np.dstack([noise(seed, 8400, 4, 1), objectness, rows / objectness])}


def dfl(seed: int) -> Operands:
    return {
        "predictions": np.dstack([noise(seed, 8400, 64), sigmoid_logits(seed, 8400, 80)]).transpose(
            0, 2, 1
        )
    }


def yolov5_seg(seed: int) -> Operands:
    return {"predictions": np.dstack([yolov5(seed)["predictions"], noise(seed, 25_200, 32)])}


def retinanet(seed: int) -> Operands:
    return {"predictions": sigmoid_logits(seed, 76_725, 91), "boxes": noise(seed, 76_725, 4)}


def fcos(seed: int) -> Operands:
    return {
        "predictions": sigmoid_logits(seed, 8525, 91),
        "boxes": noise(seed, 8525, 4, 3),
        "objectness": noise(seed, 8525, 1),
    }


def faces(seed: int, with_background: bool) -> Operands:
    scores = generated_yolo(seed, 1, 16_800)[:, 4:].transpose(0, 2, 1)
    return {
        "predictions": np.dstack([1 - scores, scores]) if with_background else scores,
        "boxes": noise(seed, 16_800, 4, 0 if with_background else 3),
        "keypoints": noise(seed, 16_800, 10),
    }


@dataclass
class Case:
    name: str
    head: str
    make: Callable[[int], Operands]
    attributes: str = ""


CASES = [
    Case("YOLOv8", "YOLOV8", yolov8),
    Case("f16", "YOLOV8", partial(yolov8, dtype="f2")),
    Case("1280 px", "YOLOV8", partial(yolov8, anchors=33_600)),
    Case("1 class", "YOLOV8", partial(yolov8, classes=1)),
    Case("1,200 classes", "YOLOV8", partial(yolov8, classes=1200)),
    Case("Val", "YOLOV8", yolov8, VAL),
    Case("`yolo-pose`", "YOLO_POSE", partial(yolo_with, 51, 1)),
    Case("`yolo-obb`", "YOLO_OBB", partial(yolo_with, 1, 15)),
    Case("`yolov5`", "YOLOV5", yolov5),
    Case("`ssd`", "SSD", ssd),
    Case("`squeezedet`", "SQUEEZEDET", squeezedet),
    Case("`rcnn`", "RCNN", rcnn),
    Case("`detr`", "DETR", detr),
    Case(
        "`yolov8`, i8",
        "YOLOV8",
        quantized,
        "dequantize: [0.00392157, -128] box_units: BOX_UNITS_FRACTIONS",
    ),
    Case("`yolov8`, channels last", "YOLOV8", channels_last, "layout: LAYOUT_CHANNELS_LAST"),
    Case("`yolo-end2end`", "YOLO_END2END", end_to_end),
    Case("`detr-sigmoid`", "DETR_SIGMOID", detr_sigmoid),
    Case("`yolox`", "YOLOX", yolox),
    Case("`yolo-dfl`", "YOLO_DFL", dfl),
    Case("`yolov5-seg`, without masks", "YOLOV5_SEG", yolov5_seg),
    Case("`retinanet`", "RETINANET", retinanet, INPUT_640),
    Case("`fcos`", "FCOS", fcos, INPUT_640),
    Case("`scrfd`", "SCRFD", partial(faces, with_background=False)),
    Case("`retinaface`", "RETINAFACE", partial(faces, with_background=True), INPUT_640),
]


def row(timer: Timer, other: Timer | None, case: Case, batches: Sequence[int]) -> Row:
    """`other` is a second back end, which checks the answers."""
    made = [case.make(seed) for seed in range(IMAGES)]
    batched = [name for name in made[0] if name != "anchors"]
    inputs = made[0] | {name: np.concatenate([one[name] for one in made]) for name in batched}
    inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
    attributes = f"head: HEAD_{case.head} {case.attributes}"
    expected = other.ours("detect", attributes, inputs, OUTPUTS).outputs if other else {}

    cells, agrees = [case.name, f"{sum(made[0][name].nbytes for name in batched) / 1e6:.2f}"], True
    for batch in batches:
        if batch * made[0]["predictions"].size > MOST_VALUES:
            cells.append("over the limit")
            continue
        images = np.arange(batch) % IMAGES
        copies = -(-ROTATED_BYTES // (batch * made[0]["predictions"].nbytes))
        setup, programs = [], []
        for copy in range(copies):
            names = {name: f"{name}{copy}" if name in batched else name for name in inputs}
            gathers = (step("gather", f"input={n} indices=images", "", names[n]) for n in batched)
            setup.append(request(gathers))
            operands = " ".join(f"{name} {{name: '{names[name]}'}}" for name in inputs)
            programs.append(
                request([f"steps {{op {{detect {{{operands} {attributes}}}}} {OUTPUTS}}}"])
            )
        timed = timer.job(inputs | {"images": images}, programs, setup)
        cells.append(f"{timed.median_us:,.0f}")
        longest = timed.outputs["counts"].max()
        for name, values in expected.items():
            wanted = values[images, :longest] if values.ndim > 1 else values[images]
            agrees &= longest > 0 and np.array_equal(timed.outputs[name], wanted)
    verdict = f"{'agree' if agrees else 'DIFFER'} with the CPU back end" if other else "not checked"
    return Row([*cells, verdict], agrees)


def rows(timer: Timer, other: Timer | None, batches: Sequence[int]) -> Iterator[Row]:
    return (row(timer, other, case, batches) for case in CASES)
