"""Joining the detections of several tiles, workers or models, and weighted boxes fusion."""

import asyncio
import dataclasses
import json
import random

import grpc
import numpy as np
import pytest
import tensord
from rpc import Rpc, message
from tensord import local

OFFSETS = [(0, 0), (48, 0), (0, 48), (48, 48)]
TILE = {"input_size": (64, 64), "image_size": (64, 64), "check": False}


@pytest.fixture
def client(server):
    with tensord.Client(server.address) as connected:
        yield connected


def tile_heads(extras=0, seed=0):
    """Heads of two classes, with different numbers of candidates, and none in the third."""
    head = np.random.default_rng(seed).random((4, 6 + extras, 84), np.float32)
    head[:, :2] *= 64
    head[:, 2:4] = 8 + 20 * head[:, 2:4]
    head[:, 4:6] *= np.array([0.3, 0.9, 0, 0.5])[:, None, None]
    return head


def models_lists(seed, models=4, objects=30):
    """Boxes as fractions. Each model misses some objects, and finds some twice."""
    random = np.random.default_rng(seed)
    corners = random.uniform(0.05, 0.7, (objects, 2))
    truth = np.hstack([corners, corners + random.uniform(0.1, 0.25, (objects, 2))])
    classes = random.integers(3, size=objects)
    lists = []
    for _ in range(models):
        seen = random.integers(objects, size=random.integers(2 * objects))
        boxes = truth[seen] + random.normal(0, 0.01, (len(seen), 4)).clip(-0.04, 0.04)
        lists.append((boxes.astype("f4"), random.random(len(seen), "f4"), classes[seen]))
    return lists


def assert_same(merged, expected, *fields):
    assert len(expected) > 1
    for name in ("boxes", "scores", "classes", "anchors", "tiles", *fields):
        assert np.array_equal(getattr(merged, name), getattr(expected, name)), name


@pytest.mark.parametrize(
    ("head", "extras", "fields"),
    [("yolov8", 0, []), ("yolo-pose", 6, ["keypoints"]), ("yolo-obb", 1, ["rotated_boxes"])],
)
def test_workers_lists_equal_one_call_on_all_the_tiles(client, head, extras, fields):
    heads, options = tile_heads(extras), TILE | {"num_classes": 2}
    (expected,) = client.detect(heads, head, tile_offsets=np.array(OFFSETS), **options)
    lists = client.detect(heads, head, **options)
    assert len({len(found) for found in lists}) == 4
    merged = client.merge(lists, offsets=OFFSETS)
    if head == "yolo-obb":  # The enclosing box is moved there, and made anew here.
        np.testing.assert_allclose(merged.boxes, expected.boxes, atol=1e-4)
        merged = dataclasses.replace(merged, boxes=expected.boxes)
    assert_same(merged, expected, *fields)
    assert len(merged) < sum(map(len, lists))


def test_stored_results_by_prefix_by_name_and_as_files(server, client, tmp_path):
    heads = tile_heads(6)
    command = ["--head=yolo-pose", "--num-classes=2", "--input-size=64x64", "--no-check"]
    files = []
    for n, (x, y) in enumerate(OFFSETS):
        server.ok("detect", heads[n : n + 1], *command, f"--shift={x},{y}", f"--store-as=job/{n}")
        files.append(tmp_path / f"{n}.json")
        files[-1].write_text(server.ok("detect", heads[n : n + 1], *command, "--json"))
    server.ok("detect", heads, *command, "--store-as=whole")
    lists = client.detect(heads, "yolo-pose", num_classes=2, input_size=(64, 64), check=False)
    expected = client.merge(lists, offsets=OFFSETS)
    assert_same(client.merge(prefix="job/"), expected, "keypoints")
    assert_same(client.merge(["whole"], offsets=OFFSETS), expected, "keypoints")
    assert_same(client.merge(["job/0", *lists[1:]], offsets=OFFSETS), expected, "keypoints")

    printed = server.json("merge", "--prefix=job/")["images"]
    assert (
        server.json("merge", *files, *(f"--offsets={x},{y}" for x, y in OFFSETS))["images"]
        == printed
    )
    assert [one["tile"] for one in printed[0]["detections"]] == expected.tiles.tolist()
    assert server.ok("merge", "job/0", "job/2").startswith(
        f"image 0: {len(client.merge(lists[:1]))} "
    )

    # A result without keypoints replaces one that had them.
    server.ok("detect", heads[:1, :6], "--head=yolov8", *command[1:], "--store-as=job/0")
    assert client.merge(["job/0"]).keypoints.size == 0
    for arguments, cause in [
        (["--prefix=job/"], "list 1: expected upright boxes with 0 keypoints"),
        (["whole"], "expected the result of one image, got 4"),
        (["--prefix=job/", "--offsets=0,0"], "expected no offsets or weights"),
        (["--prefix=nothing"], "NOT_FOUND: no result of detect"),
        (["job/9"], "'job/9.scores'"),
    ]:
        assert cause in server.error("merge", *arguments)
    client.delete("job/1.boxes")
    assert "'job/1.boxes'" in server.error("merge", "--prefix=job/1")
    client.put(np.zeros((1, 1, 4), "f4"), "job/1.boxes")
    assert "does not fit the other outputs" in server.error("merge", "job/1")


