"""A head that is not what the caller said gets a message that names the likely cause."""

import json
import warnings

import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from random_heads import Heads, sigmoid
from rpc import Rpc, message, set_operand
from support import DATA, need
from tensord import local

PHOTO = {"image_size": (1920, 1080)}


def changed(array, index, value):
    array[index] = value
    return array


def one_object(*values, anchors=8400):
    return changed(np.zeros((1, len(values), anchors), np.float32), (0, slice(None), 77), values)


def logit_head():
    head = Heads().yolov8(8400)
    return changed(head, np.s_[:, 4:], Heads().normal(5, 8400, mean=-8))


def detr(logits):
    return logits, {"boxes": Heads().cxcywh(300)}


# The head, its options, what the caller says it is, and a part of the message.
RELEASED = {
    "score": (one_object(9, 9, 9, 9, 685), {}, "yolov8", "got a score of 685"),
    "logits": (logit_head(), {}, "yolov8", "--activation sigmoid"),
    "codes": (
        np.round(Heads().yolov8(8400, side=1) * 250 - 128).astype(np.int8),
        {},
        "yolov8",
        "--dequantize",
    ),
    "input-320": (Heads().yolov8(2100), PHOTO, "yolov8", "--input-size 320x320"),
    "input-wide": (Heads().yolov8(5040), PHOTO, "yolov8", "--input-size 640x384"),
    "input-v5": (Heads().yolov5(6300), PHOTO, "yolov5", "--input-size 320x320"),
    "beyond-input": (
        one_object(900, 9, 9, 9, 0.9),
        PHOTO,
        "yolov8",
        "beyond it; check --input-size",
    ),
    "fractions": (Heads().yolov8(8400, side=1), PHOTO, "yolov8", "--box-units fractions"),
    "fractions-val": (
        Heads().yolov8(8400, side=1),
        PHOTO | {"multi_label": True},
        "yolov8",
        "--box-units fractions",
    ),
    "transposed": (Heads().yolov8(1344).swapaxes(1, 2), {}, "yolov8", "--layout channels-last"),
    "transposed-as-v5": (
        Heads().yolov8(8400).swapaxes(1, 2),
        {},
        "yolov5",
        "--head yolov8 --layout channels-last",
    ),
    "end-to-end": (Heads().end_to_end(), {}, "yolov8", "--head yolo-end2end"),
    "end-to-end-of-one-class": (
        changed(Heads().end_to_end(), np.s_[..., 5], 0),
        {},
        "yolov5",
        "--head yolo-end2end",
    ),
    "yolox": (Heads().yolox(), {"pad": (0, 0)}, "yolov5", "--head yolox"),
    "masks": (Heads().yolov8(8400, extras=32), {}, "yolov8", "yolo-seg"),
    "keypoints": (
        one_object(150, 250, 99, 99, 0.9, *range(110, 122)),
        {},
        "yolo-pose",
        "--keypoint-values 2",
    ),
    "sigmoid": (*detr(Heads().logits(300, 80)), "detr", "--head detr-sigmoid"),
    "softmax-twice": (*detr(sigmoid(Heads().logits(300, 80))), "detr", "--activation none"),
}
NEW = {
    "sigmoid-twice": (*detr(sigmoid(Heads().logits(300, 80))), "detr-sigmoid", "--activation none"),
    "pixels": (
        Heads().logits(300, 80),
        {"boxes": Heads().cxcywh(300, 640)},
        "detr-sigmoid",
        "--box-units pixels",
    ),
    "decoded": (Heads().yolov5(8400), {}, "yolox", "--box-coding cxcywh"),
    "swapped": (Heads().end_to_end()[..., [0, 1, 2, 3, 5, 4]], {}, "yolo-end2end", "check --parts"),
    "rt-detr": (Heads().end_to_end(side=1), PHOTO, "yolo-end2end", "--box-units fractions"),
    "input-1280": (Heads().end_to_end(side=1280), PHOTO, "yolo-end2end", "check --input-size"),
    "count": (
        Heads().end_to_end(),
        {"counts": np.int32([1, 301])},
        "yolo-end2end",
        "counts: expected values from 0 to 300",
    ),
    "described": (logit_head(), {"resize": "stretch"}, "yolov8", "--activation sigmoid"),
}


@pytest.fixture(scope="module")
def client(server):
    with tensord.Client(server.address) as connected:
        yield connected


