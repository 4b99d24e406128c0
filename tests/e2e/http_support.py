"""A server with an HTTP port, and plain clients for it."""

import socket

import numpy as np
import requests
from photo_support import ModelServer, brightness_model, constant_model
from test_model_settings import IMAGE, ULTRALYTICS, yolo_head


def save_detectors(folder, names=ULTRALYTICS["names"]):
    """One of each kind: light, pose, obb and segment."""
    brightness_model(folder / "light.onnx")
    for task, extras, more in [
        ("pose", [40, 30, 1], {}),
        ("obb", [0.5], {}),
        ("segment", [1], {"output1": np.ones((1, 1, 16, 24))}),
    ]:
        metadata = ULTRALYTICS | {"task": task, "kpt_shape": "[1, 3]", "names": names}
        outputs = {"output0": yolo_head(*extras), **more}
        constant_model(folder / f"{task}.onnx", IMAGE, outputs, metadata=metadata)
    return folder


class HttpServer(ModelServer):
    def __init__(self, folder, *flags, **options):
        super().__init__(folder, "--http-listen=127.0.0.1:0", *flags, **options)
        self.http = self.address_of("http")
        self.url = f"http://{self.http}"
        self.port = int(self.http.rpartition(":")[2])

    def get_path(self, path, **options):
        return requests.get(self.url + path, **{"timeout": 60, **options})

    def post(self, path, data=None, **options):
        return requests.post(self.url + path, data, **{"timeout": 60, **options})

    def connect(self, sent=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(sent)
        return connection


def head_of(path, length, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def status_on(connection):
    return int(connection.recv(65536).split()[1])


def assert_error(response, status, message):
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/json")
    assert message in response.json()["error"]
