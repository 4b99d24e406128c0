"""Exact detection post-processing and tensor ops: in a server, through `Client`, or in this
process, through `tensord.local`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._cameras import Camera, TrackOptions
from ._errors import (
    AbortedError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    MismatchWarning,
    NotFoundError,
    ResourceExhaustedError,
    ServerRestartedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._fields import Operand
from ._ops import DetectOptions, Head, NmsOptions
from ._program import Outputs, Program, Value
from ._results import Detections, Kept, ServerInfo, TrackedFrame

if TYPE_CHECKING:
    from ._async_client import AsyncClient, AsyncTensor
    from ._channel import Tls
    from ._client import Client, Tensor
    from ._merge import MergeOptions
    from ._photos import Photo, PhotoDetections

__all__ = [
    "AbortedError",
    "AsyncClient",
    "AsyncTensor",
    "Camera",
    "Client",
    "DeadlineExceededError",
    "DetectOptions",
    "Detections",
    "Error",
    "Head",
    "InvalidArgumentError",
    "Kept",
    "MergeOptions",
    "MismatchWarning",
    "NmsOptions",
    "NotFoundError",
    "Operand",
    "Outputs",
    "Photo",
    "PhotoDetections",
    "Program",
    "ResourceExhaustedError",
    "ServerInfo",
    "ServerRestartedError",
    "Tensor",
    "Tls",
    "TrackOptions",
    "TrackedFrame",
    "UnauthenticatedError",
    "UnavailableError",
    "Value",
]

# These load at their first use, so that tensord.local does not load gRPC.
_REMOTE = {
    "AsyncClient": "._async_client",
    "AsyncTensor": "._async_client",
    "Client": "._client",
    "MergeOptions": "._merge",
    "Photo": "._photos",
    "PhotoDetections": "._photos",
    "Tensor": "._client",
    "Tls": "._channel",
}


def _load(name: str) -> Any:
    if name not in _REMOTE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_REMOTE[name], __name__), name)
    return globals()[name]


if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *_REMOTE})
