"""Requests of every kind, for http_fuzzer to start from. They name the model "light"."""

import base64
import json

import numpy as np
from photo_support import encoded, grey

PHOTO = encoded(grey(99, 9, 7))
FORM = "content-type:multipart/form-data; boundary=b"


def form(**fields):
    disposition = (
        b'--b\r\nContent-Disposition: form-data; name="%s"; filename="a\\"b"\r\n\r\n%s\r\n'
    )
    return (
        b"".join(disposition % (name.encode(), value) for name, value in fields.items()) + b"--b--"
    )


def inference(model, inputs, binary=b"", **more):
    text = json.dumps({"inputs": inputs, **more}).encode()
    return (
        f"POST /v2/models/{model}/infer\ninference-header-content-length:{len(text)}",
        text + binary,
    )


def requests():
    for path in (
        "",
        "v1/models",
        "v1/status",
        "v2/health/ready",
        "v2/models/nms/versions/1/config",
    ):
        yield f"GET /{path}\nhost:127.0.0.1:80\norigin:http://127.0.0.1:80", b""
    yield (
        "POST /v1/detect/light?score_threshold=0.1?tile_size=4x4?only_classes=0,1?timeout=1s",
        PHOTO,
    )
    yield "POST /v1/detect/light?camera=a?frame=5?max_lost_frames=2", PHOTO
    yield from (("GET /v1/cameras", b""), ("DELETE /v1/cameras/a", b""))
    yield f"POST /v1/detect\n{FORM}", form(image=PHOTO, resize=b"letterbox")
    yield (
        f"POST /v1/vision/detection\n{FORM}",
        form(api_key=b"", min_confidence=b"0.2", image=PHOTO),
    )
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    yield inference("light", [image | {"data": [base64.b64encode(PHOTO).decode()]}], id="7")
    sized = image | {"parameters": {"binary_data_size": 4 + len(PHOTO)}}
    yield inference("light", [sized], len(PHOTO).to_bytes(4, "little") + PHOTO)
    boxes = {
        "name": "boxes",
        "datatype": "FP16",
        "shape": [1, 2, 4],
        "data": [[[0, 0, 9, 9], [0, 1, 9, 8.5]]],
    }
    scores = {
        "name": "scores",
        "datatype": "FP32",
        "shape": [1, 2],
        "parameters": {"binary_data_size": 8},
    }
    classes = {"name": "classes", "datatype": "INT32", "shape": [1, 2], "data": [1, -2]}
    yield inference(
        "nms",
        [boxes, scores, classes],
        np.float32([0.5, 0.9]).tobytes(),
        parameters={"iou_threshold": 0.5, "max_detections": 3, "binary_data_output": True},
        outputs=[{"name": "indices"}, {"name": "scores", "parameters": {"binary_data": False}}],
    )


def http_seeds():
    return [head.encode() + b"\n\n" + body for head, body in requests()]
