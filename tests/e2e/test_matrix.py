import itertools

import gguf
import numpy as np
import pytest
from cases import RANDOM, sample, wide
from rpc import BF16, F16, F32, F64, FLOATS, Packed

BLOCK_TYPES = ["q4_0", "q8_0", "q4_k", "q6_k"]


def check_product(check, a, weights, expected, **fields):
    """Against the size of the terms, since a sum may cancel. `weights` are the values of b."""
    scale = np.sqrt((wide(a) ** 2).sum() / max(a.size, 1) * (wide(weights) ** 2).max(initial=0))
    depth = max(a.shape[-2:], default=1)
    ulps, spread = (1, 2.0**-8) if a.dtype in (F16, BF16) else (16, 1)
    check("matmul", expected.astype(a.dtype), ulps, scale * spread * depth**0.5, a=a, **fields)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matmul(check, dtype):
    for left, right in [
        ((5,), (5,)),
        ((7,), (3, 7, 4)),
        ((3, 4, 7), (7,)),
        ((1, 33), (33, 65)),
        ((33, 65), (65, 1)),
        ((600, 130), (130, 520)),
        ((4, 9, 17), (17, 5)),
        ((9, 17), (4, 17, 5)),
        ((2, 1, 9, 17), (3, 17, 5)),
        ((3, 0), (0, 4)),
        ((0, 3, 2), (2, 4)),
    ]:
        a, b = sample(dtype, left), sample(dtype, right)
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            stored_a = a.mT if flip_a and a.ndim > 1 else a
            stored_b = b.mT if flip_b and b.ndim > 1 else b
            expected = np.asarray(wide(a) @ wide(b))
            check_product(
                check, stored_a, b, expected, b=stored_b, transpose_a=flip_a, transpose_b=flip_b
            )


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_alpha_beta_and_several_weights(check, dtype):
    a, b, c, bias = (
        RANDOM.integers(-3, 4, s).astype(dtype) for s in [(6, 9), (9, 4), (9, 7), (4,)]
    )
    check("matmul", 2 * a @ b - bias, a=a, b=b, alpha=2, accumulate=bias, beta=-1)
    check("matmul", a @ b + 1, a=a, b=b, accumulate=1)
    check("matmul", np.tile(2 * bias, (6, 1)), a=a[:, :0], b=b[:0], accumulate=bias, beta=2)
    check("matmul", [a @ b, a @ c], a=a, b=[b, c])


def test_f32_keeps_its_precision_unless_tf32_is_asked_for(rpc, check):
    a = sample(F32, (256, 256))
    for dtype in [F32, F16, BF16]:
        check("matmul", a, a=a, b=np.eye(256).astype(dtype))
    rough = rpc.op("matmul", a=a, b=np.eye(256, dtype=F32), tf32=True)
    np.testing.assert_allclose(rough, a, rtol=2.0**-10)


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def gguf_values(packed):
    data = np.frombuffer(packed.data, np.uint8).reshape(*packed.shape[:-1], -1)
    return gguf.quants.dequantize(data, ggml_type(packed.dtype))


