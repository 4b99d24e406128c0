"""How a small request fares beside careless callers, how soon long work stops after its deadline,
and how much memory a server takes outside its limits. It needs the tensord package."""

import argparse
import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensord
from services import Service, serving
from tensord._protocol import request

SERVICE = "/tensord.v1.TensorService"
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]
Work = Callable[[tensord.Client], object]


def long_work(client: tensord.Client, scale: int) -> Iterator[tuple[str, Work]]:
    """Each stores its inputs as `a` and `b`. A GPU needs them `scale` times as large."""

    def random(name: str, *shape: int) -> None:
        client.random(shape=shape, seed=ord(name), out=name)

    def a(caller: tensord.Client) -> tensord.Tensor:
        return caller.tensor("a")

    head = np.random.default_rng(0).random((1, 84, 8400), np.float32)
    head[:, :4] *= 200
    client.put(head, "a")
    yield (
        "`detect`, soft, of 30,000 candidates",
        lambda c: c.detect(
            "a",
            "yolov8",
            multi_label=True,
            suppression="soft-gaussian",
            class_agnostic=True,
            score_threshold="none",
            max_detections=30000,
        ),
    )
    client.fill(shape=[1 << 20, 1], out="a")
    client.fill(shape=[1, 1 << 20], out="b")
    yield "`all_close` of 2^40 pairs", lambda c: a(c).all_close("b")
    random("a", 5_000_000 * scale, 4)
    random("b", 5_000_000 * scale)
    yield "`nms`", lambda c: c.nms("a", "b", iou_threshold=0.9, suppression="fast")
    random("a", 60_000_000 * scale)
    yield "`sort`", lambda c: a(c).sort()
    random("a", 512 * scale * scale, 400_000 // scale)
    yield "`matmul`", lambda c: a(c).matmul("a", transpose_b=True)
    random("a", 50_000 * scale, 4096)
    random("b", 512 * min(scale, 8), 4096)
    yield "`linear_transform`", lambda c: a(c).linear_transform("b", 0)


def slowest_small_request(server: Service, seconds: float) -> float:
    """In milliseconds."""
    slowest, end = 0.0, time.monotonic() + seconds
    with tensord.Client(server.address) as client:
        client.info()
        while (start := time.monotonic()) < end:
            (kept,) = client.nms([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9])
            slowest = max(slowest, time.monotonic() - start)
            assert kept.indices.tolist() == [1]
            time.sleep(0.005)
    return slowest * 1e3


def keep_busy(server: Service, work: Work, until: float) -> None:
    with tensord.Client(server.address) as client:
        while (left := until - time.monotonic()) > 0:
            client.timeout = left
            with suppress(tensord.DeadlineExceededError, tensord.ResourceExhaustedError):
                work(client)


def overrun(server: Service, client: tensord.Client, work: Work, timeout: float) -> str:
    """The milliseconds from a deadline until the request's memory is back."""
    baseline = client.info().memory_used_bytes
    with tensord.Client(server.address, timeout=timeout) as hurried:
        try:
            work(hurried)
        except tensord.DeadlineExceededError:
            start = time.monotonic()
            while client.info().memory_used_bytes > baseline:
                time.sleep(0.001)
            return f"{(time.monotonic() - start) * 1e3:.0f}"
    return "done in time"


def beside_long_work(server: Service, scale: int, callers: int, seconds: float) -> None:
    print(f"| Long work | Slowest small request beside {callers} callers, ms | Stops after, ms |")
    print("|---|---|---|")
    with tensord.Client(server.address) as client, ThreadPoolExecutor(callers) as threads:
        for title, work in long_work(client, scale):
            stops = [overrun(server, client, work, t / scale) for t in (0.1, 0.3, 0.9)]
            until = time.monotonic() + seconds
            busy = [threads.submit(keep_busy, server, work, until) for _ in range(callers)]
            slowest = slowest_small_request(server, seconds)
            for caller in busy:
                caller.result()
            print(f"| {title} | {slowest:.0f} | {', '.join(stops)} |", flush=True)
            time.sleep(1)


async def beside_idle_calls(server: Service) -> None:
    """Takes nearly every place for calls, streams and uploads, and fills the queue."""
    with tensord.Client(server.address) as client:
        client.fill(shape=[1 << 20, 1], out="a")
        client.fill(shape=[1, 1 << 20], out="b")
        free = client.info().memory_limit_bytes - client.info().memory_used_bytes
    before = server.resident_megabytes()
    everything = request("Put", info={"name": "all", "dtype": 2, "shape": [free]}, chunk=b"a")
    endless = request("Run")
    step = endless.program.steps.add(outputs=[{"name": "same", "fetch": True}])
    step.op.all_close.a.name, step.op.all_close.b.name = "a", "b"
    calls: list[Any] = []
    async with AsyncExitStack() as stack:
        for _ in range(2):
            channel = await stack.enter_async_context(
                grpc.aio.insecure_channel(server.address, OWN_CONNECTION)
            )
            calls += [
                channel.unary_unary(f"{SERVICE}/Run")(endless.SerializeToString())
                for _ in range(150)
            ]
            for method, count in (("Stat", 8000), ("Stream", 1024), ("Put", 1020)):
                calls += [channel.stream_stream(f"{SERVICE}/{method}")() for _ in range(count)]
            await asyncio.sleep(3)
        await calls[-1].write(everything.SerializeToString())
        await asyncio.sleep(3)
        slowest = await asyncio.to_thread(slowest_small_request, server, 3)
        threads = len(list(Path(f"/proc/{server.pid}/task").iterdir()))
        print(
            f"\nBeside {len(calls):,} open calls and {threads} threads: the slowest small request"
            f" took {slowest:.0f} ms, and the server grew from {before:.0f} to"
            f" {server.resident_megabytes():.0f} MB."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path(__file__).parents[1] / "build" / "bin")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--callers", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=4)
    flags = parser.parse_args()
    command = [flags.bin / "tensord", "--listen=127.0.0.1:0", "--device", flags.device]
    with serving(flags.bin, *command) as server:
        beside_long_work(server, 8 if flags.device == "cuda" else 1, flags.callers, flags.seconds)
    with serving(flags.bin, *command, "--memory-limit=1GiB") as server:
        asyncio.run(beside_idle_calls(server))


if __name__ == "__main__":
    main()
