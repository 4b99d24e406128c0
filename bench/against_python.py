"""Serves the same photo with tensord and with a Python service, at rising arrival rates.

The Python service is photo_service.py. It is tried with several numbers of worker processes. The
floor is the model alone in ONNX Runtime, with its input already on the device. On a GPU, both need
the package onnxruntime-gpu in place of onnxruntime.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yolo_peer
from services import Run, Service, median_of, serving
from timing import Row, print_table

BUILD = Path(__file__).parents[1] / "build"
CORES = len(os.sched_getaffinity(0))
COLUMNS = ["Service", "p50 in ms, 1 caller", "Most photos/s", "Wrong answers"]
MAX_BATCH = {"cpu": 1, "cuda": 32}  # On the CPU, a batch is no faster than single photos.
CALLERS = {"cpu": 8 * CORES, "cuda": 128}
TENSORDS_SETTINGS = {
    "cpu": {},
    "cuda": {"prefer_nhwc": "1", "fuse_conv_bias": "1", "enable_cuda_graph": "1"},
}


def warm_model(options: argparse.Namespace, threads: int, size: int) -> Callable[[], object]:
    """Returns a call that runs one batch, with the settings that tensord gives the runtime."""
    settings = TENSORDS_SETTINGS[options.device]
    session = yolo_peer.open_session(options.model, options.device, threads, size, **settings)
    binding = session.io_binding()
    binding.bind_cpu_input("images", np.zeros((size, 3, *[yolo_peer.SIDE] * 2), np.float32))
    binding.bind_output(session.get_outputs()[0].name, options.device)
    run = partial(session.run_with_iobinding, binding)
    for _ in range(3):
        run()
    return run


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Floors:
    """The most photos a second come from a session for each core, or from one on the GPU."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._seconds = partial(median_seconds, seconds=options.seconds / 2)
        self._size = MAX_BATCH[options.device]
        self._alone = warm_model(options, CORES, 1)
        sessions = CORES if options.device == "cpu" else 1
        self._busy = [warm_model(options, 1, self._size) for _ in range(sessions)]

    def measure(self) -> dict[str, float]:
        with ThreadPoolExecutor(len(self._busy)) as pool:
            rate = sum(self._size / seconds for seconds in pool.map(self._seconds, self._busy))
        return {"latency_us": 1e6 * self._seconds(self._alone), "rate": rate}


def boxes_of(server: Service, photo: Path) -> Any:
    (image,) = server.ask("detect", photo, "--model=m")["images"]
    return np.reshape([found["box"] for found in image["detections"] if found["score"] > 0.3], -1)


def commands(options: argparse.Namespace) -> Iterator[tuple[str, list[object]]]:
    device = f"--device={options.device}"
    ours = ["--listen=127.0.0.1:0", device, f"--model=m={options.model}"]
    tensord = BUILD / "bin" / "tensord"
    yield "tensord", [tensord, *ours]
    if options.device == "cpu" and CORES > 1:
        yield f"tensord, instances: {CORES}", [tensord, *ours, f"--model-instances={CORES}"]
    script = Path(__file__).with_name("photo_service.py")
    descriptors = BUILD / "proto" / "generated" / "descriptors.pb"
    peer = [script, descriptors, options.model, device, f"--max-batch={MAX_BATCH[options.device]}"]
    for workers in options.workers:
        yield f"Python, workers: {workers}", [sys.executable, *peer, f"--workers={workers}"]


def row_of(name: str, latency_us: float, rate: float, agrees: bool = True) -> Row:
    return Row(
        [name, f"{latency_us / 1e3:.1f}", f"{rate:,.1f}", "none" if agrees else "SOME"], agrees
    )


def announce(step: str) -> None:
    print(f"{time.strftime('%X')} {step}", file=sys.stderr)


def compare(options: argparse.Namespace, servers: dict[str, Service]) -> bool:
    work, callers = ["detect", options.photo, "--model=m"], CALLERS[options.device]
    loaded = [*work, "--concurrency", callers]
    for server in servers.values():
        server.bench(1, *loaded)
    announce("Loading the model for the floor")
    floors, bounds = Floors(options), []
    alone: dict[str, list[Run]] = {name: [] for name in servers}
    busy: dict[str, list[Run]] = {name: [] for name in servers}
    # A machine's speed drifts, so the services take turns.
    for turn in range(options.turns):
        announce(f"Turn {turn + 1} of {options.turns}")
        bounds.append(floors.measure())
        for name, server in servers.items():
            alone[name].append(server.bench(options.seconds / 2, *work))
            busy[name].append(server.bench(options.seconds, *loaded))

    floor = {key: median_of(bounds, key) for key in bounds[0]}
    rows = [row_of("The model alone", floor["latency_us"], floor["rate"])]
    curves: dict[str, list[Run]] = {}
    expected = boxes_of(servers["tensord"], options.photo)
    for name, server in servers.items():
        announce(f"Fixed rates for {name}")
        rate = median_of(busy[name], "requests_per_second")
        curves[name] = server.curve(2 * options.seconds, loaded, rate)
        boxes = boxes_of(server, options.photo)
        agrees = boxes.shape == expected.shape and np.allclose(boxes, expected, rtol=0, atol=1)
        agrees &= not any(run["errors"] for run in alone[name] + busy[name] + curves[name])
        rows.append(row_of(name, median_of(alone[name], "p50_us"), rate, agrees))
    saved = {
        "work": f"{options.photo.name} to boxes with {options.model.name}",
        "hardware": f"{options.device} back end, {CORES} cores",
        "curves": curves,
        "floors": floor,
    }
    options.curves.write_text(json.dumps(saved))
    return print_table(COLUMNS, rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run against_python", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="YOLOv8 at 640x640 in f32, with a free batch axis")
    add("photo", type=Path)
    add("--device", choices=yolo_peer.PROVIDERS, default="cpu")
    add("--workers", nargs="+", type=int, default=sorted({1, max(CORES // 2, 1), CORES}))
    add(
        "--seconds", type=float, default=5, help="of each run; one at a fixed rate takes twice this"
    )
    add("--turns", type=int, default=5)
    add("--curves", type=Path, default=Path("build/curves.json"), help="for `bench/run plot`")
    options = parser.parse_args()

    with ExitStack() as stack:
        servers = {}
        for name, command in commands(options):
            announce(f"Starting {name}")
            servers[name] = stack.enter_context(serving(BUILD / "bin", *command))
        return 0 if compare(options, servers) else 1


if __name__ == "__main__":
    sys.exit(main())
