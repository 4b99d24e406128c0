"""Tracks several cameras on one model, and counts the objects that each has seen.

    tensord --model yolov8n.onnx &
    python examples/cameras.py door=door.mp4 yard=rtsp://192.0.2.7/stream

It reads the videos with OpenCV. The server batches the cameras' frames together.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cv2
import tensord


def frames_of(source: str) -> Iterator[tensord.Photo]:
    video = cv2.VideoCapture(source)
    if not video.isOpened():
        raise SystemExit(f"cannot open {source}")
    while (read := video.read())[0]:
        yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)


def watch(client: tensord.Client, model: str | None, camera: str, source: str) -> str:
    with suppress(tensord.NotFoundError):
        client.reset_camera(camera)
    labels: dict[int, str] = {}
    frames = dropped = 0
    # A low score threshold lets the tracker hold on to objects that are partly hidden.
    for found in client.track_frames(
        frames_of(source), camera, model, live="://" in source, score_threshold=0.1
    ):
        frames += 1
        dropped += found.frame.dropped if found.frame else 0
        tracked = found[found.tracks >= 0]
        names = tracked.labels if len(tracked.labels) else tracked.classes
        labels.update(zip(tracked.tracks.tolist(), map(str, names), strict=True))
    seen = ", ".join(f"{count} {label}" for label, count in Counter(labels.values()).most_common())
    return f"{camera}: {frames} frames, {dropped} dropped; saw {seen or 'nothing'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", nargs="+", metavar="NAME=VIDEO")
    parser.add_argument("--model", help="default: the server's only one")
    arguments = parser.parse_args()
    sources = dict(word.split("=", 1) for word in arguments.cameras)
    with tensord.Client() as client, ThreadPoolExecutor(len(sources)) as pool:
        jobs = [pool.submit(watch, client, arguments.model, *pair) for pair in sources.items()]
        for job in jobs:
            print(job.result())


if __name__ == "__main__":
    main()
