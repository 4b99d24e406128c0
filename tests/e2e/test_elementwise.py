import math

import numpy as np
import pytest
from cases import RANDOM, SHAPES, sample, wide
from rpc import BF16, BOOL, F16, F32, F64, FLOATS, I8, I32, I64, INTEGERS, PLAIN, U8

PAIRS = [
    *((shape, shape) for shape in SHAPES),
    ((5, 1), (1, 7)),
    ((3, 4099), (4099,)),
    ((4099, 3), (3,)),
    ((70, 64), (70, 1)),
    ((), (130, 33)),
    ((2, 1, 3, 1, 5), (4, 1, 2, 1)),
    ((0, 1), (3,)),
]
ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}
RELATIONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
FUNCTIONS = {
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
}


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_arithmetic_broadcasts(check, dtype):
    for left, right in PAIRS:
        a, b = sample(dtype, left, special=True), sample(dtype, right, special=True)
        for op, function in ARITHMETIC.items():
            if op == "divide" and dtype in INTEGERS:
                b, function = np.where(b == 0, 1, b).astype(dtype), np.floor_divide
            check(op, function(a, b), a=a, b=b)


@pytest.mark.parametrize("dtype", [I8, I64, F16, F32, F64], ids=str)
def test_numbers_alpha_and_accumulation(check, dtype):
    a, b, c = (RANDOM.integers(1, 6, shape).astype(dtype) for shape in [(9, 5), (5,), (9, 1)])
    check("add", a + 3, a=a, b=3)
    check("subtract", 7 - a, a=7.0, b=a)
    check("add", a + 2 * b, a=a, b=b, alpha=2)
    check("subtract", a - 2 * b + c, a=a, b=b, alpha=2, accumulate=c)
    check("multiply", 2 * a * b - 3 * c, a=a, b=b, alpha=2, accumulate=c, beta=-3)
    check("divide", 6 * a + 2 * c, a=a * b, b=b, alpha=6, accumulate=c, beta=2)


@pytest.mark.parametrize("dtype", [U8, F16, F32, I64], ids=str)
def test_a_tensor_that_fills_the_device(check, dtype):
    a, b = sample(dtype, (1031, 1021)), sample(dtype, (1031, 1021))
    for other in [b, b[0], b[:, :1]]:
        check("multiply", a * other, a=a, b=other)
    check("where", np.maximum(a, b), condition=a > b, a=a, b=b)


def test_number_edge_cases(check):
    check("add", np.float32(3.5), a=1, b=2.5)
    check("add", np.array([2**62 + 2]), a=np.array([1]), b=2**62 + 1)
    check("divide", np.array([-(2**63), 7]), a=np.array([-(2**63), -7]), b=-1)
    check("add", np.float32([2]), a=np.float32([1]), b=1, accumulate=math.nan, beta=0)
    check("equal", np.array([True]), a=np.float16([0.1]), b=0.1)
    check("less", np.array([True, False]), a=np.uint8([2, 3]), b=2.5)
    check("less", np.array([True, True]), a=np.uint8([0, 255]), b=300)
    check("equal", np.array([False, True]), a=np.array([2**60, 2**60 + 1]), b=2**60 + 1)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions(check, op, dtype):
    for shape in [(), (0,), (7,), (3, 4099)]:
        x = sample(dtype, shape, special=True)
        check(op, np.asarray(FUNCTIONS[op](wide(x))).astype(dtype), ulps=4, input=x)
    if op in ("sin", "cos", "tan"):
        check(op, FUNCTIONS[op](wide(x) / 4).astype(dtype), ulps=4, input=x, alpha=0.25)


