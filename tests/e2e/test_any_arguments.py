"""Whatever its arguments, an op gives a result or refuses them, within its memory."""

import math
import random

import grpc
import numpy as np
import pytest
from cases import sample
from detection_arguments import any_detection_op
from rpc import F32, I64, PLAIN, POOL, Packed, Rpc, message, set_operand
from support import Server

# The two that are left out need a photo's file or a model.
FIELDS = [
    kind
    for kind in POOL.FindMessageTypeByName("tensord.v1.Op").fields
    if kind.name not in ("decode_image", "run_model")
]
U8 = np.dtype(np.uint8)
LIMIT = 64 << 20
SMALL = [-1, 0, 0, 1, 1, 2, 3]
EXTREME = [-2, 32, 2**45, 2**63 - 1, -(2**63)]
REALS = [0.0, 0.5, 1.0, -1.5, 2.0, 1e300, -1e-300, math.inf, math.nan]


def any_operand(choose, dtype, sizes):
    kind = choose.random()
    if kind < 0.15:
        return choose.choice(SMALL + EXTREME + REALS)
    if kind < 0.2:
        return Packed("q8_0", (3, 32), choose.randbytes(102))
    shape = tuple(choose.choice(sizes) for _ in range(choose.randrange(4)))
    if kind < 0.25:
        return sample(dtype, (0,)).reshape(*choose.sample([0, 2**45, 3], 3))
    if kind < 0.35:
        return sample(I64, shape) % 3
    return sample(dtype, shape, special=choose.random() < 0.5)


def any_value(choose, field):
    if field.enum_type:
        return choose.randrange(len(field.enum_type.values) + 1)
    if field.type == field.TYPE_BOOL:
        return choose.random() < 0.5
    if field.type == field.TYPE_DOUBLE or (field.message_type and choose.random() < 0.5):
        return choose.choice(REALS)
    value = choose.choice(SMALL if choose.random() < 0.85 else EXTREME)
    if field.type == field.TYPE_INT32:
        return max(min(value, 2**31 - 1), -(2**31)) if field.name != "channels" else value % 7
    return abs(value) if field.type == field.TYPE_UINT64 else value


def fill(choose, op):
    dtype = choose.choice([F32] * 8 + PLAIN)
    sizes = choose.choices([0, 1, 2, 3, 32], k=choose.choice([1, 2]))
    left_out = choose.choice([0.4, 0.7, 0.9])
    for field in op.DESCRIPTOR.fields:
        is_operand = field.message_type and field.message_type.name == "Operand"
        if choose.random() < (left_out if field.containing_oneof or not is_operand else 0.02):
            continue
        held = getattr(op, field.name)
        repeated = hasattr(held, "extend")
        for _ in range(choose.choice([1, 1, 1, 1, 2, 2, 3, 4]) if repeated else 1):
            value = any_operand(choose, dtype, sizes) if is_operand else any_value(choose, field)
            if field.message_type:
                set_operand(held.add() if repeated else held, value)
            elif repeated:
                held.append(value)
            else:
                setattr(op, field.name, value)


def fill_resize(choose, op):
    for _ in range(choose.choice([1, 1, 2])):
        sides = choose.choices([1, 2, 3, 70], k=choose.choice([2, 2, 3]))
        image = sample(U8, (*sides, 3)) % 100  # The poison is 123.
        set_operand(
            op.images.add(), image if choose.random() < 0.9 else any_operand(choose, U8, [3])
        )
    op.size.width, op.size.height = choose.choices([-1, 1, 1, 2, 3, 50, 50, 65536, 2**31 - 1], k=2)
    for field in op.DESCRIPTOR.fields:
        if field.message_type or choose.random() < (
            0.3 if field.enum_type and field.name != "dtype" else 0.85
        ):
            continue
        if hasattr(held := getattr(op, field.name), "extend"):
            held.extend(any_value(choose, field) for _ in range(choose.choice([1, 3, 4])))
        else:
            setattr(op, field.name, any_value(choose, field))


def any_step(choose, kind):
    step = message("Step", f"op {{{kind.name} {{}}}} outputs {{name: 'out' fetch: true}}")
    if kind.message_type.file.name.endswith("tensor_ops.proto"):
        fill(choose, getattr(step.op, kind.name))
    elif kind.name == "resize_images":
        fill_resize(choose, step.op.resize_images)
    else:
        getattr(step.op, kind.name).CopyFrom(any_detection_op(choose, kind.name))
    return step


@pytest.fixture(scope="module")
def capped(device, tmp_path_factory):
    """A server that poisons and guards its memory, and has little of it."""
    flags = ["--device", device, "--memory-limit", LIMIT]
    with Server(tmp_path_factory.mktemp("capped"), *flags, program="guarded_server") as running:
        yield running


@pytest.mark.parametrize("kind", list(FIELDS), ids=lambda kind: kind.name)
def test_any_arguments(capped, device, kind):
    choose = random.Random(kind.name)
    results = 0
    with Rpc(capped) as rpc:
        peak = capped.peak_resident_bytes()
        for _ in range(1500 if kind.name == "detect" else 300):
            step = any_step(choose, kind)
            try:
                data = rpc.send([step], {}).fetched[0].tensor.data
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), step
                continue
            assert b"\x7b" * 8 not in data, step  # The server's poison.
            results += 1
        assert results > 0
        assert rpc.call("ServerInfo").memory_used_bytes == 0
    # Tensors, their poison and the answer. On a GPU, the libraries load their code as they go.
    assert device == "cuda" or capped.peak_resident_bytes() - peak < 3 * LIMIT
