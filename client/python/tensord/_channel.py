"""How to reach a server. Settings that are not given come from the TENSORD_* variables."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from ._errors import Error, InvalidArgumentError
from ._protocol import SERVICE

_REPLICAS = "replicas:"
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # The server may then send long results as arrays of bytes.
    ("grpc.primary_user_agent", "tensord-raw-rows"),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # By default a name is looked up at most every 30 s, and a restart can move every server sooner.
    ("grpc.dns_min_time_between_resolutions_ms", 250),
    # A client in a forked process must not be given the connection of one in its parent.
    ("grpc.use_local_subchannel_pool", 1),
    # These close a socket whose writes are stuck, where no deadline would end the call.
    ("grpc.keepalive_time_ms", 600_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)
# gRPC would send these to the proxy that `https_proxy` names, which can neither reach this host's
# loopback nor take a list of addresses.
_DIRECT = re.compile(
    r"ipv[46]:.*,.*|(ipv[46]:|dns:(///)?)?(localhost|127\.[0-9.]+|0\.0\.0\.0|\[::1?\]):\w+",
    re.IGNORECASE,
)
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.02s",
    "maxBackoff": "1s",
    "backoffMultiplier": 4,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_REPLICAS_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{"service": SERVICE.full_name}], "retryPolicy": _RETRIES}],
}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. The files are in PEM form. By default the system's certificate authorities are
    trusted, and the server's certificate must name the host in the address."""

    ca_file: str | Path | None = None
    certificate_file: str | Path | None = None
    key_file: str | Path | None = None
    server_name: str | None = None


def _tls_from_environment() -> Tls | None:
    get = os.environ.get
    tls = Tls(
        ca_file=get("TENSORD_CA_FILE") or None,
        certificate_file=get("TENSORD_CLIENT_CERT") or None,
        key_file=get("TENSORD_CLIENT_KEY") or None,
        server_name=get("TENSORD_SERVER_NAME") or None,
    )
    wanted = get("TENSORD_TLS", "").lower() not in ("", "0", "false", "no", "off")
    return tls if wanted or tls != Tls() else None


def _token_from_environment() -> str | None:
    if path := os.environ.get("TENSORD_TOKEN_FILE"):
        return Path(path).read_text("utf-8-sig", errors="replace")
    return os.environ.get("TENSORD_TOKEN") or None


def _read_pem(path: str | Path | None) -> bytes | None:
    if path is None:
        return None
    if b"-----BEGIN " not in (pem := Path(path).read_bytes()):
        raise InvalidArgumentError(f"TLS: expected a file in PEM form, got {str(path)!r}")
    return pem


def _target_of_replicas(listed: str) -> str:
    if "," not in listed:
        return f"dns:///{listed}"
    if listed.startswith("["):
        return f"ipv6:{listed}"
    if re.fullmatch("[0-9.:,]+", listed):
        return f"ipv4:{listed}"
    raise InvalidArgumentError(
        f"replicas: expected one HOST:PORT, or a list of IP:PORT, got {listed!r}"
    )


class Endpoint:
    def __init__(self, address: str | None, token: str | None, tls: Tls | None) -> None:
        self.address = address or os.environ.get("TENSORD_ADDRESS") or "127.0.0.1:50051"
        self.is_replicas = self.address.startswith(_REPLICAS)
        self._tls = tls or _tls_from_environment()
        self.metadata: list[tuple[str, str]] = []
        if self.is_replicas:
            self.metadata.append(("tensord-stateless", "1"))
        if (token := token or _token_from_environment()) is not None:
            if not re.fullmatch("[!-~]{1,4096}", token.strip()):
                raise InvalidArgumentError(
                    "expected a token of 1 to 4096 ASCII characters without spaces"
                )
            self.metadata.append(("authorization", f"Bearer {token.strip()}"))

    def open_channel(self, module: Any) -> Any:
        """`module` is `grpc` or `grpc.aio`."""
        target = self.address
        options: list[tuple[str, object]] = list(_OPTIONS)
        if self.is_replicas:
            target = _target_of_replicas(target.removeprefix(_REPLICAS))
            options.append(("grpc.service_config", json.dumps(_REPLICAS_CONFIG)))
            options.append(("grpc.per_rpc_retry_buffer_size", 2**31 - 1))
        if _DIRECT.fullmatch(target):
            options.append(("grpc.enable_http_proxy", 0))
        if (tls := self._tls) is None:
            return module.insecure_channel(target, options)
        if (tls.certificate_file is None) != (tls.key_file is None):
            raise InvalidArgumentError(
                "TLS: expected a client certificate and its key, got only one of them"
            )
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        files = map(_read_pem, (tls.ca_file, tls.key_file, tls.certificate_file))
        return module.secure_channel(target, grpc.ssl_channel_credentials(*files), options)


class Attempts:
    """What is left of a call's time and attempts."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, camera: str = "") -> None:
        self._metadata = endpoint.metadata
        if camera:
            self._metadata = [*self._metadata, ("tensord-camera", quote(camera[:255], safe=""))]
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
