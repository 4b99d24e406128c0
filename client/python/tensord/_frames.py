"""Sends one camera's frames, with several under way, and gives their results in order."""

import asyncio
import threading
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import aclosing, closing
from typing import NamedTuple

from ._errors import AbortedError, InvalidArgumentError, ResourceExhaustedError
from ._photos import Photo, PhotoCall, PhotoDetections, without_errors
from ._protocol import Message
from ._session import Job

_MOST_UNDER_WAY = 4
_FRAMES_TO_RECOVER = 300


class _Frame(NamedTuple):
    position: int  # Among all the frames of the source, from 0.
    call: PhotoCall

    @property
    def is_lent(self) -> bool:
        """Whether the server reads the frame in place, so the source must not overwrite it yet."""
        return any(p.pixels.name or p.pixels.HasField("shared") for p in self.call.job.sent.photos)


class FrameStream:
    """Numbers the frames. The first response shows which number the camera has reached."""

    def __init__(self, new_call: Callable[[Photo], PhotoCall], live: bool) -> None:
        self._new_call = new_call
        self.live = live
        self._pulled = 0
        self._first_number: int | None = None
        self._last_number = 0
        self._one_at_a_time_until = 0

    def prepare(self, photo: Photo) -> _Frame:
        frame = _Frame(self._pulled, self._new_call(photo))
        self._pulled += 1
        if len(frame.call) != 1:
            raise InvalidArgumentError(f"frames: expected one at a time, got {len(frame.call)}")
        if self.live and frame.is_lent:
            raise InvalidArgumentError(
                "live: expected frames in ordinary host memory, which can be copied as they come"
            )
        return frame

    def numbered(self, frame: _Frame, follows: bool) -> Job:
        """Returns the frame's job. With `follows`, the previous frame may still be in flight."""
        for sent in frame.call.job.sent.tracking.frames:
            if self._first_number is None:
                break
            sent.ClearField("previous_frame")
            if follows:
                sent.previous_frame = self._last_number
            sent.frame = self._first_number + frame.position
            self._last_number = max(self._last_number, sent.frame)
        return frame.call.job

    def must_wait(self, last: _Frame, under_way: int) -> bool:
        is_full = under_way >= (1 if self._pulled < self._one_at_a_time_until else _MOST_UNDER_WAY)
        return is_full or self.live or self._first_number is None or last.is_lent

    def slow_down(self) -> None:
        self._one_at_a_time_until = self._pulled + _FRAMES_TO_RECOVER

    def result(self, frame: _Frame, response: Message) -> PhotoDetections:
        (found,) = without_errors(frame.call.results(response))
        if found.frame is not None:
            self._first_number = found.frame.number - frame.position
        return found


def _newest(frames: Iterable[_Frame]) -> Generator[_Frame, None, None]:
    """Reads the frames in a thread, and skips those that were not asked for in time."""
    changed = threading.Condition()
    waiting: deque[_Frame] = deque(maxlen=1)
    ended: Future[None] = Future()
    unwanted = threading.Event()

    def read() -> None:
        try:
            for frame in frames:
                if unwanted.is_set():
                    break
                with changed:
                    waiting.append(frame)
                    changed.notify()
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)
        with changed:
            changed.notify()

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ended.done())
                if not waiting:
                    return ended.result()
                frame = waiting.pop()
            yield frame
    finally:
        unwanted.set()


def track(
    stream: FrameStream, photos: Iterable[Photo], compute: Callable[[Job], Message]
) -> Iterator[PhotoDetections]:
    under_way: deque[tuple[_Frame, Future[Message]]] = deque()

    def finish_oldest() -> PhotoDetections:
        frame, answer = under_way.popleft()
        try:
            return stream.result(frame, answer.result())
        except (AbortedError, ResourceExhaustedError):
            # The server had no room for this frame or the previous one, perhaps because of our
            # other frames in flight.
            stream.slow_down()
            wait([other for _, other in under_way])
        return stream.result(frame, compute(stream.numbered(frame, follows=False)))

    prepared = (stream.prepare(photo) for photo in photos)
    with (
        ThreadPoolExecutor(_MOST_UNDER_WAY) as pool,
        closing(_newest(prepared) if stream.live else prepared) as frames,
    ):
        for frame in frames:
            under_way.append((frame, pool.submit(compute, stream.numbered(frame, bool(under_way)))))
            while under_way and (stream.must_wait(frame, len(under_way)) or under_way[0][1].done()):
                yield finish_oldest()
        while under_way:
            yield finish_oldest()


async def _newest_async(frames: AsyncIterable[_Frame]) -> AsyncGenerator[_Frame, None]:
    waiting: deque[_Frame] = deque(maxlen=1)
    changed = asyncio.Event()

    async def read() -> None:
        async for frame in frames:
            waiting.append(frame)
            changed.set()

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: changed.set())
    try:
        while waiting or not reader.done():
            if waiting:
                yield waiting.pop()
            else:
                changed.clear()
                await changed.wait()
        reader.result()
    finally:
        reader.cancel()


async def track_async(
    stream: FrameStream, photos: AsyncIterable[Photo], compute: Callable[[Job], Awaitable[Message]]
) -> AsyncIterator[PhotoDetections]:
    under_way: deque[tuple[_Frame, asyncio.Future[Message]]] = deque()

    async def finish_oldest() -> PhotoDetections:
        frame, answer = under_way.popleft()
        try:
            return stream.result(frame, await answer)
        except (AbortedError, ResourceExhaustedError):
            stream.slow_down()
            await asyncio.gather(*(other for _, other in under_way), return_exceptions=True)
        return stream.result(frame, await compute(stream.numbered(frame, follows=False)))

    prepared = (stream.prepare(photo) async for photo in photos)
    try:
        async with aclosing(_newest_async(prepared) if stream.live else prepared) as frames:
            async for frame in frames:
                job = stream.numbered(frame, bool(under_way))
                under_way.append((frame, asyncio.ensure_future(compute(job))))
                while under_way and (
                    stream.must_wait(frame, len(under_way)) or under_way[0][1].done()
                ):
                    yield await finish_oldest()
        while under_way:
            yield await finish_oldest()
    finally:
        for _, answer in under_way:
            answer.cancel()
