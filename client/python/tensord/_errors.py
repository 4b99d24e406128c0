import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path


class MismatchWarning(UserWarning):
    """A head's shape or data contradicts the call's options, so the answer may be wrong."""


class Error(Exception):
    """A request failed. `code` is the name of its gRPC status, and `message` says why."""

    code = "UNKNOWN"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidArgumentError(Error, ValueError):
    code = "INVALID_ARGUMENT"


class NotFoundError(Error, LookupError):
    code = "NOT_FOUND"


class ResourceExhaustedError(Error):
    """The server reached a limit, such as that on its memory or its queue."""

    code = "RESOURCE_EXHAUSTED"


class AbortedError(Error):
    """The call met a conflict, such as a stored tensor whose version is not the expected one, or a
    replica lost its GPU during the request."""

    code = "ABORTED"


class DeadlineExceededError(Error):
    code = "DEADLINE_EXCEEDED"


class UnavailableError(Error):
    code = "UNAVAILABLE"


class UnauthenticatedError(Error):
    code = "UNAUTHENTICATED"


class ServerRestartedError(NotFoundError):
    """Something is missing, and the server has restarted since this client first reached it."""


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def error_of(code: str, message: str) -> Error:
    return BY_CODE.get(code, Error)(message, code)


def warn_of(mismatches: Iterable[str]) -> None:
    """Issues each warning, attributed to the first caller outside this package."""
    package = str(Path(__file__).parent)
    for message in mismatches:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        depth = next((i for i, file in enumerate(files) if not file.startswith(package)), 0)
        warnings.warn(message, MismatchWarning, stacklevel=depth + 1)
