"""The Open Inference Protocol, through the clients that people have."""

import json
import queue
import typing
import uuid

import grpc
import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from rpc import BF16, FLOATS, PLAIN
from support import (
    ASTRONAUT,
    PROGRAMS,
    Server,
    output_of,
    requests_by_perf_analyzer,
    sparse_head,
    tool,
)
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

HEADS = typing.get_args(tensord.Head)
ECHO = "steps {op {copy {input {name: 'x'}}} outputs {name: 'y' fetch: true}}"


@pytest.fixture(scope="module")
def server(device, tmp_path_factory):
    flags = ["--device", device, "--allow-shared-memory", "--max-batch=8"]
    with Server(tmp_path_factory.mktemp("inference"), *flags) as running:
        register(running, "echo", ECHO)
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


@pytest.fixture
def head():
    return sparse_head((2, 14, 3000), 1000)


def register(server, name, text):
    (server.folder / "program.txtpb").write_text(text)
    server.ok("register", name, server.folder / "program.txtpb")


def inputs(**arrays):
    made = []
    for name, array in arrays.items():
        made.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
    return made


def described(tensors):
    return {tensor.name: (tensor.datatype, list(tensor.shape)) for tensor in tensors}


def assert_same(result, images):
    counts = result.as_numpy("counts")
    assert counts.tolist() == [len(image["detections"]) for image in images]
    assert counts.max() > 0
    names = {"boxes": "box", "scores": "score", "classes": "class", "indices": "anchor"}
    for output, key in names.items():
        for rows, image in zip(result.as_numpy(output), images, strict=True):
            expected = np.array([found[key] for found in image["detections"]], rows.dtype)
            assert np.array_equal(rows[: len(expected)], expected)
    for indices, count in zip(result.as_numpy("indices"), counts, strict=True):
        assert (indices[count:] == -1).all()


