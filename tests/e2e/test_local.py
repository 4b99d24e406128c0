"""tensord.local gives what a server on the same device gives, for every kind of tensor."""

import dataclasses
import gc
import pickle
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensord
import torch
from rpc import PLAIN, POOL
from support import BIN, DATA, need, output_of, sparse_head
from tensord import local


@pytest.fixture
def client(server):
    with tensord.Client(server.address, timeout=120) as connected:
        yield connected


@pytest.fixture
def on(device):
    """Makes a PyTorch tensor on the device."""

    def move(array):
        if array.dtype == ml_dtypes.bfloat16:
            return move(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array.copy()).to(device)

    return move


def back(tensor):
    if tensor.dtype == torch.bfloat16:
        return back(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return tensor.cpu().numpy()


def assert_same_results(got, expected, device):
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected, strict=True):
        assert isinstance(ours, type(theirs))
        for field in dataclasses.fields(theirs):
            one, other = getattr(ours, field.name), getattr(theirs, field.name)
            if not isinstance(other, np.ndarray):
                assert (one, type(one)) == (other, type(other)), field.name
                continue
            assert one.device.type == device
            if len(theirs) or field.name != "keypoints":
                np.testing.assert_array_equal(back(one), other, field.name, strict=True)


def uniform(*shape, scale=1.0):
    return np.random.default_rng(sum(shape)).random(shape, np.float32) * np.float32(scale)


def with_extras(classes, extras):
    head = sparse_head((2, 4 + classes + extras, 500), 60)
    head[:, 4 + classes :] = uniform(2, extras, 500) - 0.5
    return head


HEADS = {
    "predict": (
        "yolov8",
        sparse_head((3, 20, 700), 300),
        {"image_size": [(90, 70)] * 2 + [(9, 9)]},
    ),
    "val": (
        "yolov8",
        sparse_head((2, 84, 8400), 30),
        {"multi_label": True, "score_threshold": 0.01},
    ),
    "uncapped": (
        "yolov8",
        sparse_head((2, 84, 8400), 3000),
        {"multi_label": True, "max_detections": "none", "max_candidates": "none"},
    ),
    "many-images": ("yolov8", sparse_head((300, 7, 40), 90), {}),
    "many-uncapped": (
        "yolov8",
        sparse_head((5, 84, 2100), 3000),
        {"multi_label": True, "max_detections": "none"},
    ),
    "many-rotated": ("yolo-obb", sparse_head((6, 8, 200), 90), {}),
    "many-poses": ("yolo-pose", sparse_head((6, 11, 200), 30), {}),
    "none": ("yolov8", np.zeros((5, 6, 9), np.float32), {}),
    "no-images": ("yolov8", np.zeros((0, 6, 9), np.float32), {}),
    "f16": ("yolov8", sparse_head((1, 20, 700), 300).astype(np.float16), {"only_classes": [1, 2]}),
    "bf16": ("yolov8", sparse_head((1, 20, 700), 300).astype(ml_dtypes.bfloat16), {}),
    "f64": ("yolov8", sparse_head((1, 20, 700), 300).astype(np.float64), {}),
    "tiles": (
        "yolov8",
        sparse_head((2, 9, 300), 90),
        {"tile_offsets": np.int32([[0, 0], [90, 0]])},
    ),
    "pose": ("yolo-pose", with_extras(1, 51), {"image_size": (320, 200)}),
    "obb": ("yolo-obb", with_extras(3, 1), {"num_classes": 3}),
    "seg": (
        "yolo-seg",
        with_extras(3, 32),
        {"protos": uniform(2, 32, 20, 20) - 0.5, "image_size": (300, 200), "mask_size": (45, 40)},
    ),
    "large-masks": ("yolo-seg", with_extras(3, 32), {"protos": uniform(2, 32, 320, 320) - 0.5}),
    "ssd": ("ssd", uniform(1, 50, 7), {"anchors": uniform(50, 4), "score_threshold": 0.3}),
    "detr": (
        "detr",
        uniform(2, 30, 6, scale=9),
        {"boxes": uniform(2, 30, 4), "image_size": (9, 9)},
    ),
}


