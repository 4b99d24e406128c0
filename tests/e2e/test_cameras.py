"""Cameras: the order of their frames, their lifetime, and their state, through every client."""

import asyncio
import json
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
import requests
import tensord
import tritonclient.grpc as triton
from http_support import HttpServer, assert_error, save_detectors
from photo_support import encoded, grey
from rpc import Rpc, message, set_operand
from support import BIN, ROOT, await_true, free_address, need, sparse_head
from tensord import local
from tracking_support import HEAD_OPTIONS, STILL, as_head, crowd

BRIGHT, DARK = grey(230), grey(0)
ONE = as_head(STILL, [0.9], [0])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_detectors(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def shared_server(device, models):
    flags = ["--repository", models, "--max-batch=16", "--metrics-listen=127.0.0.1:0"]
    with HttpServer(models, *flags, "--allow-shared-memory", device=device) as running:
        yield running


@pytest.fixture
def site(shared_server):
    yield shared_server
    for tensor in shared_server.client.tensors("cameras/"):
        shared_server.client.delete(tensor)


def see(client, camera, head=ONE, **options):
    return client.detect(head, camera=camera, **HEAD_OPTIONS, **options)[0]


def head_request(head, frames):
    op = "op {head: HEAD_YOLO_END2END score_threshold {value: 0} check: false}"
    request = message("DetectRequest", f"{op} tracking {{{frames}}}")
    set_operand(request.op.predictions, head)
    return request


def alone(frames, **options):
    """What a tracker of its own gives each detection."""
    tracker = local.Tracker(**options)
    for frame in frames:
        tracks, ids = tracker.update(*frame), np.full(len(frame[1]), -1)
        ids[tracks.detections] = tracks.ids
        yield ids.tolist()


def test_each_camera_counts_its_own_ids(site):
    boxes = STILL + 100 * np.arange(3)[:, None]
    two, three = (as_head(boxes[:n], [0.9, 0.8, 0.7][:n], [0] * n) for n in (2, 3))
    assert see(site.client, "a", two).tracks.tolist() == [1, 2]
    assert see(site.client, "b", two).tracks.tolist() == [1, 2]
    assert see(site.client, "a", three).tracks.tolist() == [1, 2, -1]
    found = see(site.client, "a", three)
    assert found.tracks.tolist() == found.to_supervision().tracker_id.tolist() == [1, 2, 3]
    assert found[1:].track_boxes.tolist() == boxes[1:].tolist()
    assert found.frame == tensord.TrackedFrame("a", 3, 0, False)
    assert see(site.client, None).frame is None


def test_any_interleaving_of_cameras_equals_separate_runs(site):
    scenes = {f"camera {n}": list(crowd(n, length=40)) for n in range(6)}

    def watch(name):
        options = {"by_class": name.endswith("0")}
        found = [see(site.client, name, as_head(*f), tracking=options) for f in scenes[name]]
        assert [one.tracks.tolist() for one in found] == list(alone(scenes[name], **options))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(watch, scenes))