def segment(client, *boxes):
    """One tile's detections, whose masks fill their boxes."""
    head = np.zeros((1, 6, 84), np.float32)
    for anchor, (x1, y1, x2, y2, score) in enumerate(boxes):
        head[0, :, anchor] = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, score, 1]
    protos = np.ones((1, 1, 16, 16), np.float32)
    return head, protos, client.detect(head, "yolo-seg", protos=protos, **TILE)[0]


def filled(*rectangles):
    mask = np.zeros((64, 112), bool)
    for x1, y1, x2, y2 in rectangles:
        mask[y1:y2, x1:x2] = True
    return mask


def test_an_object_that_a_tiles_edge_cut_gets_its_whole_mask(server, client, tmp_path):
    left = segment(client, (44, 8, 64, 24, 0.9), (4, 40, 12, 60, 0.6))
    right = segment(client, (0, 8, 40, 28, 0.8), (40, 40, 60, 48, 0.7))
    expected = [
        filled((44, 8, 64, 24), (48, 8, 88, 28)),
        filled((88, 40, 108, 48)),
        filled((4, 40, 12, 60)),
    ]
    lists, offsets = [left[2], right[2]], OFFSETS[:2]
    merged = client.merge(lists, offsets=offsets)
    assert merged.boxes[0].tolist() == [44, 8, 88, 28]
    assert merged.masks.shape == (3, 16, 28)
    assert np.array_equal(merged.masks_in_image(), expected)
    assert np.array_equal(client.merge(lists, offsets=offsets, mask_size=(112, 64)).masks, expected)
    best = client.merge(lists, offsets=offsets, suppression="greedy")
    assert np.array_equal(best.masks_in_image()[0], filled((44, 8, 64, 24)))
    assert np.array_equal(client.merge(lists[:1]).masks, lists[0].masks)
    assert client.merge([segment(client)[2]]).masks_in_image().shape == (0, 64, 64)

    command = ["--head=yolo-seg", "--input-size=64x64", "--image-size=64x64", "--no-check"]
    for n, (head, protos, _) in enumerate([left, right]):
        detect = ["detect", head, "--protos", protos, *command]
        server.ok(*detect, f"--shift={48 * n},0", f"--store-as=cut{n}")
        (tmp_path / f"{n}.json").write_text(server.ok(*detect, "--json"))
    assert np.array_equal(client.merge(prefix="cut").masks_in_image(), expected)
    files = [tmp_path / "0.json", tmp_path / "1.json", "--offsets=0,0", "--offsets=48,0"]
    for one, mask in zip(
        server.json("merge", *files)["images"][0]["detections"], expected, strict=True
    ):
        runs = one["mask"]["counts"]
        assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs).reshape(112, 64).T, mask)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fusion_equals_ensemble_boxes(client, seed):
    from ensemble_boxes import weighted_boxes_fusion

    lists = models_lists(seed)
    rule = ["avg", "max", "box_and_model_avg", "absent_model_aware_avg", "avg"][seed % 5]
    weights = [[1, 1, 1, 1], [2, 1, 0.5, 3]][seed % 2]
    iou, least, overflow = [0.55, 0.3, 0.7][seed % 3], 0.1 * (seed % 4), seed % 5 == 4
    boxes, scores, classes = weighted_boxes_fusion(
        *zip(*lists, strict=True), weights, iou, least, rule, overflow
    )
    options = {
        "weights": weights,
        "iou_threshold": iou,
        "score_threshold": least,
        "fused_score": rule,
        "allow_overflow": overflow,
    }
    merged = client.merge(lists, fuse=True, **options)
    np.testing.assert_allclose(merged.boxes, boxes, atol=1e-6)
    np.testing.assert_allclose(merged.scores, scores, rtol=1e-5)
    assert merged.classes.tolist() == classes.tolist()
    assert len(merged) < sum(len(scores) for _, scores, _ in lists)

    every = [np.concatenate(parts) for parts in zip(*lists, strict=True)]
    models = np.repeat(range(4), [len(scores) for _, scores, _ in lists])
    fused = local.fuse_boxes(every[0], every[1], models, classes=every[2], **options)
    assert np.array_equal(fused.boxes[0], merged.boxes)
    assert np.array_equal(models[fused.indices[0]], merged.tiles)
    assert np.array_equal(fused.groups < 0, every[1] <= least)
    members = fused.groups == 0
    strengths = (every[1] * np.array(weights)[models])[members]
    np.testing.assert_allclose(np.average(every[0][members], 0, strengths), boxes[0], atol=1e-6)


