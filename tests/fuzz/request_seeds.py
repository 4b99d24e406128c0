"""Requests of every kind, for request_fuzzer to start from."""

import random

import numpy as np
from rpc import message, set_operand, step
from test_any_arguments import FIELDS, fill
from tritonclient.grpc import service_pb2 as triton

RANDOM = np.random.default_rng(0)
# The shapes of each head's operands, and the options that it needs.
HEADS = {
    "YOLOV8": ({"predictions": (2, 6, 8)}, "multi_label: true image_size {width: 9 height: 7}"),
    "YOLOV5": ({"predictions": (1, 8, 7)}, "suppression: SUPPRESSION_SOFT_GAUSSIAN"),
    "YOLO_POSE": ({"predictions": (1, 8, 9)}, "max_detections {value: 3}"),
    "YOLO_OBB": ({"predictions": (1, 7, 9)}, "max_candidates {value: 5}"),
    "YOLO_SEG": ({"predictions": (1, 7, 9), "protos": (1, 2, 4, 4)}, "only_classes: 0"),
    "SSD": ({"predictions": (1, 8, 7), "anchors": (8, 4)}, "class_agnostic: true"),
    "SQUEEZEDET": ({"predictions": (1, 7, 2, 3), "anchors": (6, 4)}, ""),
    "RCNN": ({"predictions": (1, 4, 2), "boxes": (1, 4, 8), "proposals": (1, 4, 4)}, ""),
    "DETR": ({"predictions": (1, 5, 3), "boxes": (1, 5, 4)}, "score_threshold {value: 0.1}"),
}
SHARED = "shared {region: 'r' offset: 8 dtype: D_TYPE_F32 shape: [2, 3]}"
PROGRAM = f"""inputs {{name: 'x' shape: -1}} constants {{name: 'c' values: [1, 2, 3]}}
    steps {{op {{add {{a {{name: 'c'}} b {{{SHARED}}}}}}} outputs {{name: 's' store: true}}}}
    steps {{op {{sum {{input {{name: 's'}}}}}} outputs {{name: 'y' fetch: true}}}}"""


def with_operands(request, shapes):
    for name, shape in shapes.items():
        set_operand(getattr(request.op, name), RANDOM.random(shape, np.float32))
    return request


def jobs():
    for head, (shapes, options) in HEADS.items():
        request = message("DetectRequest", f"op {{head: HEAD_{head} {options}}}")
        yield "Detect", with_operands(request, shapes)
    for kind in range(1, 6):
        request = message("NmsRequest", f"op {{suppression: {kind} iou_threshold: 0.1}}")
        yield "Nms", with_operands(request, {"boxes": (2, 9, 4), "scores": (2, 9)})
    yield "Sort", with_operands(message("SortRequest", "store_as: 's'"), {"input": (3, 5)})
    request = message("DecodeBoxesRequest", "op {coding: 1}")
    yield "DecodeBoxes", with_operands(request, {"deltas": (3, 4), "anchors": (3, 4)})
    inputs = "inputs {key: 'x' value {tensor {dtype: 2 shape: 1 data: 'a'}}}"
    windows = "windows {key: 'y' value {region: 'r' length: 64}}"
    yield "Run", message("RunRequest", f"program {{{PROGRAM}}} {inputs} {windows}")


def requests():
    for method, request in jobs():
        yield method, request
        kind = {"DecodeBoxes": "decode_boxes"}.get(method, method.lower())
        yield (
            "Stream",
            message("StreamRequest", f"job {{{kind} {{{request}}}}} timeout_ns: 99999999"),
        )
        yield "Batch", message("BatchRequest", f"jobs {{{kind} {{{request}}}}}" * 2)
    choose = random.Random(0)
    for kind in (kind for kind in FIELDS if kind.name not in ("detect", "nms")):
        for _ in range(20):
            request = message("RunRequest")
            request.program.steps.append(step(kind.name, ">out"))
            try:
                fill(choose, getattr(request.program.steps[0].op, kind.name))
            except (AttributeError, TypeError, ValueError):
                continue  # It knows only the attributes of tensor ops.
            yield "Run", request
    yield "Put", message("PutRequest", "info {name: 'a' dtype: 2 shape: 2 ttl_ns: 9} chunk: 'ab'")
    yield "Get", message("GetRequest", "name: 'a' ranges {length: 1}")
    yield "RegisterProgram", message("RegisterProgramRequest", f"name: 'p' program {{{PROGRAM}}}")
    for method in ("List", "Stat", "Delete", "ServerInfo", "ListPrograms", "ListRegions"):
        yield method, message(f"{method}Request")
    for method in ("ModelMetadata", "ModelConfig", "ModelStatistics", "ModelReady"):
        yield method, triton.ModelMetadataRequest(name="yolov8")
    tensor = {"name": "head", "datatype": "FP32", "shape": [1, 6, 8]}
    place = {"region": {"string_param": "r"}, "byte_size": {"int64_param": 192}}
    shared = {f"shared_memory_{key}": value for key, value in place.items()}
    for fields in (
        {"inputs": [tensor], "raw_input_contents": [RANDOM.random(48, "f4").tobytes()]},
        {"inputs": [tensor | {"contents": {"fp32_contents": RANDOM.random(48)}}]},
        {
            "inputs": [tensor | {"parameters": shared}],
            "outputs": [{"name": "counts", "parameters": shared}],
        },
    ):
        parameters = {
            "score_threshold": {"double_param": 0.1},
            "image_size": {"string_param": "9x9"},
        }
        request = triton.ModelInferRequest(model_name="yolov8", parameters=parameters, **fields)
        yield from (("ModelInfer", request), ("ModelStreamInfer", request))


def request_seeds():
    return [f"{method}\n".encode() + request.SerializeToString() for method, request in requests()]