def test_a_batch_is_consecutive_frames_or_has_a_camera_for_each(site):
    frames = list(crowd(7, length=12))
    heads, expected = np.concatenate([as_head(*frame) for frame in frames]), list(alone(frames))
    found = site.client.detect(heads, camera="one", frame=100, **HEAD_OPTIONS)
    assert [one.tracks.tolist() for one in found] == expected
    assert [one.frame.number for one in found] == list(range(100, 112))
    order = np.random.default_rng(0).permutation(24)
    cameras, numbers = ["ab"[n // 12] for n in order], order % 12
    found = site.client.detect(heads[numbers], camera=cameras, frame=numbers, **HEAD_OPTIONS)
    assert [one.tracks.tolist() for one in found] == [expected[n] for n in numbers]


def test_frames_that_overtake_each_other_are_tracked_in_order(site):
    """Each request has a frame of two cameras, in opposite orders, which must not deadlock."""
    frames = list(crowd(8, length=16))
    expected = list(alone(frames))

    def send(rpc, early):
        late = len(frames) - 1 - early
        text = " ".join(
            f"frames {{camera: '{name}' frame: {n} {f'previous_frame: {n - 1}' * (n > 0)}}}"
            for name, n in (("up", early), ("down", late))
        )
        head = np.concatenate([as_head(*frames[early]), as_head(*frames[late])])
        up, down = rpc.call("Detect", head_request(head, text)).images
        assert (list(up.tracks), list(down.tracks)) == (expected[early], expected[late])

    with Rpc(site) as rpc, ThreadPoolExecutor(16) as pool:
        for job in [pool.submit(send, rpc, n) for n in random.Random(0).sample(range(16), 16)]:
            job.result()


def test_a_frame_whose_previous_one_never_comes_is_not_tracked(site):
    see(site.client, "door", frame=1)
    request = head_request(ONE, "frames {camera: 'door' frame: 3 previous_frame: 2}")
    with Rpc(site) as rpc, pytest.raises(grpc.RpcError, match=r"(?s)ABORTED.*follow frame 2"):
        rpc.call("Detect", request)
    assert see(site.client, "door", frame=2).frame.dropped == 0


def test_retries_drops_and_late_frames(site):
    def count(fate):
        return site.metrics()[f'tensord_camera_frames_total{{fate="{fate}"}}']

    before = np.array([count("tracked"), count("repeated"), count("dropped")])
    see(site.client, "door", frame=1)
    first = see(site.client, "door", frame=12)
    state = site.client.get("cameras/door")
    with ThreadPoolExecutor(4) as pool:
        for again in pool.map(lambda _: see(site.client, "door", frame=12), range(4)):
            assert (again.tracks.tolist(), again.frame.repeated) == ([1], True)
    assert (first.tracks.tolist(), first.frame.dropped, first.frame.repeated) == ([1], 10, False)
    with pytest.raises(tensord.Error, match="'door': track: frame: expected a number above 12"):
        see(site.client, "door", frame=11)
    assert np.array_equal(site.client.get("cameras/door"), state)
    assert [see(site.client, "door", frame=n).tracks.item() for n in (53, 54)] == [-1, 2]
    after = np.array([count("tracked"), count("repeated"), count("dropped")])
    assert (after - before).tolist() == [4, 4, 50]


def test_unnumbered_frames_of_many_callers_are_each_counted_once(site):
    with ThreadPoolExecutor(8) as pool:
        numbers = pool.map(lambda _: see(site.client, "door").frame.number, range(200))
        assert sorted(numbers) == list(range(1, 201))


def test_streams_batches_and_filtered_heads_track_too(site, tmp_path):
    job = message("Job")
    job.detect.CopyFrom(head_request(ONE, "frames {camera: 'door'}"))
    photo_job = message("Job", "detect_photos {model: 'light' tracking {frames {camera: 'door'}}}")
    photo_job.detect_photos.photos.add(file=encoded(BRIGHT))
    with Rpc(site) as rpc:
        batch = message("BatchRequest")
        batch.jobs.extend([job, photo_job, job])
        assert [result.code for result in rpc.call("Batch", batch).results] == [0] * 3
        call, sent = rpc.open("Stream")
        request = message("StreamRequest")
        request.job.CopyFrom(job)
        sent.put(request.SerializeToString())
        sent.put(None)
        answer = message("StreamResponse").FromString(next(call))
        assert answer.result.detect.images[0].frame.number == 4
    head = sparse_head((1, 84, 8400), 50000)
    plain, filtered = (
        site.json("detect", head, "--head=yolov8", *flags)["images"][0]
        for flags in (["--track=a"], ["--track=b", "--filter-anchors"])
    )
    assert plain["detections"] == filtered["detections"]
    assert any("track" in found for found in filtered["detections"])


@pytest.mark.parametrize(("model", "extra"), [("pose", "keypoints"), ("segment", "mask")])
def test_masks_and_keypoints_follow_their_tracks(site, tmp_path, model, extra):
    (tmp_path / "a.png").write_bytes(encoded(BRIGHT))
    command = ["detect", tmp_path / "a.png", "--model", model]
    (plain,) = site.json(*command)["images"][0]["detections"]
    image = site.json(*command, "--track", "é/1 x", "--frame=7")["images"][0]
    (found,) = image["detections"]
    assert (found["track"], found[extra]) == (1, plain[extra])
    assert found["track_box"] == pytest.approx(plain["box"])
    assert (image["camera"], image["frame"]) == ("é/1 x", 7)


def test_a_folder_is_tracked_in_order_around_a_damaged_photo(site, tmp_path):
    levels = [230] * 6 + [0] * 4 + [230] * 6
    for index, level in enumerate(levels):
        # Large photos take longer, so later ones finish first.
        side = 900 if index % 3 == 1 else 32
        photo = np.full((side, side, 3), level, np.uint8)
        (tmp_path / f"{index:02}.png").write_bytes(encoded(photo)[: 60 if index == 3 else None])
    done = site.run("detect", tmp_path, "--model=light", "--track=door", "--json")
    images = json.loads(done.stdout)["images"]
    assert done.returncode == 1
    assert [image.get("frame") for image in images] == [1, 2, 3, None, *range(5, 17)]
    assert [image.get("dropped_frames") for image in images[2:6]] == [0, None, 1, 0]
    found = site.client.try_detect_photos(
        [BRIGHT, tmp_path / "absent.png", b"junk", BRIGHT], "light", camera="yard", frame=5
    )
    assert [isinstance(one, tensord.Error) for one in found] == [False, True, True, False]
    assert found[3].frame == tensord.TrackedFrame("yard", 8, 2, False)


def test_http_and_triton_clients(site):
    photo = encoded(BRIGHT)
    for number, name in enumerate(["camera", "track"], 1):
        answer = site.post("/v1/detect/light", photo, params={name: "é 1", "by_class": "true"})
        (image,) = answer.json()["images"]
        assert (image["frame"], image["detections"][0]["track"]) == (number, 1)
    answer = site.post("/v1/vision/custom/light", {"camera": "é 1"}, files={"image": photo})
    assert answer.json()["predictions"][0]["track"] == 1
    assert_error(site.post("/v1/detect/light?camera=é 1&frame=1", photo), 400, "above 3")
    assert_error(site.post("/v1/detect/light?frame=1", photo), 400, "camera: expected a name")
    assert_error(site.post("/v1/detect/light?camara=1", photo), 400, "did you mean")
    assert_error(site.post("/v1/detect/light?camera=%FF", photo), 400, "camera")

    image = triton.InferInput("image", [2], "BYTES")
    image.set_data_from_numpy(np.array([photo, encoded(DARK)], object))
    with triton.InferenceServerClient(site.address) as client:
        result = client.infer("light", [image], parameters={"camera": "é 1", "frame": 9})
    assert result.as_numpy("tracks").tolist() == [[1], [-1]]
    assert result.as_numpy("frames").tolist() == [9, 10]

    (listed,) = site.get_path("/v1/cameras").json()["cameras"]
    assert (listed["name"], listed["last_frame"], listed["tracks"]) == ("é 1", 10, 1)
    assert requests.delete(f"{site.url}/v1/cameras/é 1", timeout=60).status_code == 200
    assert_error(requests.delete(f"{site.url}/v1/cameras/é 1", timeout=60), 404, "no camera")


def test_heads_over_the_open_inference_protocol(site):
    frames = list(crowd(10, length=6))
    heads = np.concatenate([as_head(*frame) for frame in frames])
    body = {
        "inputs": [
            {
                "name": "head",
                "datatype": "FP32",
                "shape": heads.shape,
                "data": heads.ravel().tolist(),
            }
        ],
        "parameters": {"camera": "door", "frame": 4, "score_threshold": 0, "check": False},
    }
    answer = site.post("/v2/models/yolo-end2end/infer", json=body).json()
    outputs = {one["name"]: np.reshape(one["data"], one["shape"]) for one in answer["outputs"]}
    assert outputs["frames"].tolist() == list(range(4, 10))
    assert outputs["track_boxes"].shape == outputs["boxes"].shape
    for row, expected in zip(outputs["tracks"].tolist(), alone(frames), strict=True):
        assert row == expected + [-1] * (len(row) - len(expected))
    assert_error(site.post("/v2/models/yolo-end2end/infer", json=body), 400, "above 9")


def test_listing_and_resetting_leave_other_tensors_alone(site):
    others = {"cameras/matrix": np.eye(3), "cameras/alike": np.ones((2, 25))}
    for name, values in others.items():
        site.client.put(values, name)
    see(site.client, "door", frame=40)
    assert site.client.cameras() == [tensord.Camera("door", 40, 1, 1, "cameras/door")]
    assert site.ok("cameras").split()[-4:] == ["40", "1", "1", "door"]
    assert 0 < site.json("cameras")["cameras"][0]["expires_in_s"] <= 600
    for name, values in others.items():
        camera = name.removeprefix("cameras/")
        assert "expected a tracker's state" in site.error("cameras", "--reset", camera)
        with pytest.raises(tensord.InvalidArgumentError, match="expected a tracker's state"):
            see(site.client, camera)
        assert np.array_equal(site.client.get(name), values)
    site.ok("cameras", "--reset", "door")
    assert see(site.client, "door").frame.number == 1


def test_idle_cameras_expire_and_their_number_is_limited(tmp_path):
    with HttpServer(tmp_path, "--max-cameras=3", "--camera-ttl=3s") as server:

        def is_admitted(number):
            try:
                return bool(see(server.client, f"camera {number}"))
            except tensord.ResourceExhaustedError as error:
                assert "--max-cameras" in str(error)
                return False

        with ThreadPoolExecutor(12) as pool:
            assert sum(pool.map(is_admitted, range(12))) == 3
        busy = server.client.cameras()[0].name
        await_true(lambda: see(server.client, busy) and len(server.client.cameras()) == 1)
        assert is_admitted(99)
        await_true(lambda: server.client.info().memory_used_bytes == 0)


def test_a_state_moves_to_another_server_and_outlasts_a_restart(site, tmp_path):
    frames = list(crowd(9, length=30))
    found = [see(site.client, "door", as_head(*frame)) for frame in frames[:10]]
    site.ok("save", tmp_path / "cameras.safetensors", "cameras/door")
    with HttpServer(tmp_path, "--state-dir", tmp_path / "state") as other:
        other.ok("load", tmp_path / "cameras.safetensors", "--persist")
        found += [see(other.client, "door", as_head(*frame)) for frame in frames[10:20]]
    with HttpServer(tmp_path, "--state-dir", tmp_path / "state") as other:
        assert "expires_in_s" not in other.json("cameras")["cameras"][0]
        found += [see(other.client, "door", as_head(*frame)) for frame in frames[20:]]
    assert [one.tracks.tolist() for one in found] == list(alone(frames))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": ""}, "camera: expected a name of 1 to 247 bytes"),
        ({"camera": "a\nb"}, "camera: .*control"),
        ({"camera": 7}, "camera: expected text"),
        ({"camera": ["a", "b"]}, "camera: expected one for all 1 images"),
        ({"camera": []}, "camera: expected one"),
        ({"camera": "a", "frame": -1}, "frame: expected 0 to"),
        ({"camera": "a", "frame": 1.5}, "frame: expected a whole number"),
        ({"camera": None, "frame": 1}, "camera: expected one with"),
        ({"camera": "a", "tracking": {"high_threshold": 2}}, "high_threshold: expected"),
        ({"camera": "a", "tracking": {"state": "x"}}, "state: expected none"),
    ],
)
def test_wrong_arguments_track_nothing(site, options, cause):
    with pytest.raises(tensord.InvalidArgumentError, match=cause):
        see(site.client, **options)
    assert site.client.cameras() == []


