from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._protocol import Message

Floats = NDArray[np.float32]
Integers = NDArray[np.int32]


def _floats(values: Any, *each: int) -> Floats:
    return np.fromiter(values, np.float32, len(values)).reshape(-1, *each)


def _integers(values: Any) -> Integers:
    return np.fromiter(values, np.int32, len(values))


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


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's N detections, best first. What does not apply to the head is empty."""

    boxes: Floats  # [N, 4]: x1, y1, x2, y2.
    scores: Floats
    classes: Integers
    anchors: Integers  # Indices into the head.
    invalid: int  # Candidates dropped for a NaN score, or a box that is not finite.
    truncated: bool  # Whether a cap cut anything.
    tiles: Integers
    rotated_boxes: Floats  # [N, 5]: cx, cy, w, h, angle.
    keypoints: Floats  # [N, K, 3]: x, y, visibility.
    masks: NDArray[np.bool_]  # [N, H, W].
    mask_extent: Floats  # x1, y1, x2, y2 of the rectangle that a mask covers.

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def _read(cls, image: Message) -> Self:
        count, size = len(image.scores), image.masks.size
        keypoints = _floats(image.keypoints, 3)
        lines = np.frombuffer(image.masks.bits, np.uint8)
        lines = lines.reshape(count if size.width else 0, size.height, -(-size.width // 8))
        return cls(
            boxes=_floats(image.boxes, 4),
            scores=_floats(image.scores),
            classes=_integers(image.classes),
            anchors=_integers(image.anchors),
            invalid=image.invalid,
            truncated=image.truncated,
            tiles=_integers(image.tiles),
            rotated_boxes=_floats(image.rotated_boxes, 5),
            keypoints=keypoints.reshape(count, len(keypoints) // max(count, 1), 3),
            masks=np.unpackbits(lines, axis=-1, count=size.width).view(np.bool_),
            mask_extent=_floats(image.masks.extent),
        )


@dataclass(frozen=True, eq=False)
class Kept:
    """What NMS kept of one image, best first. What an index tells is not repeated, and is empty."""

    indices: Integers
    invalid: int
    truncated: bool
    scores: Floats  # After soft suppression, or for scores per class.
    classes: Integers  # For scores per class.
    boxes: Floats  # After merging, or for tiles.
    rotated_boxes: Floats

    def __len__(self) -> int:
        return len(self.indices)

    @classmethod
    def _read(cls, image: Message) -> Self:
        return cls(
            indices=_integers(image.indices),
            invalid=image.invalid,
            truncated=image.truncated,
            scores=_floats(image.scores),
            classes=_integers(image.classes),
            boxes=_floats(image.boxes, 4),
            rotated_boxes=_floats(image.rotated_boxes, 5),
        )
