"""Work that is too long for one step is done in several, with the same result."""

import numpy as np
import pytest
from cases import RANDOM, sample
from rpc import F32, F64, I16, U8, message, set_operand, step


@pytest.mark.parametrize(("dtype", "length"), [(I16, 5_000_000), (F64, 2_500_000)], ids=str)
def test_a_long_row_sorts_stably(check, dtype, length):
    values = sample(dtype, (length,))
    order = np.argsort(values, kind="stable")
    check("sort", [values[order], order], input=values)
    check("top_k", [values[order[:9]], order[:9]], input=values, k=9, smallest=True)


def test_the_best_of_millions_of_boxes(rpc):
    scores = RANDOM.random(4_500_000, np.float32)
    order = np.argsort(-scores, kind="stable")
    for cap in (5, 400_000):
        program = [
            step("fill", "boxes", shape=[len(scores), 4], dtype=np.dtype("f2")),
            step("nms", ">kept", boxes="boxes", scores=scores, suppression="none"),
        ]
        program[1].op.nms.max_detections.value = cap
        assert np.array_equal(rpc.run(program)["kept"][0], order[:cap])


@pytest.mark.parametrize("rows", [1, 40, 520])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_deep_product(check, rows, transposed):
    # Small integers, so that every order of adding gives the same sum.
    depth = 300_000 if rows < 100 else 2500
    a, b, c = (
        RANDOM.integers(-2, 3, shape).astype(F32)
        for shape in ((rows, depth), (depth, rows + 2), (rows, rows + 2))
    )
    operands = {"a": a.T.copy(), "b": b.T.copy()} if transposed else {"a": a, "b": b}
    flags = {"transpose_a": transposed, "transpose_b": transposed}
    check("matmul", 2 * a @ b + 3 * c, accumulate=c, alpha=2, beta=3, **operands, **flags)


def test_pixels_of_many_channels(check, device):
    pixels, channels = (40_000, 1030) if device == "cuda" else (20, 1030)
    image = RANDOM.integers(0, 3, (pixels, channels), U8)
    matrix = RANDOM.integers(-2, 3, (300, channels)).astype(F32)
    expected = image.astype(F32) @ matrix.T + 1
    check("linear_transform", expected, images=image, matrix=matrix, offset=1, dtype=F32)


def test_all_close_reaches_the_last_pair(check, device):
    side = 1 << (18 if device == "cuda" else 11)
    column, row = np.zeros((side, 1), F32), np.zeros(side, F32)
    check("all_close", np.True_, a=column, b=row, atol=1.5)
    column[-1], row[-1] = 1, -1
    check("all_close", np.False_, a=column, b=row, atol=1.5)


def test_many_large_masks_equal_the_first(rpc, device):
    images = 40 if device == "cuda" else 2
    head = np.float32([320, 320, 200, 100, 0.9, *RANDOM.normal(size=32)]).reshape(1, 37, 1)
    request = message(
        "DetectRequest", "op {head: HEAD_YOLO_SEG mask_size {width: 4096 height: 2048}}"
    )
    set_operand(request.op.predictions, head.repeat(images, 0))
    set_operand(request.op.protos, sample(F32, (1, 32, 8, 8)).repeat(images, 0))
    masks = [image.masks.bits for image in rpc.call("Detect", request).images]
    assert any(masks[0])
    assert masks == [masks[0]] * images
