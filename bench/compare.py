"""Times tensord beside its peers in one run, checks their answers, and prints Markdown tables."""

import argparse
import os
import sys
from pathlib import Path

import cv2
import dense
import heads
import numpy as np
import programs
import tensor_cases
import tensor_ops
import torch
import torchvision
import variety
from timing import Array, Timer, print_table

TABLES = [
    "heads",
    "variety",
    "dense",
    "hard",
    "methods",
    "tensors",
    "bandwidth",
    "quantized",
    "graphs",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add(
        "--tables",
        nargs="+",
        choices=TABLES,
        default=TABLES,
    )
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--threads", type=int, default=1, help="on the CPU, for both sides (default: 1)")
    add("--yolov8", nargs="+", type=Path, metavar="HEAD.npy", help="default: generated")
    add("--squeezedet", nargs=2, type=Path, metavar=("HEAD.npy", "ANCHORS.npy"), help="likewise")
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--boxes", nargs="+", type=int, default=[1000, 10_000, 100_000, 1_000_000])
    add("--seconds", type=float, default=0.5, help="to spend on each timing")
    add("--op-timer", type=Path, default=Path(__file__).parents[1] / "build" / "bin" / "op_timer")
    return parser.parse_args()


def load(path: Path) -> Array:
    array: Array = np.load(path)
    return array.astype(np.float32)


def main() -> int:
    options = parse_arguments()
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    on_gpu = options.device == "cuda"
    timer = Timer(options.op_timer, options.device, options.threads, options.seconds)
    checker = Timer(options.op_timer, "cpu", os.cpu_count() or 1, 0) if on_gpu else None
    hardware = torch.cuda.get_device_name() if on_gpu else f"the CPU, threads: {options.threads}"
    print(f"Microseconds on {hardware}")
    print(f"torchvision {torchvision.__version__}, OpenCV {cv2.__version__}")

    head, anchors = (
        map(load, options.squeezedet) if options.squeezedet else heads.generated_squeezedet()
    )
    agrees = True
    if "heads" in options.tables:
        yolo = [load(path) for path in options.yolov8 or []] or [
            heads.generated_yolo(i) for i in range(4)
        ]
        agrees &= print_table(
            heads.COLUMNS,
            heads.yolo_rows(timer, yolo, options.batches),
            heads.squeezedet_rows(timer, head, anchors, options.batches),
        )
    if "variety" in options.tables:
        batches = variety.BATCHES if on_gpu else options.batches
        columns = ["Work", "MB an image", *(f"B={batch}" for batch in batches), "Answers"]
        agrees &= print_table(columns, variety.rows(timer, checker, batches))
    if "dense" in options.tables:
        agrees &= print_table(dense.COLUMNS, dense.dense_rows(timer, checker, options.boxes))
    for table, cases in (("hard", dense.HARD_CASES), ("methods", dense.METHOD_CASES)):
        if table in options.tables:
            columns = ["Case", *(f"{count:,}" for count in options.boxes), "Answers"]
            agrees &= print_table(columns, dense.case_rows(timer, checker, cases, options.boxes))
    for table, work in (("tensors", tensor_cases.targets), ("bandwidth", tensor_cases.bandwidth)):
        if table in options.tables:
            agrees &= print_table(tensor_ops.COLUMNS, tensor_ops.rows(timer, work(options.device)))
    if "quantized" in options.tables:
        agrees &= print_table(programs.QUANTIZED_COLUMNS, programs.quantized_rows(timer))
    if "graphs" in options.tables:
        agrees &= print_table(programs.GRAPH_COLUMNS, programs.graph_rows(timer, head, anchors))
    for process in filter(None, (timer, checker)):
        process.close()
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
