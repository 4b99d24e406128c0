"""tensorctl's reports, pictures, benchmarks and errors."""

import json

import numpy as np
import pytest
from PIL import Image
from support import ASTRONAUT, FACE


@pytest.mark.parametrize("text", ["no\nvisage é\n", "\ufeffno\r\nvisage é \r\n\r\n", "\rvisage é"])
def test_labels_however_the_file_was_saved(cpu_server, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    table = cpu_server.ok(*FACE, "--image-size=512x512", "--labels", tmp_path / "labels.txt")
    summary, _, row = table.splitlines()
    assert summary == "image 0: 1 detection"
    assert row.endswith("  visage é")


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_labels_in_another_encoding_are_refused(cpu_server, tmp_path, encoding):
    (tmp_path / "labels.txt").write_text("é\nface", encoding)
    assert "line 1: expected UTF-8" in cpu_server.error(*FACE, "--labels", tmp_path / "labels.txt")


def draw(server, folder, *command):
    """The pixels that drawing changes on a black photo."""
    Image.new("RGB", (640, 640)).save(folder / "black.png")
    server.ok(*command, "--draw", folder / "black.png", "-o", folder / "out.png")
    return np.asarray(Image.open(folder / "out.png")).any(axis=-1)


def one_anchor(*values):
    return np.array(values, np.float32)[None, :, None]


def test_drawing_boxes_keypoints_masks_and_rotations(cpu_server, tmp_path):
    box = (300, 300, 200, 100, 0.9)
    plain = draw(cpu_server, tmp_path, "detect", one_anchor(*box), "--head=yolov8")
    assert plain[250, 200:400].all()
    assert plain[250:350, 400].all()
    assert plain[240, 200:230].any(), "the label"
    assert not plain[255:345, 205:395].any()

    pose = one_anchor(*box, 280, 300, 1, 320, 300, 0.1)
    drawn = draw(cpu_server, tmp_path, "detect", pose, "--head=yolo-pose")
    assert drawn[300, 280]
    assert not drawn[300, 320]

    protos = np.ones((1, 1, 64, 64), np.float32)
    protos[..., 30:] = -1
    drawn = draw(
        cpu_server, tmp_path, "detect", one_anchor(*box, 1), "--head=yolo-seg", "--protos", protos
    )
    assert drawn[255:345, 205:300].all()
    assert not drawn[255:345, 300:395].any()

    drawn = draw(cpu_server, tmp_path, "detect", one_anchor(*box, np.pi / 2), "--head=yolo-obb")
    assert drawn[200:400, 250].all()
    assert not drawn[300, 200]


def test_drawing_survives_boxes_far_outside(cpu_server, tmp_path):
    head = one_anchor(0, 0, 1e30, 1e30, 0.9)
    assert not draw(cpu_server, tmp_path, "detect", head, "--head=yolov8", "--no-clip")[50:].any()


def test_tiles_and_masks_in_reports(cpu_server):
    tiles = np.concatenate([one_anchor(630, 9, 20, 8, 0.5), one_anchor(40, 9, 40, 8, 0.75)])
    offsets = np.array([[0, 0], [600, 0]])
    result = cpu_server.json("detect", tiles, "--head=yolov8", "--tile-offsets", offsets)
    assert result["images"][0]["detections"] == [
        {"box": [620, 5, 660, 13], "score": 0.75, "class": 0, "anchor": 0, "tile": 1}
    ]
    protos = np.array([[[[1, -1], [1, 1]]]], np.float32)
    text = cpu_server.ok(
        "detect", one_anchor(320, 320, 640, 640, 1, 1), "--head=yolo-seg", "--protos", protos,
        "--image-size=2x2", "--coco",
    )  # fmt: skip
    assert json.loads(text)[0]["segmentation"] == {"size": [2, 2], "counts": [0, 2, 1, 1]}


@pytest.mark.parametrize(
    "command",
    [
        ["ping", "--concurrency=3"],
        FACE,
        [*FACE, "--transport=stored", "--batch=3"],
        [
            "nms",
            np.zeros((5, 4), np.float32),
            np.zeros(5, np.float32),
            "--batch=2",
            "--transport=inline",
        ],
        [
            "op",
            "clip_boxes",
            np.zeros((5, 4), np.float32),
            "--image-size=2x2",
            "--transport=stored",
        ],
    ],
    ids=["ping", "detect", "stored batch", "nms", "op"],
)
def test_bench_counts_requests_and_leaves_nothing(cpu_server, command):
    before = cpu_server.json("ls")
    result = cpu_server.json("bench", *command, "--duration=50ms")
    assert result["requests"] > 0
    assert result["errors"] == 0
    assert 0 < result["p50_us"] <= result["p99_us"]
    assert cpu_server.json("ls") == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            ["detect", "absent", "--head=yolov8"],
            "NOT_FOUND: detect: predictions: no tensor is stored under the name 'absent'",
        ),
        (["detect", "absent.npy", "--head=yolov8"], "NOT_FOUND: 'absent.npy'"),
        (
            ["detect", "1.5", "--head=yolov8"],
            "INVALID_ARGUMENT: detect: yolov8: predictions: expected the shape",
        ),
        (FACE[:3], "INVALID_ARGUMENT: detect: ssd: anchors: expected a tensor, got none"),
        ([*FACE[:2], "--head=yolo"], "INVALID_ARGUMENT: --head: expected yolov8|yolov5|"),
        (
            [*FACE, "--score-threshold=nan"],
            "INVALID_ARGUMENT: detect: ssd: score_threshold: expected a finite",
        ),
        (
            [*FACE, "--max-detections=many"],
            "INVALID_ARGUMENT: --max-detections: expected INTEGER|none, got 'many'",
        ),
        ([*FACE, "--image-size=512"], "INVALID_ARGUMENT: --image-size: expected WxH, got '512'"),
        ([*FACE, "--store-as=\udcff"], "INVALID_ARGUMENT: name: expected UTF-8"),
        (["detect", "\udcff", "--head=yolov8"], "INVALID_ARGUMENT: name: expected UTF-8"),
        ([*FACE, "--colour"], "INVALID_ARGUMENT: "),
        ([*FACE, "--draw", ASTRONAUT / "head.npy", "-o", "x.png"], "INVALID_ARGUMENT: "),
        (
            [*FACE, "--image-size=9x9", "--draw", ASTRONAUT / "photo.jpg", "-o", "x.png"],
            "INVALID_ARGUMENT: --draw: expected a photo of 9x9",
        ),
        (["op", "sharpen"], "INVALID_ARGUMENT: expected one of detect, nms, decode_boxes"),
        (["bench", *FACE[:3]], "INVALID_ARGUMENT: detect: ssd: anchors"),
        (["bench", "ping", "--duration=2"], "INVALID_ARGUMENT: --duration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_code_and_cause(cpu_server, command, message):
    assert cpu_server.error(*command).startswith(message)


def test_help_comes_from_the_ops_declaration(cpu_server):
    assert "Whose formula to use" in cpu_server.ok("op", "decode_boxes", "--help")