def test_functions_at_their_extremes(check):
    x = np.float32([-1e30, -200, -100, -87, -20, 20, 88.5, 89, 200, 1e30])
    for op in ("exp", "sigmoid", "erf"):
        check(op, FUNCTIONS[op](wide(x)).astype(F32), ulps=4, scale=1e-31, input=x)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_functions(check, dtype):
    x = sample(dtype, (5, 1001))
    check("abs", np.abs(x), input=x)
    check("relu", np.maximum(x, 0), input=x)
    exponent = RANDOM.integers(0, 70, 1001).astype(dtype)
    check("pow", x**exponent, base=x, exponent=exponent)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pow(check, dtype):
    x, y = sample(dtype, (40, 101), special=True), sample(dtype, (101,), special=True)
    check("pow", (wide(x) ** wide(y)).astype(dtype), ulps=4, base=x, exponent=y)
    check("pow", (np.abs(wide(x)) ** 1.5).astype(dtype), ulps=4, base=np.abs(x), exponent=1.5)
    check("pow", (wide(x) ** 2).astype(dtype), ulps=1, base=x, exponent=2)
    check("pow", (2 ** wide(x)).astype(dtype), ulps=4, base=2, exponent=x)


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_comparisons_where_and_clip(check, dtype):
    for left, right in PAIRS:
        a, b = sample(dtype, left, special=True), sample(dtype, right, special=True)
        for op in RELATIONS:
            check(op, getattr(np, op)(wide(a), wide(b)), a=a, b=b)
        condition = sample(BOOL, right)
        check("where", np.where(condition, a, b), condition=condition, a=a, b=b)
        high = sample(dtype, right, special=True)
        clipped = np.minimum(np.maximum(wide(a), wide(b)), wide(high)).astype(dtype)
        check("clip", clipped, input=a, min=b, max=high)
    check("clip", a, input=a)


def test_numbers_as_bounds_and_choices(check):
    x = sample(F32, (99,), special=True)
    check("clip", np.clip(x, -1, 0.5), input=x, min=-1, max=0.5)
    check("clip", np.minimum(x, 0), input=x, max=0)
    check("clip", np.uint8([0, 200]), input=np.uint8([0, 255]), min=-5, max=200)
    check("where", np.where(x > 0, x, -1), condition=x > 0, a=x, b=-1)
    check("where", (x > 0).astype(F32), condition=x > 0, a=1, b=0)


def cast_reference(value, dtype):
    if dtype == BOOL:
        return value != 0
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return 0 if value != value else round(min(max(value, limits.min), limits.max))
    largest = {F16: 65504.0, BF16: 2.0**127 * (2 - 2.0**-7)}.get(dtype) or float(
        np.finfo(dtype).max
    )
    if not math.isfinite(value):
        return value
    if dtype == BF16:  # Some versions of ml_dtypes round twice, by way of f32.
        fraction, exponent = math.frexp(value)
        value = math.ldexp(round(fraction * 256), exponent - 8)
    return min(max(value, -largest), largest)


@pytest.mark.parametrize("source", PLAIN, ids=str)
def test_cast_rounds_and_saturates(check, source):
    x = sample(source, (4200,), special=True)
    if source in FLOATS:
        edges = np.array([0.5, 1.5, 2.5, 127.5, 255.5, 32767.5, 7e4, 2**31, 2**63, 1e300, 1e-7])
        x = np.concatenate([edges.astype(source), (-edges).astype(source), x])
    for target in PLAIN:
        expected = np.array([cast_reference(value, target) for value in wide(x).tolist()])
        check("cast", expected.astype(target), input=x, dtype=target)


def test_cast_of_a_number_is_exact(check):
    check("cast", np.int64(2**60 + 1), input=2**60 + 1, dtype=I64)
    check("cast", np.float64(0.1), input=0.1, dtype=F64)
    check("cast", np.uint8(255), input=300, dtype=U8)


@pytest.mark.parametrize("dtype", [I32, *FLOATS], ids=str)
def test_all_finite_and_all_close(check, dtype):
    for size in [0, 1, 5, 70001]:
        x = sample(dtype, (size,))
        check("all_finite", True, input=x)
        check("all_close", True, a=x, b=x)
        for place in {0, size // 2, size - 1} if size and dtype in FLOATS else ():
            for bad in [np.nan, -np.inf]:
                y = x.copy()
                y[place] = bad
                check("all_finite", False, input=y)
                check("all_close", False, a=x, b=y)
                check("all_close", bad == bad, a=y, b=y)
                check("all_close", True, a=y, b=y, equal_nan=True)
    a, b = np.array([100], dtype), np.array([[104], [96]], dtype)
    check("all_close", True, a=a, b=b, atol=4)
    check("all_close", False, a=a, b=b, rtol=0.04)
    check("all_close", True, a=b, b=100, rtol=0.041)
