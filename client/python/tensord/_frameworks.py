"""The little that results need to know of PyTorch and CuPy, neither of which is imported here."""

import sys
from typing import Any

import numpy as np

from ._arrays import Array


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_cupy(value: object) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def to_numpy(value: Any) -> Array:
    if is_torch(value):
        value = value.numpy(force=True)
    return np.asarray(value.get() if is_cupy(value) else value)


def beside(tensor: Any, values: Array) -> Any:
    """The values in a form that can index the tensor, or be combined with it, on its device."""
    if is_torch(tensor):
        return sys.modules["torch"].as_tensor(values, device=tensor.device)
    if is_cupy(tensor):
        with tensor.device:
            return sys.modules["cupy"].asarray(values)
    return values
