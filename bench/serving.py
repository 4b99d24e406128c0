"""Times a served YOLOv8 model on a GPU, from a photo's bytes to its boxes, under load.

The model is timed in f32, converted to f16, and compiled. `tensorctl bench` drives gRPC, and Python
processes drive HTTP. Every answer is compared with the first.
"""

import argparse
import http.client
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import overload
import tensord
import torch
from services import Run, Service, serving
from timing import Row, print_table

BINARIES = Path(__file__).parents[1] / "build" / "bin"
TABLES = ["callers", "http", "cameras", "accuracy", "overload"]
STAGES = ["queue", "decode", "resize", "model"]
COLUMNS = ["Work", "Photos/s", "p50", "p99", "Batch", *map(str.capitalize, STAGES), "Errors"]
HTTP_PROCESSES = 4
# Detections closer than this to the threshold may come or go with a model's rounding.
SCORE_MARGIN = 0.03


def in_f16(model: Path, folder: str) -> Path:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = Path(folder, model.name)
    onnx.save(convert_float_to_float16(onnx.load(model)), path)
    return path


def start(model: Path, *flags: str) -> AbstractContextManager[Service]:
    ports = ["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]
    libtorch = f"--libtorch={Path(torch.__file__).parent / 'lib'}"
    return serving(BINARIES, BINARIES / "tensord", *ports, libtorch, f"--model=m={model}", *flags)


def row_of(title: str, run: Run) -> Row:
    figures = [run["requests_per_second"], run["p50_us"], run["p99_us"]]
    figures += [run["server"]["batched_requests"], *(run["server"][f"{x}_us"] for x in STAGES)]
    failed = run["errors"] + run["unsent"]
    return Row([title, *(f"{x:,.0f}" for x in (*figures, failed))], run["errors"] == 0)


def post_until(address: str, file: bytes, begin: float, end: float) -> list[tuple[float, int]]:
    """For each answer, its time and how many confident detections it has."""
    connection, answers = http.client.HTTPConnection(address), []
    while (sent := time.time()) < end:
        connection.request("POST", "/v1/detect", file)
        body = connection.getresponse().read()
        if sent > begin:
            answers.append((time.time() - sent, body))
    found = ((seconds, json.loads(body)["images"][0]["detections"]) for seconds, body in answers)
    return [(seconds, len(detections)) for seconds, detections in found]


def post_from_threads(count: int, *arguments: Any) -> list[tuple[float, int]]:
    with ThreadPoolExecutor(count) as pool:
        callers = [pool.submit(post_until, *arguments) for _ in range(count)]
    return [answer for caller in callers for answer in caller.result()]


def http_row(title: str, server: Service, photo: Path, callers: int, seconds: float) -> Row:
    processes, begin = min(callers, HTTP_PROCESSES), time.time() + 0.5
    post = partial(post_from_threads, callers // processes, server.http_address, photo.read_bytes())
    with ProcessPoolExecutor(processes, get_context("fork")) as pool:
        parts = [pool.submit(post, begin, begin + seconds) for _ in range(processes)]
    times, counts = np.array([answer for part in parts for answer in part.result()]).T
    wrong = int(np.sum(np.abs(counts - np.median(counts)) > 1 + np.median(counts) / 10))
    figures = [len(times) / seconds, *np.percentile(times * 1e6, [50, 99])]
    cells = [title, *(f"{x:,.0f}" for x in figures), *[""] * (1 + len(STAGES)), str(wrong)]
    return Row(cells, wrong == 0)


def load_rows(kind: str, server: Service, options: argparse.Namespace) -> Iterator[Row]:
    for photo in options.photos:
        bench = partial(server.bench, options.seconds, "detect", photo, "--model=m")
        # The decoder and the memory pools grow to fit the first batches of each size.
        server.bench(1, "detect", photo, "--model=m", "--concurrency", max(options.callers))
        for count in options.callers:
            title = f"{photo.stem}, {kind}, callers: {count}"
            if "callers" in options.tables:
                yield row_of(title, bench("--concurrency", count))
            if "http" in options.tables:
                yield http_row(f"{title}, HTTP", server, photo, count, options.seconds)
        for rate in options.rates:
            run = bench("--rate", rate, "--concurrency", 2 * max(options.callers))
            yield row_of(f"{photo.stem}, {kind}, offered: {rate}/s", run)
        for count in options.cameras if "cameras" in options.tables else ():
            yield row_of(f"{photo.stem}, {kind}, cameras: {count}", bench("--cameras", count))


def detections_of(server: Service, photos: list[Path]) -> list[tensord.Detections]:
    with tensord.Client(server.address) as client:
        return [client.detect_photos(photo)[0] for photo in photos]


def accuracy_row(title: str, found: list[Any], expected: list[Any]) -> Row:
    """Each expected detection is paired with the nearest box of its class."""
    scores, pixels = [], []
    for ours, theirs in zip(found, expected, strict=True):
        clear = theirs[theirs.scores > 0.25 + SCORE_MARGIN]
        distances = np.abs(clear.boxes[:, None] - ours.boxes).max(-1)
        distances[clear.classes[:, None] != ours.classes] = np.inf
        scores += np.abs(ours.scores[distances.argmin(1)] - clear.scores).tolist()
        pixels += distances.min(1).tolist()
    cells = [f"{x:.4f}" for x in (np.median(scores), max(scores))]
    cells += [f"{x:.2f}" for x in (np.median(pixels), max(pixels))]
    return Row([title, str(len(scores)), *cells], max(scores) < SCORE_MARGIN)


def accuracy_rows(models: dict[str, Path], photos: list[Path]) -> Iterator[Row]:
    with start(models["f32"], "--device=cpu") as server:
        expected = detections_of(server, photos)
    exact = "--jpeg-decoder=libjpeg-turbo"
    for title, kind, flags in (
        ("f32 without TF32, libjpeg-turbo", "f32", [exact, "--model-provider-option=use_tf32=0"]),
        ("f32, libjpeg-turbo", "f32", [exact]),
        ("f16, libjpeg-turbo", "f16", [exact]),
        ("f32, nvJPEG", "f32", []),
        ("f16, nvJPEG", "f16", []),
        ("Compiled, nvJPEG", "compiled", []),
    ):
        if kind not in models:
            continue
        with start(models[kind], "--device=cuda", "--max-batch=1", *flags) as server:
            yield accuracy_row(title, detections_of(server, photos), expected)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run serving", description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("photos", nargs="+", type=Path)
    add("--tables", nargs="+", choices=TABLES, default=TABLES)
    add("--types", nargs="+", choices=["f32", "f16", "compiled"], default=["f32", "f16"])
    add("--compiled", type=Path, metavar="FILE.pt2", help="the same model, for that type")
    add("--callers", nargs="+", type=int, default=[1, 128])
    add("--rates", nargs="+", type=int, default=[], help="steady rates to offer as well")
    add("--cameras", nargs="+", type=int, default=[64, 128])
    add("--seconds", type=float, default=3, help="to spend on each timing")
    add("--flag", action="append", default=[], help="for the server, as --flag=--no-graphs")
    options = parser.parse_args()
    agrees = True
    with tempfile.TemporaryDirectory() as folder:
        models = {"f32": options.model, "f16": in_f16(options.model, folder)}
        if options.compiled:
            models["compiled"] = options.compiled
        for kind in options.types if {"callers", "http", "cameras"} & {*options.tables} else ():
            with start(models[kind], "--device=cuda", *options.flag) as server:
                agrees &= print_table(COLUMNS, load_rows(kind, server, options))
        if "accuracy" in options.tables:
            columns = ["Against the CPU", "Boxes", "Score, median", "Worst", "Pixels, median"]
            agrees &= print_table([*columns, "Worst"], accuracy_rows(models, options.photos))
        if "overload" in options.tables:
            work = ["detect", options.photos[0], "--model=m"]
            with start(
                models["f16"], "--device=cuda", f"--max-queue={overload.MAX_QUEUE}"
            ) as server:
                rows = overload.rows(
                    server, "Photos, f16", work, 5 * options.seconds, overload.CALLERS
                )
                agrees &= print_table(overload.COLUMNS, rows)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
