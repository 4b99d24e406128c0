"""Arguments for the detection ops. Wholly random ones are all refused, so valid ones are bent."""

import math

import numpy as np
from rpc import message, set_operand

SIZE = "{width: 9 height: 7}"
# Each op's operands by their shapes, and its options. A letter is an axis that operands share.
VALID = {
    "detect": [
        ({"predictions": "B 6 A"}, f"head: HEAD_YOLOV8 multi_label: true image_size {SIZE}"),
        ({"predictions": "B C A"}, "head: HEAD_YOLOV8 only_classes: 0"),
        ({"predictions": "B 6 A", "tile_offsets": "B 2"}, "head: HEAD_YOLOV8"),
        ({"predictions": "B A C"}, "head: HEAD_YOLOV5 suppression: SUPPRESSION_SOFT_GAUSSIAN"),
        ({"predictions": "B 8 A"}, "head: HEAD_YOLO_POSE max_detections {value: 3}"),
        ({"predictions": "B C A"}, "head: HEAD_YOLO_OBB max_candidates {value: 5}"),
        ({"predictions": "B 7 A", "protos": "B 2 H W"}, "head: HEAD_YOLO_SEG"),
        ({"predictions": "B A C", "anchors": "A 4"}, "head: HEAD_SSD class_agnostic: true"),
        ({"predictions": "B C 1 A", "anchors": "A 4"}, "head: HEAD_SQUEEZEDET"),
        ({"predictions": "B A 2", "boxes": "B A 8", "proposals": "B A 4"}, "head: HEAD_RCNN"),
        ({"predictions": "B A C", "boxes": "B A 4"}, "head: HEAD_DETR"),
        ({"predictions": "B A C", "boxes": "B A 4"}, "head: HEAD_DETR_SIGMOID check: false"),
        ({"predictions": "B A 6"}, "head: HEAD_YOLO_END2END only_classes: 0 check: false"),
        (
            {"predictions": "B A", "boxes": "B A 4", "classes": "B A"},
            "head: HEAD_YOLO_END2END check: false",
        ),
        ({"predictions": "B 3 C"}, f"head: HEAD_YOLOX strides: [8, 16] input_size {SIZE}"),
        (
            {"predictions": "B 11 H W"},
            "head: HEAD_YOLO_DFL strides: 8 dfl_bins: 2 keypoint_values: 2 check: false",
        ),
        ({"predictions": "B A 9", "protos": "B H W 2"}, "head: HEAD_YOLOV5_SEG protos_layout: 2"),
        (
            {"predictions": "B H W C", "boxes": "B H W 4", "objectness": "B H W 1"},
            "head: HEAD_FCOS strides: 8 max_per_level {value: 3} check: false",
        ),
        (
            {"predictions": "B A 2", "boxes": "B A 4", "keypoints": "B A 10", "anchors": "A 4"},
            "head: HEAD_RETINAFACE",
        ),
        (
            {"predictions": "B A C"},
            "head: HEAD_CUSTOM dequantize: [0.5, 0] max_per_level {value: 2}",
        ),
    ],
    "nms": [
        ({"boxes": "A 4", "scores": "A"}, ""),
        ({"boxes": "B A 4", "scores": "B C A"}, "score_threshold {value: 0.5}"),
        ({"boxes": "B A 5", "scores": "B A"}, "box_format: BOX_FORMAT_CXCYWHA"),
        ({"boxes": "B A 4", "scores": "B A", "tile_offsets": "B 2"}, "max_per_class {value: 2}"),
    ],
    "fuse_boxes": [
        ({"boxes": "A 4", "scores": "A", "models": "A"}, "weights: [1, 2]"),
        ({"boxes": "A 4", "scores": "A", "models": "A", "classes": "A"}, "weights: 1"),
    ],
    "track": [
        ({"boxes": "A 4", "scores": "A"}, "frame: 7"),
        ({"boxes": "B A 4", "scores": "B A", "classes": "B A"}, "high_threshold: 0"),
        ({"boxes": "B A 4", "scores": "B A", "counts": "B", "state": "C 25"}, ""),
    ],
    "decode_boxes": [({"deltas": "B A 4", "anchors": "A 4"}, "coding: CODING_SSD")],
    "generate_anchors": [({}, f"input_size {SIZE} grids {SIZE} shapes: [1, 2]")],
    "convert_boxes": [({"boxes": "B A 4"}, "from_format: 1 to_format: 3")],
    "clip_boxes": [({"boxes": "B A 4"}, f"image_size {SIZE}")],
    "undo_letterbox": [({"boxes": "B A 4"}, f"image_size {SIZE}")],
    "box_iou": [
        ({"first": "A 4", "second": "C 4"}, ""),
        ({"first": "B A 5", "second": "B C 5"}, "box_format: 5"),
    ],
}
USUAL = {"B": 2, "A": 9, "C": 7, "H": 4, "W": 5}
HUGE = [16384, 65535, 2**24, 2**31 - 1, 2**40]
INTEGERS = [-1, 0, 1, 2, 3, 640, 16384, 2**24 - 4, 2**31 - 1, -(2**31)]
REALS = [0.0, 0.001, 0.5, 1.0, -1.5, 640.0, 1e38, 1e-45, math.inf, math.nan]


