"""Photos, labels and lists of detections as people save them, and what a slip is told."""

import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import refusal

HEAD = np.float32([240, 400, 160, 80, 0, 0, 0, 0.9, 0])[None, :, None]
DETECT = ["detect", HEAD, "--head=yolov8"]


@pytest.fixture
def server(cpu_server):
    return cpu_server


@pytest.fixture
def write(tmp_path):
    def to(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return to


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_drawn_upright(server, tmp_path, name, orientation):
    exif, pixels = Image.Exif(), np.zeros((48, 80, 3), np.uint8)
    exif[0x0112], pixels[:16, :16] = orientation, 255
    Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name))
    draw = ["--draw", tmp_path / name, "-o", tmp_path / "out.png"]
    assert (
        server.json(*DETECT, *draw)["images"]
        == server.json(*DETECT, "--image-size={}x{}".format(*upright.size))["images"]
    )
    server.ok(*DETECT, *draw, "--score-threshold=1")
    np.testing.assert_allclose(np.asarray(Image.open(tmp_path / "out.png"), int), upright, atol=3)
    assert ("not applied" in server.run(*DETECT, *draw, "--image-size=80x48").stderr) == (
        orientation > 4
    )


@pytest.mark.parametrize(
    ("name", "text", "label"),
    [
        ("l.txt", "0  ant\n1  bee\n3  moth\n4  wasp\n", "moth"),
        ("l.txt", "\ufeff4: wasp\r\n3: 'a moth'\r\n0: ant\r\n", "a moth"),
        ("l.txt", "0,ant\n1,bee\n2,fly\n", None),
        ("l.txt", "20 km/h\n30 km/h\n50 km/h\n60 km/h\n", "60 km/h"),
        ("l.txt", "0\n1\n2\n7\n", "7"),
        (
            "data.yaml",
            "nc: 5\nnames:\n  0: ant\n  3: no  # a word\ndownload: |\n  import os\n",
            "no",
        ),
        ("data.YML", "names: [ant, bee, fly, 007]\r\n", "007"),
        ("l.json", '\ufeff["ant", "bee", "fly", "pr\\u00e9"]', "pré"),
        ("config.json", '{"id2label": {"3": "moth"}, "label2id": {"moth": 3}}', "moth"),
        ("l.json", '{"moth": 3, "ant": 0}', "moth"),
        ("l.json", '{"images": [], "categories": [{"id": 3, "name": "moth"}]}', "moth"),
    ],
)
def test_labels(server, write, name, text, label):
    assert (
        server.json(*DETECT, "--labels", write(name, text))["images"][0]["detections"][0].get(
            "label"
        )
        == label
    )


def test_the_names_of_coco(server):
    def names(labels, classes):
        head = np.zeros((1, 4 + classes, classes), np.float32)
        head[0, 4:] = np.eye(classes)
        return [
            one.get("label")
            for one in server.json("detect", head, "--head=yolov8", "--labels", labels)["images"][
                0
            ]["detections"]
        ]

    from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights as Weights

    expected = [
        None if name in ("N/A", "__background__") else name
        for name in Weights.COCO_V1.meta["categories"]
    ]
    assert names("coco91", 91) == expected
    assert names("coco", 80) == list(filter(None, expected))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "l.txt",
            "1 cent\n2 cents\n3 cents\n5 cents\n",
            "--labels-numbered or --no-labels-numbered",
        ),
        ("l.txt", "0 ant\n1 bee\n1 fly\n", "line 3: expected one name for class 1"),
        ("l.yaml", "names:\n  0: ant\n  0: bee\n", "line 3"),
        ("l.yaml", "names: [ant\n", "expected YAML"),
        ("l.yaml", "nc: 5\npath: here\nother: [1]\n", "under a key such as names"),
        ("l.json", '["ant",', "line 1"),
        ("l.json", '["a\\u001b[31m"]', "control characters"),
    ],
)
def test_labels_in_doubt_are_refused(server, write, name, text, message):
    assert message in server.error(*DETECT, "--labels", write(name, text))


def test_a_flag_says_whether_labels_are_numbered(server, write):
    path = write("l.txt", "1 cent\n2 cents\n3 cents\n5 cents\n")
    assert server.ok(*DETECT, "--labels", path, "--labels-numbered").endswith("  cents\n")
    assert server.ok(*DETECT, "--labels", path, "--no-labels-numbered").endswith("  5 cents\n")


