"""Photos and small ONNX models that the tests make for themselves."""

import io

import numpy as np
import onnx
import onnx.parser
import tensord
from PIL import Image
from support import Server

RANDOM = np.random.default_rng(17)

# Its one detection is always the same box, and its score is the image's mean.
BRIGHTNESS = """
model (float[{batch}, 3, 16, 16] image) => (float[{batch}, 1, 6] head) {{
    box = Constant<value = float[1, 1, 6] {{2, 4, 10, 12, 0, 0}}>()
    place = Constant<value = float[1, 1, 6] {{0, 0, 0, 0, {gain}, 0}}>()
    mean = ReduceMean<axes = [1, 2, 3]>(image)
    flat = Flatten(mean)
    axis = Constant<value = int64[1] {{2}}>()
    column = Unsqueeze(flat, axis)
    score = Mul(column, place)
    head = Add(box, score)
}}
"""
BRIGHTNESS_SETTINGS = """
resize: stretch
deviation: 255
head: yolo-end2end
score_threshold: 0
labels: [light]
"""


def save_model(path, graph, settings=None, metadata=None):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    if settings is not None:
        path.with_suffix(".tensord.yaml").write_text(settings)
    return path


def brightness_model(path, batch="batch", gain=1, settings=BRIGHTNESS_SETTINGS):
    return save_model(path, BRIGHTNESS.format(batch=batch, gain=gain), settings)


def constant_model(path, inputs, outputs, **files):
    """`inputs` is in ONNX's text form. It gives the same `outputs`, by name, for any image."""
    declared = ", ".join(f"float{list(value.shape)} {name}" for name, value in outputs.items())
    nodes = "\n".join(
        f"{name} = Constant<value = float{list(value.shape)} "
        f"{{{', '.join(map(str, value.ravel().tolist()))}}}>()"
        for name, value in outputs.items()
    )
    return save_model(path, f"model ({inputs}) => ({declared}) {{ {nodes} }}", **files)


def noise(width, height):
    return RANDOM.integers(256, size=(height, width, 3), dtype=np.uint8)


def grey(level, width=32, height=48):
    return np.full((height, width, 3), level, np.uint8)


def encoded(image, kind="png", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def as_operand(file):
    return np.frombuffer(file, np.uint8)


class ModelServer(Server):
    """With a Python client."""

    def __init__(self, folder, *flags, device="cpu"):
        super().__init__(folder, "--device", device, *flags)
        self.client = tensord.Client(self.address)

    def __exit__(self, *arguments):
        self.client.close()
        super().__exit__(*arguments)

    def score(self, photo, model=None):
        return self.client.detect_photos(photo, model)[0].scores.item()
