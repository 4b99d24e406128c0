"""What fuzzing has found stays fixed, and the fuzzers still take their seeds."""

import pytest
from seeds import all_seeds
from support import BIN, ROOT, output_of

FINDINGS = sorted((ROOT / "tests" / "fuzz" / "findings").iterdir())


def replay(target, paths, **variables):
    fuzzer = BIN / (f"{target}_fuzzer" if target in ("http", "request") else "file_fuzzer")
    variables |= {"TENSORD_FUZZ_FORMAT": target, "ORT_DISABLE_TELEMETRY": "1"}
    output_of(fuzzer, *paths, env=variables, timeout=120)


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_finding(path):
    replay(path.suffix[1:], [path])


def test_the_seeds(tmp_path):
    for target, seeds in all_seeds(tmp_path).items():
        paths = [tmp_path / str(number) for number in range(len(seeds))]
        for path, seed in zip(paths, seeds, strict=True):
            path.write_bytes(seed)
        replay(target, paths, TENSORD_FUZZ_MODEL=tmp_path / "light.onnx")


def test_a_png_chunk_is_checked_before_it_is_allocated(cpu_server):
    path = ROOT / "tests" / "fuzz" / "findings" / "chunk-of-a-gigabyte.png"
    assert "runs past the end of the file" in cpu_server.error("put", "x", path)
