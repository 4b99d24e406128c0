"""Requests of every kind, for request_fuzzer to start from."""

import gzip
import io
import random

import numpy as np
from detection_arguments import VALID, with_operands
from PIL import Image
from rpc import message, set_operand
from test_any_arguments import FIELDS, any_step
from tritonclient.grpc import service_pb2 as triton

RANDOM = np.random.default_rng(0)
SHARED = "shared {region: 'r' offset: 8 dtype: D_TYPE_F32 shape: [2, 3]}"
PROGRAM = f"""inputs {{name: 'x' shape: -1}} constants {{name: 'c' values: [1, 2, 3]}}
    steps {{op {{add {{a {{name: 'c'}} b {{{SHARED}}}}}}} outputs {{name: 's' store: true}}}}
    steps {{op {{sum {{input {{name: 's'}}}}}} outputs {{name: 'y' fetch: true}}}}"""


def jobs():
    for method, kind in (("Detect", "detect"), ("Nms", "nms"), ("DecodeBoxes", "decode_boxes")):
        for shapes, options in VALID[kind]:
            request = message(f"{method}Request")
            request.op.CopyFrom(with_operands(kind, shapes, options))
            yield method, request
    request = message(
        "DetectRequest", "tracking {frames {camera: 'c' frame: 3} options {by_class: true}}"
    )
    request.op.CopyFrom(with_operands("detect", *VALID["detect"][0]))
    yield "Detect", request
    request = message("SortRequest", "store_as: 's'")
    set_operand(request.op.input, RANDOM.random((3, 5), np.float32))
    yield "Sort", request
    inputs = "inputs {key: 'x' value {tensor {dtype: 2 shape: 1 data: 'a'}}}"
    windows = "windows {key: 'y' value {region: 'r' length: 64}}"
    condition = "if_versions {key: 's' value: 0}"
    yield "Run", message("RunRequest", f"program {{{PROGRAM}}} {inputs} {windows} {condition}")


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
    for kind in FIELDS:
        for _ in range(200 if kind.name == "detect" else 20):
            request = message("RunRequest")
            request.program.steps.append(any_step(choose, kind))
            yield "Run", request
    file = io.BytesIO()
    Image.new("RGB", (9, 7)).save(file, "jpeg")
    for name in ("opencv_linear", "pillow_bilinear"):
        op = f"size {{width: 4 height: 5}} resize: RESIZE_LETTERBOX filter: FILTER_{name.upper()}"
        step = f"op {{resize_images {{{op} roi: [1, 1, 5, 5]}}}} outputs {{name: 'y' fetch: true}}"
        for image in (np.frombuffer(file.getvalue(), "u1"), np.ones((7, 9, 3), "u1")):
            request = message("RunRequest", f"program {{steps {{{step}}}}}")
            set_operand(request.program.steps[0].op.resize_images.images.add(), image)
            yield "Run", request
    # A few bytes that claim the most classes, and the most images.
    for shape in ([1, 2**24, 0], [65535, 5, 0]):
        op = f"head: HEAD_YOLOV8 num_classes: {shape[1] - 4} only_classes: 0"
        op += f" predictions {{tensor {{dtype: 10 shape: {shape}}}}}"
        yield "Batch", message("BatchRequest", f"jobs {{detect {{op {{{op}}}}}}}" * 40)
    found = """boxes: [0, 0, 4, 4, 1, 0, 5, 4] scores: [0.5, 0.7] classes: [1, 1]
        keypoints: [1, 1, 1, 2, 2, 1]
        masks {bits: 'abcd' size {width: 5 height: 2} extent: [0, 0, 8, 8]}"""
    for options in (
        "offsets {} offsets {x: 1}",
        "fuse: true weights: [1, 2] mask_size {width: 3 height: 9}",
    ):
        lists = f"lists {{detections {{{found}}}}}" * 2
        yield "Merge", message("MergeRequest", f"{lists} options {{{options}}}")
    yield "Merge", message("MergeRequest", "lists {stored: 's'}")
    yield "ResetCamera", message("ResetCameraRequest", "name: 'c'")
    frame = with_operands("track", *VALID["track"][0])
    steps = "steps {op {track {%s}} outputs {name: 's' fetch: true}}"
    first, second = steps % frame, steps % f"{frame} state {{name: 's'}}"
    yield (
        "Run",
        message("RunRequest", f"program {{{first} {second.replace('frame: 7', 'frame: 9')}}}"),
    )
    yield "Put", message("PutRequest", "info {name: 'a' dtype: 2 shape: 2 ttl_ns: 9} chunk: 'ab'")
    yield "Get", message("GetRequest", "name: 'a' ranges {length: 1}")
    yield "RegisterProgram", message("RegisterProgramRequest", f"name: 'p' program {{{PROGRAM}}}")
    for method in ("List", "Stat", "Delete", "ServerInfo", "ListPrograms", "ListRegions"):
        yield method, message(f"{method}Request")
    for method in ("DetectPhotos", "ListModels", "ReloadModels", "ListCameras"):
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
    seeds = [(method, request.SerializeToString()) for method, request in requests()]
    seeds.append(("Detect", gzip.compress(seeds[0][1], mtime=0)))
    seeds.append(("ServerReflectionInfo", b"\x22\x0dtensord.v1.Op"))
    return [f"{method}\n".encode() + request for method, request in seeds]
