"""YOLOv8 at 640x640, as a user would run it with OpenCV, ONNX Runtime and NumPy."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SIDE = 640
SCORE_THRESHOLD = 0.25
IOU_THRESHOLD = 0.7
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Letterboxed(NamedTuple):
    batch: Array  # The model's input for this photo alone.
    size: Array  # The photo's width and height.
    fitted: Array  # The same after resizing.


class Found(NamedTuple):
    boxes: Array
    scores: Array
    classes: Array
    anchors: Array


def open_session(
    model: Path, device: str, threads: int, batch: int | None = None, **provider_options: str
) -> Any:
    """With `batch`, the session is planned for inputs of that one shape."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if batch is not None:
        for axis, length in (("batch", batch), ("height", SIDE), ("width", SIDE)):
            options.add_free_dimension_override_by_name(axis, length)
    session = onnxruntime.InferenceSession(model, options, [(PROVIDERS[device], provider_options)])
    if session.get_providers()[0] != PROVIDERS[device]:
        raise SystemExit(f"ONNX Runtime cannot use {device}; is onnxruntime-gpu installed?")
    return session


def letterbox(file: bytes) -> Letterboxed:
    image = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    size = np.array(image.shape[1::-1])
    fitted = np.rint(size * SIDE / size.max()).astype(int)
    left, top = (SIDE - fitted) // 2
    padded = np.full((SIDE, SIDE, 3), 114, np.uint8)
    padded[top : top + fitted[1], left : left + fitted[0]] = cv2.resize(image, fitted)
    return Letterboxed(cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True), size, fitted)


def postprocess(head: Array, photo: Letterboxed) -> Found:
    anchors = np.flatnonzero(head[4:].max(0) > SCORE_THRESHOLD)
    head = head[:, anchors]
    scores, classes = head[4:].max(0), head[4:].argmax(0)
    xywh = np.vstack([head[:2] - head[2:4] / 2, head[2:4]]).T
    kept = list(cv2.dnn.NMSBoxesBatched(xywh, scores, classes, SCORE_THRESHOLD, IOU_THRESHOLD))
    xywh = xywh[kept]
    corners = np.stack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], 1) - (SIDE - photo.fitted) // 2
    boxes = (corners * photo.size / photo.fitted).clip(0, photo.size).reshape(-1, 4)
    return Found(boxes, scores[kept], classes[kept], anchors[kept])
