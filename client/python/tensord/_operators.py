"""The base classes of the generated ops."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._errors import InvalidArgumentError
from ._fields import Named, Operand

# The return types of an op with one output, and of an op with several.
One = TypeVar("One")
Many = TypeVar("Many")


class Applier(Generic[One, Many]):
    def _apply(self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]) -> Many:
        """Runs or records an op, with an output for each name. None is a temporary."""
        raise NotImplementedError

    def _first(self, outputs: Many) -> One:
        raise NotImplementedError

    def _one(self, op: str, out: str | None, /, **fields: Any) -> One:
        return self._first(self._apply(op, fields, [out]))

    def _many(self, op: str, count: int, out: Sequence[str] | None, /, **fields: Any) -> Many:
        if isinstance(out, str):
            raise InvalidArgumentError(f"out: expected a list of names, got {out!r}")
        return self._apply(op, fields, [None] * count if out is None else out)


class Operators(Applier[One, Many], Named):
    """A tensor whose ops its owner applies: a client, or a program."""

    # So that `array + tensor` comes here, and does not download the tensor.
    __array_ufunc__ = None

    def __init__(self, owner: Applier[One, Many], name: str) -> None:
        self._owner = owner
        self.name = name

    def _apply(self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]) -> Many:
        return self._owner._apply(op, fields, names)

    def _first(self, outputs: Many) -> One:
        return self._owner._first(outputs)

    def __add__(self, other: Operand) -> One:
        return self._one("add", None, a=self, b=other)

    def __radd__(self, other: Operand) -> One:
        return self._one("add", None, a=other, b=self)

    def __sub__(self, other: Operand) -> One:
        return self._one("subtract", None, a=self, b=other)

    def __rsub__(self, other: Operand) -> One:
        return self._one("subtract", None, a=other, b=self)

    def __mul__(self, other: Operand) -> One:
        return self._one("multiply", None, a=self, b=other)

    def __rmul__(self, other: Operand) -> One:
        return self._one("multiply", None, a=other, b=self)

    def __truediv__(self, other: Operand) -> One:
        return self._one("divide", None, a=self, b=other)

    def __rtruediv__(self, other: Operand) -> One:
        return self._one("divide", None, a=other, b=self)

    def __matmul__(self, other: Operand) -> One:
        return self._one("matmul", None, a=self, b=[other])

    def __rmatmul__(self, other: Operand) -> One:
        return self._one("matmul", None, a=other, b=[self])
