"""Times YOLOv8 predict through gRPC on loopback, beside a Python service, and under overload."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import bare_tcp
import dense
import heads
import numpy as np
import overload
from services import Run, Service, median_of, serving
from timing import Row, print_table

COLUMNS = ["Request", "p50, 1 caller", "p99, 1 caller", "Frames/s, 8 callers", "Answers"]
PEER = "Python and torchvision, inline"
# Each is a curve of the plot too.
TRANSPORTS = {
    "Inline": "--transport inline",
    "Inline, filtered anchors": "--transport inline --filter-anchors",
    "System shared memory": "--transport shm",
    "CUDA IPC": "--transport cuda-ipc",
    "Stored": "--transport stored",
    "Stored, on a stream": "--transport stored --stream",
}
UNPLOTTED = {
    "Stored, polling": "--transport stored --spin 3ms",
    "Stored, on a stream, polling": "--transport stored --stream --spin 3ms",
    "Inline, polling": "--transport inline --spin 3ms",
    "Stored, B=32": "--transport stored --batch 32",
    "CUDA IPC, B=32": "--transport cuda-ipc --batch 32",
}
ANSWER_COLUMNS = ["Request", "p50", "Less a ping", "The server's compute"]
VAL = ["--multi-label", "--score-threshold", "0.001"]
REPEATS = 3

Request = tuple[Service, Sequence[object]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run wire", description=__doc__)
    add = parser.add_argument
    parts = ["transports", "curves", "answers", "overload"]
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--device", default="auto", help="as for tensord")
    add("--yolov8", type=Path, metavar="HEAD.npy", help="default: generated")
    add("--seconds", type=float, default=1, help="of each run; an overload lasts 20 times as long")
    add("--build", type=Path, default=Path(__file__).parents[1] / "build")
    add("--curves", type=Path, default=Path("build/curves.json"), help="for `bench/run plot`")
    return parser.parse_args()


def transport_row(name: str, measure: Callable[[int], Run]) -> Row:
    """`measure` takes the number of callers."""
    alone, loaded = ([measure(callers) for _ in range(REPEATS)] for callers in (1, 8))
    figures = [
        median_of(alone, "p50_us"),
        median_of(alone, "p99_us"),
        median_of(loaded, "requests_per_second") * loaded[0]["batch"],
    ]
    agrees = not any(run["errors"] for run in alone + loaded)
    return Row([name, *(f"{x:,.0f}" for x in figures), "agree" if agrees else "FAIL"], agrees)


def transport_rows(requests: dict[str, Request], head: Path, seconds: float) -> Iterator[Row]:
    yield transport_row(
        "Bare TCP, the head's bytes", partial(bare_tcp.bench, head.stat().st_size, seconds)
    )
    for name, (server, work) in requests.items():
        yield transport_row(name, partial(server.bench, seconds, *work, "--concurrency"))


def curve(request: Request, seconds: float) -> list[Run]:
    """Fixed arrival rates, up to what a closed loop reaches."""
    server, work = request
    loaded = [*work, "--concurrency", 16]
    return server.curve(2 * seconds, loaded, server.bench(seconds, *loaded)["requests_per_second"])


def same_detections(ours: Service, peer: Service, detect: Sequence[object]) -> bool:
    found = [
        [
            [detection["anchor"], detection["class"], detection["score"], *detection["box"]]
            for detection in server.ask(*detect)["images"][0]["detections"]
        ]
        for server in (ours, peer)
    ]
    return len(found[0]) == len(found[1]) and np.allclose(found[0], found[1], rtol=0, atol=0.01)


def compare(options: argparse.Namespace, tensord: list[object], detect: list[object]) -> bool:
    binaries = options.build / "bin"
    with serving(binaries, *tensord, "--allow-shared-memory") as ours:
        status = ours.ask("status")
        hardware = f"{status['backend']} back end, {status['device']}, {os.cpu_count()} cores"
        print(f"Microseconds on the {hardware}")
        script = Path(__file__).with_name("peer_service.py")
        descriptors = options.build / "proto" / "generated" / "descriptors.pb"
        python = [sys.executable, script, descriptors, "--device", status["backend"]]
        with (
            serving(binaries, *python) as peer,
            serving(binaries, binaries / "floor_server", status["backend"]) as floor,
        ):
            if not same_detections(ours, peer, detect):
                raise SystemExit("the Python service's detections differ from tensord's")
            bare = ["detect", "any-name", "--head", "yolov8"]
            requests: dict[str, Request] = {
                "Ping": (ours, ["ping"]),
                "Ping, on a stream": (ours, ["ping", "--stream"]),
                "Floor, no payload": (floor, bare),
                "Floor, no payload, on a stream": (floor, [*bare, "--stream"]),
                "Floor, inline": (floor, detect),
                PEER: (peer, detect),
            }
            for name, flags in (TRANSPORTS | UNPLOTTED).items():
                if status["backend"] == "cuda" or "cuda-ipc" not in flags:
                    requests[name] = (ours, [*detect, *flags.split()])
            agrees = "transports" not in options.parts or print_table(
                COLUMNS, transport_rows(requests, Path(str(detect[1])), options.seconds)
            )
            if "curves" in options.parts:
                plotted = [name for name in requests if name == PEER or name in TRANSPORTS]
                curves = {name: curve(requests[name], options.seconds) for name in plotted}
                saved = {"work": "YOLOv8 predict", "hardware": hardware, "curves": curves}
                options.curves.write_text(json.dumps(saved))
                agrees &= not any(run["errors"] for runs in curves.values() for run in runs)
            return agrees


def answer_rows(
    options: argparse.Namespace, tensord: list[object], detect: list[object], folder: Path
) -> Iterator[Row]:
    """The inputs are stored, so the time beyond a ping and the compute is that of the answer."""
    scene = dense.clusters(1_000_000)
    for name, values in scene.items():
        np.save(folder / f"{name}.npy", values)
    requests: dict[str, list[object]] = {
        "Val, B=32": [*detect, *VAL, "--batch", 32],
        "NMS, 1,000,000 boxes": ["nms", *(folder / f"{name}.npy" for name in scene)],
    }
    with serving(options.build / "bin", *tensord) as server:
        ping = median_of([server.bench(options.seconds, "ping") for _ in range(REPEATS)], "p50_us")
        for name, work in requests.items():
            runs = [
                server.bench(options.seconds, *work, "--transport=stored") for _ in range(REPEATS)
            ]
            total = median_of(runs, "p50_us")
            figures = [total, total - ping, median_of([x["server"] for x in runs], "compute_us")]
            yield Row([name, *(f"{x:,.0f}" for x in figures)], not any(x["errors"] for x in runs))


def overload_rows(
    options: argparse.Namespace, tensord: list[object], detect: list[object]
) -> Iterator[Row]:
    val = [*VAL, "--max-detections=10", "--transport=stored", "--batch=128"]
    for title, flags in (("Val, top 10, stored, B=128", val), ("Predict, inline", [])):
        with serving(options.build / "bin", *tensord, "--max-queue", overload.MAX_QUEUE) as server:
            yield from overload.rows(server, title, [*detect, *flags], 20 * options.seconds)


def main() -> int:
    options = parse_arguments()
    tensord = [options.build / "bin" / "tensord", "--listen", "127.0.0.1:0"]
    tensord += ["--device", options.device]
    with tempfile.TemporaryDirectory() as folder:
        head = Path(folder) / "head.npy"
        values = np.load(options.yolov8) if options.yolov8 else heads.generated_yolo(0)
        np.save(head, values.astype(np.float32))
        detect = ["detect", head, "--head", "yolov8"]
        agrees = True
        if {"transports", "curves"} & {*options.parts}:
            agrees &= compare(options, tensord, detect)
        if "answers" in options.parts:
            rows = answer_rows(options, tensord, detect, Path(folder))
            agrees &= print_table(ANSWER_COLUMNS, rows)
        if "overload" in options.parts:
            agrees &= print_table(overload.COLUMNS, overload_rows(options, tensord, detect))
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
