"""The work that tensor_ops.py times."""

from collections.abc import Callable
from typing import Any

import torch
from tensor_ops import Case, Input

HEAD = {"input": Input([256, 84, 8400])}
ROWS = {"input": Input([32, 672_000])}
GIB = Input([16_384, 16_384])
ONE = {"input": GIB}
POSITIVE = {"input": Input(GIB.shape, offset=8)}
TWO = {"a": GIB, "b": GIB}


def transform(images: Any, matrix: Any, offset: Any) -> Any:
    red, green, blue = (images[..., i, None] * matrix[:, i] for i in range(3))
    return (red + green + blue + offset).round().clamp(0, 255).to(torch.uint8)


def top_k(k: int) -> Callable[[Any], Any]:
    return lambda x: tuple(x.topk(k))


def matmul(dtype: str, tolerance: float) -> Case:
    square = Input([4096, 4096], dtype)
    return Case(
        f"matmul {dtype}, 4096^3",
        "matmul",
        "",
        {"a": square, "b": square},
        torch.matmul,
        tolerance=tolerance,
    )


def targets(device: str) -> list[Case]:
    pixels = {
        "images": Input([32, 1080, 1920, 3], "u8", 60, 128),
        "matrix": Input([3, 3], scale=0.4),
        "offset": Input([3], scale=30),
    }
    return [
        Case(
            "transpose of the last two axes, [256, 84, 8400]",
            "transpose",
            "perm: [0, 2, 1]",
            HEAD,
            lambda x: x.mT.contiguous(),
        ),
        Case(
            "max with index over axis 1, the same tensor",
            "argmax",
            "axis: 1",
            HEAD,
            lambda x: tuple(x.max(1))[::-1],
            outputs=2,
        ),
        Case("top-k 300 of [32, 672000]", "top_k", "k: 300", ROWS, top_k(300), outputs=2),
        Case(
            "top-k 64 of 16,848", "top_k", "k: 64", {"input": Input([16_848])}, top_k(64), outputs=2
        ),
        Case("softmax over [32, 672000]", "softmax", "", ROWS, lambda x: x.softmax(-1)),
        Case(
            "stable sort with indices, 2^24",
            "sort",
            "",
            {"input": Input([2**24])},
            lambda x: tuple(x.sort(stable=True)),
            outputs=2,
        ),
        Case(
            "normal random fill, 2^28",
            "random",
            f"shape: {2**28} distribution: DISTRIBUTION_NORMAL",
            {},
            lambda: torch.randn(2**28, device=device),
        ),
        Case(
            "3x3 linear transform of 32 1080p u8 images", "linear_transform", "", pixels, transform
        ),
        matmul("f32", 1e-4),
        matmul("f16", 4e-3),
    ]