def test_fusion_of_many_boxes_does_not_try_all_pairs():
    corners = np.mgrid[:500, :400].reshape(2, -1).T.astype(np.float32) * 12
    boxes = np.hstack([corners, corners + 10])
    models = np.repeat([0, 1], len(boxes))
    fused = local.fuse_boxes(
        np.vstack([boxes, boxes + 1]), models * 0 + 0.5, models, weights=[1, 1]
    )
    assert np.array_equal(fused.boxes[0], boxes + 0.5)


def test_caps_bad_boxes_and_no_lists_are_reported(client):
    boxes = [[0, 0, 9, 9], [20, 0, 29, 9], [0, 0, np.nan, 9]]
    for fuse in (False, True):
        merged = client.merge([(boxes, [0.5, 0.6, 0.7]), ([], [])], fuse=fuse, max_detections=1)
        assert (merged.anchors.tolist(), merged.invalid, merged.truncated) == ([1], 1, True)
        again = client.merge([merged], fuse=fuse)
        assert (again.invalid, again.truncated) == (1, True)
        assert len(client.merge([], fuse=fuse)) == 0
        twins = [(boxes[:1], [0.5], [kind]) for kind in (1, 2)]
        assert len(client.merge(twins, fuse=fuse)) == 2
        assert client.merge(twins, fuse=fuse, class_agnostic=True).classes.tolist() == [1]


