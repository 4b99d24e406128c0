"""Mixed work with cancellations and dying clients. TENSORD_SOAK_SECONDS makes it a long run."""

import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import tensord
from rpc import SERVICE, Rpc, message, set_operand
from support import Server, await_true, sparse_head

SECONDS = float(os.environ.get("TENSORD_SOAK_SECONDS", 4))
HEADS = [sparse_head((1, 24, 3000 + 500 * i), 600 + 300 * i) for i in range(3)]


def reference_nms(boxes, scores):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    left = np.argsort(-scores, kind="stable")
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[left, 2:]) - np.maximum(
            boxes[best, :2], boxes[left, :2]
        )
        shared = sides.clip(0).prod(1)
        left = left[shared / (areas[best] + areas[left] - shared) <= 0.5]
    return kept


class Caller:
    """Each kind of work checks its own answer."""

    def __init__(self, server, seed, expected):
        self.server, self.expected, self.name = server, expected, f"caller{seed}"
        self.random = np.random.default_rng(seed)

    def run(self, kinds, until):
        counts = Counter()
        with (
            tensord.Client(self.server.address, timeout=120) as self.client,
            Rpc(self.server) as self.rpc,
        ):
            while not counts or time.monotonic() < until:
                kind = self.random.choice(kinds)
                getattr(self, kind)()
                counts[str(kind)] += 1
        return counts

    def detect(self, place=lambda head: head):
        which = self.random.integers(len(HEADS))
        (found,) = self.client.detect(place(HEADS[which]), "yolov8")
        assert np.array_equal(found.anchors, self.expected[which].anchors)
        assert np.array_equal(found.boxes, self.expected[which].boxes)

    def detect_stored(self):
        self.detect(self.client.put)

    def detect_shared(self):
        def share(head):
            array = self.client.shared_array(head.shape)
            array[:] = head
            return array

        self.detect(share)

    def nms(self):
        corners = self.random.integers(0, 200, (self.random.integers(1, 400), 2))
        boxes = np.hstack([corners, corners + self.random.integers(1, 60, corners.shape)])
        boxes, scores = boxes.astype("f4"), self.random.random(len(boxes), "f4")
        assert self.client.nms(boxes, scores)[0].indices.tolist() == reference_nms(boxes, scores)

    def program(self):
        values = self.random.integers(-99, 99, self.random.integers(1, 50_000), "i4")
        assert np.array_equal(self.client.run("sorts", x=values)["y"], np.sort(2 * values + 1))

    def persist(self):
        values = self.random.random(self.random.integers(300_000))
        assert np.array_equal(self.client.put(values, self.name, persist=True), values)
        self.client.delete(self.name)

    def expire(self):
        self.client.put(HEADS[0], f"{self.name}/{self.random.integers(99)}", ttl=0.05)

    def cancel(self):
        request = message("SortRequest")
        values = self.random.random(200_000, "f4")
        set_operand(request.op.input, values)
        sort = self.rpc.channel.unary_unary(f"{SERVICE}/Sort")
        call = sort.future(request.SerializeToString(), timeout=self.random.uniform(0.001, 0.03))
        time.sleep(self.random.uniform(0, 0.01))
        if self.random.random() < 0.5:
            call.cancel()
        try:
            with suppress(grpc.FutureCancelledError):
                answer = message("SortResponse").FromString(call.result())
                assert answer.values.data == np.sort(values).tobytes()
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED

    def die(self):
        folder = self.server.folder
        bench = [
            "bench",
            "detect",
            folder / "head.npy",
            "--head=yolov8",
            "--concurrency=4",
            "--duration=9s",
        ]
        work = random.Random(self.random.random()).choice(
            [
                ["put", "victim", folder / "large.npy", "--ttl=50ms"],
                ["get", "large", "-o", folder / "got.npy"],
                bench,
                [*bench, "--stream"],
                [*bench, "--transport=shm", "--stream"],
            ]
        )
        with subprocess.Popen(self.server.command(*work), stderr=subprocess.PIPE) as victim:
            time.sleep(self.random.uniform(0.05, 0.5))
            victim.kill()
            assert victim.communicate()[1] == b""


def test_every_answer_is_right_and_memory_returns(tmp_path, device, report):
    flags = ["--device", device, "--allow-shared-memory", "--max-batch=8"]
    np.save(tmp_path / "head.npy", HEADS[0])
    np.save(tmp_path / "large.npy", np.zeros(40 << 20, "u1"))
    with (
        Server(tmp_path, *flags, "--state-dir", tmp_path / "state") as server,
        tensord.Client(server.address) as client,
        Rpc(server) as rpc,
        ThreadPoolExecutor(8) as threads,
    ):
        sorts = tensord.Program()
        sorts.fetch(y=(2 * sorts.input("x") + 1).sort()[0])
        client.register("sorts", sorts)
        server.ok("put", "large", tmp_path / "large.npy")
        expected = [client.detect(head, "yolov8")[0] for head in HEADS]
        assert all(len(found) > 10 for found in expected)

        def held():
            files = len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
            info, regions = client.info(), rpc.call("ListRegions").regions
            return info.memory_used_bytes, info.tensor_count, len(regions), files

        baseline, resident, counts = held(), [server.resident_bytes() >> 20], Counter()
        mixed = ["detect", "detect_stored", "nms", "program", "persist", "expire", "cancel"]
        # A region outlasts its array by up to a second, and a server takes 256.
        plans = [mixed, mixed, mixed, ["die", "detect_shared"]]
        for quarter in range(4):
            until = time.monotonic() + SECONDS / 4
            callers = [Caller(server, 4 * quarter + i, expected) for i in range(len(plans))]
            for running in [
                threads.submit(c.run, plan, until) for c, plan in zip(callers, plans, strict=True)
            ]:
                counts += running.result()
            # gRPC keeps a few descriptors of its own.
            await_true(lambda: held()[:3] == baseline[:3] and held()[3] <= baseline[3] + 4)
            resident.append(server.resident_bytes() >> 20)
        assert not list((tmp_path / "state").iterdir())
        time.sleep(7)  # An idle server returns its freed host memory.
        resident.append(server.resident_bytes() >> 20)
    report(f"Soak on {device}, {SECONDS:g} s: {dict(counts)}")
    report(f"Resident MiB at the start, after each quarter and once idle: {resident}")
