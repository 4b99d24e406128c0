"""Between arrays and the protocol's tensors."""

import reprlib
from contextlib import suppress
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _dlpack
from ._errors import InvalidArgumentError, ResourceExhaustedError
from ._protocol import Message, choices

Array: TypeAlias = NDArray[Any]

_MOST_INLINE_BYTES = 2**31 - 2**20
_DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "u8": np.dtype(np.uint8),
    "i8": np.dtype(np.int8),
    "u16": np.dtype(np.uint16),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_NAMES_BY_NUMBER = {number: name for name, number in choices("DType").items()}


def dtype_number(dtype: Any) -> int:
    """The protocol's number for a NumPy or PyTorch type, or for a tensord name such as "i8" (which
    has 8 bits, unlike NumPy's "i8")."""
    known = choices("DType")
    name = dtype if isinstance(dtype, str) else None
    with suppress(TypeError):
        # PyTorch's types have the names of NumPy's.
        spelt = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
        name = name or _NAMES.get(np.dtype(spelt))
    if name not in known:
        raise InvalidArgumentError(f"expected one of the types {', '.join(known)}, got {dtype!s}")
    return known[name]


PLAIN_TYPES = range(dtype_number("bool"), dtype_number("f64") + 1)  # Those that are not packed.


def dtype_name(number: int) -> str:
    return _NAMES_BY_NUMBER[number]


def numpy_dtype(number: int) -> np.dtype[Any]:
    name = dtype_name(number)
    if name not in _DTYPES:
        raise InvalidArgumentError(f"NumPy cannot hold {name}; dequantize it first")
    return _DTYPES[name]


def as_array(value: Any) -> Array:
    """Returns a dense, little-endian array, copying only if needed. Lists of floats become f32."""
    if isinstance(value, _dlpack.SupportsDLPack) and not isinstance(value, np.ndarray):
        value = _dlpack.view(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidArgumentError("expected rows of equal lengths, got ragged ones") from None
    if array.dtype.kind in "OSU":
        raise InvalidArgumentError(f"expected a tensor or a number, got {reprlib.repr(value)}")
    if isinstance(value, list | tuple) and array.dtype == np.float64:
        return array.astype(np.float32)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return array.astype(native, order="C", copy=False)


def bytes_of(array: Array) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def describe(message: Message, array: Array | _dlpack.CudaTensor) -> None:
    message.dtype = dtype_number(array.dtype)
    message.shape.extend(array.shape)


def empty_like(message: Message) -> Array:
    return np.empty(tuple(message.shape), numpy_dtype(message.dtype))


def to_array(tensor: Message) -> Array:
    array = empty_like(tensor)
    bytes_of(array)[:] = np.frombuffer(tensor.data, np.uint8)
    return array


def set_tensor(tensor: Message, array: Array) -> None:
    if array.nbytes > _MOST_INLINE_BYTES:
        raise ResourceExhaustedError(
            f"expected under 2 GiB, got {array.nbytes} bytes; put it first"
        )
    describe(tensor, array)
    tensor.data = array.tobytes()
