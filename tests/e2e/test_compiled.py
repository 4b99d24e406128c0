"""Models that PyTorch has compiled."""

import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
import torch
from photo_support import BRIGHTNESS_SETTINGS, ModelServer, brightness_model, encoded, grey
from support import ROOT, refusal
from tensord import compiled

LIBTORCH = f"--libtorch={Path(torch.__file__).parent / 'lib'}"
SETTINGS = BRIGHTNESS_SETTINGS + "predictions: head\n"


class Brightness(torch.nn.Module):
    """Its one detection is always the same box, and its score is the image's mean."""

    def __init__(self):
        super().__init__()
        self.register_buffer("box", torch.tensor([2.0, 4, 10, 12, 0, 0]))
        self.register_buffer("place", torch.tensor([0.0, 0, 0, 0, 1, 0]))

    def forward(self, images):
        head = self.box + images.mean((1, 2, 3))[:, None, None] * self.place
        return head, images[:, 0].transpose(1, 2)


@pytest.fixture(scope="module")
def package(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "light.pt2"
    example = torch.rand(8, 3, 16, 16, device=device)
    compiled.save(Brightness().to(device), example, path, outputs=["head", "turned"])
    path.with_suffix(".tensord.yaml").write_text(SETTINGS)
    return path


def test_it_serves_photos_and_programs_beside_onnx(package, device, tmp_path):
    flags = ["--model", package, "--model", brightness_model(tmp_path / "m.onnx"), "--max-batch=32"]
    with ModelServer(tmp_path, *flags, LIBTORCH, device=device) as server:
        assert "AOTInductor" in server.json("models")["models"][0]["runtime"]

        def call(level):
            (found,) = server.client.detect_photos(encoded(grey(level)), ["light", "m"][level % 2])
            assert found.scores.item() == pytest.approx(level / 255, rel=1e-4)
            assert found.boxes[0] == pytest.approx([4, 12, 20, 36])

        with ThreadPoolExecutor(16) as pool:
            calls = pool.map(call, [*range(1, 250)] * 3)
            server.ok("models", "--reload")
            list(calls)
        for count in (1, 3, 8, 21):
            x = np.random.default_rng(count).random((count, 3, 16, 16), np.float32)
            _, turned = server.client.run_model([x], model="light", out=["head", "turned"])
            assert np.array_equal(turned.numpy(), x[:, 0].transpose(0, 2, 1))


def test_a_reload_leaves_no_files_or_memory_behind(package, device, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with ModelServer(tmp_path, "--repository", package.parent, LIBTORCH, device=device) as server:
        held = server.client.info().memory_used_bytes
        server.ok("models", "--reload")
        assert server.client.info().memory_used_bytes == held > 0
        assert len(list(temporary.glob("tensord-*"))) == 1
    assert not list(temporary.glob("tensord-*"))


def test_what_is_wrong_with_a_package_is_named(package, device, tmp_path):
    def error(path, *flags):
        return refusal(tmp_path, "--model", path, *flags)

    assert "--libtorch" in error(package, f"--libtorch={tmp_path}")
    copy = Path(shutil.copy(package, tmp_path))
    assert "light.tensord.yaml" in error(copy, LIBTORCH)
    copy.with_suffix(".tensord.yaml").write_text(SETTINGS + "size: 8x8\n")
    assert "16, 16]" in error(copy, LIBTORCH)
    if device == "cuda":
        assert "compiled for cpu" in error(package, LIBTORCH)

    with zipfile.ZipFile(package) as source, zipfile.ZipFile(copy, "w") as plain:
        for name in source.namelist():
            plain.writestr(name, source.read(name).replace(b'"tensord":', b'"other":'))
    assert "tensord.compiled.save" in error(copy, LIBTORCH)
    copy.write_bytes(package.read_bytes()[:5000])
    assert "expected a whole .pt2 file" in error(copy, LIBTORCH)


def test_the_example_compiles_a_yolo_that_describes_itself(tmp_path, monkeypatch):
    """Its weights are random, so only the raw head can be compared."""
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "examples")
    from compile_yolo import compile_yolo
    from ultralytics import YOLO

    model, path = YOLO("yolov8n.yaml"), tmp_path / "yolo.pt2"
    compile_yolo(model, str(path), size=64, batch=4, device="cpu")
    images = torch.rand(3, 64, 64, 3)
    with ModelServer(tmp_path, "--model", path, "--max-batch=4", LIBTORCH) as server:
        (head,) = server.client.run_model([images.numpy()], model="yolo")
        expected = model.model(images.permute(0, 3, 1, 2)).detach()
        np.testing.assert_allclose(head.numpy(), expected, rtol=1e-3, atol=1e-5)
        (found,) = server.client.detect_photos(grey(9), score_threshold=0)
        assert len(found) > 0


def test_wrong_arguments_are_refused_before_compiling(tmp_path):
    example = torch.rand(2, 3, 16, 16)
    for model, name, options, message in [
        (Brightness(), "m.onnx", {}, r"ends in \.pt2"),
        (Brightness(), "m.pt2", {"outputs": ["head"]}, "expected 2 different names"),
        (torch.nn.Flatten(0), "m.pt2", {}, "the batch of 2 as its first axis"),
    ]:
        with pytest.raises(tensord.InvalidArgumentError, match=message):
            compiled.save(model, example, tmp_path / name, **options)