def test_the_server_and_its_models_describe_themselves(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata().name == "tensord"
    assert {"statistics", "system_shared_memory"} <= set(client.get_server_metadata().extensions)
    index = client.get_model_repository_index().models
    assert [model.name for model in index] == sorted([*HEADS, "nms", "echo"])
    assert all(client.is_model_ready(model.name, model.version) for model in index)
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready("nms", "2")
    config = client.get_model_config("ssd", as_json=True)["config"]
    assert config["input"][1] == {"name": "anchors", "data_type": "TYPE_FP32", "dims": ["-1", "4"]}
    assert config["output"][3] == {"name": "indices", "data_type": "TYPE_INT32", "dims": ["-1"] * 2}


@pytest.mark.parametrize(
    ("model", "shapes"),
    {
        "detr": [(1, 6, 4), (1, 6, 4)],
        "nms": [(1, 6, 4), (1, 6)],
        "rcnn": [(1, 6, 3), (1, 6, 12), (1, 6, 4)],
        "squeezedet": [(1, 8, 2, 3), (6, 4)],
        "ssd": [(1, 6, 7), (6, 4)],
        "yolo-obb": [(1, 8, 6)],
        "yolo-pose": [(1, 11, 6)],
        "yolo-seg": [(1, 39, 6)],
        "yolov5": [(1, 6, 8)],
        "yolov8": [(1, 7, 6)],
        "detr-sigmoid": [(1, 6, 3), (1, 6, 4)],
        "yolox": [(1, 8400, 6)],
    }.items(),
)
def test_a_model_takes_and_gives_what_its_metadata_says(client, model, shapes):
    metadata = client.get_model_metadata(model)
    random = np.random.default_rng(1)
    arrays = {}
    for tensor, shape in zip(metadata.inputs, shapes, strict=True):
        assert all(size in (-1, given) for size, given in zip(tensor.shape, shape, strict=True))
        arrays[tensor.name] = random.random(shape, np.float32)
    given = described(client.infer(model, inputs(**arrays)).get_response().outputs)
    assert given.keys() == described(metadata.outputs).keys()
    for name, (datatype, shape) in described(metadata.outputs).items():
        assert given[name][0] == datatype
        assert all(size in (-1, got) for size, got in zip(shape, given[name][1], strict=True))


def test_a_real_head_with_stored_anchors(server, client):
    server.ok("put", "priors", ASTRONAUT / "anchors.npy")
    flags = ["--head=ssd", "--anchors=priors", "--score-threshold=0.7", "--image-size=512x512"]
    expected = server.json("detect", ASTRONAUT / "head.npy", *flags)["images"]
    parameters = {"anchors": "priors", "score_threshold": 0.7, "image_size": "512x512"}
    sent = inputs(head=np.load(ASTRONAUT / "head.npy"))
    result = client.infer("ssd", sent, request_id="frame 7", parameters=parameters)
    assert result.get_response().id == "frame 7"
    assert_same(result, expected)


def test_the_levels_of_a_head_are_numbered_inputs(client, head):
    levels = dict(zip(["head", "head.1", "head.2"], np.split(head, [2000, 2900], 2), strict=True))
    whole, split = (client.infer("yolov8", inputs(**given)) for given in ({"head": head}, levels))
    np.testing.assert_array_equal(split.as_numpy("indices"), whole.as_numpy("indices"))
    del levels["head.1"]
    with pytest.raises(InferenceServerException, match=r"got 'head\.2'"):
        client.infer("yolov8", inputs(**levels))


def test_parameters_are_the_options_in_any_form(server, client, head):
    flags = ["--multi-label", "--max-detections=none", "--only-classes=1,4", "--iou-threshold=0.1"]
    flags += ["--suppression=soft-linear", "--max-candidates=5", "--image-size=90x50,70x300"]
    expected = server.json("detect", head, "--head=yolov8", *flags)["images"]
    common = {"max_detections": "none", "only_classes": "1,4", "suppression": "soft-linear"}
    common["image_size"] = "90x50,70x300"
    for forms in (
        {"multi_label": True, "iou_threshold": 0.1, "max_candidates": 5},
        {"multi_label": "true", "iou_threshold": "0.1", "max_candidates": "5"},
    ):
        result = client.infer("yolov8", inputs(head=head), parameters=common | forms, priority=1)
        assert_same(result, expected)
        assert result.as_numpy("truncated").all()


def test_nms_gives_only_the_outputs_asked_for(client):
    boxes = np.float32([[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 29, 29], [0, 0, 9, 9]])
    sent = inputs(boxes=boxes, scores=np.float32([1, 3, 2, 0]), classes=np.int64([0, 0, 0, 1]))
    wanted = [triton.InferRequestedOutput(name) for name in ("boxes", "indices")]
    result = client.infer("nms", sent, outputs=wanted)
    assert [output.name for output in result.get_response().outputs] == ["boxes", "indices"]
    assert result.as_numpy("indices").tolist() == [[1, 2, 3]]
    assert np.array_equal(result.as_numpy("boxes")[0], boxes[1:])


def test_a_registered_program_is_a_model_and_hides_a_built_in_one(server, client):
    gallery = np.eye(8, dtype=np.float32)
    server.ok("put", "gallery", gallery)
    server.ok("register", "nms", PROGRAMS / "nearest_neighbours.txtpb")
    found = client.infer("nms", inputs(queries=gallery[[3, 5]])).as_numpy("neighbours")
    assert found[:, 0].tolist() == [3, 5]
    outputs = described(client.get_model_metadata("nms").outputs)
    assert list(outputs) == ["similarities", "neighbours"]
    register(
        server,
        "nms",
        "inputs {name: 'x' dtype: D_TYPE_I16 shape: [2, 3]} inputs {name: 'k'}"
        "steps {op {argmax {input {name: 'x'} axis: 1}} outputs {name: 'at' fetch: true}}"
        "steps {op {add {a {name: 'at'} b {name: 'k'}}} outputs {name: 'sum' fetch: true}}",
    )
    result = client.infer("nms", inputs(x=np.int16([[0, 9, 0], [9, 0, 0]])), parameters={"k": 10})
    assert result.as_numpy("sum").tolist() == [11, 10]
    register(server, "nms", "inputs {name: 'x' dtype: D_TYPE_I16 shape: [2, 3]}" + ECHO)
    assert described(client.get_model_metadata("nms").outputs) == {"y": ("INT16", [2, 3])}
    server.ok("unregister", "nms")
    assert client.get_model_metadata("nms").inputs[0].name == "boxes"


@pytest.mark.parametrize("dtype", [dtype for dtype in PLAIN if dtype != BF16], ids=str)
def test_every_type_raw_and_as_contents(server, client, dtype):
    values = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    for array in (values, values[:0], np.tile(values, 50_000)):
        echoed = client.infer("echo", inputs(x=array)).as_numpy("y")
        assert echoed.shape == array.shape
        assert echoed.size == 0 or (echoed.dtype == dtype and np.array_equal(echoed, array))

    request = service_pb2.ModelInferRequest(model_name="echo")
    tensor = request.inputs.add(name="x", datatype=np_to_triton_dtype(dtype), shape=[2, 3])
    wide = {"i8": "int64", "f8": "fp64"}.get(dtype.str[1:])
    field = wide or {"b": "bool", "u": "uint", "i": "int", "f": "fp32"}[dtype.kind]
    contents = getattr(tensor.contents, f"{field}_contents")
    contents.extend(values.ravel().tolist())
    with grpc.insecure_channel(server.address) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        if dtype == np.float16:
            with pytest.raises(grpc.RpcError, match="FP16 data in raw_input_contents"):
                infer(request)
            return
        assert infer(request).raw_output_contents == [values.tobytes()]
        if dtype.itemsize < 4 and dtype not in (*FLOATS, bool):
            contents[0] = 70_000
            with pytest.raises(grpc.RpcError, match="fit the datatype, got 70000"):
                infer(request)


@pytest.mark.parametrize(
    ("model", "changes", "expected"),
    [
        ("absent", {}, r"NOT_FOUND.*got 'absent'"),
        ("yolov8", {"model_version": "2"}, r"NOT_FOUND.*version"),
        ("yolov8", {"inputs": []}, r"expected 'head', got none"),
        ("yolov8", {"inputs": inputs(image=np.float32([1]))}, r"which are head, .*got 'image'"),
        ("yolov8", {"inputs": inputs(head=np.uint32([1]))}, r"'head': datatype.*got 'UINT32'"),
        ("yolov8", {"inputs": inputs(head=np.float32([1]))}, r"INVALID_ARGUMENT.*\[1\]"),
        ("yolov8", {"inputs": inputs(head=np.float32([1])) * 2}, r"twice"),
        ("yolov8", {"parameters": {"conf": 0.5}}, r"options of yolov8, got 'conf'"),
        ("yolov8", {"parameters": {"pad": "1"}}, r"pad: expected X,Y, got '1'"),
        ("yolov8", {"parameters": {"clip": "maybe"}}, r"clip: expected true\|false"),
        ("yolov8", {"parameters": {"head": "stored"}}, r"input or a parameter, got both"),
        ("yolov8", {"outputs": [triton.InferRequestedOutput("anchors")]}, r"indices.*'anchors'"),
        ("yolov8", {"outputs": [triton.InferRequestedOutput("boxes")] * 2}, r"twice"),
        ("yolov8", {"outputs": [triton.InferRequestedOutput("scores", 3)]}, r"'classification'"),
        ("yolov8", {"timeout": 1}, r"DEADLINE_EXCEEDED"),
        ("ssd", {}, r"anchors"),
    ],
)
def test_a_bad_request_is_told_why(client, head, model, changes, expected):
    with pytest.raises(InferenceServerException, match=expected):
        client.infer(model, **{"inputs": inputs(head=head)} | changes)


def test_raw_data_must_match_the_inputs(server):
    request = service_pb2.ModelInferRequest(model_name="echo", raw_input_contents=[b"abc"])
    request.inputs.add(name="x", datatype="UINT8", shape=[4])
    with grpc.insecure_channel(server.address) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        with pytest.raises(grpc.RpcError, match=r"expected 4 bytes.*got 3"):
            infer(request)
        request.raw_input_contents.append(b"abcd")
        with pytest.raises(grpc.RpcError, match=r"raw_input_contents: expected 1, .* got 2"):
            infer(request)


def test_an_unknown_output_stops_a_program_before_it_stores(server, client):
    register(server, "stores", "steps {op {fill {}} outputs {name: 'left' store: true}}")
    with pytest.raises(InferenceServerException, match="got 'absent'"):
        client.infer("stores", [], outputs=[triton.InferRequestedOutput("absent")])
    assert not server.json("ls", "left")["tensors"]
    server.ok("unregister", "stores")


def test_a_stream_goes_on_after_an_error_unless_asked_not_to(server, client, head):
    expected = server.json("detect", head, "--head=yolov8")["images"]
    answers = queue.Queue()
    for headers in (None, {"triton_grpc_error": "true"}):
        client.start_stream(lambda result, error: answers.put(error or result), headers=headers)
        client.async_stream_infer("yolov8", inputs(head=head), request_id="first")
        first = answers.get(timeout=60)
        assert first.get_response().id == "first"
        assert first.get_response().parameters["triton_final_response"].bool_param
        client.async_stream_infer("absent", [])
        error = answers.get(timeout=60)
        assert "'absent'" in error.message()
        assert error.status() == (headers and "StatusCode.NOT_FOUND")
        if not headers:
            client.async_stream_infer("yolov8", inputs(head=head))
            assert_same(answers.get(timeout=60), expected)
        client.stop_stream()


def test_statistics_count_successes_and_failures(client, head):
    def counts():
        (model,) = client.get_inference_statistics("yolov8").model_stats
        times = model.inference_stats
        return np.array([model.execution_count, times.queue.count, times.fail.count])

    before = counts()
    client.infer("yolov8", inputs(head=head))
    with pytest.raises(InferenceServerException):
        client.infer("yolov8", [])
    assert (counts() - before).tolist() == [1, 1, 1]
    assert len(client.get_inference_statistics().model_stats) == len(HEADS) + 2


def test_system_shared_memory(client, head):
    expected = client.infer("yolov8", inputs(head=head))
    key, size = f"/tensord-test-{uuid.uuid4()}", head.nbytes + 4800
    memory = shared_memory.create_shared_memory_region("both", key, size)
    try:
        shared_memory.set_shared_memory_region(memory, [head])
        client.register_system_shared_memory("both", key, size)
        with pytest.raises(InferenceServerException, match="ALREADY_EXISTS"):
            client.register_system_shared_memory("both", key, size)
        status = client.get_system_shared_memory_status("both").regions["both"]
        assert (status.key, status.byte_size) == (key, size)
        sent = triton.InferInput("head", head.shape, "FP32")
        sent.set_shared_memory("both", head.nbytes)
        wanted = [triton.InferRequestedOutput(name) for name in ("indices", "counts")]
        wanted[0].set_shared_memory("both", 4800, head.nbytes)

        result = client.infer("yolov8", [sent], outputs=wanted)
        shape = result.get_output("indices").shape
        indices = shared_memory.get_contents_as_numpy(memory, np.int32, shape, head.nbytes).copy()
        assert np.array_equal(indices, expected.as_numpy("indices"))
        assert np.array_equal(result.as_numpy("counts"), expected.as_numpy("counts"))

        wanted[0].set_shared_memory("both", 8, head.nbytes)
        with pytest.raises(InferenceServerException, match="expected 2400 or more"):
            client.infer("yolov8", [sent], outputs=wanted)
        sent.set_shared_memory("both", 16)
        with pytest.raises(InferenceServerException, match=f"expected {head.nbytes} for f32"):
            client.infer("yolov8", [sent])
        client.unregister_cuda_shared_memory()
        assert list(client.get_system_shared_memory_status().regions) == ["both"]
        assert not client.get_cuda_shared_memory_status().regions
        client.unregister_system_shared_memory()
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.get_system_shared_memory_status("both")
    finally:
        shared_memory.destroy_shared_memory_region(memory)


def test_unregistering_all_spares_the_regions_of_our_own_clients(server, client):
    with tensord.Client(server.address) as ours:
        shared = ours.shared_array([2])
        shared[:] = 1, 2
        assert not client.get_system_shared_memory_status().regions
        client.unregister_system_shared_memory()
        assert ours.run("echo", x=shared)["y"].tolist() == [1, 2]


def test_shared_memory_is_off_by_default(cpu_server):
    with triton.InferenceServerClient(cpu_server.address) as client:
        assert "system_shared_memory" not in client.get_server_metadata().extensions
        with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*--allow-shared-memory"):
            client.unregister_system_shared_memory()


@pytest.mark.parametrize("flags", ["", "--streaming --async", "--shared-memory system"])
def test_perf_analyzer(server, client, flags):
    assert requests_by_perf_analyzer(server.address, f"-i grpc {flags}") > 0
    assert not client.get_system_shared_memory_status().regions


def test_grpcurl_through_reflection(server):
    def grpcurl(*arguments, data=None):
        command = [tool("grpcurl"), "-plaintext"]
        command += ["-d", json.dumps(data)] if data else []
        return output_of(*command, server.address, *arguments)

    assert {"inference.GRPCInferenceService", "tensord.v1.TensorService"} < {
        *grpcurl("list").split()
    }
    tensor = {
        "name": "x",
        "datatype": "UINT8",
        "shape": [3],
        "contents": {"uint_contents": [1, 2, 3]},
    }
    request = {"model_name": "echo", "inputs": [tensor]}
    answer = grpcurl("inference.GRPCInferenceService/ModelInfer", data=request)
    assert json.loads(answer)["raw_output_contents"] == ["AQID"]


def test_the_parameters_that_kserve_sends_for_numpy_arrays_are_taken(server):
    values = np.float32([1, 2, 3])
    size = {"binary_data_size": {"int64_param": values.nbytes}}
    request = service_pb2.ModelInferRequest(
        model_name="echo",
        inputs=[{"name": "x", "datatype": "FP32", "shape": [3], "parameters": size}],
        outputs=[{"name": "y", "parameters": {"binary_data": {"bool_param": True}}}],
        raw_input_contents=[values.tobytes()],
    )
    with grpc.insecure_channel(server.address) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert response.raw_output_contents == [values.tobytes()]
