"""Draws what a GPU does while it serves a model under load, and prints each stage's share.

The hardware JPEG decoder is a separate unit that the trace cannot see.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from serving import BINARIES, start
from timing import Array, Row, print_table

# A kernel or a copy belongs to the first stage whose pattern its name has.
STAGES = {
    "Uploads": "^upload",
    "JPEG check": "WalkScan",
    "nvJPEG's kernels": "nvjpeg",
    "Resizing": "tensord.*Resize",
    "Detection": "tensord",
    "Other copies": "^copy",
    "Model": "",
}
ANY_KERNEL = "Any kernel"
MEASURED_MS = 1000
DRAWN_MS = 40


def merged(spans: Array) -> Array:
    """The union of [start, end] rows, as rows that do not overlap."""
    spans = spans[np.argsort(spans[:, 0])]
    reach = np.maximum.accumulate(spans[:, 1])
    opens = spans[:, 0] > np.append(-np.inf, reach)[:-1]
    return np.column_stack([spans[opens, 0], reach[np.roll(opens, -1)]])


def busy_spans(trace: Path) -> dict[str, Array]:
    """For each stage, in milliseconds, from a period that ends shortly before the load does."""
    lines = [line.split(maxsplit=2) for line in trace.read_text().splitlines()]
    nanoseconds = np.array([line[:2] for line in lines], np.int64)
    spans = ((nanoseconds - nanoseconds.max()) / 1e6 + 200 + MEASURED_MS).clip(0, MEASURED_MS)
    stage_of = {
        name: next(stage for stage, pattern in STAGES.items() if re.search(pattern, name))
        for name in {line[2] for line in lines}
    }
    stages = np.array([stage_of[line[2]] for line in lines])
    busy = {stage: merged(spans[stages == stage]) for stage in STAGES}
    return busy | {ANY_KERNEL: merged(spans[~np.isin(stages, ["Uploads", "Other copies"])])}


def draw(busy: dict[str, Array], title: str, picture: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    axes = figure.subplots()
    for row, spans in enumerate(busy.values()):
        bars = [(begin, end - begin) for begin, end in spans if begin < DRAWN_MS]
        axes.broken_barh(bars, (row - 0.4, 0.8), color=f"C{row}", linewidth=0)
    axes.set(title=title, xlabel="Milliseconds", xlim=(0, DRAWN_MS))
    axes.set_yticks(range(len(busy)), list(busy))
    axes.invert_yaxis()
    figure.savefig(picture, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run timeline", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("picture", type=Path, metavar="OUT.png")
    parser.add_argument("--callers", type=int, default=256)
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile() as trace:
        os.environ["TENSORD_GPU_TRACE"] = trace.name
        os.environ["CUDA_INJECTION64_PATH"] = str(BINARIES / "libgpu_trace.so")
        with start(options.model, "--device=cuda") as server:
            run = server.bench(
                3, "detect", options.photo, "--model=m", "--concurrency", options.callers
            )
        busy = busy_spans(Path(trace.name))
    title = f"{options.photo.name}: {run['requests_per_second']:,.0f} photos a second"
    print(title)
    shares = {stage: np.diff(spans).sum() / MEASURED_MS for stage, spans in busy.items()}
    rows = (Row([stage, f"{share:.0%}"], True) for stage, share in shares.items())
    print_table(["Stage", "Share of the time"], rows)
    draw(busy, title, options.picture)


if __name__ == "__main__":
    main()
