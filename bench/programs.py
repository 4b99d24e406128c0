"""Quantised products beside cuBLAS on f16 weights, and a program with and without graphs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import heads
import numpy as np
import torch
from program_text import request, step
from tensor_ops import Input, Inputs, close
from timing import Array, Row, Timer

QUANTIZED_COLUMNS = ["Weights", "tensord", "PyTorch on f16", "Against the faster on f16", "Answers"]
GRAPH_COLUMNS = [
    "Work",
    "No graphs",
    "A graph for each op",
    "And replay",
    "Steps replayed",
    "Answers",
]

WEIGHTS = Input([14_336, 4096], "f16", 0.02)
ROW = Input([1, 4096], "f16")
COPIES = 8  # Used in turn, so that none is still in the cache.
FORMATS = {
    "f16": "",
    "q4_0": "",
    "q4_k": "",
    "i4": "group_size: 128",
    "q6_k": "",
    "q8_0": "",
    "i8": "granularity: GRANULARITY_CHANNEL",
}


def quantized_rows(timer: Timer) -> Iterator[Row]:
    inputs = Inputs(timer.device)
    row = inputs.tensor(ROW, 999)
    turns = itertools.cycle([inputs.tensor(WEIGHTS, 0) for _ in range(COPIES)])
    f16_us = 0.0
    for name, options in FORMATS.items():
        peer_us, _ = timer.peer(lambda: torch.nn.functional.linear(row, next(turns)))
        setup = [*inputs.steps("plain", WEIGHTS, 0), *inputs.steps("row", ROW, 999)]
        programs = []
        for i in range(COPIES):
            op, made = (
                ("cast" if name == "f16" else "quantize"),
                f"w{i} s{i}" if options else f"w{i}",
            )
            setup.append(step(op, "input=plain", f"dtype: D_TYPE_{name.upper()} {options}", made))
            scales = f"scales=s{i}" if options else ""
            programs.append(
                request([step("matmul", f"a=row b=w{i} {scales}", "transpose_b: true", "y")])
            )
        restore = "cast" if name == "f16" else "dequantize"
        report = [
            step(
                restore, f"input=w0 {'scales=s0' if options else ''}", "dtype: D_TYPE_F32", "w", ""
            ),
            step("slice", "input=w", "step: 101", "some", "fetch"),
            step("slice", "input=y", "axis: 1 step: 101", "y", "fetch"),
        ]
        timed = timer.job({"base": inputs.base}, programs, [request(setup)], [request(report)])
        f16_us = f16_us or timed.median_us
        expected = row.double().cpu().numpy() @ timed.outputs["some"].T
        agrees = close(timed.outputs["y"], expected, 2e-3)
        cells = [
            name,
            f"{timed.median_us:.1f}",
            f"{peer_us:.1f}",
            f"{min(peer_us, f16_us) / timed.median_us:.2f}x",
        ]
        yield Row([*cells, "agree" if agrees else "DIFFER"], agrees)


def graph_rows(timer: Timer, head: Array, anchors: Array) -> Iterator[Row]:
    random = np.random.default_rng(0)
    search = {
        name: random.standard_normal((rows, 128), np.float32)
        for name, rows in [("gallery", 10_000), ("queries", 1)]
    }
    op = "op {detect {head: HEAD_YOLOV8 predictions {name: 'head'}}}"
    detect = f"steps {{{op} {heads.OUTPUTS}}}"
    examples = Path(__file__).parents[1] / "examples" / "programs"
    for name, inputs in [
        ("yolov8", {"head": heads.generated_yolo(0)}),
        ("squeezedet", {"head": head, "anchors": anchors}),
        ("nearest_neighbours", search),
    ]:
        text = detect if name == "yolov8" else (examples / f"{name}.txtpb").read_text()
        given = " ".join(
            f"inputs {{key: '{key}' value {{name: '{key}'}}}}" for key in inputs if key != "gallery"
        )
        plain, *others = timed = [
            timer.job(inputs, [f"program {{{text}}} {given}"], graphs=graphs, replay=replay)
            for graphs, replay in ((False, False), (True, False), (True, True))
        ]
        agrees = all(
            np.array_equal(plain.outputs[key], out)
            for one in others
            for key, out in one.outputs.items()
        )
        cells = [name, *(f"{one.median_us:.0f}" for one in timed), str(timed[-1].replayed_steps)]
        yield Row([*cells, "agree" if agrees else "DIFFER"], agrees)
