"""Times tensord, through op_timer, and its peers in the same way: the median of warm calls."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Result = TypeVar("Result")


@dataclass
class Timed:
    median_us: float
    scratch_bytes: int
    replayed_steps: int
    outputs: dict[str, Array]


@dataclass
class Row:
    cells: list[str]
    agrees: bool


def print_table(columns: Sequence[str], *groups: Iterable[Row]) -> bool:
    """Returns whether all the answers agreed."""
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    agrees = True
    for rows in groups:
        for row in rows:
            print(f"| {' | '.join(row.cells)} |", flush=True)
            agrees &= row.agrees
    return agrees


class Timer:
    def __init__(self, op_timer: Path, device: str, threads: int, seconds: float) -> None:
        self.device = device
        self.seconds = seconds
        self._process = subprocess.Popen(
            [op_timer, device, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self) -> None:
        self._process.communicate()

    def ours(self, op: str, attributes: str, inputs: Mapping[str, Array], outputs: str) -> Timed:
        """Runs one op on stored inputs. `attributes` and `outputs` are protobuf text."""
        operands = " ".join(f"{name} {{name: '{name}'}}" for name in inputs)
        step = f"steps {{op {{{op} {{{operands} {attributes}}}}} {outputs}}}"
        return self.job(inputs, [f"program {{{step}}}"])

    def job(
        self,
        inputs: Mapping[str, Array],
        programs: Sequence[str],
        setup: Sequence[str] = (),
        report: Sequence[str] = (),
        graphs: bool = True,
        replay: bool = True,
    ) -> Timed:
        """op_timer.cc describes the arguments."""
        assert self._process.stdin
        assert self._process.stdout
        with tempfile.TemporaryDirectory() as sources, tempfile.TemporaryDirectory() as results:
            paths = {name: f"{sources}/{name}.npy" for name in inputs}
            for name, array in inputs.items():
                np.save(paths[name], array)
            job = {
                "inputs": paths,
                "setup": setup,
                "programs": programs,
                "report": report,
                "graphs": graphs,
                "replay": replay,
                "seconds": self.seconds,
                "output_folder": results,
            }
            print(json.dumps(job), file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
            if not line:
                raise SystemExit("op_timer failed; its message is above")
            answer = json.loads(line)
            saved = {path.stem: np.load(path) for path in Path(results).iterdir()}
        return Timed(answer["median_us"], answer["scratch_bytes"], answer["replayed_steps"], saved)

    def peer(self, call: Callable[[], Result]) -> tuple[float, Result]:
        """The median microseconds until the device is idle, and the last result."""
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        result = call()
        wait()
        times: list[float] = []
        while len(times) < 3 or sum(times) < self.seconds:
            start = time.perf_counter()
            result = call()
            wait()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e6, result
