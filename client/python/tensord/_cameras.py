"""Naming the camera of a photo or a head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias, TypedDict

import numpy as np

from ._errors import InvalidArgumentError
from ._fields import TensorPlacer, as_list, expecting, naming, set_fields
from ._protocol import Message

_STATE_PREFIX = "cameras/"

# One camera for all the images, which are then its consecutive frames, or one for each image.
CameraNames: TypeAlias = str | Sequence[str] | None
FrameNumbers: TypeAlias = int | Sequence[int] | None


class TrackOptions(TypedDict, total=False):
    """As for the op `track`."""

    high_threshold: float
    low_threshold: float
    birth_threshold: float
    match_threshold: float
    max_lost_frames: int
    by_class: bool
    iou_only: bool


@dataclass(frozen=True)
class Camera:
    name: str
    last_frame: int
    tracks: int  # How many tracks the camera has, including lost ones.
    last_id: int
    state: str  # The name of the stored tensor.

    @classmethod
    def _read(cls, info: Message) -> Self:
        return cls(info.name, info.last_frame, info.tracks, info.last_id, info.state.name)


def set_tracking(
    sent: Message,
    camera: CameraNames,
    frame: FrameNumbers,
    options: TrackOptions | None,
    placer: TensorPlacer,
    images: int | None = None,
) -> None:
    """If the number of `images` is given, the request gets a frame for each."""
    if camera is None:
        if frame is not None or options:
            raise InvalidArgumentError("camera: expected one with `frame` or `tracking`, got none")
        return
    cameras = [camera] if isinstance(camera, str) else as_list(camera)
    numbers = as_list(0 if frame is None else frame)
    one_camera, one_number = isinstance(camera, str), frame is None or np.ndim(frame) == 0
    count = (len(numbers) if one_camera else len(cameras)) if images is None else images
    for name, values, is_one in (("camera", cameras, one_camera), ("frame", numbers, one_number)):
        if not is_one and len(values) != count:
            raise InvalidArgumentError(f"{name}: expected one, or {count}, got {len(values)}")
    for index in range(count):
        with naming("camera"), expecting("text", camera):
            added = sent.tracking.frames.add(camera=cameras[0 if one_camera else index])
        if frame is None:
            continue
        with naming("frame"), expecting("a whole number", frame):
            added.frame = numbers[0] + index * one_camera if one_number else numbers[index]
    with naming("tracking"):
        set_fields(sent.tracking.options, dict(options or {}), placer)


def camera_of_state(name: str) -> str:
    return name.removeprefix(_STATE_PREFIX) if name.startswith(_STATE_PREFIX) else ""


def camera_of(sent: Message) -> str:
    """The camera by which a load balancer may route a request, or "" if there is none."""
    match sent.DESCRIPTOR.name:
        case "DetectRequest" | "DetectPhotosRequest" if sent.HasField("tracking"):
            return str(sent.tracking.frames[0].camera) if sent.tracking.frames else ""
        case "ResetCameraRequest":
            return str(sent.name)
        case "GetRequest" | "StatRequest" | "DeleteRequest":
            return camera_of_state(sent.name)
    return ""
