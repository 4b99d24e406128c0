"""`tensorctl detect` on videos and streams, through the real FFmpeg."""

import functools
import io
import json
import os
import pty
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from photo_support import ModelServer, brightness_model, grey
from PIL import Image
from support import DATA, ROOT, need, output_of
from tracking_support import oracle

LEVELS = [230] * 4 + [0] * 3 + [230] * 5
LOSSLESS = ["-c:v", "ffv1", "-pix_fmt", "bgr0"]


def ffmpeg(*arguments, sent=None):
    command = [need(Path("/usr/bin/ffmpeg")), "-loglevel", "error", *map(str, arguments)]
    return subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout


def save_video(path, frames, *options, rate=25):
    size = f"{frames[0].shape[1]}x{frames[0].shape[0]}"
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate, "-i", "-"]
    ffmpeg(*raw, *options, f"file:{path}", sent=np.stack(frames).tobytes())
    return path


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def light(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    model = brightness_model(folder / "light.onnx")
    with ModelServer(folder, "--model", model, device=device) as running:
        yield running


@pytest.fixture(scope="module")
def blinking(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "blinking.mkv"
    return save_video(path, [grey(level, 161, 121) for level in LEVELS], *LOSSLESS)


def test_a_panning_video_gives_the_tracks_of_its_frames(device, tmp_path):
    photo = np.asarray(Image.open(need(DATA / "photos" / "480p.jpg")))
    frames = [photo[:, 6 * n : 6 * n + 480] for n in range(10)]
    video = save_video(tmp_path / "pan.mkv", frames, *LOSSLESS)
    model = need(DATA / "models" / "yolov8n.onnx")
    with ModelServer(tmp_path, "--model", model, device=device) as server:
        command = ["detect", video, "--model=yolov8n", "--score-threshold=0.1"]
        lines = lines_of(server.ok(*command, "--track=a", "--json"))
        rows = np.loadtxt(io.StringIO(server.ok(*command, "--track=b", "--mot")), delimiter=",")
        found = server.client.detect_photos(frames, score_threshold=0.1)
        example = [sys.executable, ROOT / "examples" / "cameras.py", f"c={video}", f"d={video}"]
        variables = {"TENSORD_ADDRESS": server.address, "PYTHONPATH": str(ROOT / "client/python")}
        printed = output_of(*example, env=os.environ | variables).splitlines()
    expected = list(oracle((one.boxes, one.scores, one.classes) for one in found))
    assert len(expected[-1]) > 1
    for number, (line, tracks) in enumerate(zip(lines, expected, strict=True), 1):
        assert (line["frame"], line["source"]) == (number, str(video))
        ids = {one["track"]: at for at, one in enumerate(line["detections"]) if "track" in one}
        assert ids == dict(tracks[:, [4, 7]].tolist())
        own = rows[rows[:, 0] == number]
        assert own[:, 1].tolist() == tracks[:, 4].tolist()
        np.testing.assert_allclose(own[:, 2:4], tracks[:, :2], atol=0.5)
    assert printed[0].startswith("c: 10 frames, 0 dropped; saw ")
    assert "person" in printed[0]
    assert printed[1][1:] == printed[0][1:]


def test_each_frame_is_read_once_whatever_its_time_or_its_files_name(light, tmp_path):
    uneven = ["-vf", "setpts=N*N/TB/25", "-fps_mode", "passthrough", *LOSSLESS]
    name = "-concat:a|b %03d $(x).MKV"
    save_video(tmp_path / name, [grey(level) for level in LEVELS], *uneven)
    command = light.command("detect", "--json", "--score-threshold=-1", "--", name)
    lines = lines_of(output_of(*command, cwd=tmp_path))
    assert [round(line["detections"][0]["score"] * 255) for line in lines] == LEVELS
    assert [line["frame"] for line in lines] == list(range(1, 13))


def test_a_phones_video_is_turned_upright(light, tmp_path):
    save_video(tmp_path / "flat.mp4", [grey(230, 64, 32)] * 2)
    ffmpeg(
        "-i", tmp_path / "flat.mp4", "-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "a.mp4"
    )
    probed = output_of("ffprobe", "-v", "error", "-show_streams", tmp_path / "a.mp4")
    if "rotation=" not in probed:
        pytest.skip("this FFmpeg does not write the rotation")
    line = lines_of(light.ok("detect", tmp_path / "a.mp4", "--json"))[0]
    assert (line["width"], line["height"]) == (32, 64)


def test_a_second_video_goes_on_with_the_cameras_tracks(light, blinking):
    first, second = (light.run("detect", blinking, "--track=twice", "--mot") for _ in range(2))
    assert [row.split(",")[:2] for row in second.stdout.splitlines()][3:5] == [
        ["4", "1"],
        ["8", "1"],
    ]
    assert (first.stderr, second.returncode) == ("", 0)
    assert second.stderr.count("'twice' goes on from its frame 12") == 1


def test_a_drawn_video(light, blinking, tmp_path):
    assert light.ok("detect", blinking, "--track=drawn", "-o", tmp_path / "drawn.mp4") == ""
    raw = ffmpeg("-i", tmp_path / "drawn.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    frames = np.frombuffer(raw, np.uint8).reshape(-1, 122, 162, 3)
    has_colour = np.ptp(frames, axis=-1).max(axis=(1, 2)) > 80
    assert has_colour.tolist() == [level > 0 for level in LEVELS]


def test_a_url_is_read_and_its_secrets_are_not_printed(light, blinking):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Quiet, directory=blinking.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as camera:
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{camera.server_port}/{blinking.name}"
        command = light.command("detect", f"http://admin:hunter2@{place}?key=hunter2", "--json")
        printed = output_of(*command, env=os.environ | {"no_proxy": "*"})
        camera.shutdown()
    assert [line["source"] for line in lines_of(printed)] == [f"http://{place}"] * len(LEVELS)


def test_a_live_video_drops_frames_and_says_so(light, tmp_path):
    video = save_video(tmp_path / "fast.avi", [grey(230)] * 2000, *LOSSLESS, rate=20000)
    done = light.run("detect", video, "--live", "--track=live", "--max-lost-frames=5000", "--json")
    lines = lines_of(done.stdout)
    dropped = sum(line["dropped_frames"] for line in lines)
    assert (lines[-1]["video_frame"], len(lines) + dropped) == (2000, 2000)
    assert f"{dropped} of the 2000 frames were dropped" in done.stderr
    assert lines[-1]["frame"] - lines[0]["frame"] == 2000 - lines[0]["video_frame"]
    assert {line["detections"][0]["track"] for line in lines} == {1}


def test_progress_shows_on_a_terminal(light, blinking):
    ours, theirs = pty.openpty()
    command = light.command("detect", blinking, "--mot")
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"100% of 12 frames" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_what_goes_wrong_is_named(light, blinking, tmp_path):
    (tmp_path / "text.mp4").write_text("no video")
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "sound.mkv")
    before = blinking.read_bytes()
    for arguments, cause in [
        ([tmp_path / "absent.mp4"], "No such file"),
        ([tmp_path / "text.mp4"], "text.mp4': FFmpeg could not read it"),
        ([tmp_path / "sound.mkv"], "sound.mkv': FFmpeg could not read it"),
        ([blinking, blinking], "one video by itself"),
        ([blinking, "--coco"], "not for a video"),
        ([blinking, "--model=other"], "other"),
        ([blinking, "-o", blinking], "would replace the one that is being read"),
        ([blinking, "-o", tmp_path / "a.png"], "expected the path of a video"),
        ([blinking, "-o", tmp_path / "no" / "a.mp4"], "a.mp4': FFmpeg could not write it"),
        ([tmp_path, "--live"], "--live is for a video"),
    ]:
        assert cause in light.error("detect", *arguments)
    assert blinking.read_bytes() == before
    command = light.command("detect", blinking)
    without_ffmpeg = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=without_ffmpeg)
    assert "needs ffmpeg" in done.stderr


def test_a_cut_video_gives_its_frames_and_a_message(light, blinking, tmp_path):
    whole = blinking.read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    done = light.run("detect", tmp_path / "cut.mkv", "--json")
    assert 0 < len(lines_of(done.stdout)) < len(LEVELS)
    assert "ended prematurely" in done.stderr
    assert done.returncode == 0
