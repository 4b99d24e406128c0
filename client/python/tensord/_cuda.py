"""The few calls to NVIDIA's driver that sharing a tensor needs. The driver loads on first use."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

from ._errors import Error

# The legacy default stream, both to the driver and to DLPack.
DEFAULT_STREAM = 1
_BUFFER_ID = 7
_HANDLE_BYTES = 64


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object, hint: str = "") -> None:
    if result := _driver()[name](*arguments):
        text = c_char_p(b"failed")
        _driver().cuGetErrorString(result, byref(text))
        raise Error(f"{name}: {(text.value or b'').decode()}{hint}", "FAILED_PRECONDITION")


@cache
def _primary_context(ordinal: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextmanager
def _on_gpu(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", None)


def await_default_stream(ordinal: int) -> None:
    with _on_gpu(ordinal):
        _call("cuStreamSynchronize", c_void_p(DEFAULT_STREAM))


def allocation_id(address: int) -> int | None:
    """An id that no later allocation reuses, even at the same address. None for freed memory."""
    found = c_uint64()
    failed = _driver().cuPointerGetAttribute(byref(found), _BUFFER_ID, c_uint64(address))
    return None if failed else found.value


def export(ordinal: int, address: int) -> tuple[range, bytes]:
    """The addresses of the whole allocation, and its IPC handle."""
    base, size = c_uint64(), c_size_t()
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    hint = "; only memory from cudaMalloc can be shared, so not PyTorch's expandable segments"
    with _on_gpu(ordinal):
        _call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(address), hint=hint)
        _call("cuIpcGetMemHandle", handle, base, hint=hint)
    return range(base.value, base.value + size.value), handle.raw
