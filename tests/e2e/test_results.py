"""What users do with results and programs, from a server and from tensord.local."""

import json

import numpy as np
import pytest
import supervision
import tensord
import torch
from support import Server
from tensord import local
from test_local import HEADS


@pytest.fixture
def client(cpu_server):
    with tensord.Client(cpu_server.address, timeout=120) as connected:
        yield connected


@pytest.fixture(params=["remote", "numpy", "torch"])
def detect(request, client):
    def second_image(case, **more):
        kind, head, options = HEADS[case]
        head = torch.from_numpy(head) if request.param == "torch" else head
        return (client if request.param == "remote" else local).detect(
            head, kind, **options | more
        )[1]

    return second_image


@pytest.mark.parametrize("case", ["predict", "pose", "obb", "seg"])
def test_indexing_picks_the_same_rows_of_every_field(detect, case):
    found = detect(case)
    count = len(found)
    above = found.scores > found.scores[2]
    for rows, expected in [
        (above, [0, 1]),
        (torch.as_tensor(above), [0, 1]),
        (slice(1, 3), [1, 2]),
        (slice(None, None, -1), list(range(count))[::-1]),
        ([2, 0, 2], [2, 0, 2]),
        (-1, [count - 1]),
        ([], []),
    ]:
        part = found[rows]
        assert len(part) == len(expected)
        assert type(part.boxes) is type(found.boxes)
        assert (part.image_size, part.truncated) == (found.image_size, found.truncated)
        for name in (
            "boxes",
            "scores",
            "classes",
            "anchors",
            "keypoints",
            "rotated_boxes",
            "masks",
        ):
            whole = np.asarray(getattr(found, name))
            np.testing.assert_array_equal(
                getattr(part, name), whole[expected] if len(whole) else whole
            )
    assert [one.scores[0] for one in found] == list(found.scores)
    assert len(found[:1][torch.tensor([True])]) == 1
    for rows in (count, above[:-1], found.scores, "boxes"):
        with pytest.raises(IndexError):
            found[rows]


def test_what_nms_kept_can_be_indexed(client):
    for suppress in (client.nms, local.suppress):
        (kept,) = suppress([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], suppression="soft-linear")
        assert kept[kept.scores < 0.5].indices.tolist() == [0]


def test_masks_in_the_image_are_those_of_the_command_line(detect, cpu_server):
    _, head, options = HEADS["seg"]
    flags = [
        "--head=yolo-seg",
        "--protos",
        options["protos"],
        "--image-size=300x200",
        "--mask-size=45x40",
    ]
    listed = cpu_server.json("detect", head, *flags)["images"][1]["detections"]
    masks = np.asarray(detect("seg").masks_in_image())
    assert masks.shape == (len(listed), 200, 300)
    assert masks.any()
    for mask, detection in zip(masks, listed, strict=True):
        lengths = detection["mask"]["counts"]
        np.testing.assert_array_equal(
            mask.T.ravel(), np.repeat(np.arange(len(lengths)) % 2, lengths)
        )
    assert detect("seg", image_size=None).masks_in_image().shape[1:] == (640, 640)
    shifted = np.asarray(detect("seg", shift=(50, 100)).masks_in_image((400, 300)))
    np.testing.assert_array_equal(shifted[:, 100:, 50:350], masks)
    assert not shifted[:, :, 350:].any()
    with pytest.raises(tensord.InvalidArgumentError, match="expected detections with masks"):
        detect("pose").masks_in_image()