def with_operands(kind, shapes, options, sizes=USUAL):
    op = getattr(message("Op", f"{kind} {{{options}}}"), kind)
    for name, axes in shapes.items():
        shape = [sizes[axis] if axis in sizes else int(axis) for axis in axes.split()]
        if 0 in shape:  # NumPy has a limit of its own on the other axes.
            getattr(op, name).tensor.dtype = 10
            getattr(op, name).tensor.shape.extend(shape)
        else:
            values = np.random.default_rng(0).random(shape, np.float32)
            is_whole = name == "models" or (kind in ("fuse_boxes", "track") and name == "classes")
            set_operand(getattr(op, name), values.astype(np.int32) if is_whole else values)
    return op


def any_number(choose, field):
    if field.enum_type:
        return choose.randrange(len(field.enum_type.values) + 1)
    if field.type == field.TYPE_BOOL:
        return choose.random() < 0.5
    return choose.choice(REALS if field.type == field.TYPE_FLOAT else INTEGERS)


def bend(choose, holder, field):
    held = getattr(holder, field.name)
    repeated = hasattr(held, "extend")
    for _ in range(choose.choice([1, 1, 2, 4]) if repeated else 1):
        if not field.message_type:
            number = any_number(choose, field)
            held.append(number) if repeated else setattr(holder, field.name, number)
        elif field.message_type.name == "Operand":
            values = np.full([2] * choose.randrange(3), choose.choice(INTEGERS))
            operand = held.add() if repeated else held
            operand.Clear()
            set_operand(operand, values.astype(choose.choice(["i4", "f4"])))
        else:
            inner = held.add() if repeated else held
            inner.Clear()
            inner.SetInParent()
            for part in field.message_type.fields if choose.random() < 0.7 else ():
                bend(choose, inner, part)


def any_detection_op(choose, kind):
    shapes, options = choose.choice(VALID[kind])
    sizes = {axis: choose.choice([usual, usual, 1, 2 * usual]) for axis, usual in USUAL.items()}
    if choose.random() < 0.3:
        # An empty tensor can claim any other sizes in a few bytes.
        empty, huge = choose.sample("BAC", 2)
        sizes[empty] = 0
        if all(empty in axes for axes in shapes.values() if huge in axes):
            sizes[huge] = choose.choice(HUGE)
    op = with_operands(kind, shapes, options, sizes)
    for field in choose.choices(op.DESCRIPTOR.fields, k=choose.randrange(4)):
        bend(choose, op, field)
    return op