# Each has three boxes, of which the second lies on the first and has its class.
@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("3 0.5 0.5 0.2 0.2 0.9\n3 0.51 0.5 0.2 0.2 0.8\n0 0.5 0.5 0.2 0.2 0.7\n", []),
        (
            "Conf;XMin;XMax;YMin;YMax;Label\r\n"
            "0,9;0;10;100;110;a b\r\n0,8;1;11;100;110;a b\r\n0,7;0;10;100;110;c\r\n",
            [],
        ),
        (",x0,y0,x1,y1,score\n0,0,0,9,9,.9\n1,0,0,9,8,.8\n2,20,0,29,9,.7\n", []),
        ("score,left,top,width,height\n.9,50,50,9,9\n.8,51,50,9,9\n.7,59,50,9,9\n", []),
        ("x,y,w,h,score\n50,50,9,9,.9\n51,50,9,9,.8\n59,50,9,9,.7\n", ["--box-format=cxcywh"]),
        ("0,0,9,9,.9,1\n0,0,9,8,.8,1\n0,0,9,9,.7,2\n", ["--columns=x1,y1,x2,y2,score,class"]),
    ],
)
def test_nms_of_one_table(server, write, text, flags):
    assert server.json("nms", write("found.txt", text), *flags)["keep"] == [0, 2]


def test_nms_of_several_images(server, write):
    rows = [("b", 0.5), ("a", 0.6), ("b", 0.7)]
    coco = [
        {"image_id": image, "category_id": 1, "bbox": [50, 50, 9, 9], "score": score}
        for image, score in rows
    ]
    table = "image,x1,y1,x2,y2,score\n" + "".join(
        f"{image},0,0,9,9,{score}\n" for image, score in rows
    )
    for path in (write("coco.json", json.dumps(coco)), write("all.csv", table)):
        assert [(one["image"], one["keep"]) for one in server.json("nms", path)["images"]] == [
            ("b", [2]),
            ("a", [1]),
        ]
    assert server.json("nms", write("none.json", "[]")) == {"images": []}
    assert server.json("nms", write("none.txt", ""))["keep"] == []

    head = np.concatenate([np.repeat(HEAD, 2, 2), np.zeros((1, 9, 2), np.float32)])
    for form, expected in (("--json", [[0], []]), ("--coco", [[0]])):
        ours = write(
            "ours.json", server.ok("detect", head, "--head=yolov8", "--suppression=none", form)
        )
        assert [one["keep"] for one in server.json("nms", ours)["images"]] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "0,0,9,9,.9,1\n", "--columns"),
        ("t.txt", "3 0.5 0.5 0.2 0.2\n", "--columns"),
        ("t.csv", "x,y,w,h,score\n1,1,9,9,.9\n", "--box-format xywh or cxcywh"),
        ("t.csv", "x1,y1,x2,y2\n1,1,9,9\n", "expected columns for the scores"),
        ("t.csv", "x1,y1,x2,y2,score\n1,1,9,?,1\n", "line 2, column 4"),
        ("t.json", '[{"bbox": [1, 2, 3], "score": 1}]', "detection 0"),
        ("t.npy", "", "SCORES is required"),
    ],
)
def test_a_list_of_detections_in_doubt_is_refused(server, write, name, text, message):
    assert message in server.error("nms", write(name, text))


def test_headings_give_the_order_of_any_table_of_boxes(server, write):
    path = write("boxes.csv", "XMin,XMax,YMin,YMax\n0,10,100,110\n12,22,100,110\n")
    assert server.json("nms", path, np.float32([0.9, 0.8]))["keep"] == [0, 1]
    assert server.op("convert_boxes", path).tolist() == [[0, 100, 10, 110], [12, 100, 22, 110]]
    assert "headings that say xyxy" in server.error(
        "nms", path, np.float32([1, 1]), "--box-format=xywh"
    )


def test_the_columns_of_a_split_table_are_operands(server, write):
    path = write("p.txt", "3 0.5 0.5 0.2 0.2 0.9\n3 0.51 0.5 0.2 0.2 0.8\n0 0.5 0.5 0.2 0.2 0.7\n")
    server.ok("op", "split", path, "--axis=1", "--sizes=1,4,1", "--out=c,b,s")
    assert server.json("nms", "b", "s", "--classes=c", "--box-format=cxcywh")["keep"] == [0, 2]
    assert "whole numbers" in server.error("nms", "b", "s", "--classes=s")