def test_conversion_to_supervision(detect):
    found = detect("seg")
    converted = found.to_supervision(["a", "b", "c"])
    np.testing.assert_array_equal(converted.xyxy, found.boxes)
    np.testing.assert_array_equal(converted.confidence, found.scores)
    np.testing.assert_array_equal(converted.mask, found.masks_in_image())
    assert converted["class_name"].tolist() == ["abc"[one] for one in found.classes.tolist()]
    assert supervision.MaskAnnotator().annotate(np.zeros((200, 300, 3), np.uint8), converted).any()
    assert len(found[:0].to_supervision({})) == 0
    with pytest.raises(tensord.InvalidArgumentError, match="expected one for class 1"):
        found.to_supervision(["a"])
    turned = detect("obb")
    corners = turned.to_supervision().data["xyxyxyxy"]
    np.testing.assert_allclose(np.hstack([corners.min(1), corners.max(1)]), turned.boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("case", "extra"), [("pose", "keypoints"), ("obb", "rotated_boxes"), ("tiles", "tiles")]
)
def test_a_programs_outputs_have_names(client, case, extra):
    kind, head, options = HEADS[case]
    program = tensord.Program()
    found = program.input("head").detect(kind, **options)
    assert found[:2] == (found.boxes, found.scores)
    assert len(found) == 7
    kept = found.boxes.nms(found.scores, counts=found.counts, iou_threshold=1)
    program.fetch(extra=getattr(found, extra), kept=kept.counts)
    expected = client.detect(head, kind, **options)
    for got in (client.run(program, head=head), local.run(program, head=head)):
        assert got["kept"].tolist() == [len(image) for image in expected]
        np.testing.assert_array_equal(
            got["extra"][0, : len(expected[0])], getattr(expected[0], extra)
        )
    with pytest.raises(AttributeError, match="expected one of the outputs boxes, scores"):
        found.masks  # noqa: B018


def test_a_saved_program_is_served_from_a_repository(tmp_path):
    program = tensord.Program()
    weights = np.arange(256, dtype=np.uint8).view(np.float32).clip(-9, 9).reshape(2, 32)
    best = (program.input("x", "f32", [-1, 2]) @ program.constant('w "é"', weights)).top_k(k=2)
    program.fetch(**best.by_name)
    program.save(tmp_path / "best.txtpb")
    expected = local.run(program, x=[[1.0, 2]])
    with (
        Server(tmp_path, "--device=cpu", "--repository", tmp_path) as server,
        tensord.Client(server.address) as client,
    ):
        got = client.run("best", x=[[1.0, 2]])
    assert json.dumps({k: v.tolist() for k, v in got.items()}) == json.dumps(
        {k: v.tolist() for k, v in expected.items()}
    )
    assert list(got) == ["values", "indices"]
    with pytest.raises(tensord.InvalidArgumentError, match=r"ends in one of \.txtpb"):
        program.save(tmp_path / "best.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"image_size": (480, 640, 3)},
            r"image_size: expected \(width, height\).* got \(480, 640, 3\)",
        ),
        ({"image_size": [(9, 9), 9]}, r"image_size: expected \(width, height\)"),
        ({"image_size": "640x480"}, r"image_size: expected \(width, height\)"),
        ({"input_size": 640}, r"input_size: expected \(width, height\) in whole pixels, got 640"),
        ({"input_size": (9.5, 9)}, r"input_size: expected \(width, height\)"),
        ({"pad": 3}, r"pad: expected \(x, y\), got 3"),
        (
            {"max_detections": "all"},
            "max_detections: expected a whole number or \"none\", got 'all'",
        ),
        ({"score_threshold": np.ones(2)}, 'score_threshold: expected a number or "none"'),
        ({"iou_threshold": "0.5"}, "iou_threshold: expected a number, got '0.5'"),
        (
            {"only_classes": ["person"]},
            "only_classes: expected a whole number .* or a list of those",
        ),
        ({"num_classes": 2**40}, "num_classes: expected a whole number of 32 bits"),
        ({"multi_label": "yes"}, "multi_label: expected True or False"),
        ({"protos": {"a": 1}}, "protos: expected a tensor or a number"),
        ({"protos": (np.ones(2), np.ones(3))}, "protos: expected rows of equal lengths"),
    ],
)
def test_an_option_of_the_wrong_form_is_named(detect, options, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        detect("seg", **options)


def test_a_programs_arguments_of_the_wrong_form_are_named(client):
    program = tensord.Program()
    for call, message in [
        (lambda: program.input("x", shape=[None, 3]), "the input 'x': expected a name and a shape"),
        (lambda: program.input("x", dtype=complex), "the input 'x': expected one of the types"),
        (lambda: program.constant("c", None), "the constant 'c': expected a tensor"),
        (lambda: program.fetch(y=np.ones(2)), "y: expected the output of a step"),
        (lambda: client.run(program, x=[[1], []]), "x: expected rows of equal lengths"),
    ]:
        with pytest.raises(tensord.InvalidArgumentError, match=message):
            call()
