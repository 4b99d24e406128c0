"""A request sets the options of a program's steps, by inputs or by name."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from random_heads import Heads
from rpc import step
from tensord import local

HEAD = Heads().yolov8(8400, side=640)
SIZES = [(1920, 1080), (300, 500)]


def detector(**options):
    program = tensord.Program()
    head = program.input("head", "f32", [-1, 9, -1])
    found = head.detect(
        "yolov8",
        **{name: program.input(name, optional=optional) for name, optional in options.items()},
    )
    program.fetch(boxes=found.boxes, counts=found.counts)
    return program


@pytest.fixture(scope="module")
def client(server):
    with tensord.Client(server.address) as connected:
        connected.register("plain", detector())
        connected.register("sized", detector(image_size=False, score_threshold=True))
        yield connected


def assert_as_detect(outputs, head=HEAD, **options):
    for image, expected in enumerate(local.detect(head, "yolov8", **options)):
        np.testing.assert_array_equal(
            outputs["boxes"][image][: outputs["counts"][image]], expected.boxes
        )


@pytest.mark.parametrize(
    "options",
    [
        {"image_size": SIZES},
        {"image_size": SIZES[0], "score_threshold": 0.7},
        {"image_size": SIZES[1], "score_threshold": "none"},
    ],
)
def test_inputs_and_named_options(client, options):
    assert_as_detect(client.run("sized", head=HEAD, **options), **options)
    assert_as_detect(client.run("plain", head=HEAD, options=options), **options)
    assert_as_detect(
        local.run(detector(image_size=False, score_threshold=True), head=HEAD, **options), **options
    )
    assert_as_detect(local.run(detector(), head=HEAD, options=options), **options)
    assert_as_detect(client.run("plain", head=HEAD))


def test_callers_with_different_sizes_each_get_their_own(client):
    def ask(width):
        size = (width, 400)
        assert_as_detect(
            client.run("sized", head=HEAD[:1], image_size=size), HEAD[:1], image_size=size
        )

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(ask, range(300, 364)))


def test_the_command_line_and_triton(server, client, tmp_path):
    detector(image_size=False).save(tmp_path / "sized.txtpb")
    for words in (
        ["plain", "--set", "image-size=1920x1080,300x500"],
        [tmp_path / "sized.txtpb", f"image_size={server.save(np.int32(SIZES))}"],
    ):
        got = server.json("run", words[0], f"head={server.save(HEAD)}", *words[1:])["fetched"]
        outputs = {
            name: np.reshape(one["values"], one["shape"]).astype("i4" if name == "counts" else "f4")
            for name, one in got.items()
        }
        assert_as_detect(outputs, image_size=SIZES)

    head, sizes = (
        triton.InferInput("head", HEAD.shape, "FP32"),
        triton.InferInput("image_size", [2, 2], "INT32"),
    )
    head.set_data_from_numpy(HEAD)
    sizes.set_data_from_numpy(np.int32(SIZES))
    text = {"image_size": "1920x1080,300x500"}
    with triton.InferenceServerClient(server.address) as stock:
        for model, inputs, parameters in (
            ("plain", [head], text),
            ("sized", [head], text),
            ("sized", [head, sizes], {}),
        ):
            result = stock.infer(model, inputs, parameters=parameters | {"score_threshold": 0.6})
            assert_as_detect(
                {name: result.as_numpy(name) for name in ("boxes", "counts")},
                image_size=SIZES,
                score_threshold=0.6,
            )
        assert [one.name for one in stock.get_model_metadata("sized").inputs] == [
            "head",
            "image_size",
        ]


def test_an_option_that_several_steps_have_needs_its_step(client):
    program = tensord.Program()
    program.fetch(y=program.input("x").top_k(k=3)[0].top_k(k=2)[0])
    assert client.run(program, x=[1.0, 4, 2, 3], options={"2.k": 1})["y"].tolist() == [4]
    with pytest.raises(tensord.InvalidArgumentError, match=r"as in 1\.k"):
        client.run(program, x=[1.0], options={"k": 1})


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [
        ("plain", {"options": {"imagesize": "9x9"}}, "did you mean 'image_size'"),
        ("plain", {"options": {"predictions": "other"}}, "no step has such an option"),
        ("plain", {"options": {"image_size": "large"}}, "expected WxH, got 'large'"),
        ("plain", {"options": {"7.clip": True}}, "a step from 1 to 1"),
        ("sized", {}, "expected 'image_size', got none"),
        ("sized", {"imagesize": (9, 9)}, "did you mean 'image_size'"),
        ("sized", {"image_size": [9, 9, 9]}, r"expected the shape \[2\] or \[N, 2\]"),
        ("sized", {"image_size": (9.5, 9)}, "expected WxH"),
        (
            "sized",
            {"image_size": (9, 9), "score_threshold": [0.1, 0.2]},
            "expected one value, got 2",
        ),
        ("sised", {}, "did you mean 'sized'"),
    ],
)
def test_a_bad_option_is_named(client, program, arguments, message):
    with pytest.raises(tensord.Error, match=message):
        client.run(program, head=HEAD, **arguments)


@pytest.mark.parametrize("dtype", ["?", "f2", "i4", "f8"])
@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [
        ((5,), (7,), 0),
        ((3, 9, 4), (3, 2, 1), 1),
        ((1, 6), (4, 0), -1),
        ((2, 3), (5, 3), 0),
        ((1, 6), (4, 2), 1),
    ],
)
def test_take_along_axis(rpc, dtype, shape, picks, axis):
    random = np.random.default_rng(0)
    values = random.integers(0, 3 if dtype == "?" else 999, shape).astype(dtype)
    indices = random.integers(-shape[axis], shape[axis], picks).astype(np.int32)
    got = rpc.run([step("take_along_axis", ">y", input=values, indices=indices, axis=axis)])["y"]
    np.testing.assert_array_equal(got, np.take_along_axis(values, indices, axis), strict=True)


def test_take_along_axis_checks_its_indices(client):
    values = client.put(np.zeros((2, 3)))
    for indices, message in (
        ([[0], [3]], "axis of size 3, got 3"),
        ([0], "expected the rank"),
        ([[0]] * 3, "broadcast"),
    ):
        with pytest.raises(tensord.InvalidArgumentError, match=message):
            values.take_along_axis(indices)
