from collections.abc import Mapping, Sequence
from typing import Any

from ._arrays import Array, as_array, dtype_number, to_array
from ._errors import InvalidArgumentError
from ._fields import DType, Operand, set_fields, set_tensor
from ._ops import Functions, Methods
from ._protocol import Message, message_class, request
from ._shared import Regions, Sharing


class Value(Methods["Value", tuple["Value", ...]]):
    """A tensor in a program. Its ops add steps, and one with `out` stores its result."""

    _stored = False
    _fetched = False


class Program(Functions[Value, tuple[Value, ...]]):
    """Ops that run in order, in one request."""

    def __init__(self) -> None:
        self._declared = message_class("Program")()
        self._steps: list[tuple[str, Mapping[str, Any], tuple[Value, ...]]] = []

    def input(self, name: str, dtype: DType | None = None, shape: Sequence[int] = ()) -> Value:
        """By default of any type and shape. -1 is any size."""
        number = 0 if dtype is None else dtype_number(dtype)
        self._declared.inputs.add(name=name, dtype=number, shape=shape)
        return Value(self, name)

    def constant(self, name: str, values: Operand) -> Value:
        """A registered program keeps it on the device."""
        set_tensor(self._declared.constants.add(name=name).tensor, as_array(values))
        return Value(self, name)

    def fetch(self, **outputs: Value) -> None:
        """Has `run` return these, under these names."""
        for name, value in outputs.items():
            if not any(value in made for _, _, made in self._steps):
                raise InvalidArgumentError(f"{name}: expected the output of a step of this program")
            if (value._fetched or value._stored) and value.name != name:
                raise InvalidArgumentError(f"{name}: this output is already named {value.name!r}")
            value.name, value._fetched = name, True

    def _apply(
        self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]
    ) -> tuple[Value, ...]:
        outputs = tuple(Value(self, n or f"%{len(self._steps)}.{i}") for i, n in enumerate(names))
        for value, name in zip(outputs, names, strict=True):
            value._stored = bool(name)
        self._steps.append((op, fields, outputs))
        return outputs

    def _first(self, outputs: tuple[Value, ...]) -> Value:
        return outputs[0]

    def _write(self, program: Message, sharing: Sharing) -> None:
        program.CopyFrom(self._declared)
        for op, fields, outputs in self._steps:
            step = program.steps.add()
            set_fields(getattr(step.op, op), fields, sharing)
            for value in outputs:
                step.outputs.add(name=value.name, store=value._stored, fetch=value._fetched)


def registration(name: str, program: Program) -> Message:
    sent, sharing = request("RegisterProgram", name=name), Sharing(Regions())
    program._write(sent.program, sharing)
    if sharing.cuda_tensors:
        raise InvalidArgumentError("expected a program without CUDA tensors; make them its inputs")
    return sent


def fetched(response: Message) -> dict[str, Array]:
    return {output.name: to_array(output.tensor) for output in response.fetched}
