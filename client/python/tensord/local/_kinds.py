"""Each framework's tensors: how the engine borrows them, and how results become them."""

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import PLAIN_TYPES, as_array, dtype_name, dtype_number, numpy_dtype
from .._engine import GpuMemory, LentTensor, bytes_of
from .._errors import InvalidArgumentError
from .._frameworks import is_cupy, is_torch

HOST = -1  # As a device. Any other is the number of a GPU.
_DLPACK_HOSTS = (1, 3)  # The CPU, and CUDA's pinned memory.
_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and its managed memory.
_BF16, _U8 = dtype_number("bf16"), dtype_number("u8")


@dataclass(frozen=True)
class Packed:
    """A tensor of a packed type such as q4_0, which no framework has. `data` is its bytes."""

    data: Any
    dtype: str
    shape: tuple[int, ...]


class GpuArray:
    """A result on a GPU, for callers whose own kind of tensor tensord cannot create.

    It supports DLPack, so any framework's `from_dlpack` takes it without a copy.
    """

    def __init__(
        self,
        memory: GpuMemory,
        dtype: str,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        first: int = 0,
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self._memory, self._first = memory, first
        self._strides = strides or tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, cuts: slice | tuple[slice, ...]) -> "GpuArray":
        shape, strides, first = list(self.shape), list(self._strides), self._first
        for axis, cut in enumerate(cuts if isinstance(cuts, tuple) else (cuts,)):
            if not isinstance(cut, slice):
                raise TypeError("a GpuArray takes only slices; pass it to a from_dlpack first")
            kept = range(shape[axis])[cut]
            first += kept.start * strides[axis] if kept else 0
            shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        return GpuArray(self._memory, self.dtype, tuple(shape), tuple(strides), first)

    def __dlpack__(self, **_: object) -> object:
        return self._memory.capsule(
            dtype_number(self.dtype), self._first, self.shape, self._strides
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_GPUS[0], self._memory.device


class Kind:
    """NumPy's arrays, and the base of the other kinds."""

    # Whether its memory is freed in order with the work on its current stream.
    follows_stream = False

    def device(self, tensor: Any) -> int:
        return HOST

    def stream(self, device: int) -> int:
        """The current CUDA stream, or 0 for the default stream."""
        return 0

    def lend(self, tensor: Any, stream: int | None) -> LentTensor:
        """Lends the tensor to the engine, with its data ready for work on `stream`. None means the
        framework's current stream."""
        usable = type(tensor) is np.ndarray and tensor.dtype.isnative and tensor.flags.aligned
        array = (
            tensor
            if usable and tensor.dtype.kind in "biuf"
            else np.require(as_array(tensor), None, "A")
        )
        if array.dtype.kind in "biuf":
            return LentTensor(array)
        # Neither DLPack nor the buffer protocol carries NumPy's bfloat16, so its bits are lent.
        return LentTensor(array.view(np.uint16)).viewed_as(dtype_number(array.dtype), array.shape)

    def lend_all(self, tensors: Mapping[str, Any]) -> tuple[dict[str, LentTensor], int] | None:
        """A fast path for operands that are all of this kind and on one device. Returns the lent
        tensors and the device, or None if the operands must be lent one by one."""
        return None

    def allocate(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        """The same as `empty`, for packed types too."""
        if dtype in PLAIN_TYPES:
            return self.empty(device, dtype, shape)
        data, address = self.empty(device, _U8, (bytes_of(dtype, math.prod(shape)),))
        return Packed(data, dtype_name(dtype), shape), address

    def empty(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        """A new tensor of a plain type, and its address."""
        array = np.empty(shape, numpy_dtype(dtype))
        return array, array.__array_interface__["data"][0]

    def adopt(self, written: Any) -> Any:
        """Turns what `empty` made into the caller's kind, once it holds the result."""
        return written

    def shorten(self, tensor: Any, rows: int) -> Any:
        """The first rows of a result. Nothing else may refer to it, as it may shrink in place."""
        return tensor[:rows]

    def split(self, tensor: Any, rows: int, counts: list[int]) -> Sequence[Any]:
        """Splits a tensor with `rows` padded rows per image into each image's rows in use."""
        return [tensor[image * rows : image * rows + count] for image, count in enumerate(counts)]

    def split_joined(self, tensor: Any, counts: list[int]) -> Sequence[Any]:
        """Splits the first rows into consecutive parts of these lengths."""
        ends = itertools.accumulate(counts)
        return [tensor[end - count : end] for end, count in zip(ends, counts, strict=True)]


class _DLPack(Kind):
    """Anything with DLPack. Results are of its own kind if it has an array API namespace."""

    def __init__(self, namespace: Any = None) -> None:
        self._namespace = namespace

    def device(self, tensor: Any) -> int:
        kind, number = tensor.__dlpack_device__()
        if int(kind) not in _DLPACK_HOSTS + _DLPACK_GPUS:
            raise InvalidArgumentError(
                f"expected a tensor on the CPU or an NVIDIA GPU, got {kind!r}"
            )
        return HOST if int(kind) in _DLPACK_HOSTS else int(number)

    def lend(self, tensor: Any, stream: int | None) -> LentTensor:
        if self.device(tensor) == HOST:
            return LentTensor(tensor.__dlpack__())
        return LentTensor(tensor.__dlpack__(stream=stream or 1))  # DLPack calls the default one 1.

    def empty(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        if device == HOST:
            return super().empty(device, dtype, shape)
        memory = GpuMemory(device, math.prod(shape) * numpy_dtype(dtype).itemsize)
        return GpuArray(memory, dtype_name(dtype), shape), memory.address

    def adopt(self, written: Any) -> Any:
        if self._namespace is None:
            return written
        if isinstance(written, np.ndarray) and dtype_number(written.dtype) == _BF16:
            return self._namespace.asarray(written)
        return self._namespace.from_dlpack(written)


class _Torch(_DLPack):
    follows_stream = True

    def __init__(self, torch: Any) -> None:
        super().__init__()
        self._torch = torch
        self._export = torch.utils.dlpack.to_dlpack
        self._types = {n: getattr(torch, numpy_dtype(n).name, None) for n in PLAIN_TYPES}
        self._makers: dict[tuple[int, int], Any] = {}  # By device and type.

    def device(self, tensor: Any) -> int:
        if not (tensor.is_cuda or tensor.is_cpu):
            raise InvalidArgumentError(
                f"expected a tensor on the CPU or an NVIDIA GPU, got one on {tensor.device}"
            )
        number: int = tensor.get_device()
        return number

    def stream(self, device: int) -> int:
        # A private function, which compiled PyTorch code calls too. The public way takes a tenth of
        # a detection's time.
        stream: int = self._torch._C._cuda_getCurrentRawStream(device)
        return stream

    def lend(self, tensor: Any, stream: int | None) -> LentTensor:
        if tensor.is_neg():
            tensor = tensor.resolve_neg()
        try:
            if stream is None:
                return LentTensor(self._export(tensor))
            return super().lend(tensor.detach(), stream)
        except RuntimeError as error:
            raise InvalidArgumentError(
                f"expected a tensor with memory of its own: {error}"
            ) from None

    def lend_all(self, tensors: Mapping[str, Any]) -> tuple[dict[str, LentTensor], int] | None:
        lent, device = {}, None
        for name, tensor in tensors.items():
            if type(tensor) is not self._torch.Tensor or tensor.is_neg():
                return None
            try:
                lent[name] = one = LentTensor(self._export(tensor))
            except (BufferError, RuntimeError, TypeError, ValueError):
                return None
            if device is None:
                device = one.device
            elif device != one.device:
                return None
        return None if device is None else (lent, device)

    def allocate(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        if (make := self._makers.get((device, dtype))) is None or not shape:
            return super().allocate(device, dtype, shape)
        # Separate arguments are twice as fast as a tuple for PyTorch to parse.
        tensor = make(*shape)
        return tensor, tensor.data_ptr()

    def empty(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        if (device, dtype) not in self._makers:
            place = "cpu" if device == HOST else f"cuda:{device}"
            like = self._torch.empty(0, dtype=self._types[dtype], device=place)
            self._makers[device, dtype] = like.new_empty
        tensor = self._makers[device, dtype](shape)
        return tensor, tensor.data_ptr()

    def shorten(self, tensor: Any, rows: int) -> Any:
        # In place, which takes half the time of a slice.
        return tensor.resize_(rows) if tensor.ndim == 1 else tensor.resize_(rows, *tensor.shape[1:])

    def split(self, tensor: Any, rows: int, counts: list[int]) -> Sequence[Any]:
        lengths = [length for count in counts for length in (count, rows - count)]
        parts: Sequence[Any] = tensor.unsafe_split_with_sizes(lengths)
        return parts[::2]

    def split_joined(self, tensor: Any, counts: list[int]) -> Sequence[Any]:
        # One call is faster than a slice for each part. It is "unsafe" only for gradients.
        parts: Sequence[Any] = tensor.unsafe_split_with_sizes(
            [*counts, tensor.shape[0] - sum(counts)]
        )
        return parts[:-1]


class _CuPy(_DLPack):
    follows_stream = True

    def __init__(self, cupy: Any) -> None:
        super().__init__()
        self._cupy = cupy

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def lend(self, tensor: Any, stream: int | None) -> LentTensor:
        with tensor.device:
            return super().lend(tensor, -1 if stream is None else stream)  # -1 waits for nothing.

    def empty(self, device: int, dtype: int, shape: tuple[int, ...]) -> tuple[Any, int]:
        with self._cupy.cuda.Device(device):
            array = self._cupy.empty(shape, numpy_dtype(dtype))
        return array, array.data.ptr


NUMPY = Kind()
_BY_TYPE: dict[type, Kind] = {np.ndarray: NUMPY}
_FRAMEWORKS: dict[str, Kind] = {}


def _find_kind(tensor: Any) -> Kind:
    for name, is_one, make in (("torch", is_torch, _Torch), ("cupy", is_cupy, _CuPy)):
        if is_one(tensor):
            return _FRAMEWORKS.setdefault(name, make(sys.modules[name]))
    if isinstance(tensor, np.ndarray) or not hasattr(tensor, "__dlpack_device__"):
        return NUMPY
    return _DLPack(tensor.__array_namespace__() if hasattr(tensor, "__array_namespace__") else None)


def kind_of(tensor: Any) -> Kind:
    if (kind := _BY_TYPE.get(type(tensor))) is None:
        kind = _BY_TYPE[type(tensor)] = _find_kind(tensor)
    return kind