def test_what_cannot_go_with_a_camera(site):
    command = ["detect", ONE, "--head=yolo-end2end"]
    assert "store_as" in site.error(*command, "--track=a", "--store-as=x")
    assert "require --track" in site.error(*command, "--by-class")
    with (
        tensord.Client(f"replicas:{site.address}") as replicas,
        pytest.raises(tensord.Error, match="a call to replicas cannot change"),
    ):
        see(replicas, "a")


LEVELS = [230] * 3 + [0] * 5 + [230] * 4 + [0] * 9 + [230] * 3
IDS = [1] * 3 + [-1] * 5 + [1] * 4 + [-1] * 10 + [2] * 2
STREAM = {"model": "light", "tracking": {"max_lost_frames": 6}, "score_threshold": -1}


def test_streaming_frames_from_python(site):
    def in_one_buffer(buffer):
        for level in LEVELS:
            buffer[:] = level
            yield buffer

    see(site.client, "plain", as_head(STILL[:0], [], []), frame=70)
    sources = {
        "files": (encoded(grey(level)) for level in LEVELS),
        "reused": in_one_buffer(grey(0)),
        "shared": in_one_buffer(site.client.shared_array(DARK.shape, "u8")),
    }
    for camera, frames in sources.items():
        found = site.client.track_frames(frames, camera, **STREAM)
        assert [one.tracks.item() for one in found] == IDS
    found = site.client.track_frames([BRIGHT] * 9, "plain", **STREAM)
    assert [one.frame.number for one in found] == list(range(71, 80))
    with pytest.raises(tensord.InvalidArgumentError, match="JPEG, PNG or WebP"):
        list(site.client.track_frames([BRIGHT, BRIGHT, b"junk", BRIGHT], "broken", **STREAM))


