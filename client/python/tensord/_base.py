"""What the blocking and the asyncio classes share. They add the calls themselves."""

from typing import Any, ClassVar

from ._arrays import dtype_name
from ._channel import Attempts, Endpoint, Tls
from ._operators import Applier, Many, One
from ._ops import Functions, Methods
from ._protocol import Message, stubs
from ._session import Claim, Session


class Handle(Methods[One, Many]):
    """A stored tensor. `dtype`, `shape` and `version` are as they were when the handle was made."""

    def __init__(self, owner: Applier[One, Many], info: Message, claim: Claim | None = None):
        super().__init__(owner, info.name)
        self._claim = claim
        self.dtype: str = dtype_name(info.dtype)
        self.shape: tuple[int, ...] = tuple(info.shape)
        self.version: int = info.version

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.dtype} {list(self.shape)}>"


class Connection(Functions[One, Many]):
    _grpc: ClassVar[Any]  # The module: `grpc` or `grpc.aio`.

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float | None = None,
        token: str | None = None,
        tls: Tls | None = None,
    ) -> None:
        self.timeout = timeout
        self._session = Session(Endpoint(address, token, tls))
        self._channel = self._session.endpoint.open_channel(self._grpc)
        self._stubs = stubs(self._channel)

    def _attempts(self, camera: str = "") -> Attempts:
        return Attempts(self._session.endpoint, self.timeout, camera)
