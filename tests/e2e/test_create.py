import math

import numpy as np
import pytest
from cases import SHAPES, assert_matches, wide
from rpc import BOOL, F16, F32, F64, FLOATS, I8, I32, I64, INTEGERS, PLAIN, U8, Rpc

COUNT = 400_000


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_fills(check, dtype):
    for shape in SHAPES:
        check("fill", np.ones(shape, dtype), shape=shape, dtype=dtype, value=1)
        coordinates = np.indices(shape)
        diagonal = (coordinates == coordinates[:1]).all(0)
        check("fill_diagonal", diagonal.astype(dtype), shape=shape, dtype=dtype)
        check(
            "fill_diagonal",
            (~diagonal).astype(dtype),
            shape=shape,
            dtype=dtype,
            value=0,
            off_value=1,
        )
        if dtype != BOOL:
            coefficients = [3, -1, 2, 5, 0, 1, 7, -2][: len(shape)]
            expected = 9 + np.tensordot(np.array(coefficients, I64), coordinates, 1)
            check(
                "fill_linear",
                expected.astype(dtype),
                shape=shape,
                dtype=dtype,
                offset=9,
                coefficients=coefficients,
            )


def test_fill_is_exact(check):
    check("fill", np.float32(0))
    check("fill", np.array([2**63 - 1]), shape=[1], dtype=I64, value=2**63 - 1)
    check("fill", np.array([0.1, 0.1]), shape=[2], dtype=F64, value=0.1)
    check("fill", np.float16(-np.inf), dtype=F16, value=-math.inf)
    check("fill", np.finfo(F32).max, value=3.4028235e38)


def test_arange(check):
    for start, stop, step in [
        (0, 5, 1),
        (3, 3, 1),
        (5, 0, 1),
        (5, 4, 7),
        (100, -100, -7),
        (-3, 9.5, 4),
    ]:
        for dtype in [I8, I32, F16, F32]:
            expected = np.arange(start, stop, step).astype(dtype)
            check("arange", expected, start=start, stop=stop, step=step, dtype=dtype)
    check("arange", np.arange(256).astype(U8), stop=256, dtype=U8)
    check("arange", np.arange(0, 700, 0.01), stop=700, step=0.01, dtype=F64)
    check("arange", 2**62 + np.arange(3), start=2**62, stop=2**62 + 3, dtype=I64)


@pytest.mark.parametrize("dtype", [BOOL, I64, F16], ids=str)
def test_sequence_mask(check, dtype):
    for index_type in INTEGERS:
        lengths = np.array([[0, 7, 3], [1, 6, 7]], index_type)
        mask = np.arange(7) < lengths[..., None]
        given = {"lengths": lengths, "max_length": 7, "dtype": dtype}
        check("sequence_mask", mask.astype(dtype), **given)
        check("sequence_mask", (~mask).astype(dtype), reverse=True, **given)
        check("sequence_mask", mask[..., ::-1].astype(dtype), align_end=True, **given)
    check("sequence_mask", np.zeros(0, F32), lengths=0, max_length=0)


def assert_moments(values, mean, variance, kurtosis):
    """Within five standard errors, and a little for a half type's rounding."""
    x = (values.astype(F64).ravel() - mean) / math.sqrt(variance)
    error = 5 / math.sqrt(x.size)
    assert abs(x.mean()) < error
    assert abs(np.mean(x**2) - 1) < error * math.sqrt(kurtosis - 1) + 1e-3
    assert abs(np.mean(x**4) - kurtosis) < error * 10
    for lag in (1, 2, 4):
        assert abs(np.mean(x[lag:] * x[:-lag])) < error


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_moments(rpc, dtype):
    given = {"shape": [COUNT], "dtype": dtype, "seed": 3}
    uniform = wide(rpc.op("random", low=-1, high=3, **given))
    assert -1 <= uniform.min() < uniform.max() < 3
    assert_moments(uniform, 1, 16 / 12, 1.8)
    assert_moments(rpc.op("random", distribution="normal", mean=2, stddev=3, **given), 2, 9, 3)
    coins = rpc.op("random", distribution="bernoulli", probability=0.25, **given)
    assert_moments(coins, 0.25, 3 / 16, 7 / 3)


def test_random_integers_and_certain_coins(rpc):
    dice = rpc.op("random", shape=[COUNT], dtype=I8, low=-2, high=4)
    assert np.unique(dice).tolist() == [-2, -1, 0, 1, 2, 3]
    assert_moments(dice, 0.5, 35 / 12, 1.7314)
    for chance in (0, 1):
        coins = rpc.op(
            "random", shape=[999], dtype=BOOL, distribution="bernoulli", probability=chance
        )
        assert (coins == chance).all()


def test_the_generator_is_philox(rpc):
    # The published answer of Philox4x32-10 for a counter and a key of zeros.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert_matches(rpc.op("random", shape=[4]), ((words >> 8) / 2**24).astype(F32))


@pytest.mark.parametrize("distribution", ["uniform", "normal", "bernoulli"])
@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_a_seed_gives_the_cpus_values_in_any_shape(rpc, cpu_server, distribution, dtype):
    given = {"distribution": distribution, "dtype": dtype, "seed": 2**64 - 5}
    with Rpc(cpu_server) as cpu:
        expected = cpu.op("random", shape=[COUNT], **given)
    for shape in [(3,), (7, 1001), (COUNT // 4, 4)]:
        values = rpc.op("random", shape=shape, **given).ravel()
        ulps = 0 if distribution != "normal" else (1 if dtype == F16 else 32)
        assert_matches(values, expected[: values.size], shape, ulps, scale=1)
    assert not np.array_equal(
        rpc.op("random", shape=[COUNT], **given | {"seed": 2**32 - 5}), expected
    )


def test_fractional_bits_truncate(rpc, check):
    given = {"shape": [5000], "distribution": "normal"}
    check("random", np.trunc(rpc.op("random", **given) * 8) / 8, fractional_bits=3, **given)


@pytest.mark.parametrize(
    ("shape", "layout", "fan_in", "fan_out"),
    [
        ([300, 700], None, 700, 300),
        ([200, 90, 3, 3], "out_in", 810, 1800),
        ([3, 3, 90, 200], "in_out", 810, 1800),
    ],
)
def test_initialize(rpc, check, shape, layout, fan_in, fan_out):
    check("initialize", np.zeros(shape, F32), shape=shape, initializer="zeros")
    check("initialize", np.ones(shape, I32), shape=shape, initializer="ones", dtype=I32)
    for name, variance in [
        ("lecun", 1 / fan_in),
        ("xavier", 2 / (fan_in + fan_out)),
        ("he", 2 / fan_in),
    ]:
        for kind, kurtosis in [("normal", 3), ("uniform", 1.8)]:
            weights = rpc.op("initialize", shape=shape, layout=layout, initializer=f"{name}_{kind}")
            assert_moments(weights, 0, variance, kurtosis)


def test_dropout_and_zoneout_masks(rpc):
    mask = rpc.op("dropout_mask", shape=[COUNT], probability=0.2, seed=1)
    assert np.unique(mask).tolist() == [0, 1.25]
    assert_moments(mask, 1, 0.25, 3.25)
    mask, complement = rpc.outputs("zoneout_mask", 2, shape=[COUNT], probability=0.25)
    assert_moments(mask, 0.25, 3 / 16, 7 / 3)
    assert_matches(complement, 1 - mask)
