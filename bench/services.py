"""Starts servers on loopback, and drives them with tensorctl."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Run = dict[str, Any]  # One run of `tensorctl bench --json`.


@dataclass
class Service:
    binaries: Path
    address: str
    pid: int
    http_address: str = ""

    def ask(self, *arguments: object) -> Any:
        """What tensorctl prints with --json. A benchmark prints it even if requests failed."""
        command = [self.binaries / "tensorctl", "--server", self.address, *arguments, "--json"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if not done.stdout:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)

    def bench(self, seconds: float, *arguments: object) -> Run:
        run: Run = self.ask("bench", *arguments, "--duration", f"{seconds}s")
        return run

    def resident_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def serving(binaries: Path, *command: object) -> Iterator[Service]:
    """The command must say where it is listening on its standard error."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = ""
            while not (address := re.search(r"listening on (\S+)", said)):
                if not (line := process.stderr.readline()):
                    raise SystemExit(f"{command[0]} did not start: {said}")
                said += line
            http = re.search(r"http at ([^\s,]+)", said)
            yield Service(binaries, address[1], process.pid, http[1] if http else "")
        finally:
            process.terminate()
