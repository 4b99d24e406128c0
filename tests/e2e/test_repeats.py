"""A lane reuses its graphs and its memory. No request may see anything of the one before it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rpc import F32, Rpc, step
from support import Server


def random_request(random):
    """A few chains of kernels, each with sizes and arguments that sometimes repeat."""
    images, count = random.choice([1, 3]), random.choice([0, 90, 600, 1000, 2500])
    threshold = float(random.choice([0.3, 0.6]))
    corners = random.uniform(0, 300, (images, count, 2))
    boxes = np.concatenate([corners, corners + random.uniform(20, 60, corners.shape)], 2)
    scores = random.random((images, count), F32)
    head = np.concatenate([boxes, scores[..., None] ** 4], 2).swapaxes(1, 2)
    inputs = {"boxes": boxes.astype(F32), "scores": scores, "head": head.astype(F32)}
    return inputs, [
        lambda x: step(
            "nms", ">a >b", boxes=x["boxes"], scores=x["scores"], iou_threshold=threshold
        ),
        lambda x: step(
            "detect",
            ">a >b >c >d >e",
            predictions=x["head"],
            head="yolov8",
            iou_threshold=threshold,
        ),
        lambda x: step("sort", ">a >b", input=x["scores"], axis=1),
        lambda x: step("add", ">a", a=x["scores"], b=threshold),
    ][random.integers(4)]


def compare_requests(server, reference, seed):
    random = np.random.default_rng(seed)
    with Rpc(server) as ours, Rpc(reference) as theirs:
        for _ in range(60):
            inputs, make_step = random_request(random)
            names = {key: f"{key}{seed}" for key in inputs}
            ours.run([step("copy", f"+{names[key]}", input=inputs[key]) for key in inputs])
            expected = theirs.send([make_step(inputs)], {}).fetched
            for _ in range(2):
                assert ours.send([make_step(names)], {}).fetched == expected


@pytest.mark.parametrize("flags", [[], ["--no-graphs"]], ids=["graphs", "launches"])
def test_requests_that_share_kernels(device, cpu_server, tmp_path, flags):
    with Server(tmp_path, "--device", device, *flags) as server, ThreadPoolExecutor() as callers:
        compare_requests(server, cpu_server, 0)
        list(callers.map(lambda seed: compare_requests(server, cpu_server, seed), range(1, 5)))
