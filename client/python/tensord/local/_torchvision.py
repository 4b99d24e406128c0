"""Replacements for the functions of these names in torchvision.ops."""

from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .. import _engine
from .._errors import InvalidArgumentError
from .._fields import Operand, expecting, naming
from .._frameworks import to_numpy
from .._program import Program, Value
from . import ops
from ._run import Draft, Operands

_FLOATS = ("f16", "bf16", "f32", "f64")
_FORMATS = ("xyxy", "xywh", "cxcywh")


def _compile(
    program: Program, *, floats: set[str], on_host: tuple[str, ...] = ()
) -> _engine.Program:
    draft = Draft()
    program._write(draft.message, draft)
    draft.as_floats = floats
    return draft.compile(on_host)


def _near_the_origin(boxes: Value) -> Value:
    """f64 boxes as f32. Boxes that are all far from the origin are first moved towards it by whole
    pixels, which changes no overlap and keeps more of their digits."""
    points = boxes.reshape(shape=(-1, 2))
    nearest = (points.min(axes=0).clip(min=0) + points.max(axes=0).clip(max=0)).cast(dtype="i64")
    return (points - nearest.cast(dtype="f64")).cast(dtype="f32").reshape(shape=(-1, 4))


@lru_cache(maxsize=64)
def _nms_program(
    threshold: float, boxes_type: str, scores_type: str, classes_type: str | None
) -> _engine.Program:
    program = Program()
    boxes, scores = program.input("boxes", shape=(-1, 4)), program.input("scores", shape=(-1,))
    classes = program.input("idxs", shape=(-1,)) if classes_type else None
    floats = {"boxes", "scores"}
    if classes is not None and classes_type in (*_FLOATS, "bool"):
        whole = classes.cast(dtype="i32")
        program.fetch(all_whole=whole.cast(dtype=classes_type).all_close(classes, rtol=0, atol=0))
        classes = whole
    if boxes_type == "f64":
        floats.remove("boxes")
        boxes = _near_the_origin(boxes)
    order = None
    if scores_type not in _FLOATS[:3]:
        # Different scores may be equal as f32, and ties go to the lower index. So sort by the exact
        # scores first.
        floats.remove("scores")
        scores, order = scores.sort(descending=True)
        boxes, scores = boxes.gather(order), scores.cast(dtype="f32")
        classes = None if classes is None else classes.gather(order)
    options: Any = {"classes": classes, "iou_inclusive": threshold < 0}
    kept = boxes.nms(scores, iou_threshold=min(max(threshold, 0), 1), **options)
    places = kept.indices.reshape(shape=-1)
    indices = places.cast(dtype="i64") if order is None else order.gather(places)
    program.fetch(indices=indices, counts=kept.counts)
    return _compile(program, floats=floats, on_host=("counts", "all_whole"))


def _kept(tensors: dict[str, Any], iou_threshold: float) -> Any:
    """Returns the kept indices, or None if the class ids are floats that are not all whole."""
    operands = Operands(tensors)
    lent = operands.lent
    try:
        boxes, scores = lent["boxes"], lent["scores"]
        classes = lent["idxs"].dtype if "idxs" in lent else None
        shape, types = boxes.shape, (boxes.dtype, scores.dtype, classes)
    except AttributeError:
        raise InvalidArgumentError("expected tensors, got a number for one") from None
    if type(iou_threshold) is not float:
        with naming("iou_threshold"), expecting("a number", iou_threshold):
            iou_threshold = float(iou_threshold)
    for name, each in lent.items():
        if each is not boxes and each.shape[:1] != shape[:1]:
            raise InvalidArgumentError(
                f"{name}: expected one for each of the boxes {list(shape)}, got {list(each.shape)}"
            )
    if shape[:1] == (0,):
        return operands.empty("i64", 0)
    outputs, _ = operands.run_uncut(_nms_program(iou_threshold, *types))
    if "all_whole" in outputs and not outputs["all_whole"][0]:
        return None
    return operands.kind.shorten(outputs["indices"], outputs["counts"][0])