@pytest.mark.parametrize(
    ("text", "flags", "values", "said"),
    [
        ("0,1\n10,50\n", [], [[0, 1], [10, 50]], "give --header or --no-header"),
        ("0,1\n10,50\n", ["--header"], [[10, 50]], ""),
        ("0,1\n1.5,2.5\n", ["--no-header"], [[0, 1], [1.5, 2.5]], ""),
        ("0\n0.5\n", [], [0, 0.5], "--header"),
        ("True\nFALSE\n", [], [1, 0], ""),
        ('"x1" "y1"\n"1" 10 20\n"2" 30 40\n', [], [[10, 20], [30, 40]], ""),
        ("score\n1\n\n2\n\n", [], [1, 2], "skipped line 3"),
        ("1,2\n,\n3,4\n", [], [[1, 2], [3, 4]], "skipped line 2"),
        ("# a note\nx,y\n1,2\n\n# another\n3,4\n", [], [[1, 2], [3, 4]], ""),
        ("Scores\nlost\n1\n", [], [1], "skipped line 1"),
    ],
)
def test_no_row_of_a_table_is_skipped_in_silence(server, write, text, flags, values, said):
    done = server.run("put", "table", write("t.csv", text), *flags)
    assert server.get("table").tolist() == values
    assert said in done.stderr if said else done.stderr == ""


@pytest.mark.parametrize(
    "text",
    ['score\n0.9\n""\n0.7\n', "0.9\n0.8\n#SPILL!\n0.7\n", "score\n0.8\n<NA>\n", "x\n\n<NA>\n0.9\n"],
)
def test_a_missing_value_is_named(server, write, text):
    assert "line 3, column 1: expected a number" in server.error(
        "put", "table", write("t.csv", text)
    )


def test_numbers_in_flags_are_decimal(server, tmp_path):
    (entry,) = json.loads(
        server.ok(*DETECT, "--coco", "--image-ids=000000000632", "--category-ids=0,00,0,010,09")
    )
    assert (entry["image_id"], entry["category_id"]) == (632, 10)
    assert "04097" not in refusal(tmp_path, "--max-queue=04097")


def test_a_slip_is_told_what_would_work(server, write, tmp_path):
    for words, message in (
        ([*DETECT, "--imagesize", "9x9"], "did you mean '--image-size'"),
        (["detect", HEAD, "--head=yolo8"], "did you mean 'yolov8'"),
        (["op", "sofmax"], "did you mean 'softmax'"),
        (["detect", write("head.pt", "x"), "--head=yolov8"], "a file with another extension"),
        (["detect", tmp_path, "--head=yolov8"], "got a folder"),
        (["put", "x", write("head.pt", "x")], "must be .npy, .npz"),
        (["put", "x", HEAD, "--ttl=87600h"], "at most 8760h, got '87600h', which is out of range"),
        ([*DETECT, "--num-classes=5000000000"], "out of range"),
    ):
        assert message in server.error(*words)
    assert "did you mean '--max-queue'" in refusal(tmp_path, "--maxqueue=1")
    assert "out of range" in refusal(tmp_path, "--ttl=99999999h")


def test_one_shard_of_a_split_gguf_is_recognised(server, tmp_path):
    entries = [(b"split.no", 1), (b"split.count", 3)]
    metadata = b"".join(
        struct.pack("<Q", len(key)) + key + struct.pack("<IH", 2, value) for key, value in entries
    )
    path = tmp_path / "model.gguf"
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + metadata)
    assert "shard 2 of 3" in server.run("load", path).stderr
    assert "shard 2 of 3" in server.error("put", "x", f"{path}:weights")


def test_class_names_that_differ_only_in_case_get_a_warning(server, write):
    rows = write("rows.csv", "x1,y1,x2,y2,score,class\n0,0,9,9,0.9,dog\n0,0,9,9,0.8,Dog.\n")
    assert server.json("nms", rows)["keep"] == [0, 1]
    assert "'dog' and 'Dog.' were read as different classes" in server.run("nms", rows).stderr
