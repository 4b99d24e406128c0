"""`detect` and `nms` with a result for each image, as the client gives them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Unpack

import numpy as np

from .. import _engine
from .._fields import Operand, Size, is_levels, takes_floats
from .._ops import DetectOptions, Head, NmsOptions
from .._protocol import message_class
from .._results import Detections, Kept, image_sizes
from . import ops
from ._run import Draft, Operands

_ON_HOST = ("counts", "invalid", "truncated", "mask_grids")
_USUAL_FIELDS = ("boxes", "scores", "classes", "indices")
_MOST_PREPARED = 256
# The bits of each byte, from the highest.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).view(np.bool_)
# For each output that a call may lack: the type of its empty placeholder, and the shape of a row.
_ABSENT: dict[str, tuple[Any, ...]] = {
    "scores": ("f32",),
    "classes": ("i32",),
    "tiles": ("i32",),
    "boxes": ("f32", 4),
    "rotated_boxes": ("f32", 5),
    "masks": ("bool", 0, 0),
    "mask_extent": ("f32",),
    "tracks": ("i64",),
    "track_boxes": ("f32", 4),
}


class _Prepared(NamedTuple):
    program: _engine.Program
    image_sizes: list[Size | None]


def _is_plain(value: object) -> bool:
    """Whether the value is immutable, and so can be part of a cache key."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.number)


class _Op:
    """Caches the op's programs by their options, since building one is slower than running it."""

    def __init__(self, name: str, message: str, result: type[Any]) -> None:
        self._name = name
        self._result_type = _lazy(result)
        self._operands = {
            field.name: field
            for field in message_class(message).DESCRIPTOR.fields
            if field.message_type and field.message_type.name == "Operand"
        }
        self._prepared: dict[object, _Prepared] = {}

    def run(self, tensors: dict[str, Any], options: dict[str, Any]) -> list[Any]:
        """Gives each image's result. The options may hold more tensors."""
        try:
            prepared = self._prepared.get((*tensors, *options.items()))
        except TypeError:
            prepared = None
        if prepared is None or type(next(iter(tensors.values()))) in (list, tuple):
            prepared = self._sort_and_prepare(tensors, options)
        return _Batch(self._result_type, Operands(tensors)).run(prepared)

    def _sort_and_prepare(self, tensors: dict[str, Any], options: dict[str, Any]) -> _Prepared:
        """Moves the operands from `options` to `tensors`, gives each level its own name, and
        returns the prepared program."""
        for name, value in tuple(options.items()):
            if name in self._operands:
                if options.pop(name) is not None:
                    tensors[name] = value
            elif type(value) is list:
                options[name] = tuple(value)
        for name, value in tuple(tensors.items()):
            if (
                type(value) in (list, tuple)
                and f"more_{name}" in self._operands
                and is_levels(value)
            ):
                tensors |= {f"{name}.{level}": item for level, item in enumerate(value) if level}
                tensors[name] = value[0]
        key = (*tensors, *options.items())
        try:
            prepared = self._prepared.get(key)
        except TypeError:
            prepared = None
        if prepared is None:
            prepared = self._prepare(tensors, options)
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            if _is_plain(key):
                self._prepared[key] = prepared
        return prepared

    def _prepare(self, tensors: dict[str, Any], options: dict[str, Any]) -> _Prepared:
        draft = Draft()
        op = getattr(draft.message.steps.add().op, self._name)
        levels: dict[str, list[str]] = {}
        for name in tensors:
            levels.setdefault(name.partition(".")[0], []).append(name)
        draft.set_fields(
            op,
            {operand: names if len(names) > 1 else operand for operand, names in levels.items()}
            | options,
        )
        draft.as_floats = {
            name
            for operand, names in levels.items()
            for name in names
            if takes_floats(self._operands[operand], options)
        }
        sizes = image_sizes(op) if self._name == "detect" else []
        return _Prepared(draft.compile(_ON_HOST, by_image=True), sizes)