def test_no_frame_is_lost_on_a_server_that_takes_one_at_a_time(models, tmp_path):
    files = {level: encoded(grey(level, 1500, 1500)) for level in set(LEVELS)}
    paths = [tmp_path / f"{index:02}.png" for index in range(len(LEVELS))]
    for path, level in zip(paths, LEVELS, strict=True):
        path.write_bytes(files[level])

    async def awaited(address):
        async def frames():
            for path in paths:
                yield path

        async with tensord.AsyncClient(address) as client:
            return [one async for one in client.track_frames(frames(), "b", **STREAM)]

    flags = ["--model", models / "light.onnx", "--max-queue=0", "--threads=1"]
    with HttpServer(models, *flags, "--metrics-listen=127.0.0.1:0") as server:
        blocking = server.client.track_frames(paths, "a", **STREAM)
        for found in (blocking, asyncio.run(awaited(server.address))):
            assert [one.tracks.item() for one in found] == IDS
        command = ["detect", tmp_path, "--track=c", "--max-lost-frames=6", "--score-threshold=-1"]
        images = server.json(*command)["images"]
        assert [image["detections"][0].get("track", -1) for image in images] == IDS
        refusals = 'tensord_requests_total{code="RESOURCE_EXHAUSTED",method="DetectPhotos"}'
        assert server.metrics()[refusals] > 0


