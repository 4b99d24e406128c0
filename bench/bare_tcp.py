"""The floor under any inline request: its bytes through a loopback socket, and one byte back."""

import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from services import Run


def receive(connection: socket.socket, size: int) -> None:
    payload = bytearray(size)
    with connection:
        while connection.recv_into(payload, size, socket.MSG_WAITALL):
            connection.send(b".")


def send(connection: socket.socket, size: int, seconds: float) -> list[float]:
    payload, times = b"x" * size, []
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            connection.sendall(payload)
            connection.recv(1)
            times.append((time.perf_counter() - start) * 1e6)
    return times


def bench(size: int, seconds: float, callers: int) -> Run:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(2 * callers) as pool,
    ):
        sending = []
        for _ in range(callers):
            connection = socket.create_connection(listener.getsockname())
            pool.submit(receive, listener.accept()[0], size)
            sending.append(pool.submit(send, connection, size, seconds))
        times = [one for caller in sending for one in caller.result()]
    cuts = statistics.quantiles(times, n=100)
    rate = len(times) / seconds
    return {
        "p50_us": cuts[49],
        "p99_us": cuts[98],
        "requests_per_second": rate,
        "batch": 1,
        "errors": 0,
    }
