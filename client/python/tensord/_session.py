"""What the blocking and the asyncio client share: all but the calls themselves."""

import os
import secrets
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array, as_array, bytes_of, describe, dtype_name, empty_like, to_array
from ._errors import InvalidArgumentError
from ._fields import set_fields, set_operand
from ._operators import Applier, Many, One
from ._ops import Methods
from ._program import Program
from ._protocol import Message, message_class
from ._shared import Regions, Sharing

_CHUNK_BYTES = 1 << 20
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # These close a socket whose writes are stuck, where no deadline would end the call.
    ("grpc.keepalive_time_ms", 600_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)


def request(method: str, /, **fields: Any) -> Message:
    return message_class(f"{method}Request")(**fields)


def method_of(sent: Message) -> str:
    return str(sent.DESCRIPTOR.name.removesuffix("Request"))


class Job(NamedTuple):
    """A request with operands."""

    sent: Message
    sharing: Sharing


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


def upload(name: str, values: Any) -> Iterator[Message]:
    # gRPC would hide an error that came from the iterator, so the checks are made before it starts.
    array = as_array(values)
    first = request("Put", info={"name": name})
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
    def __init__(self, address: str | None) -> None:
        self.address = address or os.environ.get("TENSORD_ADDRESS") or "127.0.0.1:50051"
        self.regions = Regions()
        self._temporaries: weakref.WeakKeyDictionary[Claim, Any] = weakref.WeakKeyDictionary()
        self._unwanted: deque[str] = deque()

    def claim(self, name: str | None) -> Claim:
        if name == "":
            raise InvalidArgumentError("expected a name or None, got an empty name")
        claim = Claim(name or f"tmp/{secrets.token_hex(12)}")
        if name is None:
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
