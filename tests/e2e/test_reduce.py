import itertools

import numpy as np
import pytest
from cases import RANDOM, sample, wide
from rpc import BF16, BOOL, F16, F32, F64, FLOATS, I8, I16, I32, I64, PLAIN, U8

# Lines that are short, long and split in parts; along the last axis and across it.
SHAPES = [
    (1,),
    (7,),
    (100_003,),
    (1000, 3),
    (33, 130),
    (5, 4096),
    (3, 20_001),
    (2, 84, 300),
    (3, 4, 5, 6),
]
TYPES = pytest.mark.parametrize("dtype", [BOOL, I8, I32, I64, *FLOATS], ids=str)


def axis_sets(rank):
    return [axes for n in range(1, rank + 1) for axes in itertools.combinations(range(rank), n)]


def with_ties(dtype, shape):
    x = sample(dtype, shape, special=True)
    return RANDOM.choice(x.ravel()[:40], shape) if x.size else x


@TYPES
def test_sums(check, dtype):
    real = dtype if dtype in FLOATS else F64
    for shape in [*SHAPES, (4, 0, 3)]:
        x = sample(dtype, shape)
        exact = x.astype(np.longdouble if dtype not in (F16, BF16) else F64)
        for axes in axis_sets(len(shape)):
            norm = np.sqrt(np.sum(exact**2, axes)).astype(F64)
            total = np.sum(wide(x), axes, F64 if dtype in FLOATS else I64)
            count = np.prod([shape[axis] for axis in axes])
            ulps = 1 if dtype in (F16, BF16) else 32
            expected = total.astype(dtype) if dtype in FLOATS else total
            check("sum", expected, ulps, norm, input=x, axes=axes)
            mean = (np.sum(exact, axes) / count).astype(F64).astype(real)
            check("mean", mean, ulps, norm / max(count, 1), input=x, axes=axes)
            check("l2_norm", norm.astype(real), ulps, input=x, axes=axes)


def test_sum_options(check):
    x, old = RANDOM.integers(0, 9, (4, 5, 6)), RANDOM.integers(0, 9, (4, 1, 1))
    for dtype, result in [(U8, I64), (F16, F16), (F64, F64)]:
        given = {"input": x.astype(dtype), "axes": [-2], "keep_dims": True, "alpha": 2}
        doubled = 2 * x.sum(1, keepdims=True)
        check("sum", doubled.astype(result), **given)
        added = (doubled - 3 * old).astype(result)
        check("sum", added, accumulate=old.astype(result), beta=-3, **given)
    check("sum", x.sum(), input=x)
    check("sum", np.float32(2), input=np.float32(2))
    check("sum", np.float32(2**25), input=np.ones(2**25, F32))


@TYPES
def test_extremes(check, dtype):
    for shape in SHAPES:
        for x in [sample(dtype, shape), with_ties(dtype, shape)]:
            for axes in axis_sets(len(shape)):
                check("max", wide(x).max(axes).astype(dtype), input=x, axes=axes)
                check("min", wide(x).min(axes).astype(dtype), input=x, axes=axes)
                largest = np.abs(x.astype(F64 if dtype in FLOATS else I64)).max(axes)
                check(
                    "max_abs", largest.astype(dtype if dtype in FLOATS else I64), input=x, axes=axes
                )
            for axis, name in itertools.product([None, *range(len(shape))], ["max", "min"]):
                indices = getattr(np, "arg" + name)(wide(x), axis)
                values = getattr(np, name)(wide(x), axis).astype(dtype)
                check("arg" + name, [indices, values], input=x, axis=axis)


@pytest.mark.parametrize("dtype", [U8, F32], ids=str)
@pytest.mark.parametrize("shape", [(300_001, 4), (17_001, 85), (16_385, 126), (16_384, 510)])
def test_many_short_lines(check, dtype, shape):
    x = RANDOM.integers(0, 9, shape).astype(dtype)
    check("sum", x.sum(1).astype(F32 if dtype == F32 else I64), input=x, axes=1)
    check("argmin", [x.argmin(1), x.min(1)], input=x, axis=1)


def test_extremes_of_equal_lowest_values(check):
    for x in [np.full((3, 9000), -np.inf, F32), np.full((9000, 3), -(2**63))]:
        check("argmax", x.argmax(0, keepdims=True), input=x, axis=0, keep_dims=True)
        check("argmax", [x.argmax(1), x.max(1)], input=x, axis=-1)
    check("argmax", np.zeros(0, I64), input=np.zeros((0, 3), F32), axis=1)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_and_normalize(check, dtype):
    ulps = 1 if dtype in (F16, BF16) else 64
    for shape in [*SHAPES, (9, 1024), (512, 33), (3, 8190), (2, 16_384), (0, 4), (4, 0)]:
        x = sample(dtype, shape)
        for axis in range(len(shape)):
            powers = np.exp(wide(x))
            shares = powers / powers.sum(axis, keepdims=True)
            check("softmax", shares.astype(dtype), ulps, input=x, axis=axis)
            norms = np.maximum(np.sqrt((wide(x) ** 2).sum(axis, keepdims=True)), 0.5)
            check(
                "normalize", (wide(x) / norms).astype(dtype), ulps, input=x, axis=axis, epsilon=0.5
            )
    check("normalize", np.zeros((2, 5), dtype), input=np.zeros((2, 5), dtype))


@pytest.mark.parametrize("length", [3, 700, 50_000])
def test_softmax_of_masked_and_huge_logits(check, length):
    x = np.full((4, length), -np.inf, F32)
    x[0, -2:] = 3e38
    x[1, 0] = -1e30
    x[2, 1] = np.nan
    expected = np.zeros_like(x)
    expected[0, -2:], expected[1, 0], expected[2:] = 0.5, 1, np.nan
    check("softmax", expected, input=x)
    check("softmax", expected.T, input=x.T, axis=0)


def stable_order(x, axis, descending):
    ranks = np.unique(wide(x), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def check_order(check, x, axis, ks):
    for descending in [False, True]:
        order = stable_order(x, axis, descending)
        values = np.take_along_axis(x, order, axis)
        check("sort", [values, order], input=x, axis=axis, descending=descending)
        for k in sorted({min(k, x.shape[axis]) for k in ks}):
            best = [np.take(array, range(k), axis) for array in (values, order)]
            check("top_k", best, input=x, axis=axis, k=k, smallest=not descending)


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_sort_and_top_k(check, dtype):
    for shape in [(0,), (3, 0), (1,), (900, 3), (7, 130), (3, 5, 40), (2, 2049), (2, 16_848)]:
        for x in [sample(dtype, shape, special=True), with_ties(dtype, shape)]:
            for axis in range(len(shape)):
                check_order(check, x, axis, [0, 1, 64, 3000])


@pytest.mark.parametrize("dtype", [I16, F32, F64], ids=str)
def test_top_k_of_long_rows(check, dtype):
    x = sample(dtype, (200_001,))
    rows = np.stack([x, np.sort(x), np.sort(x)[::-1], np.zeros_like(x), with_ties(dtype, x.shape)])
    check_order(check, rows, -1, [1, 300, 1024, 2048, 5000])
    check_order(check, x, 0, [300])


def test_sort_keeps_the_bits_of_zeros_and_nans(rpc):
    for size in [6, 6000]:
        x = np.resize(np.uint32([0x80000000, 0, 0xFFC00001, 0x7FC00002, 0x80000000]), size).view(
            F32
        )
        values, indices = rpc.outputs("sort", 2, input=x)
        assert np.array_equal(indices, np.argsort(x, kind="stable"))
        assert values.tobytes() == x[indices].tobytes()
