"""The rules of the HTTP port: who may call, limits, slow clients and stopping."""

import contextlib
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import tensord
from http_support import HttpServer, assert_error, head_of, status_on
from photo_support import brightness_model, encoded, grey, save_model
from support import TOKEN, Server, await_true, output_of, refusal
from test_model_serving import BUSY, NO_HEAD, cpu_seconds

PHOTO = encoded(grey(153))
DETECT = "/v1/detect/m"


@pytest.fixture
def model(tmp_path):
    return f"--model={brightness_model(tmp_path / 'm.onnx')}"


def test_it_needs_credentials_beyond_loopback(tmp_path):
    assert "http-listen: expected a loopback address" in refusal(
        tmp_path, "--http-listen=0.0.0.0:0"
    )
    with HttpServer(tmp_path) as first:
        assert "in use" in refusal(tmp_path, f"--http-listen={first.http}")


def test_a_unix_socket(tmp_path):
    with Server(tmp_path, "--device=cpu", f"--http-listen=unix:{tmp_path}/s"):
        assert "true" in output_of(
            "curl",
            "-s",
            "--noproxy",
            "*",
            "--unix-socket",
            tmp_path / "s",
            "http://any/v2/health/ready",
        )


def test_the_token(tmp_path, model):
    (tmp_path / "token").write_text(TOKEN)
    with HttpServer(
        tmp_path, model, "--token-file", tmp_path / "token", "--log-level=debug"
    ) as server:
        for path in ("/", "/openapi.json", "/v2/health/live", "/v2/models/m/ready"):
            assert server.get_path(path).ok
        for path in ("/v1/models", "/v1/status", "/v2", "/v2/models/m"):
            assert_error(server.get_path(path), 401, "expected a token")
            assert_error(
                server.get_path(path, headers={"Authorization": "Bearer no"}), 401, "got another"
            )
            assert server.get_path(
                path, headers={"Authorization": f"Bearer {TOKEN}", "Host": "gpu.test"}
            ).ok
        with server.connect(head_of(DETECT, 1000)) as connection:
            assert status_on(connection) == 401
        assert_error(server.post(DETECT, bytes(30 << 20)), 401, "expected a token")
        assert server.post(DETECT, {"api_key": TOKEN}, files={"image": PHOTO}).status_code == 401
        for key, status in ((TOKEN, 200), ("no", 401), ("", 401), (None, 401)):
            assert (
                server.post(
                    "/v1/vision/detection", {"api_key": key}, files={"image": PHOTO}
                ).status_code
                == status
            )
    assert "POST /v1/vision/detection from http:127.0.0.1: OK" in server.log
    assert TOKEN not in server.log


def test_tls_and_client_certificates(keys, model):
    flags = ["--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key", model]

    def post(server, identity=None):
        cert = identity and (keys / f"{identity}.pem", keys / f"{identity}.key")
        return requests.post(
            f"https://{server.http}{DETECT}", PHOTO, verify=keys / "ca.pem", cert=cert, timeout=60
        )

    with HttpServer(keys, *flags) as server:
        assert post(server).ok
        with pytest.raises(requests.ConnectionError):
            server.post(DETECT, PHOTO)
    with HttpServer(keys, *flags, "--tls-client-ca", keys / "ca.pem") as server:
        assert post(server, "client").ok
        for stranger in (None, "stranger"):
            assert_error(post(server, stranger), 401, "client certificate")


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Origin": "http://localhost:81", "Host": "localhost:81"}, True),
        ({"Host": "[::1]:81"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.test"}, True),
        ({"Origin": "http://other.test"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost:82", "Host": "localhost:81"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Host": "rebound.test:81", "Origin": "http://rebound.test:81"}, False),
        ({"Host": "127.0.0.1.rebound.test"}, False),
    ],
)
def test_pages_of_other_sites(tmp_path, model, headers, allowed):
    with HttpServer(tmp_path, model) as server:
        for response in (
            server.post(DETECT, PHOTO, headers=headers),
            server.get_path("/v1/models", headers=headers),
        ):
            assert response.status_code == (200 if allowed else 403)
            assert "Access-Control-Allow-Origin" not in response.headers


