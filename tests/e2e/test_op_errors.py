"""A bad argument or bad data names its step and its cause, and changes nothing."""

import math

import numpy as np
import pytest
from rpc import BOOL, F16, F32, I8, I32, U8, Packed, step

X = np.arange(6, dtype=F32).reshape(2, 3)
N = X.astype(I32)
BLOCKS = Packed("q4_0", (1, 32), bytes(18))
LONG = np.zeros(2**20 + 1, U8)
ROW = np.ones((1, 32), F32)

CASES = [
    ("fill", {"shape": [2, -1]}, "expected dimensions of 0 or more"),
    ("fill", {"shape": [1] * 9}, "shape: expected a rank of at most 8"),
    ("fill", {"shape": [2**40, 2**40]}, "expected at most 2^56 elements"),
    ("fill", {"dtype": U8, "value": 256}, "value: expected a whole number from 0 to 255"),
    ("fill", {"dtype": F16, "value": 1e6}, "value: expected a number that f16 holds"),
    ("fill", {"dtype": "q4_0"}, "dtype: expected a type that is not packed"),
    ("fill", {"dtype": 99}, "dtype: expected a value from 0 to 16"),
    ("arange", {}, "stop: expected a number"),
    ("arange", {"stop": 1, "step": 0}, "step: expected a number other than 0"),
    ("arange", {"stop": math.inf}, "stop: expected a finite number"),
    ("arange", {"stop": 1e300}, "stop: expected fewer than 2^56 steps"),
    ("arange", {"stop": 257, "dtype": U8}, "the last value: expected a whole number from 0 to 255"),
    ("fill_linear", {"shape": [2, 2], "coefficients": [1]}, "coefficients: expected 2"),
    ("random", {"low": 1, "high": 1}, "high: expected a number above low"),
    ("random", {"low": -3e38, "high": 3e38}, "low and high: expected them and their difference"),
    ("random", {"mean": 1}, "mean: expected it with the distribution normal, got uniform"),
    ("random", {"dtype": I32}, "high: expected a bound for i32"),
    ("random", {"distribution": "normal", "dtype": I32}, "dtype: expected a float type"),
    ("random", {"distribution": "normal", "stddev": -1}, "stddev: expected"),
    ("random", {"distribution": "bernoulli", "probability": math.nan}, "probability: expected"),
    ("random", {"fractional_bits": -1}, "fractional_bits: expected from 0 to 64"),
    ("initialize", {"shape": [2]}, "initializer: expected a value"),
    ("dropout_mask", {"probability": 1}, "probability: expected a number below 1"),
    ("sequence_mask", {"lengths": X, "max_length": 9}, "lengths: expected an integer type"),
    (
        "sequence_mask",
        {"lengths": N, "max_length": 4},
        "lengths: expected values from 0 to 4, got 5",
    ),
    ("cast", {"input": X}, "dtype: expected a value"),
    ("reshape", {"input": X, "shape": [4, -1]}, "shape: expected one for the 6 elements"),
    ("reshape", {"input": X, "shape": [-1, -1]}, "shape: expected no size below 0, except one -1"),
    (
        "reshape",
        {"input": BLOCKS, "shape": [2, 16]},
        "result: expected a last axis that is a multiple of 32",
    ),
    ("slice", {"input": X, "axis": 2}, "axis: expected an axis from -2 to 1, got 2"),
    ("slice", {"input": X, "axis": [0, -2]}, "axis: expected different axes"),
    ("slice", {"input": X, "start": 3}, "start: expected a position on an axis of size 2"),
    ("slice", {"input": X, "start": 1, "length": 2}, "length: expected from 0 to 1"),
    (
        "slice",
        {"input": X, "start": [0, 0], "length": 1},
        "length: expected an entry for each of 2",
    ),
    ("slice", {"input": X, "step": 0}, "step: expected a number other than 0"),
    ("update_slice", {"input": X, "values": 1, "index": [0, 3]}, "index: expected a position"),
    ("update_slice", {"input": X, "values": N}, "values: expected the type f32, got i32"),
    ("update_slice", {"input": X, "values": X, "start": 1}, "length: expected from 0 to 1"),
    ("transpose", {"input": X, "perm": [0]}, "perm: expected 2 axes"),
    ("transpose", {"input": BLOCKS}, "input: expected a type that is not packed"),
    ("concat", {"inputs": [X, X.T]}, "inputs: expected f32 [2, 3] but for axis 0, got f32 [3, 2]"),
    ("concat", {"inputs": [X, N]}, "inputs: expected f32 [2, 3] but for axis 0, got i32"),
    ("concat", {}, "inputs: expected one or more"),
    ("split", {"input": X, "sizes": [1]}, "sizes: expected them to add up to 2, got 1"),
    ("split", {"input": X, "sizes": [2] + [0] * 9000}, "expected at most 8192 inputs and outputs"),
    ("tile", {"input": X, "repeats": [2**62]}, "result: expected at most 2^56 elements"),
    (
        "gather",
        {"input": X, "indices": np.array([0, -3])},
        "indices: expected positions on an axis of size 2, got -3",
    ),
    ("gather", {"input": X[:0], "indices": 0}, "indices: expected positions on an axis of size 0"),
    ("gather", {"input": X, "indices": X}, "indices: expected an integer type"),
    ("diagonal", {"input": X[0]}, "input: expected the shape [..., rows, columns]"),
    (
        "set_diagonal",
        {"input": X, "values": X[0]},
        "values: expected a shape that broadcasts to [2]",
    ),
    ("add", {"a": X, "b": N}, "b: expected the type of a, f32, got i32; cast one first"),
    ("add", {"a": X, "b": X.T}, "b: expected a shape that broadcasts with [2, 3], got [3, 2]"),
    ("add", {"a": N, "b": 0.5}, "b: expected a whole number"),
    ("add", {"a": N, "b": N, "alpha": 0.5}, "alpha: expected a whole number for i32"),
    ("add", {"a": X, "b": X, "beta": 2}, "beta: expected an operand accumulate"),
    ("add", {"a": X.astype(BOOL), "b": 1}, "a: expected an integer or a float type"),
    ("add", {"a": X}, "b: expected a tensor, got none"),
    ("divide", {"a": N, "b": N}, "b: integer division by zero"),
    ("divide", {"a": N, "b": 0}, "b: integer division by zero"),
    ("pow", {"base": N, "exponent": -2}, "exponent: expected 0 or more for integers, got -2"),
    ("sqrt", {"input": N}, "input: expected a float type, got i32"),
    ("where", {"condition": X, "a": X, "b": X}, "condition: expected the type bool"),
    ("all_close", {"a": LONG, "b": LONG[:, None]}, "b: expected at most 2^40 pairs"),
    ("softmax", {"input": 1.0}, "axis: expected a tensor that has axes"),
    ("sum", {"input": X, "axes": [5]}, "axes: expected an axis from -2 to 1"),
    ("max", {"input": X[:0]}, "input: expected elements to choose from"),
    ("argmin", {"input": X[:0], "axis": 0}, "input: expected elements to choose from"),
    ("top_k", {"input": X, "k": 4}, "k: expected from 0 to 3"),
    ("top_k", {"input": X}, "k: expected a count"),
    ("matmul", {"a": X, "b": X}, "b: expected 3 rows, got [2, 3]"),
    ("matmul", {"a": N, "b": N.T}, "a: expected a float type"),
    ("matmul", {"a": X, "b": X.T.astype(I8)}, "scales: expected a tensor or a number for i8"),
    (
        "quantize",
        {"input": X, "dtype": "q8_0"},
        "quantized: expected a last axis that is a multiple of 32",
    ),
    ("quantize", {"input": X, "dtype": I8, "group_size": 2}, "group_size: expected a divisor"),
    ("quantize", {"input": ROW * np.nan, "dtype": I8}, "input: expected finite values"),
    (
        "quantize",
        {"input": ROW * 1e30, "dtype": "q4_0"},
        "input: expected finite values that q4_0 can hold",
    ),
    ("dequantize", {"input": X.astype(I8), "scales": X[0]}, "scales: expected one, one for each"),
    ("dequantize", {"input": BLOCKS, "scales": 1}, "scales: expected none for q4_0"),
    ("linear_transform", {"images": X, "matrix": X.T}, "images: expected the shape [..., 2]"),
    (
        "linear_transform",
        {"images": X, "matrix": X, "offset": X[0]},
        "offset: expected the shape [2]",
    ),
    (
        "linear_transform",
        {"images": X, "matrix": np.stack([X] * 3)},
        "matrix: expected one, or one for each of 2",
    ),
    (
        "linear_transform",
        {"images": X[None], "matrix": X, "roi": [1, 0, 2, 1]},
        "roi: expected one within 2x1",
    ),
    ("visualize_activation", {"activations": X, "dimension": 3}, "dimension: expected one of 3"),
]


@pytest.mark.parametrize(("op", "fields", "cause"), CASES, ids=[case[0] for case in CASES])
def test_error(rpc, op, fields, cause):
    before = rpc.call("ServerInfo")
    program = [
        step("fill", "+first"),
        step(op, "+second", **fields),
        step("copy", "+third", input="second"),
    ]
    assert rpc.error(program).startswith(f"INVALID_ARGUMENT: step 2 ({op}): {cause}")
    assert rpc.call("ServerInfo") == before
    assert rpc.op("divide", a=N, b=1).tolist() == N.tolist()


def test_a_result_past_the_memory_limit_is_refused(rpc):
    assert rpc.error([step("fill", "+huge", shape=[2**50])]).startswith("RESOURCE_EXHAUSTED: fill")