def random_blocks(name, shape):
    """Any bits, but for scales that are small and finite."""
    values, size = gguf.GGML_QUANT_SIZES[ggml_type(name)]
    blocks = RANDOM.integers(0, 256, (np.prod(shape) // values, size), np.uint8)
    for at in {"q4_k": [0, 2], "q6_k": [208]}.get(name, [0]):
        blocks[:, at : at + 2] = RANDOM.normal(0, 0.01, (len(blocks), 1)).astype(F16).view(np.uint8)
    return Packed(name, shape, blocks.tobytes())


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_dequantize_equals_gguf(check, name):
    packed = random_blocks(name, (3, 7, 768))
    for dtype in [F32, F16, BF16]:
        check("dequantize", gguf_values(packed).astype(dtype), input=packed, dtype=dtype)


@pytest.mark.parametrize("name", ["q4_0", "q8_0"])
def test_quantize_equals_gguf(rpc, name):
    x = sample(F32, (50, 256))
    x[3] = 0
    assert (
        rpc.op("quantize", input=x, dtype=name).data
        == gguf.quants.quantize(x, ggml_type(name)).tobytes()
    )


@pytest.mark.parametrize(("name", "largest_error"), [("q4_k", 0.085), ("q6_k", 0.021)])
def test_gguf_reads_k_quants_back(rpc, name, largest_error):
    x = RANDOM.normal(0, 1, (40, 512)).astype(F32)
    x[0], x[1], x[2] = 0, np.abs(x[1]), -np.abs(x[2])
    restored = gguf_values(rpc.op("quantize", input=x, dtype=name))
    assert not restored[0].any()
    assert np.sqrt(np.mean((restored - x) ** 2)) < largest_error


def scaled_reference(x, bits, count):
    """The levels, and a scale for each of `count` equal stretches."""
    groups = x.astype(F32).reshape(count, -1)
    reach = np.float32((2**bits - 1) / 2)
    scales = np.maximum(np.abs(groups).max(1, keepdims=True) / reach, np.finfo(F32).eps)
    ratio = (groups / scales).astype(F64)
    levels = np.clip(
        np.trunc(ratio + np.copysign(0.5, ratio)), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    )
    return levels.reshape(x.shape), scales.ravel(), (levels.astype(F32) * scales).reshape(x.shape)


GRANULARITIES = [
    ({}, ()),
    ({"granularity": "channel"}, (6,)),
    ({"granularity": "group"}, (6, 3)),
    ({"group_size": 3}, (6, 32)),
]


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize(("options", "shape"), GRANULARITIES)
def test_scaled_integers(rpc, check, bits, options, shape):
    x = sample(F16, (6, 96))
    x[2] = 0
    levels, expected_scales, restored = scaled_reference(x, bits, int(np.prod(shape)))
    quantized, scales = rpc.outputs("quantize", 2, input=x, dtype=f"i{bits}", **options)
    assert np.array_equal(scales, expected_scales.reshape(shape))
    if bits == 4:
        halves = levels.astype(int).ravel() & 15
        assert quantized.data == bytes((halves[::2] << 4 | halves[1::2]).tolist())
    else:
        assert np.array_equal(quantized, levels)
    check("dequantize", restored, input=quantized, scales=scales)


@pytest.mark.parametrize("name", [*BLOCK_TYPES, "i4", "i8", "i16"])
def test_empty_tensors_quantize(rpc, name):
    made = rpc.outputs(
        "quantize", 2 if name[0] == "i" else 1, input=np.zeros((0, 256), F32), dtype=name
    )
    assert rpc.op("dequantize", **dict(zip(["input", "scales"], made, strict=False))).shape == (
        0,
        256,
    )


def check_quantized_products(check, weights, **fields):
    columns, depth = weights.shape
    for dtype, rows in [(F32, ()), (F16, (1,)), (BF16, (2,)), (F32, (2, 2)), (F32, (3, 20))]:
        a = sample(dtype, (*rows, depth))
        check_product(check, a, weights, wide(a) @ wide(weights).T, transpose_b=True, **fields)
    a, bias = sample(F32, (1, depth)), sample(F32, (columns,))
    expected = 0.5 * wide(a) @ wide(weights).T + 2 * bias
    check_product(
        check, a, weights, expected, transpose_b=True, alpha=0.5, accumulate=bias, beta=2, **fields
    )
    a = sample(F32, (3, columns))
    check_product(check, a, weights, wide(a) @ wide(weights), **fields)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_matmul_from_blocks(check, name):
    narrow = [(9, 32), (70, 96)] if name.endswith("0") else []
    for shape in [*narrow, (1, 256), (37, 768), (1100, 4096), (5, 14336)]:
        packed = random_blocks(name, shape)
        check_quantized_products(check, gguf_values(packed), b=packed)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_rows_of_any_magnitude_against_blocks(rpc, name):
    packed = random_blocks(name, (20, 512))
    a = sample(F32, (6, 512)) * np.float32([[1e-25], [1e25], [0], [1], [1], [1]])
    a[3, 7], a[4, 40], a[5, 500] = 1e4, np.nan, np.inf
    product = rpc.op("matmul", a=a, b=packed, transpose_b=True)
    weights = wide(gguf_values(packed)).T
    reach = 1e-6 * np.linalg.norm(wide(a), axis=1, keepdims=True) * np.abs(weights).max() * 4
    assert (np.abs(product - wide(a) @ weights) <= reach)[:4].all()
    assert not np.isfinite(product[4:]).any()


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_matmul_from_scaled_integers(rpc, check, bits):
    for shape, size in [((9, 6), 3), ((37, 768), 32), ((300, 4096), 128), ((5, 14336), 16)]:
        x = sample(F32, shape)
        for options, count in [
            ({}, 1),
            ({"granularity": "channel"}, shape[0]),
            ({"group_size": size}, x.size // size),
        ]:
            quantized, scales = rpc.outputs("quantize", 2, input=x, dtype=f"i{bits}", **options)
            check_quantized_products(
                check, scaled_reference(x, bits, count)[2], b=quantized, scales=scales
            )


@pytest.mark.parametrize("scale_type", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_each_group_meets_its_own_scale(rpc, bits, scale_type):
    """Whole numbers and powers of two, so that the sums are exact."""
    for columns, depth, size in [(7, 8256, 32), (70, 8256, 96), (5, 8256, 4128), (16_501, 64, 32)]:
        levels = RANDOM.integers(-7, 8, (columns, depth))
        if bits == 4:
            pairs = levels[:, 0::2] << 4 | levels[:, 1::2] & 15
            b = Packed("i4", levels.shape, pairs.astype(np.uint8).tobytes())
        else:
            b = levels.astype(f"i{bits // 8}")
        scales = 2.0 ** RANDOM.integers(-2, 3, (columns, depth // size))
        a = RANDOM.integers(-3, 4, (2, depth)).astype(F32)
        product = rpc.op("matmul", a=a, b=b, scales=scales.astype(scale_type), transpose_b=True)
        assert np.array_equal(product, a @ (levels * scales.repeat(size, 1)).T)