def test_labels_follow_and_must_agree(server, client, tmp_path):
    plain = client.merge([([[0, 0, 9, 9]], [0.5], [3])])
    cat, dog = (
        tensord.PhotoDetections(**vars(plain), labels=np.array([n])) for n in ("cat", "dog")
    )
    assert client.merge([cat, cat]).labels.tolist() == ["cat"]
    with pytest.raises(tensord.InvalidArgumentError, match="class 3 is 'dog' here and 'cat'"):
        client.merge([cat, dog])
    for label in ("cat", "dog"):
        found = {"box": [0, 0, 9, 9], "score": 0.5, "class": 3, "label": label}
        text = json.dumps({"images": [{"detections": [found]}]})
        (tmp_path / f"{label}.json").write_text(text, "utf-8-sig")
    assert server.ok("merge", tmp_path / "cat.json").endswith("cat  tile 0\n")
    assert "number their classes alike" in server.error("merge", *tmp_path.glob("*.json"))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([{"error": "damaged"}], "image 0: expected detections, got the error"),
        ([{"detections": []}] * 2, "expected one image, got 2"),
        ([{"detections": [{"box": [0, 0, 1]}]}], "detection 0: box: expected 4 numbers"),
        ([{"detections": [{"box": [0, 0, 1, 1], "class": 0}]}], "key 'score' not found"),
        ([{"detections": [{"box": [0, 0, 1, 1], "class": 2**40}]}], "class: expected a whole"),
        (
            [
                {
                    "detections": [
                        {
                            "box": [0, 0, 1, 1],
                            "class": 0,
                            "score": 1,
                            "mask": {"size": [2, 2], "counts": [1, 9]},
                        }
                    ]
                }
            ],
            "runs within the mask",
        ),
    ],
)
def test_a_bad_json_file(cpu_server, tmp_path, images, cause):
    (tmp_path / "bad.json").write_text(json.dumps({"images": images}))
    assert cause in cpu_server.error("merge", tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("lists", "options", "cause"),
    [
        ([([[0, 0, 1, 1]], [1, 1])], {}, r"list 0: expected the shapes \[N, 4\]"),
        ([([[0, 0, 1, 1]], [1], [0.5])], {}, "classes: expected whole numbers"),
        ([7], {}, "list 0: expected detections, a stored name"),
        ("name", {}, "expected a list of results"),
        (["name"], {"prefix": "n"}, "expected lists or a prefix"),
        ([([], [])], {"offsets": OFFSETS}, "offsets: expected one for each of the 1 lists"),
        ([([], [])], {"weights": [1]}, "only with fuse"),
        ([([], [])], {"fuse": True, "weights": [1, 2]}, "weights: expected one for each"),
        ([([], [])], {"fuse": True, "weights": [0]}, "weights: expected a finite number above 0"),
        ([([], [])], {"fuse": True, "overlap": "ios"}, "expected no suppression or overlap"),
        ([([], [])] * 4097, {}, "at most 4096 lists"),
    ],
)
def test_wrong_arguments(client, lists, options, cause):
    with pytest.raises(tensord.InvalidArgumentError, match=cause):
        client.merge(lists, **options)


def test_any_lists_give_a_result_or_are_refused(server):
    choose, results = random.Random(0), 0
    numbers = [0, 1, 2, 8, 9.5, 30, -4, 1e30, np.inf, np.nan]
    with Rpc(server) as rpc:
        for _ in range(1500):
            request = message("MergeRequest")
            request.options.fuse = choose.random() < 0.3
            request.options.suppression = 0 if request.options.fuse else choose.randrange(7)
            extras = [choose.random() < 0.3 for _ in range(3)]
            for _ in range(choose.randrange(4)):
                found, count = request.lists.add().detections, choose.randrange(4)
                each = {
                    "boxes": 4,
                    "scores": 1,
                    "rotated_boxes": 5 * extras[0],
                    "keypoints": 3 * extras[1],
                }
                for name, values in each.items():
                    length = values * count + (choose.random() < 0.03)
                    getattr(found, name).extend(choose.choices(numbers, k=length))
                found.classes.extend(choose.choices([0, 1, -1, 2**31 - 1], [9, 9, 1, 1], k=count))
                if extras[2]:
                    width, height = choose.choices([1, 5, 9, 0, 70000], [9, 9, 9, 1, 1], k=2)
                    found.masks.size.width, found.masks.size.height = width, height
                    found.masks.bits = b"\xff" * min(count * height * -(-width // 8), 99)
                    found.masks.extent.extend(
                        sorted(choose.sample(numbers[: choose.choice([7, 10])], 4))
                    )
                request.options.offsets.add(x=choose.choice(numbers[:8]))
            try:
                merged = rpc.call("Merge", request).detections
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), request
                continue
            assert len(merged.boxes) == 4 * len(merged.scores) == 4 * len(merged.tiles)
            results += len(merged.scores) > 0
    assert results > 100


def test_with_asyncio(server):
    async def main():
        async with tensord.AsyncClient(server.address) as client:
            return await client.merge(
                [([[0, 0, 8, 8]], [0.5]), ([[2, 0, 10, 8]], [0.5])], fuse=True
            )

    assert asyncio.run(main()).boxes.tolist() == [[1, 0, 9, 8]]
