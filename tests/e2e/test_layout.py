import itertools

import numpy as np
import pytest
from cases import RANDOM, SHAPES, sample
from rpc import BOOL, F16, F32, F64, I8, I32, I64, INTEGERS, U8

EVERY_WIDTH = pytest.mark.parametrize("dtype", [U8, F16, F32, I64], ids=str)


def random_shape(longest=9):
    return tuple(int(n) for n in RANDOM.integers(1, longest, RANDOM.integers(1, 5)))


def random_cuts(shape):
    """The fields of a slice, and the same as an index."""
    axes = RANDOM.permutation(len(shape))[: RANDOM.integers(1, len(shape) + 1)].tolist()
    fields = {"axis": axes, "start": [], "length": [], "step": []}
    places = [np.arange(size) for size in shape]
    for axis in axes:
        start, step = (
            int(RANDOM.integers(-shape[axis], shape[axis])),
            int(RANDOM.choice([1, 1, 2, -1, -3])),
        )
        reachable = places[axis][start::step]
        places[axis] = reachable[: RANDOM.integers(0, len(reachable)) + 1]
        for name, value in [("start", start), ("length", len(places[axis])), ("step", step)]:
            fields[name].append(value)
    return fields, np.ix_(*places)


@EVERY_WIDTH
def test_copy_reshape_and_reversed_axes(check, dtype):
    for shape in SHAPES:
        x = sample(dtype, shape, special=True)
        check("copy", x, input=x)
        check("reshape", x.reshape(1, -1), input=x, shape=[1, -1])
        check("transpose", x.T, input=x)
    check("reshape", x.flat[0], input=x.ravel()[:1])


@EVERY_WIDTH
def test_transpose(check, dtype):
    for shape in [
        (2, 84, 301),
        (3, 129, 257),
        (5000, 3, 2),
        (70, 65, 4),
        (2, 3, 40, 50),
        (9, 8, 33, 16),
    ]:
        x = sample(dtype, shape)
        for perm in itertools.permutations(range(len(shape))):
            check("transpose", x.transpose(perm), input=x, perm=perm)
    check("transpose", x.swapaxes(2, 3), input=x, perm=[0, 1, -1, -2])


@EVERY_WIDTH
def test_slice_and_update_slice(check, dtype):
    for shape in [*(random_shape() for _ in range(40)), (3, 5000), (5000, 3), (64, 64, 16)]:
        x = sample(dtype, shape)
        fields, index = random_cuts(shape)
        check("slice", x[index], input=x, **fields)
        values, expected = sample(dtype, x[index].shape), x.copy()
        expected[index] = values
        check("update_slice", expected, input=x, values=values, **fields)
        expected[index] = 2 * values + 4 * x[index]
        check("update_slice", expected, input=x, values=values, alpha=2, beta=4, **fields)


def test_slice_defaults(check):
    x = sample(I32, (6, 7))
    check("slice", x[2:], input=x, start=2)
    check("slice", x[:, :3], input=x, axis=-1, length=3)
    check("slice", x[::-1, ::2], input=x, step=[-1, 2])
    check("slice", x[6:], input=x, start=6)
    check("slice", x[:0, ::-1], input=x[:0], step=[-1, -1])
    check("slice", x[:1, -1:], input=x, step=[2**63 - 1, -(2**63)])


def test_update_slice_defaults(check):
    x = sample(I32, (6, 7))

    def updated(index, values):
        copy = x.copy()
        copy[index] = values
        return copy

    block = sample(I32, (2, 3))
    check("update_slice", updated(np.s_[1:3, 2:5], block), input=x, values=block, start=[1, 2])
    check("update_slice", updated(np.s_[4:], 9), input=x, values=9, start=4)
    check("update_slice", updated((2, -1), 9), input=x, values=9, index=[2, -1])
    check("update_slice", updated((2, 3), x[2, 3] + 9), input=x, values=9, index=[2, 3], beta=1)
    column = sample(I32, (6,))
    check("update_slice", updated(np.s_[:, 4], column), input=x, values=column, axis=1, index=4)
    check("update_slice", np.float32([1]), input=np.float32([np.nan]), values=0.5, alpha=2)


@EVERY_WIDTH
def test_concat_split_and_tile(check, dtype):
    for shape in [*(random_shape() for _ in range(20)), (3, 5000), (5000, 3), (4, 0)]:
        x = sample(dtype, shape)
        axis = int(RANDOM.integers(-len(shape), len(shape)))
        parts = np.split(x, np.sort(RANDOM.integers(0, shape[axis] + 1, 2)), axis)
        check("concat", x, inputs=parts, axis=axis)
        sizes = [part.shape[axis] for part in parts]
        check("split", parts, input=x, axis=axis, sizes=sizes)
        check("split", parts, input=x, axis=axis, sizes=[sizes[0], -1, sizes[2]])
        repeats = random_shape(4)
        check("tile", np.tile(x, repeats), input=x, repeats=repeats)
    x = sample(dtype, (2,) * 8)
    check("tile", np.tile(x, (2,) * 8), input=x, repeats=(2,) * 8)
    check("tile", np.tile(x, (0, 3)), input=x, repeats=(0, 3))


@EVERY_WIDTH
def test_gather(check, dtype):
    for shape in [*(random_shape() for _ in range(20)), (100, 64), (3, 100, 5), (5000, 100)]:
        x = sample(dtype, shape)
        axis = int(RANDOM.integers(-len(shape), len(shape)))
        for index_shape in [(), (0,), (3, 11)]:
            indices = np.asarray(RANDOM.integers(-shape[axis], shape[axis], index_shape))
            check("gather", np.take(x, indices, axis), input=x, indices=indices, axis=axis)
    for index_type in INTEGERS:
        check("gather", x[[99, 0, 99]], input=x, indices=np.array([99, 0, 99], index_type))
    check("gather", x[-2], input=x, indices=-2)


@pytest.mark.parametrize("dtype", [BOOL, I8, F16, F32, F64], ids=str)
def test_diagonals(check, dtype):
    for shape in [(1, 1), (0, 3), (5, 5), (3, 70), (2, 70, 3), (2, 3, 40, 41)]:
        x = sample(dtype, shape)
        for offset in [0, 1, -2, 100]:
            check("diagonal", np.diagonal(x, offset, -2, -1), input=x, offset=offset)
            check("diagonal", np.diagonal(x, offset, -1, 0), input=x, offset=offset, axes=[-1, 0])
        on = np.eye(*shape[-2:], dtype=bool)
        for values in [sample(dtype, (min(shape[-2:]),)), sample(dtype, x[..., on].shape), 1]:
            expected = x.copy()
            expected[..., on] = values
            check("set_diagonal", expected, input=x, values=values)
        for values in [0, sample(dtype, shape[-1:])]:
            check("set_off_diagonal", np.where(on, x, values).astype(dtype), input=x, values=values)
