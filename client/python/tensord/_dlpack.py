"""Reads DLPack tensors. NumPy's own reader refuses bfloat16."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any, Protocol, runtime_checkable

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._cuda import DEFAULT_STREAM
from ._errors import InvalidArgumentError

_HOST_DEVICES = (1, 3)  # The CPU, and CUDA's pinned memory.
_CUDA_DEVICE = 2
_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: ml_dtypes.bfloat16.__name__, 6: "bool"}


@runtime_checkable
class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _dtype_of(tensor: _DLTensor) -> np.dtype[Any]:
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code not in _KINDS:
        raise InvalidArgumentError(
            f"expected integers, floats or bool, got DLPack type {tensor.code}:{tensor.bits}"
        )
    dtype: np.dtype[Any] = np.dtype(_KINDS[tensor.code].format(tensor.bits))
    return dtype


def is_on_cuda(source: object) -> bool:
    return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] == _CUDA_DEVICE


class CudaTensor:
    """A dense CUDA tensor. The default stream is made to wait for the producer's stream, so the
    data is ready once the default stream is idle."""

    def __init__(self, source: Any) -> None:
        self._capsule = source.__dlpack__(stream=DEFAULT_STREAM)
        tensor = _tensor_in(self._capsule, b"dltensor").contents
        self.dtype = _dtype_of(tensor)
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.rank])
        self.address: int = tensor.data + tensor.byte_offset
        self.ordinal: int = tensor.device[1]
        for axis, size in enumerate(self.shape if tensor.strides and all(self.shape) else ()):
            if size > 1 and tensor.strides[axis] != math.prod(self.shape[axis + 1 :]):
                raise InvalidArgumentError(
                    "expected a dense CUDA tensor, got a strided one; call contiguous() on it"
                )


def view(source: SupportsDLPack) -> NDArray[Any]:
    if int(source.__dlpack_device__()[0]) not in _HOST_DEVICES:
        raise InvalidArgumentError("expected a tensor in host memory, got one on a device")
    capsule = source.__dlpack__()
    tensor = _tensor_in(capsule, b"dltensor").contents
    dtype = _dtype_of(tensor)
    shape = tuple(tensor.shape[: tensor.rank])
    if 0 in shape:
        return np.empty(shape, dtype)
    steps = tensor.strides[: tensor.rank] if tensor.strides else None
    layout = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, True),
        "typestr": f"<u{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(step * dtype.itemsize for step in steps) if steps else None,
    }
    # The array keeps its base, and so the capsule that owns the memory.
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=capsule)).view(dtype)