def bandwidth(device: str) -> list[Case]:
    """On 1 GiB of f32, unless the title has another type."""

    def unary(op: str, inputs: dict[str, Input] = ONE) -> Case:
        return Case(op, op, "", inputs, getattr(torch, op), traffic=2)

    def reduction(
        title: str, op: str, attributes: str, peer: Callable[[Any], Any], shape: Any = GIB.shape
    ) -> Case:
        return Case(title, op, attributes, {"input": Input(shape)}, peer, tolerance=1e-3, traffic=1)

    halves, half = Input([32_768, 16_384], "f16"), Input([16_384, 8192])
    # Most rows are picked at most once, so that the cache serves few.
    table, picks = Input([2**22, 256]), Input([2**20], "i64", 4e5, 2**21)
    return [
        Case("copy", "copy", "", ONE, torch.clone, traffic=2),
        Case(
            "fill",
            "fill",
            f"shape: {2**28} value {{number: 2}}",
            {},
            lambda: torch.full([2**28], 2.0, device=device),
            traffic=1,
        ),
        Case("add", "add", "", TWO, torch.add, traffic=3),
        Case("add, f16", "add", "", {"a": halves, "b": halves}, torch.add, traffic=3),
        Case(
            "add, u8",
            "add",
            "",
            dict.fromkeys("ab", Input([2**30], "u8", 60, 128)),
            torch.add,
            traffic=3,
        ),
        Case("add a row", "add", "", {"a": GIB, "b": Input([16_384])}, torch.add, traffic=2),
        Case(
            "multiply by a column",
            "multiply",
            "",
            {"a": GIB, "b": Input([16_384, 1])},
            torch.mul,
            traffic=2,
        ),
        Case(
            "subtract a mean from rows of 4",
            "subtract",
            "",
            {"a": Input([2**26, 4]), "b": Input([4])},
            torch.sub,
            traffic=2,
        ),
        Case("divide", "divide", "", TWO, torch.div, traffic=3),
        Case(
            "pow 1.5",
            "pow",
            "",
            {"base": POSITIVE["input"]},
            lambda x: x**1.5,
            "exponent=1.5",
            traffic=2,
        ),
        *map(unary, ["relu", "exp", "sigmoid", "erf", "sin"]),
        *(unary(op, POSITIVE) for op in ["log", "rsqrt"]),
        Case("clip", "clip", "", ONE, lambda x: x.clamp(-1, 1), "min=-1 max=1", traffic=2),
        Case("less", "less", "", TWO, torch.lt, traffic=2.25),
        Case("cast to f16", "cast", "dtype: D_TYPE_F16", ONE, lambda x: x.half(), traffic=1.5),
        Case(
            "cast from u8",
            "cast",
            "dtype: D_TYPE_F32",
            {"input": Input(GIB.shape, "u8", 60, 128)},
            lambda x: x.float(),
            traffic=1.25,
        ),
        Case(
            "softmax",
            "softmax",
            "",
            {"input": Input([2**18, 1024])},
            lambda x: x.softmax(-1),
            traffic=2,
        ),
        Case(
            "normalize",
            "normalize",
            "",
            {"input": Input([2**19, 512])},
            torch.nn.functional.normalize,
            traffic=2,
        ),
        Case("transpose", "transpose", "", ONE, lambda x: x.T.contiguous(), traffic=2),
        Case(
            "NCHW to NHWC, 3 channels",
            "transpose",
            "perm: [0, 2, 3, 1]",
            {"input": Input([85, 3, 1024, 1024])},
            lambda x: x.permute(0, 2, 3, 1).contiguous(),
            traffic=2 * 255 / 256,
        ),
        Case(
            "slice, unaligned",
            "slice",
            "axis: 1 start: 1",
            ONE,
            lambda x: x[:, 1:].contiguous(),
            traffic=2,
        ),
        Case(
            "concat",
            "concat",
            "axis: 1",
            {"inputs1": half, "inputs2": half},
            lambda *parts: torch.cat(parts, 1),
            traffic=2,
        ),
        Case(
            "tile",
            "tile",
            "repeats: [1024, 1]",
            {"input": Input([16, 16_384])},
            lambda x: x.repeat(1024, 1),
            traffic=1,
        ),
        Case(
            "gather of 1 KiB rows",
            "gather",
            "",
            {"input": table, "indices": picks},
            lambda x, rows: x.index_select(0, rows),
            traffic=2,
        ),
        Case(
            "gather along the last axis",
            "gather",
            "axis: 1",
            {"input": Input([2**18, 1024]), "indices": Input([1024], "i64", 100, 512)},
            lambda x, columns: x.index_select(1, columns),
            traffic=2,
        ),
        Case(
            "softmax along a middle axis",
            "softmax",
            "axis: 1",
            {"input": Input([256, 128, 8192])},
            lambda x: x.softmax(1),
            traffic=2,
        ),
        Case(
            "sum of rows of 4",
            "sum",
            "axes: 1",
            {"input": Input([2**26, 4])},
            lambda x: x.sum(1),
            traffic=1.25,
        ),
        reduction("sum of rows of 85", "sum", "axes: 1", lambda x: x.sum(1), [2**28 // 85, 85]),
        reduction("sum", "sum", "", lambda x: x.sum()),
        reduction("sum of each row", "sum", "axes: 1", lambda x: x.sum(1)),
        reduction("sum of each column", "sum", "axes: 0", lambda x: x.sum(0)),
        reduction(
            "l2_norm of rows of 512", "l2_norm", "axes: 1", lambda x: x.norm(dim=1), [2**19, 512]
        ),
        reduction("max", "max", "", lambda x: x.max()),
        reduction("argmax of each row", "argmax", "axis: 1", lambda x: x.argmax(1)),
        reduction("all_finite", "all_finite", "", lambda x: x.isfinite().all()),
    ]
