from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, Unpack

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
from ._frames import FrameStream, track
from ._merge import DetectionList, MergeCall, MergeOptions
from ._ops import DetectOptions, Head, NmsOptions
from ._photos import Photo, PhotoCall, PhotoDetections, without_errors
from ._program import Program, fetched, registration
from ._protocol import Message, method_of, request
from ._results import Detections, Kept, ServerInfo
from ._session import Job
from ._transfer import Download, upload


class Tensor(Handle["Tensor", tuple["Tensor", ...]]):
    """A stored tensor. Each op on it is one call to the server, which stores the results under the
    names in `out`, or else as temporaries that last as long as their handles."""

    _owner: "Client"

    def numpy(self) -> Array:
        return self._owner.get(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)


class Client(Connection[Tensor, tuple[Tensor, ...]]):
    """A connection to a server. Thread-safe.

    The address is HOST:PORT, unix:PATH or replicas:HOST:PORT. `address`, `token` and `tls` default
    to the environment variables that tensorctl reads, such as TENSORD_ADDRESS. `timeout` applies to
    each call, and is in seconds.
    """

    _grpc = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Deletes this client's temporary tensors, and closes the connection."""
        self._session.release()
        with suppress(Error):
            self._delete_unwanted()
        self._channel.close()

    def info(self) -> ServerInfo:
        return ServerInfo._read(self._call(request("ServerInfo")))

    def detect_photos(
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
        """Runs one of the server's models on a photo or a list of photos, with a result for each.

        A photo is a path, a file's bytes, a Pillow image, or RGB pixels as u8 [H, W, 3]. `model`
        may be left out if the server has only one. A photo that is larger than `tile_size` is cut
        into tiles that overlap by `tile_margin` pixels or more.

        With a `camera`, the photos are tracked as that camera's next frames, or as the frames
        numbered from `frame` on. `camera` and `frame` may also be lists, with an entry for each
        photo.
        """
        tiles, cameras = (tile_size, tile_margin), (camera, frame, tracking)
        call = PhotoCall(self._session.regions, photos, model, tiles, options, cameras)
        return without_errors(call.results(self._compute(call.job)))

    def try_detect_photos(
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
        """Like `detect_photos`, but returns a failed photo's error in the list, without raising."""
        tiles, cameras = (tile_size, tile_margin), (camera, frame, tracking)
        call = PhotoCall(self._session.regions, photos, model, tiles, options, cameras)
        return call.results(self._compute(call.job))

    def track_frames(
        self,
        frames: Iterable[Photo],
        camera: str,
        model: str | None = None,
        *,
        live: bool = False,
        tile_size: Size | None = None,
        tile_margin: int | None = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> Iterator[PhotoDetections]:
        """Detects and tracks objects in one camera's frames, and yields the results in order.

        A few frames are in flight at once. With `live`, a thread reads the frames as fast as they
        come, and only the newest is sent. A result's `frame.dropped` counts the frames that were
        skipped just before it.
        """
        tiles, cameras = (tile_size, tile_margin), (camera, None, tracking)
        regions = self._session.regions
        stream = FrameStream(
            lambda one: PhotoCall(regions, one, model, tiles, options, cameras), live
        )
        return track(stream, frames, self._compute)

    def cameras(self) -> list[Camera]:
        listed = self._call(request("ListCameras"))
        return [Camera._read(camera) for camera in listed.cameras]

    def reset_camera(self, name: str) -> None:
        """Forgets the camera's tracks and frame number."""
        self._call(request("ResetCamera", name=name))

    def merge(
        self,
        lists: Sequence[DetectionList] = (),
        *,
        prefix: str | None = None,
        image_size: Size | None = None,
        **options: Unpack[MergeOptions],
    ) -> Detections:
        """Joins the detections of several tiles, workers or models into one list.

        Each of `lists` is a result, the name of a stored result, or (boxes, scores, classes). With
        `prefix`, the lists are all the stored results whose names start with it. The result's
        `tiles` has the index of the list that each detection came from.
        """
        call = MergeCall(lists, prefix, image_size, options)
        return call.result(self._call(call.sent))

    def models(self) -> list[str]:
        """The names of the models that the server has loaded."""
        listed = self._call(request("ListModels"))
        return [model.name for model in listed.models if model.runtime]

    def detect(
        self,
        predictions: Operand,
        head: Head,
        *,
        camera: CameraNames = None,
        frame: FrameNumbers = None,
        tracking: TrackOptions | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[Detections]:
        """Turns a detector's raw head into each image's detections.

        `camera`, `frame` and `tracking` are as for `detect_photos`.
        """
        fields = {"predictions": predictions, "head": head, **options}
        job = self._session.op_job("Detect", fields)
        set_tracking(job.sent, camera, frame, tracking, job.sharing)
        return Detections._read_all(job.sent.op, self._compute(job))

    def nms(self, boxes: Operand, scores: Operand, **options: Unpack[NmsOptions]) -> list[Kept]:
        """Exact non-maximum suppression. Boxes without a batch axis are one image."""
        fields = {"boxes": boxes, "scores": scores, **options}
        response = self._compute(self._session.op_job("Nms", fields))
        return Kept._read_all(response)

    def put(
        self,
        values: Operand,
        name: str | None = None,
        *,
        persist: bool = False,
        ttl: float | None = None,
        if_version: int | None = None,
    ) -> Tensor:
        """Stores an array of any size. Without a name, it lasts as long as its handle.

        With `persist`, the tensor survives a restart of the server. With `ttl`, it expires after
        that many seconds. With `if_version`, the call raises AbortedError unless the stored tensor
        has that version, where 0 means that no tensor has the name. These three options need an
        array in host memory.
        """
        if is_on_cuda(values) and not persist and ttl is None and if_version is None:
            return self._first(self._apply("copy", {"input": values}, [name]))
        claim = self._session.claim(name, persist)
        chunks = upload(claim.name, values, persist, ttl, if_version)
        response = self._call(chunks, "Put", camera_of_state(claim.name))
        return Tensor(self, response.info, claim)

    def get(self, tensor: Named | str) -> Array:
        download = Download()
        sent = request("Get", name=name_of(tensor))
        with self._session.converting():
            call = self._stubs["Get"](sent, **self._attempts(camera_of(sent)).options())
            for response in call:
                download.add(response)
        self._session.note_boot_id(call.trailing_metadata())
        return download.array

    def tensor(self, name: str) -> Tensor:
        return Tensor(self, self._call(request("Stat", name=name)).info)

    def tensors(self, prefix: str = "") -> list[Tensor]:
        return [Tensor(self, info) for info in self._call(request("List", prefix=prefix)).tensors]

    def delete(self, tensor: Named | str, *, if_version: int | None = None) -> None:
        self._call(request("Delete", name=name_of(tensor), if_version=if_version))

    def run(
        self,
        program: Program | str,
        /,
        *,
        if_versions: Mapping[str, int] | None = None,
        **inputs: Operand | Mapping[str, Any],
    ) -> dict[str, Array]:
        """Runs a program, or a registered one by name, and returns the outputs that it fetches.

        `options={"image_size": (1920, 1080)}` overrides options of its steps for this call.
        `if_versions` maps names of stored tensors to versions. If a tensor has another version, the
        call raises AbortedError and stores nothing.
        """
        return fetched(self._compute(self._session.run_job(program, inputs, if_versions)))

    def register(self, name: str, program: Program) -> None:
        self._call(registration(name, program))

    def unregister(self, name: str) -> None:
        self._call(request("UnregisterProgram", name=name))

    def programs(self) -> list[str]:
        return [program.name for program in self._call(request("ListPrograms")).programs]

    def shared_array(self, shape: Sequence[int], dtype: DType = "f32") -> Array:
        """Returns an array of zeros in memory shared with the server. When the array or a dense
        view of it is an operand, the server reads the shared memory, and no data is sent."""
        with self._session.regions.creating(shape, dtype) as (array, sent):
            self._call(sent)
        return array

    def _apply(
        self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]
    ) -> tuple[Tensor, ...]:
        claims = [self._session.claim(name) for name in names]
        stored = self._compute(self._session.step_job(op, fields, claims)).stored
        return tuple(Tensor(self, *pair) for pair in zip(stored, claims, strict=True))

    def _first(self, outputs: tuple[Tensor, ...]) -> Tensor:
        return outputs[0]

    def _send(self, sent: Message, method: str | None = None, camera: str | None = None) -> Message:
        attempts = self._attempts(camera_of(sent) if camera is None else camera)
        while True:
            with attempts.forgiving(), self._session.converting():
                stub = self._stubs[method or method_of(sent)]
                if not self._session.wants_boot_id():
                    return stub(sent, **attempts.options())
                response, call = stub.with_call(sent, **attempts.options())
                self._session.note_boot_id(call.trailing_metadata())
                return response

    def _delete_unwanted(self) -> None:
        for name in self._session.unwanted():
            with self._session.deleting(name) as deletion:
                self._send(deletion)

    def _call(self, sent: Message, method: str | None = None, camera: str | None = None) -> Message:
        self._delete_unwanted()
        return self._send(sent, method, camera)

    def _compute(self, job: Job) -> Message:
        for allocation in job.sharing.unregistered():
            with job.sharing.registering(allocation) as sent:
                self._send(sent)
        job.sharing.await_producers()
        with job.sharing.using():
            response = self._call(job.sent)
        warn_of(getattr(response, "warnings", ()))
        return response
