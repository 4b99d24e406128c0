"""What the blocking and the asyncio client share: all but the calls themselves."""

import math
import secrets
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import grpc
import numpy as np

from ._arrays import Array, as_array, bytes_of, describe, dtype_name, empty_like, to_array
from ._channel import Endpoint
from ._errors import (
    BY_CODE,
    Error,
    InvalidArgumentError,
    NotFoundError,
    ServerRestartedError,
    UnavailableError,
)
from ._fields import set_fields, set_operand
from ._operators import Applier, Many, One
from ._ops import Methods
from ._program import Program
from ._protocol import Message, message_class
from ._shared import Regions, Sharing

_CHUNK_BYTES = 1 << 20


def request(method: str, /, **fields: Any) -> Message:
    return message_class(f"{method}Request")(**fields)


def method_of(sent: Message) -> str:
    return str(sent.DESCRIPTOR.name.removesuffix("Request"))


class Job(NamedTuple):
    """A request with operands."""

    sent: Message
    sharing: Sharing


class Attempts:
    """What is left of a call's time and attempts."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._metadata = endpoint.metadata
        self._left = 2 if endpoint.is_replicas else 0
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def options(self) -> dict[str, Any]:
        timeout = self._deadline and self._deadline - time.monotonic()
        return {"timeout": timeout, "metadata": self._metadata}

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """Swallows an error after which the call is to be repeated.

        gRPC repeats a call only until its response begins, and a replica may die later than that.
        """
        try:
            yield
        except Error as error:
            lost = error.code in ("UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN")
            if not lost or self._left == 0:
                raise
            self._left -= 1


class Claim:
    """A name to store under. A temporary one is deleted once nothing refers to its claim."""

    def __init__(self, name: str) -> None:
        self.name = name


class Handle(Methods[One, Many]):
    """A stored tensor. `dtype` and `shape` are what the name held when the handle was made."""

    def __init__(self, owner: Applier[One, Many], info: Message, claim: Claim | None = None):
        super().__init__(owner, info.name)
        self._claim = claim
        self.dtype: str = dtype_name(info.dtype)
        self.shape: tuple[int, ...] = tuple(info.shape)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.dtype} {list(self.shape)}>"


class Download:
    """Gathers the responses of a Get."""

    def __init__(self) -> None:
        self.array: Array = np.empty(0)
        self._filled = 0

    def add(self, response: Message) -> None:
        if response.HasField("info"):
            self.array = empty_like(response.info)
        chunk = np.frombuffer(response.chunk, np.uint8)
        bytes_of(self.array)[self._filled : self._filled + len(chunk)] = chunk
        self._filled += len(chunk)


def fetched(response: Message) -> dict[str, Array]:
    return {output.name: to_array(output.tensor) for output in response.fetched}


def upload(name: str, values: Any, persist: bool, ttl: float | None) -> Iterator[Message]:
    # gRPC would hide an error that came from the iterator, so the checks are made before it starts.
    array = as_array(values)
    if ttl is not None and not 0 < ttl < 1e9:
        raise InvalidArgumentError(f"ttl: expected seconds above 0 and under 1e9, got {ttl}")
    ttl_ns = math.ceil((ttl or 0) * 1e9)
    first = request("Put", info={"name": name, "persistent": persist, "ttl_ns": ttl_ns})
    describe(first.info, array)
    data = bytes_of(array)

    def messages() -> Iterator[Message]:
        yield first
        for start in range(0, len(data), _CHUNK_BYTES):
            yield request("Put", chunk=data[start : start + _CHUNK_BYTES].tobytes())

    return messages()


def registration(name: str, program: Program) -> Message:
    sent, sharing = request("RegisterProgram", name=name), Sharing(Regions())
    program._write(sent.program, sharing)
    if sharing.cuda_tensors:
        raise InvalidArgumentError("expected a program without CUDA tensors; make them its inputs")
    return sent


class Session:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._first_boot_id: str | None = None
        self.regions = Regions()
        self._temporaries: weakref.WeakKeyDictionary[Claim, Any] = weakref.WeakKeyDictionary()
        self._unwanted: deque[str] = deque()

    def note_boot_id(self, trailer: Any) -> str | None:
        boot_id = dict(tuple(trailer or ())).get("tensord-boot-id")
        self._first_boot_id = self._first_boot_id or boot_id
        return None if boot_id is None else str(boot_id)

    def wants_boot_id(self) -> bool:
        return self._first_boot_id is None

    @contextmanager
    def converting(self) -> Iterator[None]:
        """Turns gRPC's errors into ours."""
        try:
            yield
        except grpc.RpcError as error:
            code, message = error.code().name, error.details()
            boot_id = self.note_boot_id(error.trailing_metadata())
            rebooted = boot_id not in (None, self._first_boot_id)
            if code == NotFoundError.code and rebooted and not self.endpoint.is_replicas:
                message += "; the server has restarted since this client first reached it"
                raise ServerRestartedError(message) from None
            if code == UnavailableError.code:
                message = f"no server is answering at {self.endpoint.address!r}: {message}"
            raise BY_CODE.get(code, Error)(message, code) from None

    def claim(self, name: str | None, persist: bool = False) -> Claim:
        if persist and name is None:
            raise InvalidArgumentError("expected a name for a tensor that persists, got none")
        if name == "":
            raise InvalidArgumentError("expected a name or None, got an empty name")
        claim = Claim(name or f"tmp/{secrets.token_hex(12)}")
        if name is None and not self.endpoint.is_replicas:
            # A finalizer may run in the middle of any call, so it makes none.
            self._temporaries[claim] = weakref.finalize(claim, self._unwanted.append, claim.name)
        return claim

    def release_temporaries(self) -> None:
        for finalize in list(self._temporaries.values()):
            finalize()

    def deletions(self) -> Iterator[Message]:
        with suppress(IndexError):
            while True:
                yield request("Delete", name=self._unwanted.popleft())

    def op_job(self, method: str, fields: Mapping[str, Any]) -> Job:
        sent, sharing = request(method), Sharing(self.regions)
        set_fields(sent.op, fields, sharing)
        return Job(sent, sharing)

    def step_job(self, op: str, fields: Mapping[str, Any], claims: Sequence[Claim]) -> Job:
        sent, sharing = request("Run"), Sharing(self.regions)
        step = sent.program.steps.add(outputs=[{"name": c.name, "store": True} for c in claims])
        set_fields(getattr(step.op, op), fields, sharing)
        return Job(sent, sharing)

    def run_job(self, program: Program | str, inputs: Mapping[str, Any]) -> Job:
        sent, sharing = request("Run"), Sharing(self.regions)
        if isinstance(program, str):
            sent.program_name = program
        else:
            program._write(sent.program, sharing)
        for name, value in inputs.items():
            set_operand(sent.inputs[name], value, sharing)
        return Job(sent, sharing)