def nms(boxes: Operand, scores: Operand, iou_threshold: float) -> Any:
    """The indices of the boxes that are kept, as int64, from the best score down.

    `boxes` is [N, 4] as x1, y1, x2, y2. A box is dropped if its IoU with a better box that is kept
    is above the threshold.
    """
    return _kept({"boxes": boxes, "scores": scores}, iou_threshold)


def batched_nms(boxes: Operand, scores: Operand, idxs: Operand, iou_threshold: float) -> Any:
    """The same as `nms`, but a box suppresses only those with an equal entry in `idxs`."""
    tensors = {"boxes": boxes, "scores": scores, "idxs": idxs}
    with suppress(InvalidArgumentError):  # Unless the ids caused it, it is raised again below.
        if (kept := _kept(tensors, iou_threshold)) is not None:
            return kept
    # The op takes ids that are 32-bit integers, so others are replaced by their ranks.
    ids = Operands({"idxs": idxs}).lent["idxs"]
    exact = ops.cast(idxs, dtype="i64" if getattr(ids, "dtype", None) == "i64" else "f64")
    ranks = np.unique(to_numpy(exact), return_inverse=True)[1].reshape(exact.shape)
    return _kept(tensors | {"idxs": ranks}, iou_threshold)


def _corners(boxes: Value, fmt: str) -> tuple[Value, Value]:
    first, second = boxes.cast(dtype="f64").split(sizes=(2, 2), axis=-1)
    if fmt == "xywh":
        second = first + second
    elif fmt == "cxcywh":
        first, second = first - second / 2, first + second / 2
    return first.clip(max=second), first.clip(min=second)


@lru_cache(maxsize=64)
def _f64_iou_program(fmt: str, first: tuple[int, ...], second: tuple[int, ...]) -> _engine.Program:
    """The op box_iou computes in f32, so this one is made of elementwise ops."""

    def area(low: Value, high: Value) -> Value:
        width, height = (high - low).relu().split(sizes=(1, 1), axis=-1)
        return width * height

    program = Program()
    low1, high1 = _corners(program.input("boxes1").reshape(shape=(*first[:-1], 1, 4)), fmt)
    rows = program.input("boxes2").reshape(shape=(*second[:-2], 1, *second[-2:]))
    low2, high2 = _corners(rows, fmt)
    shared = area(low1.clip(min=low2), high1.clip(max=high2))
    union = area(low1, high1) + area(low2, high2) - shared
    program.fetch(overlaps=union.equal(0).where(0, shared / union).sum(axes=-1))
    return _compile(program, floats=set())


@cache
def _iou_program(fmt: Any) -> _engine.Program:
    program = Program()
    program.fetch(overlaps=program.input("boxes1").box_iou(program.input("boxes2"), box_format=fmt))
    return _compile(program, floats={"boxes1", "boxes2"})


def box_iou(boxes1: Operand, boxes2: Operand, fmt: str = "xyxy") -> Any:
    """The IoU of every pair of [..., N, 4] and [..., M, 4] boxes, as [..., N, M]. It is f64 if
    either is, and otherwise f32. It has no gradient."""
    if fmt not in _FORMATS:
        raise InvalidArgumentError(
            f"fmt: expected one of {', '.join(_FORMATS)}, got {fmt!r};"
            " for rotated boxes, tensord.local.ops.box_iou takes box_format='cxcywha'"
        )
    operands = Operands({"boxes1": boxes1, "boxes2": boxes2})
    for name, lent in operands.lent.items():
        shape: tuple[int, ...] = getattr(lent, "shape", ())
        if len(shape) < 2 or shape[-1] != 4:
            raise InvalidArgumentError(f"{name}: expected the shape [..., N, 4], got {list(shape)}")
    first, second = operands.lent["boxes1"], operands.lent["boxes2"]
    wide = "f64" in (first.dtype, second.dtype)
    if not wide and len(first.shape) <= 3 and first.shape[:-2] == second.shape[:-2]:
        return operands.run(_iou_program(fmt))["overlaps"]
    overlaps = operands.run(_f64_iou_program(fmt, first.shape, second.shape))["overlaps"]
    return overlaps if wide else ops.cast(overlaps, dtype="f32")