@pytest.mark.parametrize("case", HEADS)
def test_detect_equals_the_servers(client, device, on, case):
    kind, head, options = HEADS[case]
    expected = client.detect(head, kind, **options)
    assert any(expected) == (case not in ("none", "no-images"))
    moved = {name: on(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    for given in (moved, options, moved):
        assert_same_results(local.detect(on(head), kind, **given), expected, device)


@pytest.mark.parametrize("photo", ["bus", "crowd", "empty", "group", "street"])
def test_real_heads_equal_the_servers(client, device, on, photo):
    head = np.load(need(DATA / "heads" / "yolov8n" / photo / "head.npy")).astype(np.float32)
    for options in ({}, {"multi_label": True, "score_threshold": 0.001}):
        found = local.detect(on(head), "yolov8", **options)
        assert_same_results(found, client.detect(head, "yolov8", **options), device)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"suppression": "soft-gaussian", "score_threshold": 0.2},
        {"suppression": "merge", "classes": np.arange(600).reshape(2, 300) % 3},
        {"counts": [300, 7], "max_detections": 5},
    ],
)
def test_suppress_equals_the_servers(client, device, on, options):
    boxes, scores = uniform(2, 300, 4, scale=50), uniform(2, 300)
    expected = client.nms(boxes, scores, **options)
    assert_same_results(local.suppress(on(boxes), on(scores), **options), expected, device)


X, ROW, BOXES = uniform(3, 5, 32), uniform(32), uniform(2, 7, 4, scale=40)
SIZE = {"image_size": (30, 20)}
SHAPE = {"shape": (3, 5)}
# The operands and the options of each op but detect.
CALLS = {
    **dict.fromkeys(
        "abs sqrt rsqrt exp log erf sin cos tan sigmoid relu copy softmax normalize all_finite"
        " sum mean max min max_abs l2_norm argmax argmin sort transpose diagonal".split(),
        ([X], {}),
    ),
    **dict.fromkeys(
        "add subtract multiply divide pow equal not_equal less less_equal greater greater_equal"
        " all_close matmul".split(),
        ([X, ROW], {}),
    ),
    **dict.fromkeys(["fill", "fill_diagonal", "random"], ([], SHAPE)),
    "arange": ([], {"stop": 9}),
    "fill_linear": ([], {**SHAPE, "coefficients": (1, 2)}),
    "initialize": ([], {**SHAPE, "initializer": "he-normal"}),
    "dropout_mask": ([], {**SHAPE, "probability": 0.5}),
    "zoneout_mask": ([], {**SHAPE, "probability": 0.5}),
    "generate_anchors": ([], {"input_size": (9, 9), "grids": (3, 3), "shapes": (2, 2)}),
    "sequence_mask": ([np.int32([1, 3])], {"max_length": 5}),
    "nms": ([BOXES, BOXES[..., 0]], {}),
    "decode_boxes": ([BOXES / 40, BOXES], {"coding": "ssd"}),
    "convert_boxes": ([BOXES], {"to_format": "xywh"}),
    "clip_boxes": ([BOXES], SIZE),
    "undo_letterbox": ([BOXES], SIZE),
    "box_iou": ([BOXES, BOXES], {"metric": "giou"}),
    "fuse_boxes": ([BOXES[0], uniform(7), np.arange(7) % 2], {"weights": [1, 2]}),
    "track": ([BOXES, uniform(2, 7)], {"high_threshold": 0.2}),
    "cast": ([X * 9], {"dtype": "i8"}),
    "reshape": ([X], {"shape": (-1, 4)}),
    "slice": ([X], {"axis": 2, "step": -3}),
    "concat": ([[X, X]], {"axis": 1}),
    "split": ([X], {"sizes": (1, 0, -1)}),
    "tile": ([ROW], {"repeats": (2, 3)}),
    "gather": ([X, np.int64([2, 0])], {}),
    "take_along_axis": ([X, np.zeros((*X.shape[:-1], 2), np.int64)], {"axis": -1}),
    "update_slice": ([X, 7], {"start": 1}),
    "set_diagonal": ([X, 7], {}),
    "set_off_diagonal": ([X, 7], {}),
    "clip": ([X], {"min": 0.2, "max": ROW}),
    "where": ([X > 0.5, X, 0], {}),
    "top_k": ([X], {"k": 3}),
    "quantize": ([X], {"dtype": "i8"}),
    "dequantize": ([np.int8([1, -2])], {"scales": 0.5}),
    "linear_transform": ([X, uniform(2, 32), 1], {}),
    "resize_images": ([[(uniform(9, 7, 3) * 255).astype("u1")]], {"size": (4, 5), "mean": 9}),
    "visualize_activation": ([uniform(2, 4, 6, 6)], {"dimension": 1}),
}


