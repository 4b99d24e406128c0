"""Fetched results cost what was found, and equal the padded ones that a server would store."""

import numpy as np
import pytest
import tensord
from rpc import message, set_operand
from support import Server, sparse_head

RANDOM = np.random.default_rng(0)
NO_CAP = "max_detections {} max_candidates {}"


def head(images, classes, extras=0):
    """Of 8,400 anchors. The images have few candidates, and the last of several has none."""
    values = sparse_head((images, 4 + classes + extras, 8400), 2000 * classes)
    values[:, 4 + classes :] = RANDOM.normal(size=(images, extras, 8400))
    values[-1, 4 : 4 + classes] *= images == 1
    return values


def protos(images):
    return RANDOM.normal(size=(images, 4, 40, 40)).astype(np.float32)


CASES = {
    "classes": lambda: (
        "detect",
        f"head: HEAD_YOLOV8 multi_label: true {NO_CAP}",
        {"predictions": head(3, 8)},
    ),
    "nothing": lambda: (
        "detect",
        f"head: HEAD_YOLO_SEG num_classes: 20 multi_label: true {NO_CAP}"
        " score_threshold {value: 2}",
        {"predictions": head(1, 20, 4), "protos": protos(1)},
    ),
    "masks": lambda: (
        "detect",
        "head: HEAD_YOLO_SEG num_classes: 2 mask_size {width: 250 height: 200}",
        {"predictions": head(3, 2, 4), "protos": protos(3)},
    ),
    "keypoints": lambda: (
        "detect",
        f"head: HEAD_YOLO_POSE {NO_CAP}",
        {"predictions": head(3, 1, 51)},
    ),
    "tiles": lambda: (
        "detect",
        f"head: HEAD_YOLO_POSE num_classes: 8 multi_label: true {NO_CAP}",
        {"predictions": head(3, 8, 3), "tile_offsets": np.float32([[0, 0], [9, 0], [0, 9]])},
    ),
    "rotated": lambda: (
        "detect",
        f"head: HEAD_YOLO_OBB multi_label: true {NO_CAP}",
        {"predictions": head(3, 8, 1)},
    ),
    "nms": lambda: (
        "nms",
        "score_threshold {value: 0.25}",
        {"boxes": RANDOM.random((3, 8400, 4), np.float32), "scores": head(3, 8)[:, 4:].copy()},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fetched_rows_equal_the_stored_ones_without_their_padding(rpc, case):
    kind, options, operands = CASES[case]()
    request = message(f"{kind.title()}Request", f"op {{{options}}} store_as: 'all'")
    for name, values in operands.items():
        set_operand(getattr(request.op, name), values)
    names = [info.name for info in rpc.call(kind.title(), request).stored]
    fetching = message("Step")
    getattr(fetching.op, kind).CopyFrom(request.op)
    for name in names:
        fetching.outputs.add(name=name, fetch=True)
    fetched = rpc.run([fetching])

    longest = fetched["all.counts"].max()
    assert (longest == 0) == (case == "nothing")
    for name in names:
        padded = rpc.op("copy", input=name)
        rpc.call("Delete", message("DeleteRequest", f"name: '{name}'"))
        has_rows = padded.ndim > 1 and name != "all.mask_grids"
        assert np.array_equal(fetched[name], padded[:, :longest] if has_rows else padded), name


def test_few_detections_without_a_cap_need_little_memory(tmp_path, device):
    with (
        Server(tmp_path, "--device", device, "--memory-limit=48MiB") as server,
        tensord.Client(server.address) as client,
    ):
        options = {"protos": protos(1), "num_classes": 2, "mask_size": (1920, 1080)}
        predictions = head(1, 2, 4)
        (capped,) = client.detect(predictions, "yolo_seg", max_detections=20, **options)
        (found,) = client.detect(predictions, "yolo_seg", max_detections="none", **options)
        assert 0 < len(found) < 20
        assert np.array_equal(found.masks, capped.masks)

        predictions = client.put(head(1, 80)).tile(repeats=[8, 1, 1])
        options = {"multi_label": True, "max_candidates": "none", "max_detections": "none"}
        assert all(client.detect(predictions, "yolov8", **options))


def test_only_classes_beyond_the_first_part_of_a_long_table(rpc):
    classes = 70_000
    predictions = np.full((1, 4 + classes, 1), 0.5, np.float32)
    request = message("DetectRequest", "op {head: HEAD_YOLOV8 multi_label: true}")
    request.op.num_classes = classes
    request.op.only_classes.extend([69_999, 3, 65_536, 3, 65_535])
    set_operand(request.op.predictions, predictions)
    assert rpc.call("Detect", request).images[0].classes == [3, 65_535, 65_536, 69_999]
