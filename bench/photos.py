"""Times a YOLOv8 model at 640x640 from a photo's bytes to its boxes, with one caller.

tensord is called through gRPC and HTTP on loopback. The peer is OpenCV, ONNX Runtime and NumPy in
this process, on the CPU. They take turns, and must find the same boxes.
"""

import argparse
import http.client
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensord
import yolo_peer
from services import serving

BINARIES = Path(__file__).parents[1] / "build" / "bin"
CALLS_A_TURN = 5


def peer_boxes(session: Any, file: bytes) -> Any:
    photo = yolo_peer.letterbox(file)
    return yolo_peer.postprocess(session.run(None, {"images": photo.batch})[0][0], photo).boxes


def post(connection: http.client.HTTPConnection, file: bytes) -> Any:
    connection.request("POST", "/v1/detect", file)
    (image,) = json.load(connection.getresponse())["images"]
    return np.reshape([found["box"] for found in image["detections"]], (-1, 4))


def take_turn(call: Callable[[], Any], seconds: list[float], results: list[Any]) -> None:
    time.sleep(0.1)  # The other side's threads may still be spinning.
    call()
    for _ in range(CALLS_A_TURN):
        start = time.perf_counter()
        results.append(call())
        seconds.append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu", help="tensord's")
    parser.add_argument("--turns", type=int, default=50)
    options = parser.parse_args()

    session = yolo_peer.open_session(options.model, "cpu", len(os.sched_getaffinity(0)))
    flags = ["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]
    flags += [f"--device={options.device}", f"--model={options.model}"]
    with (
        serving(BINARIES, BINARIES / "tensord", *flags) as server,
        tensord.Client(server.address) as client,
    ):
        connection = http.client.HTTPConnection(server.http_address)
        for photo in options.photos:
            file = photo.read_bytes()
            ours: list[float] = []
            over_http: list[float] = []
            theirs: list[float] = []
            posted: list[Any] = []
            found: list[Any] = []
            expected: list[Any] = []
            for _ in range(options.turns):
                take_turn(partial(client.detect_photos, file), ours, found)
                take_turn(partial(post, connection, file), over_http, posted)
                take_turn(partial(peer_boxes, session, file), theirs, expected)
            np.testing.assert_allclose(found[-1][0].boxes, expected[-1], atol=0.1)
            np.testing.assert_allclose(posted[-1], expected[-1], atol=0.1)
            stages = ", ".join(
                f"{stage} {1e3 * statistics.median(one.seconds[stage] for (one,) in found):.1f}"
                for stage in ("decode", "resize", "model", "postprocess")
            )
            times = ", ".join(
                f"{name} {1e3 * statistics.median(seconds):.1f}"
                for name, seconds in (("gRPC", ours), ("HTTP", over_http), ("peer", theirs))
            )
            print(f"{photo.name}, in ms: {times} ({stages})")


if __name__ == "__main__":
    main()
