"""On a GPU, cuDNN compiles a kernel that does both a convolution and its bias."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from photo_support import ModelServer, save_model

CONVOLUTIONS = """
model (float[b, 3, 32, 32] x) => (float[b, 5, 16, 16] out) {
    strided = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w0, b0)
    positive = Relu(strided)
    depthwise = Conv<group = 32, pads = [1, 1, 1, 1]>(positive, w1, b1)
    grouped = Conv<group = 2, dilations = [2, 2], pads = [2, 2, 2, 2]>(depthwise, w2, b2)
    wide = Conv<pads = [1, 1, 1, 1]>(grouped, w3, b3)
    out = Conv(wide, w4, b4)
}
"""
KERNELS = [(32, 3, 3, 3), (32, 1, 3, 3), (64, 16, 3, 3), (64, 64, 3, 3), (5, 64, 1, 1)]
INPUT = np.random.default_rng(1).normal(size=(3, 3, 32, 32)).astype(np.float32)
# The outputs are near 1. TF32 keeps 11 bits of each factor, and f32 keeps 24.
TF32_ERROR, F32_ERROR = 2e-2, 1e-4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = save_model(tmp_path_factory.mktemp("conv") / "m.onnx", CONVOLUTIONS, "head: none")
    random, saved = np.random.default_rng(0), onnx.load(path)
    for i, shape in enumerate(KERNELS):
        weights = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, values in ((f"w{i}", weights), (f"b{i}", random.normal(size=shape[0]))):
            saved.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    onnx.save(saved, path)
    return path


def worst_error(model, device, folder, *flags):
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": INPUT})
    with ModelServer(folder, "--model", model, "--max-batch=2", *flags, device=device) as server:
        (out,) = server.client.run_model([INPUT], model="m")
        return np.abs(out.numpy() - expected).max()


def test_each_kind_adds_its_bias_once(model, device, tmp_path):
    assert worst_error(model, device, tmp_path) < (TF32_ERROR if device == "cuda" else F32_ERROR)


def test_tf32_stays_off_if_the_operator_says_so(model, gpu, tmp_path):
    assert worst_error(model, gpu, tmp_path, "--model-provider-option=use_tf32=0") < F32_ERROR


def test_a_model_is_served_where_nothing_can_be_compiled(model, gpu, tmp_path, monkeypatch):
    for name in ("libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.13.0"):
        (tmp_path / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    assert worst_error(model, gpu, tmp_path) < TF32_ERROR