def test_every_op_has_a_case():
    assert {*CALLS, "detect", "decode_image", "run_model"} == {
        op.name for op in POOL.FindMessageTypeByName("tensord.v1.Op").fields
    }


@pytest.mark.parametrize("op", CALLS)
def test_an_op_equals_the_servers(client, device, on, op):
    operands, options = CALLS[op]
    program = tensord.Program()
    if hasattr(tensord.Program, op):
        made = getattr(program, op)(*operands, **options)
    else:
        made = getattr(program.constant("first", operands[0]), op)(*operands[1:], **options)
    made = made if isinstance(made, tuple) else (made,)
    program.fetch(**{f"out{place}": value for place, value in enumerate(made)})
    expected = client.run(program)

    like = on(np.zeros(1))
    moved = [on(one) if isinstance(one, np.ndarray) else one for one in operands]
    got = getattr(local.ops, op)(*moved, **options, like=like)
    got = got if isinstance(got, tuple) else (got,)
    in_program = local.run(program, unused=like)
    for ours, (name, theirs) in zip(got, expected.items(), strict=True):
        assert ours.device.type == in_program[name].device.type == device
        np.testing.assert_array_equal(back(ours), theirs, strict=True)
        np.testing.assert_array_equal(back(in_program[name]), theirs, strict=True)


VIEWS = {
    "transposed": lambda x: x.swapaxes(0, 2),
    "stepped": lambda x: x[1:, ::2, 1::3],
    "unaligned": lambda x: x.reshape(-1)[1:],
    "empty": lambda x: x[:, :0],
    "scalar": lambda x: x[1, 1, 1, ...],
}


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_strided_tensors_of_every_type(on, dtype, view):
    array = (X * 3 - 0.5).clip(0).astype(dtype)
    expected = VIEWS[view](array)
    np.testing.assert_array_equal(back(local.copy(VIEWS[view](on(array)))), expected, strict=True)
    np.testing.assert_array_equal(back(local.copy(expected, like=on(X))), expected, strict=True)


def test_arrays_as_people_have_them():
    packed = np.zeros(5, [("flag", "u1"), ("value", "f4")])
    packed["value"] = range(5)
    for array in (
        X[::-1, :, ::-2],
        X.astype(">f4"),
        np.broadcast_to(ROW, X.shape),
        packed["value"],
    ):
        np.testing.assert_array_equal(local.add(array, 1), array + 1)
    assert local.add([1, 2], np.int64(1)).tolist() == [2, 3]
    assert local.add(torch.ones(2).expand(3, 2), np.float32([1, 2])).tolist() == [[2, 3]] * 3
    assert local.copy(torch.tensor([1j]).conj().imag).tolist() == [-1]


