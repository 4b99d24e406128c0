"""Arrays in memory that is shared with the server."""

import fcntl
import math
import mmap
import os
import secrets
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array, describe, dtype_number, numpy_dtype
from ._protocol import Message, message_class


class Regions:
    """One client's. A region lasts as long as its mapping, whose lock the server watches."""

    def __init__(self) -> None:
        self._places: dict[str, range] = {}

    @contextmanager
    def creating(self, shape: Sequence[int], dtype: Any) -> Iterator[tuple[Array, Message]]:
        """Gives a new array, and the request with which the body must register it."""
        element = numpy_dtype(dtype_number(dtype))
        length = max(math.prod(shape) * element.itemsize, 1)
        name = f"tensord.{secrets.token_hex(8)}"
        path = Path("/dev/shm", name)
        with path.open("xb+") as file:
            try:
                os.fchmod(file.fileno(), 0o660)
                # Pages that are only promised would raise SIGBUS once /dev/shm is full.
                os.posix_fallocate(file.fileno(), 0, length)
                fcntl.flock(file, fcntl.LOCK_SH)
                mapping = mmap.mmap(file.fileno(), length)
                array: Array = np.ndarray(tuple(shape), element, mapping)
                request = message_class("RegisterRegionRequest")
                yield array, request(name=name, system_key=name, owner_key=name, length=length)
            finally:
                path.unlink()
        self._places[name] = range(array.ctypes.data, array.ctypes.data + length)
        weakref.finalize(mapping, self._places.pop, name)

    def refer(self, operand: Message, array: Array) -> bool:
        """Sets the operand, if the dense array is in a region."""
        address = array.ctypes.data
        for name, place in self._places.copy().items():
            if address in place:
                operand.shared.region = name
                operand.shared.offset = address - place.start
                describe(operand.shared, array)
                return True
        return False
