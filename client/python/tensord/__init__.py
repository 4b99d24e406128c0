"""The client of tensord: exact detection post-processing and tensor ops over gRPC."""

from ._async_client import AsyncClient, AsyncTensor
from ._channel import Tls
from ._client import Client, Tensor
from ._errors import (
    AbortedError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    ServerRestartedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._fields import Operand
from ._ops import DetectOptions, Head, NmsOptions
from ._program import Program, Value
from ._results import Detections, Kept, ServerInfo

__all__ = [
    "AbortedError",
    "AsyncClient",
    "AsyncTensor",
    "Client",
    "DeadlineExceededError",
    "DetectOptions",
    "Detections",
    "Error",
    "Head",
    "InvalidArgumentError",
    "Kept",
    "NmsOptions",
    "NotFoundError",
    "Operand",
    "Program",
    "ResourceExhaustedError",
    "ServerInfo",
    "ServerRestartedError",
    "Tensor",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "Value",
]
