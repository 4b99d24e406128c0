"""The Open Inference Protocol over REST, with other people's clients."""

import base64
import json
import os
import sys

import ml_dtypes
import numpy as np
import pytest
import tensord
import tritonclient.http as triton
from http_support import HttpServer, assert_error
from photo_support import brightness_model, encoded, grey
from support import ROOT, output_of, requests_by_perf_analyzer
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

BOXES, SCORES = (
    np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30]]]),
    np.float32([[0.5, 0.9, 0.1]]),
)


@pytest.fixture(scope="module")
def web(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rest")
    flags = ["--model", brightness_model(folder / "light.onnx"), "--allow-shared-memory"]
    with HttpServer(folder, *flags, device=device) as server:
        echo = tensord.Program()
        echo.fetch(y=echo.input("x").copy())
        server.client.register("my/echo", echo)
        yield server


@pytest.fixture
def client(web):
    with triton.InferenceServerClient(web.http) as connected:
        yield connected


def given(name, array, binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("light", "1")
    assert not client.is_model_ready("dark")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("light")["inputs"] == [
        {"name": "image", "datatype": "BYTES", "shape": [-1]}
    ]
    assert client.get_model_config("nms", "1")["input"][0]["dims"] == [-1, -1, 4]
    assert {"light", "nms", "my/echo"} < {
        model["name"] for model in client.get_model_repository_index()
    }
    with pytest.raises(InferenceServerException, match="did you mean 'nms'"):
        client.get_model_metadata("nmss")


@pytest.mark.parametrize("binary", [(True, True), (False, False), (True, False), (False, True)])
def test_json_and_binary_tensors_mix(client, binary):
    inputs = [given("boxes", BOXES, binary[0]), given("scores", SCORES, binary[1])]
    outputs = [
        triton.InferRequestedOutput(*pair)
        for pair in zip(["indices", "scores"], binary, strict=True)
    ]
    answer = client.infer(
        "nms", inputs, outputs=outputs, request_id="7", parameters={"iou_threshold": 0.5}
    )
    assert answer.as_numpy("indices").tolist() == [[1, 2]]
    assert np.array_equal(answer.as_numpy("scores"), SCORES[:, 1:])
    assert answer.get_response()["id"] == "7"
    assert client.get_inference_statistics("nms")["model_stats"][0]["inference_count"] > 0


def echo(web, datatype, data, shape=None):
    tensor = {
        "name": "x",
        "datatype": datatype,
        "shape": list(np.shape(data)) if shape is None else shape,
        "data": data,
    }
    return web.post("/v2/models/my/echo/infer", json={"inputs": [tensor]})


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "i4", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16]
)
def test_json_keeps_every_value(web, dtype):
    dtype = np.dtype(dtype)
    values = np.frombuffer(np.random.default_rng(0).bytes(600 * dtype.itemsize), dtype)
    values = values.view("u1") > 99 if dtype.kind == "b" else values[np.isfinite(values)]
    datatype = "BF16" if dtype == ml_dtypes.bfloat16 else np_to_triton_dtype(dtype)
    values = values[:240].reshape(4, 6, 10)
    for data in (values.tolist(), values.ravel().tolist()):
        (output,) = echo(web, datatype, data, [4, 6, 10]).json()["outputs"]
        assert np.array_equal(np.array(output["data"], dtype).reshape(output["shape"]), values)


@pytest.mark.parametrize(
    ("datatype", "data", "shape", "message"),
    [
        ("UINT8", [256], None, "fit the datatype, got 256"),
        ("INT32", [1.5], None, "whole numbers"),
        ("INT64", [2**63], None, "fit the datatype"),
        ("BOOL", [2], None, "fit the datatype"),
        ("FP32", [None], None, "expected numbers"),
        ("FP32", ["1"], None, "expected numbers"),
        ("FP32", [1, 2], [3], "bytes"),
        ("FP32", [[1, 2, 3], [4, 5, 6]], [3, 2], "nested as the shape"),
        ("FP32", [[1], [2, 3], []], [3, 1], "nested as the shape"),
        ("FP32", [1], [-1], "shape"),
        ("FP32", 1, [1], "a list"),
        ("FLOAT", [1], None, "datatype"),
    ],
)
def test_data_that_does_not_fit_is_refused(web, datatype, data, shape, message):
    assert_error(echo(web, datatype, data, shape), 400, message)


def test_bodies_that_are_not_requests(web):
    sized = b'{"inputs": [{"name": "x", "datatype": "UINT8", "shape": [2], '
    sized += b'"parameters": {"binary_data_size": 2}}]}'
    for body, length, message in [
        (b"", None, "expected JSON"),
        (b"[" * 100_000 + b"]" * 100_000, None, "inputs: expected a list"),
        (b'{"inputs": [7]}', None, "name: expected text"),
        (sized + b"a", len(sized), "at most the 1 bytes"),
        (sized + b"abc", len(sized), "1 more bytes"),
        (sized, len(sized) + 1, "Inference-Header-Content-Length"),
    ]:
        headers = {"Inference-Header-Content-Length": length and str(length)}
        assert_error(web.post("/v2/models/my/echo/infer", body, headers=headers), 400, message)


def test_a_detector_takes_files_raw_or_in_base64(web, client):
    files = [encoded(grey(51)), encoded(grey(102))]
    answer = client.infer("light", [given("image", np.array(files, object))])
    np.testing.assert_allclose(answer.as_numpy("scores"), [[0.2], [0.4]], 1e-4)
    assert answer.as_numpy("labels").tolist() == [[b"light"]] * 2
    image = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [2],
        "data": [base64.b64encode(file).decode() for file in files],
    }
    outputs = web.post("/v2/models/light/infer", json={"inputs": [image]}).json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs}["labels"] == ["light"] * 2


def test_shared_memory(client):
    key = f"/tensord-rest-{os.getpid()}"
    region = shared_memory.create_shared_memory_region("r", key, 64)
    try:
        shared_memory.set_shared_memory_region(region, [SCORES])
        client.register_system_shared_memory("r", key, 64)
        assert client.get_system_shared_memory_status() == [
            {"name": "r", "key": key, "offset": 0, "byte_size": 64}
        ]
        output = triton.InferRequestedOutput("y")
        output.set_shared_memory("r", 32, 32)
        client.infer(
            "my/echo",
            [triton.InferInput("x", [3], "FP32").set_shared_memory("r", 12)],
            outputs=[output],
        )
        assert np.array_equal(
            shared_memory.get_contents_as_numpy(region, np.float32, [1, 3], 32), SCORES
        )
        client.unregister_system_shared_memory()
        assert client.get_system_shared_memory_status() == []
    finally:
        shared_memory.destroy_shared_memory_region(region)


def test_kserves_client(web):
    printed = output_of(sys.executable, ROOT / "tests/e2e/ask_kserve.py", web.url)
    assert json.loads(printed) == [[[1, 2]]] * 2


@pytest.mark.parametrize(
    "flags", ["", "--async", "--shared-memory=system --output-shared-memory-size=100000"]
)
def test_perf_analyzer(web, flags):
    assert requests_by_perf_analyzer(web.http, flags) > 0