class _Batch:
    """The padded outputs of one call. Each is cut into its images' rows when it is first used,
    since making a view for every output of every image can take longer than the call."""

    __slots__ = (
        "_fields",
        "_joined",
        "_made",
        "_operands",
        "_type",
        "counts",
        "image_sizes",
        "outputs",
    )

    def __init__(self, result_type: type[Any], operands: Operands) -> None:
        self._type, self._operands = result_type, operands
        self._made: list[Any] = []

    def run(self, prepared: _Prepared) -> list[Any]:
        """Gives each image's result."""
        operands = self._operands
        outputs, self._joined = operands.run_uncut(prepared.program, None, self._make_results)
        operands.lent = {}  # The results must not keep the inputs alive.
        self.outputs, self.image_sizes = outputs, prepared.image_sizes
        self.counts: list[int] = outputs["counts"]
        if not self._made:
            self._make_results(len(self.counts))
        if len(self.counts) == 1:
            # For one image, slicing the usual fields now costs less than doing it lazily.
            known, shorten = self._fields[0], operands.kind.shorten
            for name in _USUAL_FIELDS:
                if name in outputs:
                    known[name] = shorten(outputs[name], self.counts[0])
        # The batch keeps the results' dictionaries and not the results, so there is no cycle.
        made, self._made = self._made, []
        return made

    def _make_results(self, images: int) -> None:
        kind, set_batch = self._type, self._type._batch.__set__
        self._fields: list[dict[str, Any]] = []
        for _ in range(images):
            result = object.__new__(kind)
            set_batch(result, self)
            self._made.append(result)
            self._fields.append(result.__dict__)

    def fill(self, name: str) -> None:
        """Sets the named field in every image's result."""
        for known, value in zip(self._fields, self._make(name), strict=True):
            known[name] = value

    def _make(self, name: str) -> Sequence[Any]:
        if name in self._joined:
            return self._operands.kind.split_joined(self.outputs[name], self.counts)
        outputs, images = self.outputs, len(self.counts)
        if name == "invalid":
            return list(outputs[name])
        if name == "truncated":
            return list(map(bool, outputs[name]))
        if name in outputs:
            padded = self._unpacked_masks() if name == "masks" else outputs[name]
            return self._operands.kind.split(padded, padded.shape[0] // images, self.counts)
        if name == "image_size":
            return list(itertools.islice(itertools.cycle(self.image_sizes), images))
        if name == "mask_extent" and "masks" in outputs:
            grids = np.array(outputs["mask_grids"], np.float32).reshape(images, -1)
            return [ops.copy(grid[:4], like=outputs["masks"]) for grid in grids]
        if name == "frame":
            return [None] * images
        if name == "keypoints":
            return [self._operands.empty("f32", count, 0, 3) for count in self.counts]
        dtype, *shape = _ABSENT[name]
        return [self._operands.empty(dtype, 0, *shape)] * images

    def _unpacked_masks(self) -> Any:
        packed = self.outputs["masks"]
        rows, height, line_bytes = packed.shape
        bits = ops.reshape(ops.gather(_BITS, packed), shape=(rows, height, 8 * line_bytes))
        return bits[:, :, : int(self.outputs["mask_grids"][4])]


class _Field:
    """A field that is taken from the batch when it is first read, and then stays in the result."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, _: object = None) -> Any:
        if result is None:
            return self
        result._batch.fill(self._name)
        return result.__dict__[self._name]


def _lazy(base: type[Any]) -> type[Any]:
    """A subclass whose fields are those of an image in a batch. It is pickled as its base."""
    names = [field.name for field in fields(base)]

    def reduce(self: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return base, tuple(getattr(self, name) for name in names)

    members = {name: _Field(name) for name in names}
    return type(base.__name__, (base,), {**members, "__reduce__": reduce, "__slots__": ["_batch"]})


_DETECT, _NMS = _Op("detect", "DetectOp", Detections), _Op("nms", "NmsOp", Kept)


def detect(predictions: Operand, head: Head, **options: Unpack[DetectOptions]) -> list[Detections]:
    """Turns a detector's raw head into each image's detections, as `Client.detect` does."""
    return _DETECT.run({"predictions": predictions}, {"head": head, **options})


def suppress(boxes: Operand, scores: Operand, **options: Unpack[NmsOptions]) -> list[Kept]:
    """Exact non-maximum suppression with all its options, as `Client.nms` does it."""
    return _NMS.run({"boxes": boxes, "scores": scores}, {**options})
