"""Runs programs and single ops in the engine."""

import operator
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from .. import _engine
from .._arrays import as_array, dtype_number, set_tensor
from .._errors import InvalidArgumentError, warn_of
from .._fields import Operand, expecting, naming, set_fields
from .._frameworks import to_numpy
from .._ops import OUTPUT_NAMES
from .._program import Outputs, Program, further_outputs, split_options
from .._protocol import Message, message_class
from ._kinds import HOST, NUMPY, Packed, kind_of


class SentOperand(bytes):
    """An Operand message, for an input that sets an option and so is read on the host."""

    @classmethod
    def of(cls, name: str, value: Any) -> "SentOperand":
        operand = message_class("Operand")()
        with naming(name):
            if isinstance(value, str):
                operand.name = value
            else:
                set_tensor(operand.tensor, as_array(to_numpy(value)))
        return cls(operand.SerializeToString())


class Operands:
    """The operands of one call, lent to the engine.

    The first operand on a GPU decides where the call runs, and what kind of tensor it returns. If
    none is on a GPU, the first operand that is not a NumPy array decides.
    """

    __slots__ = ("device", "kind", "lent", "may_leave_queued", "stream")

    def __init__(self, operands: Mapping[str, Any], like: Any = None) -> None:
        self.lent: dict[str, Any]
        kind = kind_of(next(iter(operands.values()), None))
        if like is not None or (alike := kind.lend_all(operands)) is None:
            self._lend_each(operands, like)
            return
        self.lent, device = alike
        self.kind, self.device, self.may_leave_queued = kind, device, kind.follows_stream
        self.stream = 0 if device == HOST else kind.stream(device)

    def _lend_each(self, operands: Mapping[str, Any], like: Any) -> None:
        self.lent = {}
        kind, device = NUMPY, HOST
        tensors = []
        name = "like"
        try:
            if like is not None:
                kind = kind_of(like)
                device = kind.device(like)
            for name, value in operands.items():
                if isinstance(value, (int, float)):
                    self.lent[name] = float(value) if isinstance(value, float) else int(value)
                    continue
                if type(value) is SentOperand:
                    self.lent[name] = value
                    continue
                tensor = value.data if type(value) is Packed else value
                own = kind_of(tensor)
                place = own.device(tensor)
                if device == HOST and (place != HOST or kind is NUMPY):
                    kind, device = own, place
                tensors.append((name, value, tensor, own, place))
            self.kind, self.device = kind, device
            self.stream = 0 if device == HOST else kind.stream(device)
            self.may_leave_queued = kind.follows_stream
            for name, value, tensor, own, place in tensors:
                alike = own is kind and place == device
                self.may_leave_queued &= alike
                lent = own.lend(tensor, None if alike else self.stream)
                if tensor is not value:
                    lent = lent.viewed_as(dtype_number(value.dtype), value.shape)
                self.lent[name] = lent
        except (BufferError, TypeError, ValueError):
            with naming(name):
                raise

    def run(
        self, program: _engine.Program, options: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """The outputs by name. Padded ones are cut to their longest count."""
        outputs, rows = self.run_uncut(program, options)
        for name, count in rows.items():
            outputs[name] = outputs[name][:, :count]
        return outputs

    def run_uncut(
        self,
        program: _engine.Program,
        options: dict[str, str] | None = None,
        meanwhile: Callable[[int], None] | None = None,
    ) -> tuple[dict[str, Any], dict[str, int]]:
        """What `_engine.Program.run` returns, with the caller's kind of tensor."""
        outputs, rows, mismatches = program.run(
            self.lent,
            options,
            self.device,
            self.stream,
            self.kind.allocate,
            self.may_leave_queued,
            meanwhile,
        )
        if mismatches:
            warn_of(mismatches)
        if not self.kind.follows_stream and self.kind is not NUMPY:
            outputs = {name: self._adopt(output) for name, output in outputs.items()}
        return outputs, rows

    def empty(self, dtype: str, *shape: int) -> Any:
        return self.kind.adopt(self.kind.empty(self.device, dtype_number(dtype), shape)[0])

    def _adopt(self, output: Any) -> Any:
        if isinstance(output, Packed):
            return Packed(self.kind.adopt(output.data), output.dtype, output.shape)
        return output if isinstance(output, list) else self.kind.adopt(output)


class Draft:
    """A program's message. The tensors that its steps hold become inputs, so they need no copy."""

    def __init__(self) -> None:
        self.message = message_class("Program")()
        self.held: dict[str, Any] = {}
        self.as_floats: set[str] = set()
        self._next_name = ""

    def set_fields(self, op: Message, fields: Mapping[str, Any]) -> None:
        """For a program of one step. Inputs get the arguments' names, so that errors show those."""
        op.SetInParent()
        for name, value in fields.items():
            self._next_name = name
            set_fields(op, {name: value}, self)

    def place(self, operand: Message, tensor: Any, floats: bool) -> None:
        name, self._next_name = self._next_name or f"#{len(self.held) + 1}", ""
        operand.name = name
        self.held[name] = tensor
        if floats:
            self.as_floats.add(name)

    def option_inputs(self) -> set[str]:
        return {name for step in self.message.steps for name in step.options_from.values()}

    def compile(self, on_host: Collection[str] = (), by_image: bool = False) -> _engine.Program:
        if self.message.inputs:
            for name in self.held:
                self.message.inputs.add(name=name)
        sent = self.message.SerializeToString()
        return _engine.Program(sent, self.as_floats, set(on_host), by_image)


def apply_many(op: str, count: int, like: Any, /, **fields: Any) -> Outputs[Any]:
    """Runs one op. `count` is the number of the outputs that it always has."""
    draft = Draft()
    step = draft.message.steps.add()
    draft.set_fields(getattr(step.op, op), fields)
    if fields.get("dequantize") is not None:
        draft.as_floats &= {"anchors", "proposals"}
    further = further_outputs(op, fields)
    names = [str(place) for place in range(count + len(further))]
    for name in names:
        step.outputs.add(name=name, fetch=True)
    outputs = Operands(draft.held, like).run(draft.compile())
    listed = [outputs[name] for name in names]
    labels = [*OUTPUT_NAMES.get(op, ()), *further]
    return Outputs._of(listed[:count], dict(zip(labels, listed, strict=False)))


def apply(op: str, like: Any, /, **fields: Any) -> Any:
    return apply_many(op, 1, like, **fields)[0]


class _Compiled(NamedTuple):
    changes: int
    program: _engine.Program
    held: dict[str, Any]
    option_inputs: set[str]


_COMPILED: weakref.WeakKeyDictionary[Program, _Compiled] = weakref.WeakKeyDictionary()


def run(program: Program, /, **inputs: Operand | Packed | Mapping[str, Any]) -> dict[str, Any]:
    """Runs a program, and returns what it fetches. `options` is as for `Client.run`.

    Its constants are copied to the device for each call, so pass large tensors as inputs, or use
    them in its steps directly.
    """
    if not isinstance(program, Program):
        raise InvalidArgumentError(f"expected a tensord.Program, got {type(program).__name__}")
    known = _COMPILED.get(program)
    if known is None or known.changes != program._changes:
        draft = Draft()
        program._write(draft.message, draft)
        known = _Compiled(program._changes, draft.compile(), draft.held, draft.option_inputs())
        _COMPILED[program] = known
    options = split_options(inputs)
    sent = {
        name: SentOperand.of(name, inputs[name]) for name in known.option_inputs & inputs.keys()
    }
    return Operands({**inputs, **sent, **known.held}).run(known.program, options or None)


def set_num_threads(count: int) -> None:
    """Limits the threads that ops on the CPU use. By default they use one for each core."""
    with naming("count"), expecting("a whole number from 1 to 1024", count):
        if not 1 <= operator.index(count) <= 1024:
            raise ValueError
    _engine.set_threads(count)
