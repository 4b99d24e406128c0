import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError
from ._fields import Size, expecting, naming
from ._frameworks import beside, to_numpy
from ._protocol import Message

Floats = NDArray[np.float32]
Integers = NDArray[np.int32]


def _array(values: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """`values` is a repeated field, or one image's part of RawRows."""
    if isinstance(values, np.ndarray):
        return values.view(dtype)
    return np.fromiter(values, dtype, len(values))


def _floats(values: Any, *each: int) -> Floats:
    return _array(values, np.float32).reshape(-1, *each)


def _integers(values: Any) -> Integers:
    return _array(values, np.int32)


def _rows_by_image(response: Message) -> Sequence[Any]:
    """For each image, something with the repeated fields of Detections and Kept."""
    if not response.HasField("raw"):
        images: Sequence[Any] = response.images
        return images
    edges = [0, *itertools.accumulate(response.raw.counts)]
    parts: dict[str, list[Any]] = {}
    for name in {*response.raw.DESCRIPTOR.fields_by_name} - {"counts"}:
        values = np.frombuffer(getattr(response.raw, name), np.uint32).copy()  # Now writable.
        each = len(values) // edges[-1]
        parts[name] = [
            values[each * start : each * end] for start, end in itertools.pairwise(edges)
        ]
    rows = zip(*parts.values(), strict=True)
    return [SimpleNamespace(**dict(zip(parts, arrays, strict=True))) for arrays in rows]


@dataclass(frozen=True)
class ServerInfo:
    version: str
    backend: str
    device_name: str
    memory_limit_bytes: int
    memory_used_bytes: int
    tensor_count: int
    boot_id: str
    queued_requests: int
    damaged_state_files: int = 0

    @classmethod
    def _read(cls, response: Message) -> Self:
        return cls(**{name: getattr(response, name) for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class TrackedFrame:
    camera: str
    number: int
    dropped: int  # How many frames were skipped just before it.
    repeated: bool  # Whether it had been tracked already.

    @classmethod
    def _read(cls, frame: Message) -> Self:
        return cls(frame.camera, frame.number, frame.dropped, frame.repeated)


def image_sizes(op: Message) -> list[Size | None]:
    """The sizes of a detect op's source images: one for all, or one for each. [None] if the op
    gives no size, or has tiles."""
    if op.HasField("tile_offsets") or not op.image_size:
        return [None]
    return [(size.width, size.height) for size in op.image_size]


def _nearest_cells(pixels: int, start: float, end: float, cells: int) -> tuple[Any, Any]:
    """For each pixel, the mask cell nearest to its centre, and whether the centre is in the mask,
    which spans `start` to `end`."""
    places = (np.arange(pixels) + 0.5 - start) / (end - start) * cells
    return places.clip(0, cells - 1).astype(np.int64), (places >= 0) & (places < cells)


def _corners(rotated: Floats) -> Floats:
    """[N, 4, 2], in order around each box."""
    cos, sin = np.cos(rotated[:, 4:]), np.sin(rotated[:, 4:])
    across = np.hstack([cos, sin]) * rotated[:, 2:3] / 2
    down = np.hstack([-sin, cos]) * rotated[:, 3:4] / 2
    offsets = np.stack([across + down, across - down, -across - down, down - across], axis=1)
    return np.asarray(rotated[:, None, :2] + offsets, np.float32)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Results with a row for each box."""

    _PER_ROW: ClassVar[tuple[str, ...]]  # Row fields. The first is never left empty.

    def __len__(self) -> int:
        return len(getattr(self, self._PER_ROW[0]))

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, rows: Any) -> Self:
        """Selects rows by a slice, a mask or a list of positions. One position gives one row."""
        count = len(self)
        if not isinstance(rows, slice):
            rows = to_numpy(rows)
            if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
                raise IndexError(
                    f"expected a slice, a mask or positions, got {rows.dtype} {list(rows.shape)}"
                )
            rows = rows.reshape(-1) if rows.size else rows.astype(np.int64)
        first = getattr(self, self._PER_ROW[0])
        positions = beside(first, np.arange(count)[rows].copy())
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        for name in self._PER_ROW:
            if len(values[name]) == count:
                values[name] = values[name][positions]
        return type(self)(**values)


@dataclass(frozen=True, eq=False)
class Detections(_Rows):
    """One image's N detections, best first. Fields that do not apply to the head are empty.

    A client returns NumPy arrays, and tensord.local returns the caller's kind of tensor.
    """

    _PER_ROW: ClassVar[tuple[str, ...]] = (
        "scores",
        "boxes",
        "classes",
        "anchors",
        "tiles",
        "rotated_boxes",
        "keypoints",
        "masks",
        "tracks",
        "track_boxes",
    )

    boxes: Floats  # [N, 4]: x1, y1, x2, y2.
    scores: Floats
    classes: Integers
    anchors: Integers  # Indices into the head.
    invalid: int  # Candidates dropped for a NaN score, or a box that is not finite.
    truncated: bool  # Whether a limit such as max_detections left anything out.
    tiles: Integers
    rotated_boxes: Floats  # [N, 5]: cx, cy, w, h, angle.
    keypoints: Floats  # [N, K, 3]: x, y, visibility.
    masks: NDArray[np.bool_]  # [N, H, W].
    mask_extent: Floats  # x1, y1, x2, y2 of the rectangle that a mask covers.
    image_size: Size | None = None  # Of the source image, if the call gave it.
    # The rest are set with tracking. A detection without a track has the id -1, and its own box.
    tracks: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    track_boxes: Floats = field(default_factory=lambda: np.empty((0, 4), np.float32))
    frame: TrackedFrame | None = None

    def masks_in_image(self, size: Size | None = None) -> NDArray[np.bool_]:
        """The masks resized to the source image by nearest neighbour, as [N, height, width].

        `size` is the image's (width, height). The default is the call's `image_size`, or without
        that the size of the network's input.
        """
        if len(self.mask_extent) == 0:
            raise InvalidArgumentError("expected detections with masks; give `detect` the protos")
        x1, y1, x2, y2 = to_numpy(self.mask_extent).tolist()
        with naming("size"), expecting("(width, height) in whole pixels", size):
            width, height = map(
                operator.index,
                (self.image_size or (round(x2), round(y2))) if size is None else size,
            )
        lines, in_lines = _nearest_cells(height, y1, y2, self.masks.shape[1])
        columns, in_columns = _nearest_cells(width, x1, x2, self.masks.shape[2])
        masks = self.masks[:, :, beside(self.masks, columns)][:, beside(self.masks, lines)]
        if in_lines.all() and in_columns.all():
            return masks
        covered: NDArray[np.bool_] = masks & beside(masks, np.outer(in_lines, in_columns))
        return covered

    def to_supervision(self, labels: Sequence[str] | Mapping[int, str] | None = None) -> Any:
        """As `supervision.Detections`, with masks, rotated boxes, tracks and the `labels`."""
        import supervision

        classes = to_numpy(self.classes).astype(int)
        data: dict[str, Any] = {}
        if labels is not None:
            known = labels if isinstance(labels, Mapping) else dict(enumerate(labels))
            if missing := set(classes.tolist()) - known.keys():
                raise InvalidArgumentError(
                    f"labels: expected one for class {min(missing)}, got none"
                )
            data["class_name"] = np.array([known[one] for one in classes.tolist()], str)
        if len(self.rotated_boxes):
            data["xyxyxyxy"] = _corners(to_numpy(self.rotated_boxes))
        return supervision.Detections(
            xyxy=to_numpy(self.boxes),
            mask=to_numpy(self.masks_in_image()) if len(self.mask_extent) else None,
            confidence=to_numpy(self.scores),
            class_id=classes,
            tracker_id=None if self.frame is None else self.tracks,
            data=data,
        )

    @classmethod
    def _read_all(cls, op: Message, response: Message) -> list[Self]:
        sizes = itertools.cycle(image_sizes(op))
        return list(map(cls._read, response.images, sizes, _rows_by_image(response)))

    @classmethod
    def _read(cls, image: Message, image_size: Size | None, rows: Any = None) -> Self:
        rows = image if rows is None else rows
        scores = _floats(rows.scores)
        count, size = len(scores), image.masks.size
        keypoints = _floats(rows.keypoints, 3)
        lines = np.frombuffer(image.masks.bits, np.uint8)
        lines = lines.reshape(count if size.width else 0, size.height, -(-size.width // 8))
        return cls(
            boxes=_floats(rows.boxes, 4),
            scores=scores,
            classes=_integers(rows.classes),
            anchors=_integers(rows.anchors),
            invalid=image.invalid,
            truncated=image.truncated,
            tiles=_integers(rows.tiles),
            rotated_boxes=_floats(rows.rotated_boxes, 5),
            keypoints=keypoints.reshape(count, len(keypoints) // max(count, 1), 3),
            masks=np.unpackbits(lines, axis=-1, count=size.width).view(np.bool_),
            mask_extent=_floats(image.masks.extent),
            image_size=image_size,
            tracks=np.fromiter(image.tracks, np.int64, len(image.tracks)),
            track_boxes=_floats(image.track_boxes, 4),
            frame=TrackedFrame._read(image.frame) if image.HasField("frame") else None,
        )


@dataclass(frozen=True, eq=False)
class Kept(_Rows):
    """The boxes that NMS kept in one image, best first. A field is empty if you can look its values
    up in the input with `indices`."""

    _PER_ROW = ("indices", "scores", "classes", "boxes", "rotated_boxes")

    indices: Integers
    invalid: int
    truncated: bool
    scores: Floats  # After soft suppression, or for scores per class.
    classes: Integers  # For scores per class.
    boxes: Floats  # After merging, or for tiles.
    rotated_boxes: Floats

    @classmethod
    def _read_all(cls, response: Message) -> list[Self]:
        return list(map(cls._read, response.images, _rows_by_image(response)))

    @classmethod
    def _read(cls, image: Message, rows: Any) -> Self:
        return cls(
            indices=_integers(rows.indices),
            invalid=image.invalid,
            truncated=image.truncated,
            scores=_floats(rows.scores),
            classes=_integers(rows.classes),
            boxes=_floats(rows.boxes, 4),
            rotated_boxes=_floats(rows.rotated_boxes, 5),
        )
