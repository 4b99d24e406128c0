import os

import pytest
from support import Server


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("probe"), "--device", request.param) as probe:
        if "UNAVAILABLE" in probe.greeting and "TENSORD_REQUIRE_GPU" not in os.environ:
            pytest.skip("no GPU")
        assert probe.address, probe.greeting
    return request.param


@pytest.fixture(scope="module")
def server(device, tmp_path_factory):
    """A server on each back end that is present."""
    with Server(tmp_path_factory.mktemp(device), "--device", device) as running:
        yield running


@pytest.fixture(scope="module")
def cpu_server(tmp_path_factory):
    """For what does not depend on the back end."""
    with Server(tmp_path_factory.mktemp("cpu"), "--device", "cpu") as running:
        yield running