def test_a_live_stream_drops_what_came_while_its_caller_was_busy(site):
    may_go_on, has_gone_on = threading.Event(), threading.Event()

    def camera():
        yield BRIGHT
        may_go_on.wait()
        yield from [BRIGHT] * 10
        has_gone_on.set()
        raise OSError("unplugged")

    found = site.client.track_frames(camera(), "door", live=True, **STREAM)
    assert next(found).frame.number == 1
    may_go_on.set()
    has_gone_on.wait()
    assert next(found).frame == tensord.TrackedFrame("door", 11, 9, False)
    with pytest.raises(OSError, match="unplugged"):
        next(found)


def test_streaming_frames_with_asyncio(site):
    async def frames():
        for level in LEVELS:
            yield grey(level)

    async def watch(client, camera, live):
        return [one async for one in client.track_frames(frames(), camera, live=live, **STREAM)]

    async def main():
        async with tensord.AsyncClient(site.address) as client:
            *whole, live = await asyncio.gather(*(watch(client, c, c == "c") for c in "abc"))
            assert [[one.tracks.item() for one in found] for found in whole] == [IDS] * 2
            assert len(live) == 1  # That source gives all its frames at once.
            await client.reset_camera("c")
            assert [camera.last_frame for camera in await client.cameras()] == [len(LEVELS)] * 2

    asyncio.run(main())


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_bench_sends_each_cameras_frames_and_cleans_up(site, tmp_path, flags):
    (tmp_path / "a.png").write_bytes(encoded(BRIGHT))
    tracked = 'tensord_camera_frames_total{fate="tracked"}'
    before = site.metrics()[tracked]
    load = ["--cameras=3", "--fps=20", "--duration=500ms", *flags]
    run = site.json("bench", "detect", tmp_path / "a.png", "--model=light", *load)
    assert (run["errors"], run["requests"] + run["unsent"]) == (0, 30)
    assert site.metrics()[tracked] - before == run["requests"] + 3  # Each warms up once.
    assert site.client.cameras() == []


