"""The peer for serving photos: YOLOv8 in Python, with worker processes that each batch requests.

It speaks tensord's protocol, so that the same load generator drives both.
"""

import argparse
import multiprocessing
import os
import queue
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NoReturn

import cv2
import grpc
import numpy as np
import yolo_peer
from services import protocol_messages
from yolo_peer import Array

HANDLER_THREADS = 64
BATCH_SIZES = (1, 4, 16)


class BatchingModel:
    """Runs the photos that are waiting as one batch. It never waits for a batch to fill."""

    def __init__(self, open_session: Callable[[int], Any], max_batch: int) -> None:
        self._waiting: queue.SimpleQueue[tuple[Array, Future[Array]]] = queue.SimpleQueue()
        # On a GPU, a session plans again whenever its shape changes, so each size has its own.
        self._sessions = {size: open_session(size) for size in BATCH_SIZES if size <= max_batch}
        for size in self._sessions:
            self._run([np.zeros((size, 3, yolo_peer.SIDE, yolo_peer.SIDE), np.float32)])

    def head_of(self, photo: Array) -> Array:
        head: Future[Array] = Future()
        self._waiting.put((photo, head))
        return head.result()

    def run_forever(self) -> NoReturn:
        while True:
            taken = [self._waiting.get()]
            size = max(size for size in self._sessions if size <= 1 + self._waiting.qsize())
            taken += [self._waiting.get() for _ in range(size - 1)]
            heads = self._run([photo for photo, _ in taken])
            for (_, answer), head in zip(taken, heads, strict=True):
                answer.set_result(head)

    def _run(self, photos: list[Array]) -> Any:
        batch = np.concatenate(photos)
        return self._sessions[len(batch)].run(None, {"images": batch})[0]


def work(options: argparse.Namespace, port: int, ready: Barrier) -> None:
    cv2.setNumThreads(1)  # The handlers' threads use the cores.
    threads = max(len(os.sched_getaffinity(0)) // options.workers, 1)
    open_session = partial(yolo_peer.open_session, options.model, options.device, threads)
    model = BatchingModel(open_session, options.max_batch)
    messages = protocol_messages(options.descriptors)

    def detect_photos(request: Any, _context: Any) -> Any:
        response = messages["DetectPhotosResponse"]()
        for sent in request.photos:
            photo = yolo_peer.letterbox(sent.file)
            found = yolo_peer.postprocess(model.head_of(photo.batch), photo)
            fields = {name: values.flatten().tolist() for name, values in found._asdict().items()}
            width, height = photo.size.tolist()
            response.photos.add(size={"width": width, "height": height}, detections=fields)
        return response

    # `tensorctl bench` asks these two how far the answers to one photo may differ.
    info = messages["ServerInfoResponse"](backend="python")
    models = messages["ListModelsResponse"]()
    models.models.add(name="m").detect.score_threshold.value = yolo_peer.SCORE_THRESHOLD
    methods = {
        "DetectPhotos": detect_photos,
        "ServerInfo": lambda *_: info,
        "ListModels": lambda *_: models,
    }
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(
            method,
            messages[f"{name}Request"].FromString,
            messages[f"{name}Response"].SerializeToString,
        )
        for name, method in methods.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(HANDLER_THREADS),
        [grpc.method_handlers_generic_handler("tensord.v1.TensorService", handlers)],
    )
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    ready.wait()
    model.run_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("descriptors", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", required=True, choices=yolo_peer.PROVIDERS)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--max-batch", type=int, required=True)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A normal exit also ends the workers.

    # The workers all listen on this port, and the kernel spreads the connections over them.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        processes = multiprocessing.get_context("spawn")
        ready = processes.Barrier(options.workers + 1)
        for _ in range(options.workers):
            processes.Process(target=work, args=(options, port, ready), daemon=True).start()
        ready.wait(timeout=120)
        print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
