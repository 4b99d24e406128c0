"""What a client remembers between calls, and the requests that depend on it."""

import secrets
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import grpc

from ._channel import Endpoint
from ._errors import (
    InvalidArgumentError,
    NotFoundError,
    ServerRestartedError,
    UnavailableError,
    error_of,
)
from ._fields import naming, set_fields, set_operand
from ._program import Program, split_options
from ._protocol import Message, request
from ._shared import Regions, Sharing


class Job(NamedTuple):
    """A request with operands."""

    sent: Message
    sharing: Sharing


class Claim:
    """A name to store under. A temporary one is deleted once nothing refers to its claim."""

    def __init__(self, name: str) -> None:
        self.name = name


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
            raise error_of(code, message) from None

    def claim(self, name: str | None, persist: bool = False) -> Claim:
        if persist and name is None:
            raise InvalidArgumentError("expected a name for a tensor that persists, got none")
        if not isinstance(name, str | None):
            raise InvalidArgumentError(f"expected a name or None, got {type(name).__name__}")
        if name == "":
            raise InvalidArgumentError("expected a name or None, got an empty name")
        claim = Claim(name or f"tmp/{secrets.token_hex(12)}")
        if name is None and not self.endpoint.is_replicas:
            # A finalizer may run in the middle of any call, so it only queues the deletion.
            self._temporaries[claim] = weakref.finalize(claim, self._unwanted.append, claim.name)
        return claim

    def release(self) -> None:
        """Gives up the temporaries and the shared CUDA memory."""
        for finalize in list(self._temporaries.values()):
            finalize()
        self.regions.release_allocations()

    def unwanted(self) -> Iterator[str]:
        with suppress(IndexError):
            while True:
                yield self._unwanted.popleft()

    @contextmanager
    def deleting(self, name: str) -> Iterator[Message]:
        """Yields a Delete request. If it fails or is cancelled, the next call tries again."""
        try:
            yield request("Delete", name=name)
        except NotFoundError:
            pass
        except BaseException:
            self._unwanted.append(name)
            raise

    def op_job(self, method: str, fields: Mapping[str, Any]) -> Job:
        sent, sharing = request(method), Sharing(self.regions)
        set_fields(sent.op, fields, sharing)
        return Job(sent, sharing)

    def step_job(self, op: str, fields: Mapping[str, Any], claims: Sequence[Claim]) -> Job:
        sent, sharing = request("Run"), Sharing(self.regions)
        step = sent.program.steps.add(outputs=[{"name": c.name, "store": True} for c in claims])
        set_fields(getattr(step.op, op), fields, sharing)
        return Job(sent, sharing)

    def run_job(
        self,
        program: Program | str,
        inputs: Mapping[str, Any],
        if_versions: Mapping[str, int] | None,
    ) -> Job:
        inputs = dict(inputs)
        sent = request("Run", if_versions=if_versions, options=split_options(inputs))
        sharing = Sharing(self.regions)
        if isinstance(program, str):
            sent.program_name = program
        else:
            program._write(sent.program, sharing)
        for name, value in inputs.items():
            with naming(name):
                set_operand(sent.inputs[name], value, sharing)
        return Job(sent, sharing)
