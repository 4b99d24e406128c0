"""Photos over HTTP: tensord's own routes, DeepStack's, and their OpenAPI description."""

import json
import os
import sys
from pathlib import Path

import deepstack.core
import pytest
import schemathesis
from http_support import HttpServer, assert_error, save_detectors
from photo_support import encoded, grey, noise
from support import output_of, refusal

PHOTO = encoded(grey(153))


@pytest.fixture(scope="module")
def web(device, tmp_path_factory):
    folder = save_detectors(tmp_path_factory.mktemp("http"))
    with HttpServer(
        folder, "--repository", folder, "--deepstack-model=light", device=device
    ) as server:
        yield server


def without_times(report):
    return [
        {key: image[key] for key in image.keys() - {"timings", "source"}}
        for image in report["images"]
    ]


@pytest.mark.parametrize("model", ["light", "pose", "obb", "segment"])
def test_curl_gets_what_the_command_line_prints(web, tmp_path, model):
    path = tmp_path / 'my "photo".png'
    path.write_bytes(encoded(noise(700, 600)))
    expected = without_times(web.json("detect", path, f"--model={model}", "--score-threshold=0.3"))
    assert len(expected[0]["detections"]) == 1
    url = f"{web.url}/v1/detect/{model}?score_threshold=0.3"
    for flags in (
        ["--data-binary", f"@{path}"],
        ["--data-binary", f"@{path}", "-H", "Transfer-Encoding: chunked"],
        ["--form", f"image=@{path}"],
    ):
        report = json.loads(
            output_of("curl", "--silent", "--fail-with-body", "--noproxy", "*", *flags, url)
        )
        assert without_times(report) == expected
        assert report["images"][0]["timings"]["model_us"] > 0


def test_a_form_may_hold_options_and_several_photos(web):
    files = [
        ("image", ("é;1.png", PHOTO)),
        ("image", ("bad.png", PHOTO[:50])),
        ("image", ("dark.png", encoded(grey(9)))),
    ]
    light, bad, dark = web.post("/v1/detect/light", {"score-threshold": 0.5}, files=files).json()[
        "images"
    ]
    assert (light["source"], light["detections"][0]["label"]) == ("é;1.png", "light")
    assert "damaged" in bad["error"]
    assert dark["detections"] == []


def test_a_form_as_dotnet_writes_it(web):
    headers = b"Content-Type: image/png\r\nContent-Disposition: form-data; name=image; "
    headers += b"filename=a.png; filename*=utf-8''a.png"
    body = b"--x y\r\n" + headers + b"\r\n\r\n" + PHOTO + b"\r\n--x y--\r\n"
    kind = {"Content-Type": 'multipart/form-data; charset=utf-8; Boundary="x y"'}
    assert web.post("/v1/detect/light", body, headers=kind).json()["images"][0]["source"] == "a.png"
    for cut in range(0, len(body) - 2, 7):
        assert_error(web.post("/v1/detect/light", body[:cut], headers=kind), 400, "")


@pytest.mark.parametrize(
    ("path", "sent", "status", "message"),
    [
        ("/v1/detect/dark", {"data": PHOTO}, 404, "expected one of 'light'"),
        ("/v1/detect/light%00", {"data": PHOTO}, 404, "expected one of"),
        ("/v1/detect/%FF", {"data": PHOTO}, 400, "UTF-8"),
        ("/v1/detect", {"data": PHOTO}, 404, "got none"),
        ("/v1/detect/light", {}, 400, "got none"),
        ("/v1/detect/light", {"data": PHOTO[:50]}, 400, "damaged"),
        ("/v1/detect/light", {"data": "http://127.0.0.1/a.jpg"}, 400, "another kind of file"),
        ("/v1/detect/light", {"files": {"file": PHOTO}}, 400, "form field 'image'"),
        ("/v1/detect/light?scor_threshold=1", {"data": PHOTO}, 400, "mean 'score_threshold'"),
        ("/v1/detect/light?iou_threshold=7", {"data": PHOTO}, 400, "iou_threshold"),
        ("/v1/detect/light?timeout=3", {"data": PHOTO}, 400, "a duration"),
        ("/v1/detect/light?timeout=1ns", {"data": PHOTO}, 504, "deadline"),
        ("/v1/detect", {"data": PHOTO, "headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        ("/v1/models", {}, 405, "expected GET"),
        ("/v3", {}, 404, "/openapi.json"),
    ],
)  # fmt: skip
def test_errors(web, path, sent, status, message):
    assert_error(web.post(path, **sent), status, message)


def test_the_models_are_listed_with_their_labels(web):
    listed = web.get_path("/v1/models").json()
    assert listed == web.json("models")
    assert {model["name"]: model["labels"] for model in listed["models"]}["pose"] == {
        "0": "cat",
        "1": "dog",
    }


def test_the_client_that_home_assistant_uses(web):
    def detect(**options):
        return deepstack.core.DeepstackObject("127.0.0.1", web.port, **options).detect(PHOTO)

    box = {"x_min": 4, "y_min": 12, "x_max": 20, "y_max": 36}
    assert detect() == [{"label": "light", "confidence": pytest.approx(0.6, 1e-4), **box}]
    assert detect(min_confidence=0.7) == []
    assert [found["label"] for found in detect(custom_model="segment", min_confidence=0.75)] == [
        "dog"
    ]


def test_a_request_as_frigate_sends_it(web):
    """It has a key even if that is empty, and a file with no type."""
    answer = web.post(
        "/v1/vision/detection?max_detections=20", {"api_key": ""}, files={"image": PHOTO}
    ).json()
    assert (answer["success"], len(answer["predictions"])) == (True, 1)
    failed = web.post("/v1/vision/detection", files={"image": b"text"})
    assert (failed.status_code, failed.json()["success"]) == (400, False)


def test_the_model_for_deepstack_must_exist(tmp_path):
    assert "deepstack-model" in refusal(tmp_path, "--deepstack-model=dark")


def test_schemathesis_finds_the_description_true(tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "light"\n')
    checks = [f"{what}_conformance" for what in ("status_code", "content_type", "response_schema")]
    checks += ["not_a_server_error", "unsupported_method"]
    with HttpServer(tmp_path, "--repository", save_detectors(tmp_path)) as server:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        command += [
            "--checks",
            ",".join(checks),
            "--max-examples=40",
            "--seed=1",
            "--phases=coverage,fuzzing",
        ]
        assert "Tested: 13" in output_of(
            *command, cwd=tmp_path, env=os.environ | {"NO_COLOR": "1"}, timeout=600
        )


def test_real_answers_fit_the_description(web):
    api = schemathesis.openapi.from_dict(web.get_path("/openapi.json").json())
    for model in ("light", "pose", "obb", "segment"):
        for path in ("/v1/detect/{name}", "/v1/vision/custom/{name}"):
            response = web.post(path.format(name=model), files={"image": PHOTO})
            assert response.ok
            api[path]["POST"].validate_response(response)
