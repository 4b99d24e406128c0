"""Each way to install runs a detection from outside the checkout. It takes minutes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ASTRONAUT, BIN, ROOT, Server

pytestmark = pytest.mark.skipif(
    "TENSORD_TEST_PACKAGES" not in os.environ, reason="TENSORD_TEST_PACKAGES is not set"
)

FACE = ["detect", ASTRONAUT / "head.npy", "--head=ssd", "--anchors", ASTRONAUT / "anchors.npy"]
SCRIPT = """
import tensord
print(tensord.Client().detect([[[5], [5], [2], [2], [0.75]]], "yolov8")[0].boxes.tolist())
"""


@pytest.fixture(autouse=True)
def _outside(tmp_path, monkeypatch, cpu_server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORD_ADDRESS", cpu_server.address)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit():
    return run("git", "-C", ROOT, "rev-parse", "HEAD").strip()


def check_programs(prefix, cpu_server):
    with Server(prefix, "--device=cpu", program=prefix / "bin" / "tensord") as server:
        found = run(prefix / "bin" / "tensorctl", "--server", server.address, *FACE, "--json")
    assert json.loads(found)["images"] == cpu_server.json(*FACE)["images"]
    assert '"score"' in found


def build_examples(setting, *targets):
    shutil.copytree(ROOT / "examples" / "cpp", "source")
    run("cmake", "-S", "source", "-B", "built", "-G", "Ninja", *setting)
    run("cmake", "--build", "built", "--parallel", str(os.cpu_count()), "--target", *targets)
    assert run("built/remote_detect", os.environ["TENSORD_ADDRESS"]) == "1 0.75\n"


def test_an_install_that_was_moved(tmp_path, cpu_server):
    run("cmake", "--install", BIN.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_programs(prefix, cpu_server)
    build_examples([f"-DCMAKE_PREFIX_PATH={prefix}"], "all")
    assert run("built/in_process_nms") == "1\n2\n"


def test_the_deb_and_the_archive(tmp_path, cpu_server):
    run("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", tmp_path)
    (deb,), (archive,) = tmp_path.glob("*.deb"), tmp_path.glob("*.tar.gz")
    assert "libgrpc++" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, "root")
    check_programs(tmp_path / "root" / "usr", cpu_server)
    run("tar", "--extract", "--file", archive, "--one-top-level=any", "--strip-components=1")
    check_programs(tmp_path / "any", cpu_server)


def test_fetch_content():
    source = [f"-DTENSORD_GIT_URL=file://{ROOT}", f"-DTENSORD_GIT_TAG={commit()}"]
    build_examples([*source, "-DTENSORD_CUDA=OFF"], "remote_detect")


def test_the_wheel_on_the_oldest_dependencies_and_a_git_url_on_the_newest():
    shutil.copytree(ROOT / "client" / "python", "package")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=wheels", "./package")
    wheel = [*Path("wheels").glob("*.whl"), "protobuf==4.22.*"]
    if sys.version_info < (3, 12):
        wheel += ["grpcio==1.51.*", "ml_dtypes==0.2.*", "numpy==1.24.*"]
    url = [f"git+file://{ROOT}@{commit()}#subdirectory=client/python"]
    for folder, packages in {"old": wheel, "new": url}.items():
        run(sys.executable, "-m", "venv", folder)
        run(f"{folder}/bin/pip", "install", *packages)
        assert run(f"{folder}/bin/python", "-c", SCRIPT) == "[[4.0, 4.0, 6.0, 6.0]]\n"
