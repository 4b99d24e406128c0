"""Memory shared with the server. A region lasts as long as a lock that the server watches."""

import fcntl
import math
import mmap
import os
import secrets
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _cuda
from ._arrays import Array, as_array, describe, dtype_number, numpy_dtype, set_tensor
from ._dlpack import CudaTensor, is_on_cuda
from ._errors import NotFoundError
from ._protocol import Message, request

# A quarter of the server's limit on regions.
_MOST_ALLOCATIONS = 64


def _new_name() -> str:
    return f"tensord.{secrets.token_hex(8)}"


@contextmanager
def _locked_mapping(name: str, length: int) -> Iterator[mmap.mmap]:
    """Yields new shared memory. Its file is in /dev/shm only during the `with` block, but stays
    locked as long as the mapping lives."""
    path = Path("/dev/shm", name)
    with path.open("xb+") as file:
        try:
            os.fchmod(file.fileno(), 0o660)
            # Allocate the pages now. Touching a sparse page would raise SIGBUS if /dev/shm is full.
            os.posix_fallocate(file.fileno(), 0, length)
            fcntl.flock(file, fcntl.LOCK_SH)
            yield mmap.mmap(file.fileno(), length)
        finally:
            path.unlink()


def _registration(name: str, length: int, **memory: object) -> Message:
    return request("RegisterRegion", name=name, owner_key=name, length=length, **memory)


@dataclass
class _Allocation:
    """CUDA memory. PyTorch puts many tensors in one allocation, and uses it again and again."""

    name: str
    place: range
    handle: bytes
    lock: mmap.mmap | None = None  # Once it is registered.


class Regions:
    """The regions that one client has registered."""

    def __init__(self) -> None:
        self.arrays: dict[str, range] = {}
        self.allocations: dict[int | None, _Allocation] = {}  # Least recently used first.

    @contextmanager
    def creating(self, shape: Sequence[int], dtype: Any) -> Iterator[tuple[Array, Message]]:
        """Yields a new array, and the request that the `with` block must send to register it."""
        element = numpy_dtype(dtype_number(dtype))
        length = max(math.prod(shape) * element.itemsize, 1)
        name = _new_name()
        with _locked_mapping(name, length) as mapping:
            array: Array = np.ndarray(tuple(shape), element, mapping)
            yield array, _registration(name, length, system_key=name)
        self.arrays[name] = range(array.ctypes.data, array.ctypes.data + length)
        weakref.finalize(mapping, self.arrays.pop, name)

    def release_allocations(self) -> None:
        while self.allocations:
            if lock := self.allocations.popitem()[1].lock:
                lock.close()

    def forget_allocations(self) -> None:
        """Drops the allocations that were freed, whose memory the server's mapping would keep in
        use, and the oldest ones past the limit."""
        for age, (key, known) in enumerate(reversed(self.allocations.copy().items())):
            if age >= _MOST_ALLOCATIONS or _cuda.allocation_id(known.place.start) != key:
                self.allocations.pop(key, None)


class Sharing:
    """What one request shares."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._allocations: dict[int | None, _Allocation] = {}
        self.cuda_tensors: list[CudaTensor] = []

    def place(self, operand: Message, tensor: Any, floats: bool) -> None:
        """Sends a tensor with the request, unless it is shared. `floats` affects only host data."""
        if is_on_cuda(tensor):
            on_gpu = CudaTensor(tensor)
            if all(on_gpu.shape):
                self._refer_to_cuda(operand, on_gpu)
            else:
                describe(operand.tensor, on_gpu)
            return
        array = as_array(tensor)
        if floats and (array.dtype.kind in "iu" or array.dtype == np.float64):
            array = array.astype(np.float32)
        if not self._refer(operand, array):
            set_tensor(operand.tensor, array)

    def _refer(self, operand: Message, array: Array) -> bool:
        """Sets the operand, if the dense array is in a region."""
        address = array.ctypes.data
        for name, place in self._regions.arrays.copy().items():
            if address in place:
                operand.shared.region = name
                operand.shared.offset = address - place.start
                describe(operand.shared, array)
                return True
        return False

    def _refer_to_cuda(self, operand: Message, tensor: CudaTensor) -> None:
        key = _cuda.allocation_id(tensor.address)
        self._allocations[key] = allocation = (
            self._allocations.get(key)
            or self._regions.allocations.get(key)
            or _Allocation(_new_name(), *_cuda.export(tensor.ordinal, tensor.address))
        )
        self.cuda_tensors.append(tensor)
        operand.shared.region = allocation.name
        operand.shared.offset = tensor.address - allocation.place.start
        describe(operand.shared, tensor)

    def await_producers(self) -> None:
        for ordinal in {tensor.ordinal for tensor in self.cuda_tensors}:
            _cuda.await_default_stream(ordinal)

    def unregistered(self) -> list[_Allocation]:
        self._regions.forget_allocations()
        return [allocation for allocation in self._allocations.values() if allocation.lock is None]

    @contextmanager
    def registering(self, allocation: _Allocation) -> Iterator[Message]:
        """Yields the request that the `with` block must send to register the allocation."""
        name, length = allocation.name, len(allocation.place)
        with _locked_mapping(name, 1) as lock:
            yield _registration(name, length, cuda_handle=allocation.handle)
        allocation.lock = lock

    @contextmanager
    def using(self) -> Iterator[None]:
        """Keeps the registered allocations for later requests, unless the server has lost one."""
        known = self._regions.allocations
        for key, allocation in self._allocations.items():
            known.pop(key, None)
            known[key] = allocation
        try:
            yield
        except NotFoundError as error:
            if any(lost.name in error.message for lost in self._allocations.values()):
                known.clear()
            raise
