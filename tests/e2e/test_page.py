"""The page at /, in Chromium. TENSORD_SCREENSHOTS names a folder to keep pictures of it in."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from http_support import HttpServer, save_detectors
from photo_support import encoded, grey
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.select import Select
from support import DATA, await_true, need, output_of

MARKUP = "<img src=x onerror=document.title='hit'>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = str(need(Path("/usr/bin/chromium")))
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=1280,900",
        "no-proxy-server",
    ):
        options.add_argument(f"--{flag}")
    # The browser can reach nothing but loopback, where other.test is too.
    options.add_argument(
        "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(str(need(Path("/usr/bin/chromedriver"))))
    with webdriver.Chrome(options, service) as driver:
        yield driver


class Page:
    def __init__(self, browser, server):
        self.browser = browser
        browser.get_log("browser")
        browser.get(server.url)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def shows(self, name, text):
        await_true(lambda: text in self[name].text)

    def choose(self, model):
        Select(self["model"]).select_by_value(model)
        self.shows("curl", f"/v1/detect/{model}?")

    def pixel(self, x, y):
        """At these fractions of the drawn photo."""
        picture = np.asarray(
            Image.open(io.BytesIO(self["picture"].screenshot_as_png)).convert("RGB")
        )
        return picture[int(y * picture.shape[0]), int(x * picture.shape[1])]

    def keep(self, name):
        if folder := os.environ.get("TENSORD_SCREENSHOTS"):
            self.browser.save_screenshot(f"{folder}/{name}.png")


def test_every_kind_of_result_is_drawn_and_names_stay_text(browser, tmp_path):
    photo = tmp_path / f"{MARKUP} $(exit).png"
    photo.write_bytes(encoded(grey(128, 192, 128)))
    with HttpServer(
        tmp_path, "--repository", save_detectors(tmp_path, repr({0: "cat", 1: MARKUP}))
    ) as server:
        server.client.put(np.zeros((2, 3), "f4"), MARKUP)
        page = Page(browser, server)
        page.shows("tensors", f"{MARKUP} f32 [2, 3]")
        page.shows("server", "CPU")
        page["file"].send_keys(str(photo))
        page.shows("summary", f"{photo.name}: 1 detection")
        for model, coloured in (
            ("pose", (40 / 96, 30 / 64)),
            ("segment", (0.55, 0.53)),
            ("obb", (54.38 / 96, 41.18 / 64)),
        ):
            page.choose(model)
            page.keep(model)
            assert np.ptp(page.pixel(*coloured)) > 30
            assert np.ptp(page.pixel(0.1, 0.9)) == 0
        page.shows("detections", f"{MARKUP} 0.750")
        page.shows("times", "postprocess")
        shown = output_of("sh", "-c", f"{page['curl'].text} --silent --noproxy '*'", cwd=tmp_path)
        assert json.loads(shown)["images"][0]["detections"][0]["label"] == MARKUP
        page["threshold"].send_keys(webdriver.Keys.END)
        page.shows("summary", "0 detections")
        assert (browser.title, browser.find_elements("tag name", "img")) == ("tensord", [])
        assert [line for line in browser.get_log("browser") if line["level"] != "DEBUG"] == []

        drop = """const files = new DataTransfer();
            files.items.add(new File(["text"], "notes.txt"));
            dispatchEvent(new DragEvent("drop", {dataTransfer: files}));"""
        browser.execute_script(drop)
        page.shows("message", "notes.txt: expected a JPEG")
        assert not page["picture"].is_displayed()


def test_a_real_photo_behind_a_token(browser, tmp_path):
    (tmp_path / "token").write_text("s3cret")
    flags = ["--model", need(DATA / "models" / "yolov8n.onnx"), "--token-file", tmp_path / "token"]
    with HttpServer(tmp_path, *flags) as server:
        page = Page(browser, server)
        page.shows("message", "Enter this server's token")
        page["token"].send_keys("s3cret\n")
        page.shows("server", "Memory")
        page["file"].send_keys(str(need(DATA / "photos" / "1080p.jpg").resolve()))
        page.shows("detections", "person 0.79")
        page.keep("photo")
        assert "s3cret" not in page["curl"].text


def test_a_page_of_another_site_cannot_use_the_server(browser, tmp_path):
    with HttpServer(
        tmp_path, "--repository", save_detectors(tmp_path), "--metrics-listen=127.0.0.1:0"
    ) as server:
        browser.get(f"http://other.test:{server.port}/v1/models")
        assert "expected localhost" in browser.page_source
        send = """const [url, done] = arguments;
            fetch(url, {method: "POST", mode: "no-cors", body: "x"}).finally(done);"""
        browser.execute_async_script(send, f"{server.url}/v1/detect/light")
        counts = {
            name: count
            for name, count in server.metrics().items()
            if "requests_total" in name and "/v1/detect/" in name
        }
        assert all("PERMISSION_DENIED" in name for name, count in counts.items() if count)
        assert sum(counts.values()) == 1
