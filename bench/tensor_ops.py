"""The tensor ops beside PyTorch.

The inputs are too large to pass through files, so each side makes them on its device, by tiling one
random vector. The answers are compared at a sample of places.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from program_text import request, step
from timing import Array, Row, Timer

COLUMNS = ["Work", "tensord", "PyTorch", "Of a copy's bandwidth", "Answers"]

# Prime, so that no row of an input repeats another.
PERIOD = 1_000_003
SAMPLES = 4096
TYPES = {"f32": torch.float32, "f16": torch.float16, "u8": torch.uint8, "i64": torch.int64}


@dataclass
class Input:
    shape: Sequence[int]
    dtype: str = "f32"
    scale: float = 1
    offset: float = 0


@dataclass
class Case:
    title: str
    op: str
    attributes: str
    inputs: Mapping[str, Input]  # By the names of the op's fields, with a digit for a list.
    peer: Callable[..., Any]
    numbers: str = ""
    outputs: int = 1
    tolerance: float = 1e-5
    traffic: float = 0  # In GiB, for the ops that memory limits.


class Inputs:
    def __init__(self, device: str) -> None:
        self.base = np.random.default_rng(0).standard_normal(PERIOD, np.float32)
        self._on_device = torch.from_numpy(self.base).to(device)

    def steps(self, name: str, spec: Input, shift: int) -> list[str]:
        count = math.prod(spec.shape)
        return [
            step("multiply", f"a=base b={spec.scale} accumulate={spec.offset}", "", "v", ""),
            step("cast", "input=v", f"dtype: D_TYPE_{spec.dtype.upper()}", "v", ""),
            step("tile", "input=v", f"repeats: {count // PERIOD + 2}", "v", ""),
            step("slice", "input=v", f"start: {shift} length: {count}", "v", ""),
            step("reshape", "input=v", f"shape: {list(spec.shape)}", name),
        ]

    def tensor(self, spec: Input, shift: int) -> Any:
        count, values = math.prod(spec.shape), self._on_device * spec.scale + spec.offset
        if spec.dtype in ("u8", "i64"):
            values = values.round().clamp(*((0, 255) if spec.dtype == "u8" else (None, 2**62)))
        tiled = values.to(TYPES[spec.dtype]).repeat(count // PERIOD + 2)
        return tiled[shift : shift + count].reshape(spec.shape).clone()


def close(ours: Array, theirs: Array, tolerance: float) -> bool:
    typical = float(np.abs(theirs[np.isfinite(theirs)]).mean()) if theirs.dtype.kind == "f" else 0
    return np.allclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)


def run_case(timer: Timer, inputs: Inputs, case: Case) -> tuple[float, float, bool]:
    tensors = [inputs.tensor(spec, 999 * i) for i, spec in enumerate(case.inputs.values())]
    peer_us, result = timer.peer(lambda: case.peer(*tensors))
    expected = list(result) if isinstance(result, tuple) else [result]
    places = np.random.default_rng(1).integers(0, expected[0].numel(), SAMPLES)

    setup = [
        request(inputs.steps(name, spec, 999 * i))
        for i, (name, spec) in enumerate(case.inputs.items())
    ]
    operands = " ".join(f"{name.rstrip('12')}={name}" for name in case.inputs)
    names = [f"out{i}" for i in range(case.outputs)]
    timed_step = step(case.op, f"{operands} {case.numbers}", case.attributes, " ".join(names))
    report = []
    for name in names:
        report.append(step("reshape", f"input={name}", "shape: -1", "flat", ""))
        report.append(step("gather", "input=flat indices=places", "", name, "fetch"))
    timed = timer.job(
        {"base": inputs.base, "places": places}, [request([timed_step])], setup, [request(report)]
    )
    agrees = True
    for name, whole in zip(names, expected, strict=True):
        ours = timed.outputs[name].astype(np.float64)
        theirs = whole.flatten()[torch.from_numpy(places)].double().cpu().numpy()
        if case.op == "random":
            agrees &= (
                abs(ours.mean() - theirs.mean()) < 0.1 and abs(ours.std() / theirs.std() - 1) < 0.1
            )
        elif case.op == "top_k" and name == "out1":  # PyTorch orders ties as it likes.
            agrees &= np.mean(ours == theirs) > 0.99
        else:
            agrees &= close(ours, theirs, case.tolerance if whole.dtype != torch.int64 else 0)
    return timed.median_us, peer_us, agrees


def rows(timer: Timer, cases: Sequence[Case]) -> Iterator[Row]:
    """The first case with traffic is the copy that the others are held against."""
    inputs = Inputs(timer.device)
    copy_rate = 0.0
    for case in cases:
        ours, peer, agrees = run_case(timer, inputs, case)
        copy_rate = copy_rate or case.traffic / min(ours, peer)
        share = f"{case.traffic / ours / copy_rate:.0%}" if case.traffic else ""
        yield Row(
            [case.title, f"{ours:,.0f}", f"{peer:,.0f}", share, "agree" if agrees else "DIFFER"],
            agrees,
        )
