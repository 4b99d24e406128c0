"""Each way to install runs a detection from outside the checkout. It takes minutes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, FACE, ROOT, Server, output_of
from test_client_environment import FORKED

pytestmark = pytest.mark.skipif(
    "TENSORD_TEST_PACKAGES" not in os.environ, reason="TENSORD_TEST_PACKAGES is not set"
)

SCRIPT = """
import tensord
print(tensord.Client().detect([[[5], [5], [2], [2], [0.75]]], "yolov8")[0].boxes.tolist())
"""
LOCAL = """
import os, sys
from tensord import local
kept = local.nms([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], 0.5).tolist()
print(kept, local.__file__.startswith(os.getcwd()), "grpc" in sys.modules)
"""


@pytest.fixture(autouse=True)
def _outside(tmp_path, monkeypatch, cpu_server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORD_ADDRESS", cpu_server.address)


def commit():
    return output_of("git", "-C", ROOT, "rev-parse", "HEAD").strip()


def check_programs(prefix, cpu_server):
    with Server(prefix, "--device=cpu", program=prefix / "bin" / "tensord") as server:
        found = output_of(prefix / "bin" / "tensorctl", "--server", server.address, *FACE, "--json")
    assert json.loads(found)["images"] == cpu_server.json(*FACE)["images"]
    assert '"score"' in found


def build_examples(root, setting, *targets):
    shutil.copytree(root / "examples" / "cpp", "source")
    output_of("cmake", "-S", "source", "-B", "built", "-G", "Ninja", *setting)
    output_of("cmake", "--build", "built", "--parallel", str(os.cpu_count()), "--target", *targets)
    assert output_of("built/remote_detect", os.environ["TENSORD_ADDRESS"]) == "1 0.75\n"


def test_an_install_that_was_moved_builds_the_released_examples(tmp_path, cpu_server, released):
    output_of("cmake", "--install", BIN.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    check_programs(prefix, cpu_server)
    build_examples(released, [f"-DCMAKE_PREFIX_PATH={prefix}"], "all")
    assert output_of("built/in_process_nms") == "1\n2\n"


def test_the_deb_and_the_archive(tmp_path, cpu_server):
    output_of("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", tmp_path)
    (deb,), (archive,) = tmp_path.glob("*.deb"), tmp_path.glob("*.tar.gz")
    assert "libgrpc++" in output_of("dpkg-deb", "--field", deb, "Depends")
    output_of("dpkg-deb", "--extract", deb, "root")
    check_programs(tmp_path / "root" / "usr", cpu_server)
    output_of("tar", "--extract", "--file", archive, "--one-top-level=any", "--strip-components=1")
    check_programs(tmp_path / "any", cpu_server)


def test_fetch_content():
    source = [f"-DTENSORD_GIT_URL=file://{ROOT}", f"-DTENSORD_GIT_TAG={commit()}"]
    build_examples(ROOT, [*source, "-DTENSORD_CUDA=OFF"], "remote_detect")


def test_the_compiled_wheel_runs_without_the_checkout_or_grpc():
    # With the build's own flags, the compiler's cache has most of the work.
    werror = re.search("TENSORD_WERROR:BOOL=(.*)", (BIN.parent / "CMakeCache.txt").read_text())[1]
    output_of(ROOT / "scripts" / "wheel", "wheels", f"-Ccmake.define.TENSORD_WERROR={werror}")
    (wheel,) = Path("wheels").glob("*.whl")
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--target=site", wheel)
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    assert output_of(sys.executable, "-c", LOCAL, env=environment) == "[1] True False\n"
    (module,) = Path("site").glob("tensord/_engine*.so")
    from_system = re.findall(r"(lib[\w+]+)\S* => /(?:usr/)?lib", output_of("ldd", module))
    assert set(from_system) <= {"libc", "libgcc_s", "libm", "libstdc++", "libz", "libpthread"}


def test_the_wheel_on_the_oldest_dependencies_and_a_git_url_on_the_newest():
    shutil.copytree(ROOT / "client" / "python", "package")
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=wheels", "./package")
    wheel = [*Path("wheels").glob("*.whl"), "protobuf==4.22.*"]
    if sys.version_info < (3, 12):
        wheel += ["grpcio==1.51.*", "ml_dtypes==0.2.*", "numpy==1.24.*"]
    url = [f"git+file://{ROOT}@{commit()}#subdirectory=client/python"]
    for folder, packages in {"old": wheel, "new": url}.items():
        output_of(sys.executable, "-m", "venv", folder)
        output_of(f"{folder}/bin/pip", "install", *packages)
        assert output_of(f"{folder}/bin/python", "-c", SCRIPT) == "[[4.0, 4.0, 6.0, 6.0]]\n"
        assert output_of(f"{folder}/bin/python", "-c", FORKED, timeout=120) == "cpu cpu cpu\n"
    done = subprocess.run(["new/bin/python", "-c", LOCAL], capture_output=True, text=True)
    assert "ImportError: this is the pure Python package" in done.stderr
