"""From Python's values to the fields of an op."""

import difflib
import numbers
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import dtype_number
from ._dlpack import SupportsDLPack
from ._errors import InvalidArgumentError
from ._protocol import Message, choices

_FILES_OF_BOX_OPS = ("detection_ops.proto", "tracking.proto")
_OPERANDS_OF_OTHER_TYPES = ("classes", "counts", "models", "state", "tile_offsets")
# The float operands of detect that cannot be quantised.
_NEVER_QUANTIZED = ("anchors", "proposals")
# How errors describe a field's valid values, by message name or by protobuf's C++ type number.
_FORMS = {
    "Scalar": "a number",
    "Size": "(width, height) in whole pixels",
    "Point": "(x, y)",
    "Cap": 'a whole number or "none"',
    "Threshold": 'a number or "none"',
    1: "a whole number of 32 bits",
    2: "a whole number of 64 bits",
    4: "a whole number from 0 to 2**64 - 1",
    5: "a number",
    6: "a number",
    7: "True or False",
    9: "text",
}


class TensorPlacer(Protocol):
    """Gets an op's tensors to where it runs."""

    def place(self, operand: Message, tensor: Any, floats: bool) -> None:
        """With `floats`, the op computes in f32, so integers and f64 must be converted to f32."""


class Named:
    """A tensor that an op finds by its name."""

    name: str


# A string is the name of a stored tensor.
# A list of tensors of different shapes is the levels of a head.
Operand: TypeAlias = (
    Named | str | float | ArrayLike | SupportsDLPack | Sequence[Named | SupportsDLPack]
)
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


@contextmanager
def naming(argument: str) -> Iterator[None]:
    """Turns an error in reading a value into an InvalidArgumentError that names the argument."""
    try:
        yield
    except (BufferError, TypeError, ValueError) as error:
        cause = error.message if isinstance(error, InvalidArgumentError) else error
        raise InvalidArgumentError(f"{argument}: {cause}") from None


@contextmanager
def expecting(form: str, value: Any) -> Iterator[None]:
    """Replaces an error in reading a value with one that says what form it must have."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except (OverflowError, TypeError, ValueError):
        raise InvalidArgumentError(f"expected {form}, got {reprlib.repr(value)}") from None


def takes_floats(field: Any, fields: Mapping[str, Any]) -> bool:
    """Whether the operand is converted to f32. The integers of a quantised head are not. `fields`
    are all the call's arguments."""
    if fields.get("dequantize") is not None and field.name not in _NEVER_QUANTIZED:
        return False
    return (
        field.file.name.endswith(_FILES_OF_BOX_OPS) and field.name not in _OPERANDS_OF_OTHER_TYPES
    )


def is_levels(value: Any) -> bool:
    """Whether `value` lists a head's tensors by level. Arrays of one shape are a batch instead."""
    if not isinstance(value, list | tuple) or not value:
        return False
    if all(isinstance(item, Named | str) for item in value):
        return True
    shapes = {getattr(item, "shape", None) for item in value}
    return None not in shapes and len(shapes) > 1


def did_you_mean(name: str, known: Iterable[str]) -> str:
    nearest = " or ".join(map(repr, difflib.get_close_matches(name, list(known))))
    return nearest and f"; did you mean {nearest}?"


def option_text(name: str, value: Any) -> str:
    """The value as it is written on the command line."""
    if isinstance(value, str):
        return value
    with naming(name), expecting("a number, text or a list of numbers", value):
        values = np.asarray(value)
        if name.endswith(("_size", "grids")):
            return ",".join(f"{width}x{height}" for width, height in values.reshape(-1, 2).tolist())
        return ",".join(map(str, values.ravel().tolist()))


def set_operand(operand: Message, value: Any, placer: TensorPlacer, floats: bool = False) -> None:
    if isinstance(value, Named | str):
        operand.name = name_of(value)
    elif isinstance(value, int | float):
        with expecting("a number that fits in 64 bits", value):
            _set_number(operand, value)
    else:
        placer.place(operand, value, floats)


def _enum_number(enum: str, value: Any) -> int:
    if enum == "DType":
        return dtype_number(value)
    known = choices(enum)
    if (number := known.get(str(value).replace("-", "_"))) is None:
        spelt = ", ".join(known).replace("_", "-")
        nearest = did_you_mean(str(value), spelt.split(", "))
        raise InvalidArgumentError(f"expected one of {spelt}, got {value!r}{nearest}")
    return number


def _set_message(held: Message, value: Any) -> None:
    match held.DESCRIPTOR.name:
        case "Scalar":
            _set_number(held, value)
        case "Size":
            held.width, held.height = value
        case "Point":
            held.x, held.y = value
        case _ if isinstance(value, str) and value == "none":
            held.SetInParent()
        case _:
            held.value = value


def _set_attribute(op: Message, field: Any, value: Any) -> None:
    held = getattr(op, field.name)
    if hasattr(held, "add"):
        items = as_list(value)
        # One pair stands for a list of one.
        if field.message_type.name in ("Size", "Point") and np.ndim(items) == 1 and items:
            items = [items]
        for item in items:
            _set_message(held.add(), item)
    elif hasattr(held, "extend"):
        held.extend(as_list(value))
    elif field.message_type:
        _set_message(held, value)
    elif hasattr(op, f"{field.name}_y") and np.ndim(value) == 1:
        across, down = value
        setattr(op, field.name, across)
        setattr(op, f"{field.name}_y", down)
    else:
        setattr(op, field.name, value)
        if hasattr(op, f"no_{field.name}"):
            setattr(op, f"no_{field.name}", not value)


def _set_field(op: Message, name: str, fields: Mapping[str, Any], placer: TensorPlacer) -> None:
    known = op.DESCRIPTOR.fields_by_name
    field, value = known.get(name), fields[name]
    if field is None:
        raise InvalidArgumentError(f"there is no such option{did_you_mean(name, known)}")
    held = getattr(op, name)
    kind = field.message_type.name if field.message_type else field.cpp_type
    if field.enum_type and hasattr(held, "extend"):
        words = value.split(",") if isinstance(value, str) else as_list(value)
        held.extend([_enum_number(field.enum_type.name, word) for word in words])
    elif field.enum_type:
        setattr(op, name, _enum_number(field.enum_type.name, value))
    elif kind != "Operand":
        several = ", or a list of those" if hasattr(held, "extend") else ""
        with expecting(_FORMS[kind] + several, value):
            _set_attribute(op, field, value)
    elif hasattr(held, "add"):
        for item in as_list(value):
            set_operand(held.add(), item, placer, takes_floats(field, fields))
    elif f"more_{name}" in known and is_levels(value):
        for level, item in enumerate(value):
            operand = getattr(op, f"more_{name}").add() if level else held
            set_operand(operand, item, placer, takes_floats(field, fields))
    else:
        set_operand(held, value, placer, takes_floats(field, fields))


def set_fields(op: Message, fields: Mapping[str, Any], placer: TensorPlacer) -> None:
    """None leaves a field at its default."""
    op.SetInParent()
    for name, value in fields.items():
        if value is not None:
            with naming(name):
                _set_field(op, name, fields, placer)