def test_results_are_new_tensors_without_gradients(on):
    given = on(X).requires_grad_()
    result = local.reshape(given, shape=-1)
    result.zero_()
    assert not result.requires_grad
    np.testing.assert_array_equal(back(given.detach()), X)


def test_packed_tensors_go_back_in(client, on):
    weights = local.quantize(on(X[0]), dtype="q4_0")[0]
    assert (weights.dtype, weights.shape, len(weights.data)) == ("q4_0", (5, 32), 90)
    expected = client.put(X[0]).quantize(dtype="q4_0")[0].dequantize().numpy()
    np.testing.assert_array_equal(back(local.dequantize(weights)), expected)


class OnlyDLPack:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class WithNamespace(OnlyDLPack):
    def __array_namespace__(self):
        return torch


@pytest.mark.parametrize("kind", [OnlyDLPack, WithNamespace])
def test_any_other_tensor_with_dlpack(client, device, on, kind):
    name, head, options = HEADS["seg"]
    expected = client.detect(head, name, **options)[1]
    found = local.detect(kind(on(head)), name, **options)[1]
    unknown = np.ndarray if device == "cpu" else local.GpuArray
    assert type(found.boxes) is (torch.Tensor if kind is WithNamespace else unknown)
    for field in ("boxes", "classes", "masks"):
        tensor = torch.from_dlpack(getattr(found, field))
        assert tensor.device.type == device
        np.testing.assert_array_equal(back(tensor), getattr(expected, field))