def caught(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        found = call(*arguments, **options)
    assert all(one.category is tensord.MismatchWarning and one.filename == __file__ for one in seen)
    return [one.anchors.tolist() for one in found], [str(one.message) for one in seen]


@pytest.mark.parametrize("case", RELEASED)
def test_what_the_release_answered_keeps_its_answer_with_a_warning(client, case):
    head, options, name, cause = RELEASED[case]
    answer, said = caught(client.detect, head, name, **options)
    assert cause in " ".join(said)
    assert caught(local.detect, head, name, **options) == (answer, said)
    assert caught(client.detect, head, name, check=False, **options) == (answer, [])
    with pytest.raises(tensord.InvalidArgumentError, match="--no-check"):
        client.detect(head, name, check=True, **options)


@pytest.mark.parametrize("case", NEW)
def test_anything_else_is_refused(client, case):
    head, options, name, cause = NEW[case]
    with pytest.raises(tensord.InvalidArgumentError, match=cause):
        client.detect(head, name, **options)
    assert caught(client.detect, head, name, check=False, **options)[1] == []


@pytest.mark.parametrize(
    "selection", [{}, {"multi_label": True, "score_threshold": 0.001}], ids=["default", "val"]
)
def test_real_heads_get_no_warning(client, selection):
    folder = need(DATA / "heads")
    names = {
        "yolov8n": "yolov8",
        "yolov5n": "yolov5",
        "yolo11n_pose": "yolo-pose",
        "yolov8n_seg": "yolo-seg",
        "ultraface": "ssd",
        "squeezedet": "squeezedet",
    }
    for model, name in names.items():
        for path in sorted((folder / model).glob("*/head.npy")):
            options = (
                {"anchors": np.load(folder / model / "anchors.npy")}
                if name in ("ssd", "squeezedet")
                else {}
            )
            head = np.load(path)
            if name == "yolo-seg":
                options["input_size"] = (320, 320)
            client.detect(head, name, check=True, **PHOTO, **options, **selection)


def test_every_client_is_told(server, tmp_path):
    head, _, _, cause = RELEASED["score"]
    for flags in ([], ["--filter-anchors"]):
        done = server.run("detect", head, "--head=yolov8", "--json", *flags)
        assert (done.returncode, done.stderr) == (
            0,
            f"warning: {json.loads(done.stdout)['warnings'][0]}\n",
        )
    assert cause in server.run("op", "detect", head, "--head=yolov8", "--out=boxes").stderr
    sized = ["--head=yolov8", "--image-size=1920x1080", "--filter-anchors"]
    assert "320x320" in server.run("detect", Heads().yolov8(2100), *sized).stderr
    assert (
        server.run(
            "detect",
            changed(Heads().yolov8(8400) * 0, np.s_[:, :5, :84], [[9]] * 4 + [[0.9]]),
            *sized,
        ).stderr
        == ""
    )
    with triton.InferenceServerClient(server.address) as client:
        given = triton.InferInput("head", head.shape, "FP32")
        given.set_data_from_numpy(head)
        assert (
            cause
            in client.infer("yolov8", [given]).get_response().parameters["warnings"].string_param
        )


def test_a_warning_goes_only_to_the_request_that_it_is_about(server):
    batch = message("BatchRequest")
    for score in (0.9, 685, 0.8):
        op = batch.jobs.add().detect.op
        op.head = 1
        set_operand(op.predictions, one_object(9, 9, 9, 9, score, anchors=99))
    with Rpc(server) as rpc:
        assert [len(one.detect.warnings) for one in rpc.call("Batch", batch).results] == [0, 1, 0]


@pytest.mark.parametrize("odd", [23, 24])
@pytest.mark.parametrize("place", ["first", "last", "scattered"])
def test_a_sign_must_be_in_three_quarters_of_the_sample(client, place, odd):
    """A head of 32 anchors is sampled whole."""
    orders = {
        "first": np.arange(32),
        "last": np.arange(32)[::-1],
        "scattered": np.arange(32) * 7 % 32,
    }
    head = changed(np.zeros((2, 6, 32), np.float32), (1, 4, orders[place][:odd]), -3)
    said = caught(client.detect, head, "yolov8")[1]
    assert ["expected probabilities" in text for text in said] == [True] * (odd == 24)
