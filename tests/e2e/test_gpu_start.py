"""What the server says of a GPU that it cannot use."""

import os

import pytest
from support import Server, output_of

# As much of a driver as it takes to tell its version.
OLD_DRIVER = "int cuDriverGetVersion(int* version) { *version = 12040; return 0; }"


def says_with_either_choice(folder, environment, cause):
    with Server(folder, "--device=cuda", env=environment) as server:
        if "no CUDA back end" in server.greeting:
            pytest.skip("this build has no CUDA back end")
        assert server.stop(None) == 1
    assert cause in server.greeting
    with Server(folder, env=environment) as server:
        assert server.json("status")["backend"] == "cpu"
        server.ok("health")
    assert "[warning] serving on the CPU" in server.log
    assert cause in server.log


def test_an_old_driver_is_named(tmp_path):
    output_of("cc", "-shared", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1", input=OLD_DRIVER)
    libraries = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    cause = "supports CUDA 12.4, and tensord needs CUDA 13.0; install a driver of release 580"
    says_with_either_choice(tmp_path, {"LD_LIBRARY_PATH": libraries}, cause)


def test_a_gpu_that_cannot_run_the_kernels_is_named(tmp_path, gpu):
    # The driver may neither use the build's machine code nor compile any.
    environment = {
        "CUDA_FORCE_PTX_JIT": "1",
        "CUDA_DISABLE_PTX_JIT": "1",
        "CUDA_CACHE_DISABLE": "1",
    }
    says_with_either_choice(tmp_path, environment, "this build has code for the architectures")