def test_haproxy_keeps_each_camera_on_one_server(models, tmp_path):
    front, http_front = free_address(), free_address()
    variables = {"TENSORD_FRONT": front, "TENSORD_HTTP_FRONT": http_front}
    photo = tmp_path / "a.png"
    photo.write_bytes(encoded(BRIGHT))
    with ExitStack() as stack:
        flags = ["--model", models / "light.onnx", "--threads=1"]
        servers = [stack.enter_context(HttpServer(tmp_path, *flags)) for _ in range(3)]
        for n, server in enumerate(servers, 1):
            variables |= {f"TENSORD_{n}": server.address, f"TENSORD_HTTP_{n}": server.http}
        command = [need(Path("/usr/sbin/haproxy")), "-f", ROOT / "deploy" / "haproxy-cameras.cfg"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=variables)).terminate)
        cli = [BIN / "tensorctl", "--server", front]
        await_true(lambda: subprocess.run([*cli, "health"], capture_output=True).returncode == 0)
        client = stack.enter_context(tensord.Client(front))
        names = [f"café, gate+{n}/a" for n in range(12)]
        for name in names:
            client.detect_photos(photo, camera=name)
            subprocess.run(
                [*cli, "detect", photo, "--track", name], check=True, capture_output=True
            )
            url = f"http://{http_front}/v1/detect/light"
            answer = requests.post(url, photo.read_bytes(), params={"camera": name}, timeout=60)
            assert answer.json()["images"][0]["frame"] == 3
            client.put(client.get(f"cameras/{name}"), f"cameras/{name}")
        held = [[camera.name for camera in server.client.cameras()] for server in servers]
        assert sorted(name for own in held for name in own) == sorted(names)
        assert all(held)
        client.reset_camera(names[0])
        url = f"http://{http_front}/v1/cameras/{names[1]}"
        assert requests.delete(url, timeout=60).status_code == 200

        servers[0].stop()

        def has_moved():
            try:
                return bool(client.detect_photos(photo, camera=held[0][-1]))
            except tensord.UnavailableError:
                return False

        await_true(has_moved)
        for name in set(held[1] + held[2]) - set(names[:2]):
            assert client.detect_photos(photo, camera=name)[0].frame.number == 4
        servers[0].client.close()
