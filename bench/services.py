"""Starts servers on loopback, and drives them with tensorctl."""

import json
import re
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

SHARES_OF_CAPACITY = [0.1, 0.3, 0.5, 0.7, 0.8, 0.9]
Run = dict[str, Any]  # One run of `tensorctl bench --json`.


def median_of(runs: Sequence[Run], figure: str) -> float:
    return statistics.median(float(run[figure]) for run in runs)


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

    def curve(self, seconds: float, work: Sequence[object], capacity: float) -> list[Run]:
        """Runs at fixed arrival rates, up to nearly `capacity`."""
        return [
            self.bench(seconds, *work, "--rate", capacity * share) for share in SHARES_OF_CAPACITY
        ]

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


def protocol_messages(descriptors: Path) -> dict[str, Any]:
    """tensord's message classes by name, for a peer that speaks its protocol."""
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file
    messages = message_factory.GetMessages(files)
    return {name.removeprefix("tensord.v1."): message for name, message in messages.items()}
