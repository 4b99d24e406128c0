"""Twice the load that a server can sustain, between two spells of half of it."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import grpc
from services import Service
from timing import Row

COLUMNS = [
    "Work",
    "Load",
    "Offered/s",
    "Answered/s",
    "p50",
    "p99",
    "Refused",
    "p50 of a refusal",
    "Not sent",
    "Wrong or failed",
    "Peak RSS, MB",
    "Slowest health check",
]
# More callers than the server will keep waiting, so that it has to refuse some.
MAX_QUEUE = 32
CALLERS = 128
SERVING = b"\x08\x01"


def rows(
    server: Service, title: str, work: Sequence[object], seconds: float, callers: int = MAX_QUEUE
) -> Iterator[Row]:
    """It takes `callers` to keep the server busy with this work."""
    capacity = server.bench(seconds / 5, *work, "--concurrency", callers)["requests_per_second"]
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(1) as pool:
        check_health = channel.unary_unary("/grpc.health.v1.Health/Check")
        for load, spell in ((0.5, seconds / 5), (2, seconds), (0.5, seconds / 5)):
            rate = capacity * load
            running = pool.submit(
                server.bench, spell, *work, "--concurrency", CALLERS, "--rate", rate
            )
            peak, slowest, healthy = 0.0, 0.0, True
            while not running.done():
                start = time.perf_counter()
                healthy &= check_health(b"", timeout=10) == SERVING
                slowest = max(slowest, time.perf_counter() - start)
                peak = max(peak, server.resident_megabytes())
                time.sleep(0.1)
            run = running.result()
            refused = run["errors_by_code"].get("RESOURCE_EXHAUSTED", 0)
            wrong = run["errors"] - refused
            figures = [rate, run["requests_per_second"], run["p50_us"], run["p99_us"], refused]
            figures += [run["error_p50_us"], run["unsent"], wrong, peak, slowest * 1e6]
            cells = [title, f"{load}x", *(f"{figure:,.0f}" for figure in figures)]
            yield Row(cells, healthy and wrong == 0)
