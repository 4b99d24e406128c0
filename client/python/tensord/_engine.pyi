"""The compiled engine. A dtype is its number in the protocol. A device is a GPU's number, or -1 for
the CPU."""

from collections.abc import Callable, Sequence
from typing import Any

class LentTensor:
    """Keeps a NumPy array or a DLPack capsule, so that a program can read its memory."""

    device: int
    dtype: str
    shape: tuple[int, ...]
    def __init__(self, array: Any) -> None: ...
    def viewed_as(self, dtype: int, shape: Sequence[int], /) -> LentTensor: ...

class GpuMemory:
    device: int
    address: int
    def __init__(self, device: int, length: int, /) -> None: ...
    def capsule(
        self, dtype: int, first: int, shape: Sequence[int], strides: Sequence[int], /
    ) -> object: ...

class Program:
    def __init__(
        self, message: bytes, as_floats: set[str], on_host: set[str], by_image: bool, /
    ) -> None:
        """A step of `message` that lists no outputs fetches them all, under its op's names.

        The inputs in `as_floats` are read as f32 if they are integers or f64. The outputs in
        `on_host` come as flat lists. With `by_image`, a padded output has one axis for all the rows
        of all the images.
        """

    def run(
        self,
        inputs: dict[str, Any],
        options: dict[str, str] | None,
        device: int,
        stream: int,
        allocate: Callable[[int, int, tuple[int, ...]], tuple[Any, int]],
        may_leave_queued: bool,
        meanwhile: Callable[[int], None] | None,
        /,
    ) -> tuple[dict[str, Any], dict[str, int], list[str]]:
        """Each input is a LentTensor, a number, or the bytes of an Operand. `options` are as in a
        RunRequest. `allocate` makes an output on a device, of a type and a shape, and returns it
        with its address. `meanwhile` may be called with the number of images while a GPU works.

        Returns the outputs, the longest count of each padded one, and any warnings. With
        `by_image`, it gives counts only for the outputs whose images' rows follow each other with
        no padding between.
        """

def bytes_of(dtype: int, elements: int, /) -> int: ...
def set_threads(count: int, /) -> None: ...
