"""Times tensord.local beside torchvision, from Python, with the input in a PyTorch tensor."""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dense
import heads
import numpy as np
import peers
import torch
import torchvision
from tensord import Detections, local
from timing import Row, print_table

COLUMNS = ["Work", "tensord", "The call alone", "torchvision", "Answers"]


def median_us(call: Callable[[], object], device: str, seconds: float) -> float:
    """Until the device is idle."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :]) * 1e6


def detect(head: Any, setting: peers.YoloSetting) -> list[Detections]:
    return local.detect(
        head, "yolov8", score_threshold=setting.score, multi_label=setting.multi_label
    )


def detect_and_read(head: Any, setting: peers.YoloSetting) -> Any:
    """An image's tensors are views that are made when they are first read, so this reads them."""
    return [(one.boxes, one.scores, one.classes) for one in detect(head, setting)]


def same(ours: Detections, theirs: peers.Detections) -> bool:
    """Whether they have the same anchors and classes, in any order."""
    _, _, classes, anchors = theirs
    pairs = ((ours.anchors, ours.classes), (anchors, classes))
    first, second = (sorted(zip(a.tolist(), c.tolist(), strict=True)) for a, c in pairs)
    return first == second


def head_rows(photos: list[Any], device: str, seconds: float) -> Iterator[Row]:
    for (name, setting), batch in itertools.product(heads.SETTINGS.items(), (1, 32)):
        head = torch.cat([photos[i % len(photos)] for i in range(batch)]).to(device)
        agrees = all(map(same, detect(head, setting), peers.yolo_per_image(head, setting)))
        rivals = [peers.yolo_per_image, *([] if setting.multi_label else [peers.yolo_batched])]
        read, alone, *theirs = (
            median_us(partial(call, head, setting), device, seconds)
            for call in (detect_and_read, detect, *rivals)
        )
        cells = [f"YOLOv8 {name}, B={batch}", *(f"{x:,.0f}" for x in (read, alone, min(theirs)))]
        yield Row([*cells, "agree" if agrees else "DIFFER"], agrees)


def nms_rows(counts: list[int], device: str, seconds: float) -> Iterator[Row]:
    for count in counts:
        boxes, scores = (torch.from_numpy(x).to(device) for x in dense.clusters(count).values())
        ours, theirs = (partial(ops.nms, boxes, scores, 0.5) for ops in (local, torchvision.ops))
        agrees = torch.equal(ours(), theirs())
        first, second = (f"{median_us(call, device, seconds):,.0f}" for call in (ours, theirs))
        yield Row(
            [f"NMS, {count:,} boxes", first, "", second, "agree" if agrees else "DIFFER"], agrees
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run in_process", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--yolov8", nargs="+", type=Path, metavar="HEAD.npy", help="default: generated")
    add("--boxes", nargs="+", type=int, default=[10, 100, 1000, 10_000])
    add("--seconds", type=float, default=0.5, help="to spend on each timing")
    options = parser.parse_args()
    torch.set_num_threads(1)
    local.set_num_threads(1)
    arrays = [np.load(path) for path in options.yolov8 or []] or map(heads.generated_yolo, range(4))
    photos = [torch.from_numpy(array).float() for array in arrays]
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "one CPU thread"
    print(f"Microseconds on {hardware}, with torchvision {torchvision.__version__}")
    rows = head_rows(photos, options.device, options.seconds)
    return (
        0
        if print_table(COLUMNS, rows, nms_rows(options.boxes, options.device, options.seconds))
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
