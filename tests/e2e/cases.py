"""What the case tables of the tensor ops share."""

import numpy as np
from rpc import BF16, BOOL, F16, F32, F64, FLOATS, Packed

RANDOM = np.random.default_rng()

# Empty, odd, and around the sizes of the kernels' tiles.
SHAPES = [(), (0,), (3, 0, 2), (1,), (7,), (33, 31), (4096,), (3, 4099), (2, 3, 1, 2, 1, 2, 3, 5)]

EPSILON = {F16: 2.0**-10, BF16: 2.0**-7, F32: 2.0**-23, F64: 2.0**-52}


def reseed():
    RANDOM.bit_generator.state = np.random.default_rng(11).bit_generator.state


def sample(dtype, shape, special=False):
    """Integers span their type. `special` mixes NaN, infinities and zeros into floats."""
    if dtype == BOOL:
        return np.asarray(RANDOM.random(shape) < 0.5)
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return np.asarray(RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    values = np.asarray(RANDOM.normal(0, 2, shape))
    if special:
        odd = RANDOM.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        values = np.where(RANDOM.random(shape) < 0.1, odd, values)
    return values.astype(dtype)


def wide(array):
    """In a type that NumPy computes with exactly enough."""
    return array.astype(F64) if array.dtype in FLOATS else array


def describe(value):
    if isinstance(value, list):
        return [describe(item) for item in value]
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray | Packed) else value


def assert_matches(actual, expected, case="", ulps=0, scale=0):
    """The error allowed is `ulps` steps of the type, at the expected value plus `scale`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    got, wanted = wide(actual), wide(expected)
    good = (got == wanted) | ((got != got) & (wanted != wanted))
    if ulps and expected.dtype in FLOATS:
        floor = 2.0**-14 if expected.dtype == F16 else 2.0**-126
        reach = ulps * EPSILON[expected.dtype] * (np.abs(wanted) + scale + floor)
        good |= (np.abs(got - wanted) <= reach) & np.isfinite(wanted)
    if not good.all():
        at = tuple(int(i) for i in np.argwhere(~good)[0])
        raise AssertionError(
            f"{case}: at {at} expected {wanted[at]}, got {got[at]}; {np.sum(~good)} differ"
        )


class Checker:
    def __init__(self, rpc):
        self.rpc = rpc

    def __call__(self, op, expected, ulps=0, scale=0, **fields):
        """`expected` is an array, or a list with one for each output."""
        wanted = expected if isinstance(expected, list) else [expected]
        case = f"{op} { ({name: describe(value) for name, value in fields.items()}) }"
        for actual, one in zip(self.rpc.outputs(op, len(wanted), **fields), wanted, strict=True):
            assert_matches(actual, np.asarray(one), case, ulps, scale)
