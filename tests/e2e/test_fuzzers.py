"""What fuzzing has found stays fixed, and the fuzzers still take their seeds."""

import pytest
from seeds import all_seeds
from support import BIN, ROOT, output_of

FINDINGS = sorted((ROOT / "tests" / "fuzz" / "findings").iterdir())


def replay(target, paths):
    fuzzer = BIN / ("request_fuzzer" if target == "request" else "file_fuzzer")
    output_of(fuzzer, *paths, env={"TENSORD_FUZZ_FORMAT": target}, timeout=120)


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_finding(path):
    replay(path.suffix[1:], [path])


def test_the_seeds(tmp_path):
    for target, seeds in all_seeds(tmp_path).items():
        paths = [tmp_path / str(number) for number in range(len(seeds))]
        for path, seed in zip(paths, seeds, strict=True):
            path.write_bytes(seed)
        replay(target, paths)


def test_a_png_chunk_is_checked_before_it_is_allocated(cpu_server):
    path = ROOT / "tests" / "fuzz" / "findings" / "chunk-of-a-gigabyte.png"
    assert "runs past the end of the file" in cpu_server.error("put", "x", path)
