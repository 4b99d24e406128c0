"""Arrays as the streams of Put and Get."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._arrays import Array, as_array, bytes_of, describe, empty_like
from ._errors import InvalidArgumentError
from ._protocol import Message, request

_CHUNK_BYTES = 1 << 20


def upload(
    name: str, values: Any, persist: bool, ttl: float | None, if_version: int | None
) -> Iterator[Message]:
    # gRPC would hide an error that came from the iterator, so the checks are made before it starts.
    array = as_array(values)
    if ttl is not None and not 0 < ttl < 1e9:
        raise InvalidArgumentError(f"ttl: expected seconds above 0 and under 1e9, got {ttl}")
    ttl_ns = math.ceil((ttl or 0) * 1e9)
    info = {"name": name, "persistent": persist, "ttl_ns": ttl_ns}
    first = request("Put", info=info, if_version=if_version)
    describe(first.info, array)
    data = bytes_of(array)

    def messages() -> Iterator[Message]:
        yield first
        for start in range(0, len(data), _CHUNK_BYTES):
            yield request("Put", chunk=data[start : start + _CHUNK_BYTES].tobytes())

    return messages()


class Download:
    """Gathers the responses of a Get."""

    def __init__(self) -> None:
        self.array: Array = np.empty(0)
        self._filled = 0

    def add(self, response: Message) -> None:
        if response.HasField("info"):
            self.array = empty_like(response.info)
        chunk = np.frombuffer(response.chunk, np.uint8)
        bytes_of(self.array)[self._filled : self._filled + len(chunk)] = chunk
        self._filled += len(chunk)
