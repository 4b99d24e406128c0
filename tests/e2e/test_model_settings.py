"""How a model says what it is: metadata, a transformers folder, or the operator's file."""

import json

import numpy as np
import pytest
import tensord
from photo_support import (
    BRIGHTNESS_SETTINGS,
    ModelServer,
    brightness_model,
    constant_model,
    grey,
    save_model,
)
from support import refusal

IMAGE = "float[1, 3, 64, 96] images"
ULTRALYTICS = {"stride": "32", "imgsz": "[64, 96]", "names": "{0: 'cat', 1: 'dog'}"}


def yolo_head(*extras):
    """One dog of 20x10 at (48, 32), among the anchors of a 96x64 input."""
    head = np.zeros((1, 6 + len(extras), 126), np.float32)
    head[0, :, 5] = [48, 32, 20, 10, 0.125, 0.75, *extras]
    return head


def finished(*row):
    return np.float32([[row, [0] * len(row)]])


def detect_with(folder, outputs, photo=None, inputs=IMAGE, **files):
    """The photo is twice the input's size, with 8 input pixels of padding above it."""
    constant_model(folder / "m.onnx", inputs, outputs, **files)
    with ModelServer(folder, "--model", folder / "m.onnx") as server:
        return server.client.detect_photos(grey(0, 192, 96) if photo is None else photo)[0]


BOX = [76, 38, 116, 58]


@pytest.mark.parametrize(
    ("metadata", "head", "box"),
    [
        ({"task": "detect"}, yolo_head(), BOX),
        ({"task": "detect", "end2end": "True"}, finished(38, 27, 58, 37, 0.75, 1), BOX),
        ({"task": "detect", "args": "{'nms': True}"}, finished(38, 27, 58, 37, 0.75, 1), BOX),
        (
            {"task": "detect", "head": "RTDETRDecoder"},
            finished(0.5, 0.5, 0.25, 0.5, 0.75, 1),
            [72, 24, 120, 72],
        ),
        ({}, np.float32([[[48, 32, 20, 10, 1, 0.125, 0.75]] + [[0] * 7] * 377]), BOX),
    ],
    ids=["yolov8", "end2end", "nms", "rt-detr", "yolov5"],
)  # fmt: skip
def test_ultralytics_detectors(tmp_path, metadata, head, box):
    found = detect_with(tmp_path, {"output0": head}, metadata=ULTRALYTICS | metadata)
    assert (found.boxes.tolist(), found.scores.tolist()) == ([box], [0.75])
    assert found.labels.tolist() == ["dog"]


@pytest.mark.parametrize("end2end", [False, True])
def test_keypoints_rotated_boxes_and_masks(tmp_path, end2end):
    def found(task, *extras, box=(38, 27, 58, 37), more=None, **metadata):
        head = finished(*box, 0.75, 1, *extras) if end2end else yolo_head(*extras)
        metadata |= ULTRALYTICS | {"task": task, "end2end": str(end2end)}
        return detect_with(tmp_path, {"output0": head, **(more or {})}, metadata=metadata)

    pose = found("pose", 40, 30, 50, 34, 44, 36, kpt_shape="(3, 2)")
    assert pose.keypoints[0, :, :2].tolist() == [[80, 44], [100, 52], [88, 56]]
    rotated = found("obb", 0.5, box=(48, 32, 20, 10))
    assert rotated.rotated_boxes.tolist() == [[96, 48, 40, 20, 0.5]]
    masked = found("segment", 1, 0, more={"output1": np.ones((1, 2, 16, 24), np.float32)})
    inside = masked.masks_in_image()[0]
    assert inside.shape == (96, 192)
    assert inside[44:52, 84:108].all()
    assert inside.sum() == inside[30:66, 68:124].sum()


def test_names_are_python_literals(tmp_path):
    name = 'l\'été "24" (a\\b), {x}: #1\xa0'
    metadata = ULTRALYTICS | {"task": "detect", "names": repr({0: "men's", 1: name})}
    assert detect_with(tmp_path, {"output0": yolo_head()}, metadata=metadata).labels[0] == name


def test_the_operators_file_changes_what_the_model_says(tmp_path):
    files = {"metadata": ULTRALYTICS | {"task": "detect"}}
    (tmp_path / "names.txt").write_text("chat\nchien\n")
    settings = "\ufeffscore-threshold: 0.1\r\nmulti_label: yes\r\nlabels: names.txt\r\n"
    found = detect_with(tmp_path, {"output0": yolo_head()}, settings=settings, **files)
    assert found.labels.tolist() == ["chien", "chat"]


# Its box shows what it was given: the input's size, the sum of the mask, and a pixel's blue.
TRANSFORMER = """
model (float[b, 3, h, w] pixel_values, int64[b, h, w] pixel_mask)
    => (float[b, 1, 2] logits, float[b, 1, 4] pred_boxes) {
    logits = Constant<value = float[1, 1, 2] {9, 0}>()
    shape = Shape<start = 2>(pixel_values)
    cells = ReduceSum<keepdims = 0>(pixel_mask)
    one = Constant<value = int64[1] {1}>()
    area = Reshape(cells, one)
    whole = Concat<axis = 0>(shape, area)
    numbers = Cast<to = 1>(whole)
    highest = ReduceMax<keepdims = 0>(pixel_values)
    blue = Reshape(highest, one)
    row = Concat<axis = 0>(numbers, blue)
    wanted = Constant<value = int64[3] {1, 1, 4}>()
    pred_boxes = Reshape(row, wanted)
}
"""


