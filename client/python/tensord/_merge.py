"""Joining the detections of several tiles, workers or models."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from ._errors import InvalidArgumentError
from ._fields import Operand, Point, Size, expecting, naming, set_fields
from ._frameworks import to_numpy
from ._ops import FusedScore, Overlap, Suppression
from ._photos import PhotoDetections
from ._protocol import Message, request
from ._results import Detections
from ._shared import Regions, Sharing

# A result, the name of a stored result, or boxes and scores with or without classes.
DetectionList: TypeAlias = (
    Detections | str | tuple[Operand, Operand] | tuple[Operand, Operand, Operand]
)


class MergeOptions(TypedDict, total=False):
    offsets: Sequence[Point]
    suppression: Suppression
    overlap: Overlap
    iou_threshold: float
    score_threshold: float | Literal["none"]
    class_agnostic: bool
    max_detections: int | Literal["none"]
    fuse: bool
    weights: Sequence[float]
    fused_score: FusedScore
    allow_overflow: bool
    mask_size: Size


def _flat(values: Any) -> list[Any]:
    return list(to_numpy(values).ravel().tolist())


def _set_arrays(sent: Message, boxes: Any, scores: Any, classes: Any = None) -> None:
    boxes, scores = to_numpy(boxes), to_numpy(scores)
    classes = np.zeros(scores.shape, np.int32) if classes is None else to_numpy(classes)
    fits = scores.ndim == 1 and boxes.shape == (len(scores), 4) and classes.shape == scores.shape
    if not fits and boxes.size + scores.size + classes.size:
        shapes = ", ".join(str(list(array.shape)) for array in (boxes, scores, classes))
        raise InvalidArgumentError(f"expected the shapes [N, 4], [N] and [N], got {shapes}")
    if (classes != classes.astype(np.int32)).any():
        raise InvalidArgumentError("classes: expected whole numbers of 32 bits")
    sent.boxes.extend(_flat(boxes))
    sent.scores.extend(_flat(scores))
    sent.classes.extend(_flat(classes.astype(np.int32)))


def _set_detections(sent: Message, found: Detections) -> None:
    _set_arrays(sent, found.boxes, found.scores, found.classes)
    sent.invalid, sent.truncated = found.invalid, found.truncated
    for name in ("anchors", "rotated_boxes", "keypoints"):
        getattr(sent, name).extend(_flat(getattr(found, name)))
    if len(found.mask_extent):
        masks = to_numpy(found.masks)
        sent.masks.bits = np.packbits(masks, axis=-1).tobytes()
        sent.masks.size.height, sent.masks.size.width = masks.shape[1:]
        sent.masks.extent.extend(_flat(found.mask_extent))


class MergeCall:
    """One call of Merge, for either client."""

    def __init__(
        self,
        lists: Sequence[DetectionList],
        prefix: str | None,
        image_size: Size | None,
        options: Mapping[str, Any],
    ) -> None:
        if isinstance(lists, str | Detections):
            raise InvalidArgumentError("lists: expected a list of results, got one by itself")
        with naming("prefix"):
            self.sent = request("Merge", prefix=prefix)
        set_fields(self.sent.options, options, Sharing(Regions()))
        self._labels: dict[int, str] = {}
        for index, given in enumerate(lists):
            with naming(f"list {index}"):
                self._add(given)
        sizes = {getattr(given, "image_size", None) for given in lists}
        are_alike = len(sizes) == 1 and not self.sent.options.offsets
        self._image_size = image_size or (sizes.pop() if are_alike else None)

    def _add(self, given: DetectionList) -> None:
        if isinstance(given, str):
            self.sent.lists.add(stored=given)
            return
        sent = self.sent.lists.add().detections
        sent.SetInParent()
        if not isinstance(given, Detections):
            with expecting("detections, a stored name, or (boxes, scores, classes)", given):
                _set_arrays(sent, *given)
            return
        _set_detections(sent, given)
        for number, label in zip(sent.classes, _flat(getattr(given, "labels", ())), strict=False):
            if self._labels.setdefault(number, label) != label:
                raise InvalidArgumentError(
                    f"class {number} is {label!r} here and {self._labels[number]!r} before it;"
                    " the lists must number their classes alike"
                )

    def result(self, response: Message) -> Detections:
        found = Detections._read(response.detections, self._image_size)
        if not self._labels:
            return found
        labels = [self._labels.get(number, str(number)) for number in found.classes.tolist()]
        return PhotoDetections(**vars(found), labels=np.array(labels, str))
