import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias, Unpack

import grpc

from ._arrays import Array
from ._base import Connection, Handle
from ._cameras import (
    Camera,
    CameraNames,
    FrameNumbers,
    TrackOptions,
    camera_of,
    camera_of_state,
    set_tracking,
)
from ._dlpack import is_on_cuda
from ._errors import Error, warn_of
from ._fields import DType, Named, Operand, Size, name_of
from ._frames import FrameStream, track_async
from ._merge import DetectionList, MergeCall, MergeOptions
from ._ops import DetectOptions, Head, NmsOptions
from ._photos import Photo, PhotoCall, PhotoDetections, without_errors
from ._program import Program, fetched, registration
from ._protocol import Message, method_of, request
from ._results import Detections, Kept, ServerInfo
from ._session import Job
from ._transfer import Download, upload

_One: TypeAlias = Coroutine[Any, Any, "AsyncTensor"]
_Many: TypeAlias = Coroutine[Any, Any, tuple["AsyncTensor", ...]]


class AsyncTensor(Handle[_One, _Many]):
    """A Tensor whose ops are awaited."""

    _owner: "AsyncClient"

    async def numpy(self) -> Array:
        return await self._owner.get(self)


class AsyncClient(Connection[_One, _Many]):
    """A Client for asyncio. Make it in the loop that uses it. Cancelling a call stops its work."""

    _grpc = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._session.release()
        with suppress(Error):
            await self._delete_unwanted()
        await self._channel.close()

    async def info(self) -> ServerInfo:
        return ServerInfo._read(await self._call(request("ServerInfo")))

    async def detect_photos(
        self,
        photos: Photo | Sequence[Photo],
        model: str | None = None,
        *,
        tile_size: Size | None = None,
        tile_margin: int | None = None,
        camera: CameraNames = None,
        frame: FrameNumbers = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[PhotoDetections]:
        tiles, cameras = (tile_size, tile_margin), (camera, frame, tracking)
        call = PhotoCall(self._session.regions, photos, model, tiles, options, cameras)
        return without_errors(call.results(await self._compute(call.job)))

    async def try_detect_photos(
        self,
        photos: Photo | Sequence[Photo],
        model: str | None = None,
        *,
        tile_size: Size | None = None,
        tile_margin: int | None = None,
        camera: CameraNames = None,
        frame: FrameNumbers = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[PhotoDetections | Error]:
        tiles, cameras = (tile_size, tile_margin), (camera, frame, tracking)
        call = PhotoCall(self._session.regions, photos, model, tiles, options, cameras)
        return call.results(await self._compute(call.job))

    def track_frames(
        self,
        frames: AsyncIterable[Photo],
        camera: str,
        model: str | None = None,
        *,
        live: bool = False,
        tile_size: Size | None = None,
        tile_margin: int | None = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> AsyncIterator[PhotoDetections]:
        tiles, cameras = (tile_size, tile_margin), (camera, None, tracking)
        regions = self._session.regions
        stream = FrameStream(
            lambda one: PhotoCall(regions, one, model, tiles, options, cameras), live
        )
        return track_async(stream, frames, self._compute)

    async def cameras(self) -> list[Camera]:
        listed = await self._call(request("ListCameras"))
        return [Camera._read(camera) for camera in listed.cameras]

    async def reset_camera(self, name: str) -> None:
        await self._call(request("ResetCamera", name=name))

    async def merge(
        self,
        lists: Sequence[DetectionList] = (),
        *,
        prefix: str | None = None,
        image_size: Size | None = None,
        **options: Unpack[MergeOptions],
    ) -> Detections:
        call = MergeCall(lists, prefix, image_size, options)
        return call.result(await self._call(call.sent))

    async def models(self) -> list[str]:
        listed = await self._call(request("ListModels"))
        return [model.name for model in listed.models if model.runtime]

    async def detect(
        self,
        predictions: Operand,
        head: Head,
        *,
        camera: CameraNames = None,
        frame: FrameNumbers = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[Detections]:
        fields = {"predictions": predictions, "head": head, **options}
        job = self._session.op_job("Detect", fields)
        set_tracking(job.sent, camera, frame, tracking, job.sharing)
        return Detections._read_all(job.sent.op, await self._compute(job))

    async def nms(
        self, boxes: Operand, scores: Operand, **options: Unpack[NmsOptions]
    ) -> list[Kept]:
        fields = {"boxes": boxes, "scores": scores, **options}
        response = await self._compute(self._session.op_job("Nms", fields))
        return Kept._read_all(response)

    async def put(
        self,
        values: Operand,
        name: str | None = None,
        *,
        persist: bool = False,
        ttl: float | None = None,
        if_version: int | None = None,
    ) -> AsyncTensor:
        if is_on_cuda(values) and not persist and ttl is None and if_version is None:
            return await self._first(self._apply("copy", {"input": values}, [name]))
        claim = self._session.claim(name, persist)
        chunks = upload(claim.name, values, persist, ttl, if_version)
        response = await self._call(chunks, "Put", camera_of_state(claim.name))
        return AsyncTensor(self, response.info, claim)

    async def get(self, tensor: Named | str) -> Array:
        download = Download()
        sent = request("Get", name=name_of(tensor))
        with self._session.converting():
            call = self._stubs["Get"](sent, **self._attempts(camera_of(sent)).options())
            async for response in call:
                download.add(response)
        self._session.note_boot_id(await call.trailing_metadata())
        return download.array

    async def tensor(self, name: str) -> AsyncTensor:
        return AsyncTensor(self, (await self._call(request("Stat", name=name))).info)

    async def tensors(self, prefix: str = "") -> list[AsyncTensor]:
        return [
            AsyncTensor(self, info)
            for info in (await self._call(request("List", prefix=prefix))).tensors
        ]

    async def delete(self, tensor: Named | str, *, if_version: int | None = None) -> None:
        await self._call(request("Delete", name=name_of(tensor), if_version=if_version))

    async def run(
        self,
        program: Program | str,
        /,
        *,
        if_versions: Mapping[str, int] | None = None,
        **inputs: Operand | Mapping[str, Any],
    ) -> dict[str, Array]:
        return fetched(await self._compute(self._session.run_job(program, inputs, if_versions)))

    async def register(self, name: str, program: Program) -> None:
        await self._call(registration(name, program))

    async def unregister(self, name: str) -> None:
        await self._call(request("UnregisterProgram", name=name))

    async def programs(self) -> list[str]:
        return [program.name for program in (await self._call(request("ListPrograms"))).programs]

    async def shared_array(self, shape: Sequence[int], dtype: DType = "f32") -> Array:
        with self._session.regions.creating(shape, dtype) as (array, sent):
            await self._call(sent)
        return array

    async def _apply(
        self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]
    ) -> tuple[AsyncTensor, ...]:
        claims = [self._session.claim(name) for name in names]
        stored = (await self._compute(self._session.step_job(op, fields, claims))).stored
        return tuple(AsyncTensor(self, *pair) for pair in zip(stored, claims, strict=True))

    async def _first(self, outputs: _Many) -> AsyncTensor:
        return (await outputs)[0]

    async def _send(
        self, sent: Message, method: str | None = None, camera: str | None = None
    ) -> Message:
        attempts = self._attempts(camera_of(sent) if camera is None else camera)
        while True:
            with attempts.forgiving(), self._session.converting():
                call = self._stubs[method or method_of(sent)](sent, **attempts.options())
                response = await call
                if self._session.wants_boot_id():
                    self._session.note_boot_id(await call.trailing_metadata())
                return response

    async def _delete_unwanted(self) -> None:
        for name in self._session.unwanted():
            with self._session.deleting(name) as deletion:
                await self._send(deletion)

    async def _call(
        self, sent: Message, method: str | None = None, camera: str | None = None
    ) -> Message:
        await self._delete_unwanted()
        return await self._send(sent, method, camera)

    async def _compute(self, job: Job) -> Message:
        for allocation in job.sharing.unregistered():
            with job.sharing.registering(allocation) as sent:
                await self._send(sent)
        if job.sharing.cuda_tensors:
            await asyncio.to_thread(job.sharing.await_producers)
        with job.sharing.using():
            response = await self._call(job.sent)
        warn_of(getattr(response, "warnings", ()))
        return response
