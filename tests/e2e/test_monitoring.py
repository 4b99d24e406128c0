"""Metrics and logs."""

import json
import re

import numpy as np
import pytest
import tritonclient.grpc as triton
from support import ROOT, Server, refusal

BOXES, SCORES = np.float32([[0, 0, 9, 9]]), np.float32([1])


def test_metrics_count_requests_under_bounded_labels(tmp_path):
    flags = ["--device=cpu", "--memory-limit=1MiB", "--metrics-listen=127.0.0.1:0"]
    with Server(tmp_path, *flags) as server, triton.InferenceServerClient(server.address) as stock:
        server.ok("put", "private", BOXES)
        server.ok("nms", "private", SCORES)
        server.error("nms", "private-too", SCORES)
        with pytest.raises(triton.InferenceServerException):
            stock.infer("private", [])
        pings = server.json("bench", "ping", "--stream", "--duration=20ms")["requests"]
        metrics = server.metrics()
        assert "in use" in refusal(tmp_path, "--metrics-listen", server.address_of("metrics"))
    expected = {
        'requests_total{code="OK",method="Put"}': 1,
        'requests_total{code="OK",method="Nms"}': 1,
        'requests_total{code="NOT_FOUND",method="Nms"}': 1,
        'requests_total{code="NOT_FOUND",method="ModelInfer"}': 1,
        'requests_total{code="INVALID_ARGUMENT",method="Stream"}': pings + 1,
        'request_seconds_count{method="Nms"}': 2,
        "queue_seconds_count": 1,
        "run_seconds_count": 1,
        'batch_size_bucket{le="1"}': 1,
        "queued_requests": 0,
        "memory_used_bytes": 256,
        "memory_limit_bytes": 1 << 20,
        "stored_tensors": 1,
    }
    assert {name: metrics[f"tensord_{name}"] for name in expected} == expected
    assert "private" not in str(metrics)

    served = {name.partition("{")[0] for name in metrics}
    for path in ("deploy/compose/dashboard.json", "deploy/compose/alerts.yml"):
        assert set() < {*re.findall(r"tensord_\w+", (ROOT / path).read_text())} <= served


def test_a_json_log_keeps_a_callers_text_as_text(tmp_path):
    name = 'a"}{"level":"error"} %s {} \\'
    with Server(tmp_path, "--device=cpu", "--log-format=json", "--log-level=debug") as server:
        server.error("rm", name)
        server.error("rm", "two\nlines")
    assert json.loads(server.greeting)["address"] == server.address
    first, second, last = map(json.loads, server.log.splitlines())
    assert (first["level"], first["method"], first["code"]) == ("debug", "Delete", "NOT_FOUND")
    assert "%s {}" in first["message"]
    assert r"two\nlines" in second["message"]
    assert (last["level"], last["message"]) == ("info", "stopping")
