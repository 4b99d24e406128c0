"""Detection in photos: from what callers hold to a request, and from its response to results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

import grpc
import numpy as np
from numpy.typing import NDArray

from ._cameras import CameraNames, FrameNumbers, TrackOptions, set_tracking
from ._dlpack import SupportsDLPack
from ._errors import Error, InvalidArgumentError, error_of, warn_of
from ._fields import Named, Size, naming, set_fields, set_operand
from ._protocol import Message, request
from ._results import Detections
from ._session import Job
from ._shared import Regions, Sharing

_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}
_STAGES = ("queue", "decode", "resize", "model")


class PillowImage(Protocol):
    @property
    def mode(self) -> str: ...

    def getexif(self) -> Any: ...


# A path, a file's bytes, a Pillow image, or RGB pixels as u8 [H, W, 3].
Photo: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | PillowImage | SupportsDLPack | Named
)


@dataclass(frozen=True, eq=False)
class PhotoDetections(Detections):
    """One photo's detections, in the pixels of the upright photo, whose size is `image_size`."""

    _PER_ROW = (*Detections._PER_ROW, "labels")

    # Each detection's class name. Empty if the model has no names.
    labels: NDArray[np.str_] = field(default_factory=lambda: np.array([], str))
    # The time spent in the server, by stage: queue, decode, resize, model and postprocess.
    seconds: Mapping[str, float] = field(default_factory=dict)

    def to_supervision(self, labels: Sequence[str] | Mapping[int, str] | None = None) -> Any:
        """The default `labels` are the model's."""
        if labels is None and len(self.labels):
            labels = dict(zip(self.classes.tolist(), self.labels.tolist(), strict=True))
        return super().to_supervision(labels)

    @classmethod
    def _read_photo(cls, photo: Message) -> Self:
        found = Detections._read(photo.detections, (photo.size.width, photo.size.height))
        seconds = {stage: getattr(photo.timings, f"{stage}_ns") / 1e9 for stage in _STAGES}
        in_stages = seconds["decode"] + seconds["resize"] + seconds["model"]
        seconds["postprocess"] = photo.timings.compute_ns / 1e9 - in_stages
        return cls(**vars(found), labels=np.array(photo.labels, str), seconds=seconds)


def _upright_pixels(image: Any) -> NDArray[np.uint8]:
    from PIL import ImageOps

    # Pillow would clip these to 255, not scale them.
    if image.mode.startswith(("I", "F")):
        raise InvalidArgumentError(
            f"expected an image of 8 bits a channel, got the mode {image.mode}"
        )
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def _set_photo(photo: Message, value: Any, sharing: Sharing) -> None:
    if isinstance(value, str | os.PathLike):
        photo.file = Path(value).read_bytes()
    elif isinstance(value, bytes | bytearray | memoryview):
        photo.file = bytes(value)
    else:
        pixels = _upright_pixels(value) if hasattr(value, "getexif") else value
        set_operand(photo.pixels, pixels, sharing)


class PhotoCall:
    """One call of DetectPhotos, for either client."""

    def __init__(
        self,
        regions: Regions,
        photos: Any,
        model: str | None,
        tiles: tuple[Size | None, int | None],
        options: Mapping[str, Any],
        tracking: tuple[CameraNames, FrameNumbers, TrackOptions | None],
    ) -> None:
        is_batch = isinstance(photos, list | tuple) or getattr(photos, "ndim", 0) == 4
        self.job = Job(request("DetectPhotos", model=model), Sharing(regions))
        sent, sharing = self.job
        set_fields(sent, {"tile_size": tiles[0], "tile_margin": tiles[1]}, sharing)
        set_fields(sent.options, options, sharing)
        self._names: list[str] = []
        # A file that cannot be read is not sent. Like a damaged file, it does not fail the others.
        self._unread: dict[int, Error] = {}
        for index, value in enumerate(photos if is_batch else [photos]):
            is_path = isinstance(value, str | os.PathLike)
            self._names.append(repr(os.fspath(value)) if is_path else f"photo {index}")
            try:
                with naming(self._names[-1]):
                    _set_photo(sent.photos.add(), value, sharing)
            except OSError as error:
                del sent.photos[-1]
                code = "NOT_FOUND" if isinstance(error, FileNotFoundError) else "INVALID_ARGUMENT"
                self._unread[index] = error_of(
                    code, f"{self._names[-1]}: {error.strerror or error}"
                )
        set_tracking(sent, *tracking, sharing, len(self))
        if sent.HasField("tracking"):
            for index in reversed(self._unread):
                del sent.tracking.frames[index]
            if not sent.photos:
                sent.ClearField("tracking")

    def __len__(self) -> int:
        return len(self._names)

    def results(self, response: Message) -> list[PhotoDetections | Error]:
        answers = iter(response.photos)
        results: list[PhotoDetections | Error] = []
        for index, name in enumerate(self._names):
            if index in self._unread:
                results.append(self._unread[index])
            elif (photo := next(answers)).code:
                results.append(error_of(_CODE_NAMES[photo.code], f"{name}: {photo.message}"))
            else:
                warn_of(photo.warnings)
                results.append(PhotoDetections._read_photo(photo))
        return results


def without_errors(results: Sequence[PhotoDetections | Error]) -> list[PhotoDetections]:
    """Raises the first error, if there is one."""
    for result in results:
        if isinstance(result, Error):
            raise result
    return [result for result in results if not isinstance(result, Error)]
