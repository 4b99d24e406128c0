"""From Python's values to the fields of an op."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_array, describe, dtype_number
from ._dlpack import CudaTensor, SupportsDLPack, is_on_cuda
from ._errors import InvalidArgumentError, ResourceExhaustedError
from ._protocol import Message, choices
from ._shared import Sharing

_MOST_INLINE_BYTES = 2**31 - 2**20
_INTEGER_OPERANDS = ("classes", "counts", "tile_offsets")


class Named:
    """A tensor that an op finds by its name."""

    name: str


# A string is the name of a stored tensor.
Operand: TypeAlias = Named | str | float | ArrayLike | SupportsDLPack
DType: TypeAlias = str | type[np.generic] | np.dtype[Any]
Size: TypeAlias = tuple[int, int]  # Width, height.
Point: TypeAlias = tuple[float, float]


def name_of(tensor: Named | str) -> str:
    return tensor if isinstance(tensor, str) else tensor.name


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) or np.ndim(value) > 0 else [value]


def _set_number(holder: Message, value: Any) -> None:
    if isinstance(value, numbers.Integral | np.bool_):
        holder.integer = int(value)
    else:
        holder.number = value


def set_tensor(tensor: Message, array: Array) -> None:
    if array.nbytes > _MOST_INLINE_BYTES:
        raise ResourceExhaustedError(
            f"expected under 2 GiB, got {array.nbytes} bytes; put it first"
        )
    describe(tensor, array)
    tensor.data = array.tobytes()


def set_operand(operand: Message, value: Any, sharing: Sharing, *, floats: bool = False) -> None:
    """With `floats`, integers and f64 in host memory become f32."""
    if isinstance(value, Named | str):
        operand.name = name_of(value)
    elif isinstance(value, int | float):
        _set_number(operand, value)
    elif is_on_cuda(value):
        tensor = CudaTensor(value)
        if all(tensor.shape):
            sharing.refer_to_cuda(operand, tensor)
        else:
            describe(operand.tensor, tensor)
    else:
        array = as_array(value)
        if floats and (array.dtype.kind in "iu" or array.dtype == np.float64):
            array = array.astype(np.float32)
        if not sharing.refer(operand, array):
            set_tensor(operand.tensor, array)


def _enum_number(enum: str, value: Any) -> int:
    if enum == "DType":
        return dtype_number(value)
    known = choices(enum)
    if (number := known.get(str(value).replace("-", "_"))) is None:
        spelt = ", ".join(known).replace("_", "-")
        raise InvalidArgumentError(f"expected one of {spelt}, got {value!r}")
    return number


def _set_message(held: Message, value: Any, sharing: Sharing, floats: bool) -> None:
    match held.DESCRIPTOR.name:
        case "Operand":
            set_operand(held, value, sharing, floats=floats)
        case "Scalar":
            _set_number(held, value)
        case "Size":
            held.width, held.height = value
        case "Point":
            held.x, held.y = value
        case _ if value == "none":
            held.SetInParent()
        case _:
            held.value = value


def _set_field(op: Message, name: str, value: Any, sharing: Sharing) -> None:
    field = op.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise InvalidArgumentError("there is no such option")
    held = getattr(op, name)
    floats = field.file.name.endswith("detection_ops.proto") and name not in _INTEGER_OPERANDS
    if hasattr(held, "add"):
        items = as_list(value)
        if field.message_type.name in ("Size", "Point") and np.ndim(items) == 1 and items:
            items = [items]
        for item in items:
            _set_message(held.add(), item, sharing, floats)
    elif hasattr(held, "extend"):
        held.extend(as_list(value))
    elif field.message_type:
        _set_message(held, value, sharing, floats)
    else:
        setattr(op, name, _enum_number(field.enum_type.name, value) if field.enum_type else value)


def set_fields(op: Message, fields: Mapping[str, Any], sharing: Sharing) -> None:
    """None leaves a field at its default."""
    op.SetInParent()
    for name, value in fields.items():
        try:
            if value is not None:
                _set_field(op, name, value, sharing)
        except (BufferError, TypeError, ValueError) as error:
            cause = error.message if isinstance(error, InvalidArgumentError) else error
            raise InvalidArgumentError(f"{name}: {cause}") from None