def transformers_folder(folder, model_type="detr", **preprocessor):
    save_model(folder / "onnx" / "model.onnx", TRANSFORMER)
    (folder / "config.json").write_text(
        json.dumps({"model_type": model_type, "id2label": {"0": "x"}})
    )
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


def test_a_transformers_folder_gives_the_size_that_its_processor_does(tmp_path, device):
    from transformers import DetrImageProcessorPil

    size = {"shortest_edge": 80, "longest_edge": 133}
    processor = DetrImageProcessorPil(size=size)
    folder = transformers_folder(tmp_path / "tiny", size=size)
    (folder / "onnx" / "model.tensord.yaml").write_text(
        "box_coding: xyxy\nbox_units: source\ncheck: false"
    )
    with ModelServer(tmp_path, "--model", folder, device=device) as server:
        for width, height in [
            (192, 108),
            (80, 80),
            *np.random.default_rng(0).integers(20, 300, (200, 2)),
        ]:
            photo = grey(200, width, height)
            expected = processor(images=photo)["pixel_values"][0]
            (found,) = server.client.detect_photos(photo, "tiny")
            rows, columns = expected.shape[1:]
            shown = sorted(found.boxes[0])
            np.testing.assert_allclose(
                shown, sorted([rows, columns, rows * columns, expected.max()]), 1e-6
            )


def test_an_input_for_the_photos_size_and_pixels_last(tmp_path, device):
    graph = """
    model (uint8[b, 8, 8, 3] image, int64[b, 2] sizes)
        => (float[b, 1, 4] boxes, float[b, 1, 1] scores) {
        zeros = Sub(sizes, sizes)
        corners = Concat<axis = 1>(zeros, sizes)
        floats = Cast<to = 1>(corners)
        axis = Constant<value = int64[1] {1}>()
        boxes = Unsqueeze(floats, axis)
        scores = Constant<value = float[1, 1, 1] {0.5}>()
    }
    """
    settings = "{head: custom, resize: stretch, deviation: 1, size_input: sizes, "
    settings += "predictions: scores, boxes: boxes, box_units: source}"
    with ModelServer(
        tmp_path, "--model", save_model(tmp_path / "m.onnx", graph, settings), device=device
    ) as server:
        assert server.client.detect_photos(grey(0, 70, 30))[0].boxes.tolist() == [[0, 0, 70, 30]]


def test_a_shape_alone_is_never_enough(tmp_path):
    path = constant_model(tmp_path / "mine.onnx", IMAGE, {"output0": yolo_head()})
    said = refusal(tmp_path, "--model", path)
    assert "does not say its resize, deviation, head" in said
    assert "'output0' (f32 [1, 6, 126])" in said
    assert "mine.tensord.yaml" in said
    example = said[said.index("for example:") :].split("\n", 1)[1]
    example = example.replace("OUTPUT", "output0").replace("640x640", "96x64")
    assert detect_with(tmp_path, {"output0": yolo_head()}, settings=example).boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("scor_threshold: 1", "did you mean 'score_threshold'"),
        ("size: 32x32", "the model takes 'image' (f32 [-1, 3, 16, 16])"),
        ("size: 32", "expected WxH"),
        ("predictions: logits", "expected one of 'head'"),
        ("image_size: 4x4", "follows from the photo"),
        ("mean: {a: 1}", "a value or a list"),
        ("iou_threshold: 7", "iou_threshold"),
        ("parts: [box, scores, angle, class]", "detect"),
        ("short_side: 8", "a long_side"),
        ("deviation: 255", "twice"),
        ("mean: [1", "expected YAML"),
    ],
)
def test_a_wrong_setting_stops_the_start(tmp_path, change, message):
    path = brightness_model(tmp_path / "m.onnx", settings=BRIGHTNESS_SETTINGS + change)
    assert message in refusal(tmp_path, "--model", path)


def test_files_that_cannot_be_served(tmp_path):
    (tmp_path / "bad.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "best.pt").touch()
    classifier = ULTRALYTICS | {"task": "classify"}
    constant_model(tmp_path / "c.onnx", IMAGE, {"output0": np.ones((1, 2))}, metadata=classifier)
    constant_model(
        tmp_path / "n.onnx", IMAGE, {"found": np.ones((3, 6))}, settings=BRIGHTNESS_SETTINGS
    )
    transformers_folder(tmp_path / "owl", "owlvit")
    transformers_folder(tmp_path / "cubic", size=8, resample=3)
    transformers_folder(tmp_path / "typed", size=8, do_rescale="yes")
    for name, message in {
        "none.onnx": "No such file",
        "bad.onnx": "ONNX Runtime: ",
        "best.pt": "export the model to ONNX",
        "c.onnx": "got 'classify'",
        "n.onnx": "got [3, 6] for a batch of 1",
        "owl": "got 'owlvit'",
        "cubic": "bilinear",
        "typed": "wrong type",
        ".": "holds model.onnx",
    }.items():
        assert message in refusal(tmp_path, "--model", tmp_path / name), name


def test_a_request_cannot_name_a_file(tmp_path):
    other = brightness_model(tmp_path / "other.onnx")
    with (
        ModelServer(tmp_path, f"--model=light={brightness_model(tmp_path / 'm.onnx')}") as server,
        pytest.raises(tensord.NotFoundError, match="expected one of 'light'"),
    ):
        server.client.detect_photos(grey(0), str(other))