@pytest.mark.parametrize("package", ["cupy", "jax.numpy"])
def test_other_frameworks_on_a_gpu(client, gpu, package, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    framework = pytest.importorskip(package)
    name, head, options = HEADS["seg"]
    given = framework.asarray(head)
    found, expected = (
        one.detect(h, name, **options)[1] for one, h in ((local, given), (client, head))
    )
    assert type(found.boxes) is type(given)
    assert found[1:].boxes.tolist() == expected.boxes[1:].tolist()
    assert found.masks_in_image().tolist() == expected.masks_in_image().tolist()
    assert local.nms(found.boxes, found.scores, 1).tolist() == list(range(len(found)))


def test_work_is_in_order_with_the_current_stream(gpu):
    head = torch.from_numpy(sparse_head((1, 20, 700), 300)).cuda()
    count = len(local.detect(head, "yolov8")[0])
    torch.cuda.synchronize()
    left_queued = []
    for stream in [torch.cuda.Stream() for _ in range(3)] * 2:
        with torch.cuda.stream(stream):
            late = torch.zeros_like(head)
            torch.cuda._sleep(50_000_000)
            late += head
            doubled = local.add(late, late)
            left_queued.append(not stream.query())
            assert torch.equal(doubled, 2 * head)
            late.zero_()
            torch.cuda._sleep(50_000_000)
            late += head
            assert len(local.detect(late, "yolov8")[0]) == count > 0
    # An op that the host need not look at does not wait, though loading a kernel at first does.
    assert any(left_queued)
    with (
        pytest.raises(tensord.Error, match="capturing a CUDA graph"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        local.detect(head + 1, "yolov8")


def test_threads_each_get_their_own_answer(device, on):
    def detect(seed):
        head = on(np.roll(sparse_head((1, 20, 700), 300), seed, axis=2))
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" and seed % 2 else None):
            if device == "cuda":
                torch.cuda.synchronize()
            return sorted((local.detect(head, "yolov8")[0].anchors - seed).remainder(700).tolist())

    with ThreadPoolExecutor(6) as threads:
        first, *others = threads.map(detect, range(200))
    assert first
    assert others == [first] * 199


def test_long_work_lets_other_threads_run_and_stops_at_a_signal(on):
    def stop(*_):
        raise KeyboardInterrupt

    # It would take hours. The timer's thread can send its signal only while the GIL is free.
    column, row = on(np.zeros((1 << 20, 1), np.float32)), on(np.zeros(1 << 20, np.float32))
    usual = signal.signal(signal.SIGUSR1, stop)
    timer = threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            local.all_close(column, row)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, usual)
    assert local.all_close(row, row)


def test_a_program_is_prepared_again_once_it_changes_and_sees_its_tensors_change(on):
    program, shift = tensord.Program(), on(np.float32([1]))
    shifted = program.input("x") + shift
    program.fetch(shifted=shifted)
    assert local.run(program, x=on(np.float32([1])))["shifted"].tolist() == [2]
    shift += 1
    program.fetch(doubled=shifted * program.input("factor"))
    assert local.run(program, x=on(np.float32([1])), factor=2)["doubled"].tolist() == [6]


def test_options_that_can_change_are_read_each_time():
    head, threshold = torch.tensor([[[5.0], [5], [2], [2], [0.75]]]), torch.tensor(0.5)
    assert len(local.detect(head, "yolov8", score_threshold=threshold)[0]) == 1
    threshold += 0.4
    assert len(local.detect(head, "yolov8", score_threshold=threshold)[0]) == 0


def test_results_outlive_their_inputs_and_can_be_pickled():
    head = sparse_head((2, 20, 700), 300)
    alive = weakref.ref(head)
    found = local.detect(head, "yolov8")[1]
    del head
    gc.collect()
    assert alive() is None
    copy = pickle.loads(pickle.dumps(found))
    assert type(copy) is tensord.Detections
    assert copy.boxes.tolist() == found.boxes.tolist() != []


def storing():
    program = tensord.Program()
    program.input("x").abs(out="kept")
    return program


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: local.detect(X, "yolo9"), ValueError, "head: expected one of yolov8"),
        (lambda: local.detect(X, "yolov8", iou=1), ValueError, "iou: there is no such option"),
        (lambda: local.detect(ROW, "yolov8"), ValueError, "detect: yolov8: predictions: expected"),
        (lambda: local.detect("head", "yolov8"), ValueError, "predictions: expected a tensor"),
        (lambda: local.detect(None, "yolov8"), ValueError, "predictions: expected a tensor"),
        (lambda: local.add(X, "row"), LookupError, "has no stored tensors"),
        (lambda: local.add(X, np.uint64([1])), ValueError, "b: .* got unsigned integers of 64"),
        (lambda: local.add(X, [[1], [1, 2]]), ValueError, "b: expected rows of equal lengths"),
        (lambda: local.gather(X, [9]), ValueError, "expected positions on an axis of size 3"),
        (lambda: local.divide([1], [0]), ValueError, "integer division by zero"),
        (lambda: local.run(storing(), x=X), ValueError, "fetch 'kept' instead"),
        (lambda: local.run("name"), ValueError, "expected a tensord.Program"),
        (lambda: local.set_num_threads(0), ValueError, "from 1 to 1024, got 0"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert isinstance(raised.value, tensord.Error)


@pytest.mark.parametrize("order", ["", "torch, grpc", "tensord.local, grpc, torch"])
def test_it_needs_no_grpc_and_loads_beside_it(order, cpu_server):
    script = f"""
import sys
{"import " + order if order else ""}
import tensord.local
assert tensord.local.matmul([[1.0, 2]], [[3.0], [4]]).tolist() == [[11]]
if {order!r}:
    assert tensord.Client({cpu_server.address!r}).info().backend == "cpu"
    assert tensord.local.add(torch.ones(2, 2) @ torch.ones(2), 1).tolist() == [3, 3]
else:
    assert "grpc" not in sys.modules and "libgrpc" not in open("/proc/self/maps").read()
"""
    output_of(sys.executable, "-c", script, cwd=BIN.parent / "python")


def test_the_module_exports_only_its_entry_point():
    symbols = output_of(
        "nm", "--dynamic", "--defined-only", sys.modules["tensord._engine"].__file__
    )
    assert symbols.split()[2::3] == ["PyInit__engine"]