def test_limits_are_checked_before_the_body_is_read(tmp_path, model):
    flags = ["--request-memory-limit=16MiB", "--metrics-listen=127.0.0.1:0"]
    with HttpServer(tmp_path, model, *flags) as server:
        for path, length in (
            (DETECT, 13 << 20),
            ("/v2/models/nms/infer", 1 << 40),
            ("/v2/repository/index", 1 << 20),
        ):
            with server.connect(head_of(path, length, "Expect: 100-continue")) as connection:
                assert status_on(connection) == 413
        assert server.post(DETECT, iter([bytes(1 << 20)] * 20)).status_code in (413, 429)
        assert_error(
            server.post("/v2/models/nms/infer", b"[" + b"[]," * 1_000_000 + b"0]"),
            429,
            "host memory",
        )
        assert server.post(DETECT, PHOTO).ok
        await_true(lambda: server.metrics()["tensord_request_memory_used_bytes"] == 0)
        assert (
            server.metrics()['tensord_requests_total{code="OK",method="POST /v1/detect/{name}"}']
            == 1
        )


def has_ended(connection):
    with contextlib.suppress(BlockingIOError):
        try:
            return connection.recv(1, socket.MSG_DONTWAIT) == b""
        except ConnectionError:
            return True
    return False


def test_slow_and_idle_connections_hold_no_thread(tmp_path, model):
    with (
        HttpServer(tmp_path, model, "--request-memory-limit=256MiB") as server,
        contextlib.ExitStack() as opened,
    ):
        threads = server.status("Threads")
        for sent in (b"", b"POST /v1/det", head_of(DETECT, 100 << 20) + b"\xff\xd8") * 250:
            opened.enter_context(server.connect(sent))
        assert server.post(DETECT, PHOTO + bytes(20 << 20)).ok
        assert server.status("Threads") < threads + 10


def test_connections_that_stall_are_ended(tmp_path, model):
    with HttpServer(tmp_path, model, "--stall-timeout=300ms") as server:
        for sent, more in (
            (b"", b""),
            (b"GET / HTTP/1.1\r\nA: ", b"a"),
            (head_of(DETECT, 1 << 20), b"a"),
        ):
            with server.connect(sent) as connection:
                connection.setblocking(False)

                def trickle(connection=connection, more=more):
                    with contextlib.suppress(OSError):
                        connection.send(more)
                    return has_ended(connection)

                await_true(trickle)

        def steady():
            yield PHOTO
            for _ in range(20):
                time.sleep(0.03)
                yield bytes(1 << 17)

        assert server.post(DETECT, steady()).ok


def test_many_callers_share_batches_and_get_their_own_answers(tmp_path, model):
    with HttpServer(tmp_path, model, "--max-batch=8", "--threads=1") as server:

        def call(first):
            with requests.Session() as session:
                for level in range(first, 250, 25):
                    report = session.post(
                        server.url + DETECT, encoded(grey(level, 400, 300))
                    ).json()
                    assert round(report["images"][0]["detections"][0]["score"] * 255) == level

        with ThreadPoolExecutor(25) as pool:
            list(pool.map(call, range(1, 26)))


def busy_request(server, count):
    """The server runs BUSY as the program "busy"."""
    program = tensord.Program()
    program.fetch(out=program.run_model([program.input("count")], model="busy")[0])
    server.client.register("busy", program)
    given = {"name": "count", "datatype": "INT64", "shape": [1, 1], "data": [count]}
    body = json.dumps({"inputs": [given]})
    before = cpu_seconds(server)
    connection = server.connect(head_of("/v2/models/busy/infer", len(body)) + body.encode())
    await_true(lambda: cpu_seconds(server) > before + 0.1)
    return connection


def test_a_client_that_leaves_stops_its_work(tmp_path):
    busy = save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD)
    with HttpServer(tmp_path, "--model", busy, "--metrics-listen=127.0.0.1:0") as server:
        busy_request(server, 1 << 40).close()
        await_true(
            lambda: (
                'tensord_requests_total{code="CANCELLED",method="POST /v2/models/{name}/infer"}'
                in server.metrics()
            )
        )


def test_a_stop_lets_requests_finish_until_its_timeout(tmp_path):
    busy = save_model(tmp_path / "busy.onnx", BUSY, NO_HEAD)
    with (
        HttpServer(tmp_path, "--model", busy, "--drain-delay=300ms") as server,
        server.connect(),
        busy_request(server, 700) as connection,
    ):
        server.process.send_signal(signal.SIGTERM)
        await_true(lambda: server.get_path("/v2/health/ready").status_code == 503)
        assert status_on(connection) == 200
        assert server.stop(None) == 0
    with (
        HttpServer(tmp_path, "--model", busy, "--drain-timeout=100ms") as server,
        busy_request(server, 1 << 40),
    ):
        assert server.stop() == 0
