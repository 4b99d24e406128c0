"""Cameras that come and go. TENSORD_SOAK_SECONDS makes it a long run."""

import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensord
from http_support import HttpServer
from photo_support import brightness_model, encoded, grey
from support import await_true
from tensord import local
from tracking_support import HEAD_OPTIONS, NOTHING, as_head, crowd

SECONDS = float(os.environ.get("TENSORD_SOAK_SECONDS", 4))
IDLE_SECONDS = 5
PHOTO = encoded(grey(230))


def with_heads(_server, client, camera, random):
    """Some frames are dropped, and some sent twice."""
    tracker, number = local.Tracker(), 0
    for frame in crowd(random.integers(1 << 30), length=random.integers(1, 60)):
        number += random.choice([1, 1, 1, 2, 40]).item()
        tracks = tracker.update(*frame, frame=number)
        for _ in range(random.choice([1, 1, 1, 2])):
            (found,) = client.detect(as_head(*frame), camera=camera, frame=number, **HEAD_OPTIONS)
            assert found.tracks[tracks.detections].tolist() == tracks.ids.tolist()


def with_a_stream(_server, client, camera, random):
    count = random.integers(1, 60)
    found = list(client.track_frames([PHOTO] * count, camera))
    assert [(one.frame.number, one.tracks.item()) for one in found] == [
        (number + 1, 1) for number in range(count)
    ]


def over_http(server, _client, camera, random):
    for number in range(1, random.integers(2, 20)):
        (image,) = server.post("/v1/detect", PHOTO, params={"camera": camera}).json()["images"]
        assert (image["frame"], image["detections"][0]["track"]) == (number, 1)


def killed_in_mid_stream(server, client, camera, random):
    client.detect(as_head(NOTHING, [], []), camera=camera, **HEAD_OPTIONS)
    command = server.command("detect", *[server.folder / "a.png"] * 2000, "--track", camera)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as victim:
        time.sleep(random.uniform(0.02, 0.3))
        victim.kill()


def come_and_go(server, seed, until):
    random, counts = np.random.default_rng(seed), Counter()
    with tensord.Client(server.address, timeout=120) as client:
        while not counts or time.monotonic() < until:
            camera = f"{seed}/{counts.total()}"
            life = random.choice([with_heads, with_a_stream, over_http, killed_in_mid_stream])
            life(server, client, camera, random)
            counts[life.__name__] += 1
            if random.random() < 0.3:  # The others expire.
                client.reset_camera(camera)
    return counts


def test_every_track_is_right_and_memory_returns(tmp_path, device, report):
    (tmp_path / "a.png").write_bytes(PHOTO)
    flags = ["--model", brightness_model(tmp_path / "light.onnx"), "--max-batch=8"]
    flags += [f"--camera-ttl={IDLE_SECONDS}s", "--metrics-listen=127.0.0.1:0"]
    with HttpServer(tmp_path, *flags, device=device) as server, ThreadPoolExecutor(6) as threads:

        def held():
            names = ["memory_used_bytes", "stored_tensors", "cameras"]
            return [server.metrics()[f"tensord_{name}"] for name in names]

        def files():
            return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

        server.score(PHOTO)
        baseline, first_files = held(), files()
        resident, counts = [server.resident_bytes() >> 20], Counter()
        for half in range(2):
            until = time.monotonic() + SECONDS / 2
            for running in [
                threads.submit(come_and_go, server, 6 * half + i, until) for i in range(6)
            ]:
                counts += running.result()
            # gRPC keeps a few descriptors of its own.
            await_true(lambda: held() == baseline and files() <= first_files + 4)
            await_true(lambda: server.metrics()["tensord_request_memory_used_bytes"] == 0)
            resident.append(server.resident_bytes() >> 20)
        time.sleep(min(SECONDS / 10, 7))  # An idle server returns its freed host memory.
        resident.append(server.resident_bytes() >> 20)
        frames = server.metrics()['tensord_camera_frames_total{fate="tracked"}']
    report(f"Cameras on {device}, {SECONDS:g} s: {frames:.0f} frames, {dict(counts)}")
    report(f"Resident MiB at the start, after each half and once idle: {resident}")
