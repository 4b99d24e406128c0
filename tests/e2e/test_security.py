"""Tokens and TLS, with every client."""

import asyncio

import grpc
import numpy as np
import pytest
import tensord
import tritonclient.grpc as triton
from rpc import HEALTH, POOL, Rpc
from support import TOKEN, Server, refusal
from tritonclient.grpc import service_pb2

BOXES, SCORES = np.float32([[0, 0, 9, 9], [0, 0, 9, 8]]), np.float32([0.5, 0.9])


@pytest.fixture(scope="module")
def guarded(keys):
    with Server(keys, "--device=cpu", "--token-file", keys / "token") as running:
        yield running


def tls_flags(keys):
    return ["--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key"]


def code_of(channel, path, metadata=()):
    try:
        list(channel.stream_stream(path)(iter([b""]), metadata=metadata, timeout=60))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_every_method_but_health_needs_the_token(guarded):
    ours = POOL.FindServiceByName("tensord.v1.TensorService")
    theirs = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    wrong = ["", TOKEN, f"Basic {TOKEN}", "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x"]
    guarded_methods = 0
    with Rpc(guarded) as rpc:
        assert code_of(rpc.channel, f"{HEALTH}/Check") == "OK"
        for method in (*ours.methods, *theirs.methods):
            path = f"/{method.containing_service.full_name}/{method.name}"
            without = code_of(rpc.channel, path)
            if method.name in ("ServerLive", "ServerReady", "ModelReady"):
                assert without == "OK"
            elif without != "UNIMPLEMENTED" or method.containing_service is ours:
                codes = {code_of(rpc.channel, path, [("authorization", value)]) for value in wrong}
                assert codes | {without} == {"UNAUTHENTICATED"}, path
                right = [("authorization", f"bearer {TOKEN}")]
                assert code_of(rpc.channel, path, right) != "UNAUTHENTICATED"
                guarded_methods += 1
    assert guarded_methods == len(ours.methods) + 13


def test_each_client_sends_the_token(guarded, keys, monkeypatch):
    assert guarded.error("status").startswith("UNAUTHENTICATED: expected a token, got none")
    guarded.ok("health")
    guarded.ok("--token-file", keys / "token", "put", "x", SCORES)
    with (
        tensord.Client(guarded.address, token="other") as client,
        pytest.raises(tensord.UnauthenticatedError, match="got another"),
    ):
        client.get("x")
    with triton.InferenceServerClient(guarded.address) as stock:
        assert stock.get_server_metadata({"authorization": f"Bearer {TOKEN}"}).name == "tensord"

    async def get():
        async with tensord.AsyncClient(guarded.address) as client:
            return await client.get(await client.put(SCORES))

    for name, value in (("TENSORD_TOKEN", TOKEN), ("TENSORD_TOKEN_FILE", str(keys / "token"))):
        with monkeypatch.context() as environment:
            environment.setenv(name, value)
            assert np.array_equal(guarded.get("x"), SCORES)
            assert np.array_equal(asyncio.run(get()), SCORES)
            assert not guarded.json("bench", "ping", "--stream", "--duration=20ms")["errors"]


def test_a_malformed_token_is_refused_and_not_shown(guarded, tmp_path, monkeypatch):
    for content in (b"", b" \n", b"two hunter2", b"hunter2\nhunter2", "hunter2".encode("utf-16")):
        (tmp_path / "token").write_bytes(content)
        said = refusal(tmp_path, "--token-file", tmp_path / "token")
        assert "expected a token of 1 to 4096" in said
        assert "hunter2" not in said
    assert "No such file" in refusal(tmp_path, "--token-file", tmp_path / "absent")
    assert "expected a path" in refusal(tmp_path, "--token-file", "")
    monkeypatch.setenv("TENSORD_TOKEN", "two\nhunter2")
    assert "hunter2" not in guarded.error("status")
    with pytest.raises(tensord.InvalidArgumentError, match=r"without spaces$"):
        tensord.Client(guarded.address)


def test_secrets_stay_out_of_the_log(keys):
    flags = ["--device=cpu", "--log-level=debug", "--token-file", keys / "token", *tls_flags(keys)]
    tls = tensord.Tls(ca_file=keys / "ca.pem")
    with Server(keys, *flags, env={"GRPC_TRACE": "all", "GRPC_VERBOSITY": "debug"}) as server:
        with tensord.Client(server.address, token=TOKEN, tls=tls) as client:
            client.info()
        with (
            tensord.Client(server.address, token="near-miss", tls=tls) as client,
            pytest.raises(tensord.UnauthenticatedError),
        ):
            client.info()
    assert "ServerInfo from" in server.log
    for secret in (TOKEN, "near-miss", (keys / "server.key").read_text().splitlines()[1]):
        assert secret not in server.greeting + server.log


def test_tls(keys, monkeypatch):
    with Server(keys, "--device=cpu", *tls_flags(keys), "--health-listen=127.0.0.1:0") as server:
        trust = ["--ca-file", keys / "ca.pem"]
        assert server.json(*trust, "nms", BOXES, SCORES)["keep"] == [1]
        server.ok(*trust, "--server-name=tensord.test", "status")
        for flags in ([], ["--tls"], [*trust, "--server-name=other.test"]):
            assert "UNAVAILABLE: no server is answering" in server.error(*flags, "status")
        assert "in PEM form" in server.error("--ca-file", keys / "token", "status")
        with triton.InferenceServerClient(
            server.address, ssl=True, root_certificates=str(keys / "ca.pem")
        ) as stock:
            assert stock.get_server_metadata().name == "tensord"
        with monkeypatch.context() as environment:
            environment.setenv("TENSORD_CA_FILE", str(keys / "ca.pem"))
            with tensord.Client(f"replicas:{server.address}") as client:
                assert client.nms(BOXES, SCORES)[0].indices.tolist() == [1]

        server.address = server.address_of("health")
        server.ok("health")
        assert "only health checks" in server.error("ls")


def test_mutual_tls(keys):
    with Server(
        keys, "--device=cpu", *tls_flags(keys), "--tls-client-ca", keys / "ca.pem"
    ) as server:
        for name in ("client", "stranger", None):
            pem, key = (keys / f"{name}.{kind}" if name else None for kind in ("pem", "key"))
            flags = ["--client-cert", pem, "--client-key", key] if name else []
            result = server.run("--ca-file", keys / "ca.pem", *flags, "status")
            assert (result.returncode == 0) == (name == "client"), result.stderr
            tls = tensord.Tls(ca_file=keys / "ca.pem", certificate_file=pem, key_file=key)
            with tensord.Client(server.address, tls=tls) as client:
                if name == "client":
                    assert client.info().backend == "cpu"
                else:
                    with pytest.raises(tensord.UnavailableError):
                        client.info()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tls-cert server.pem", "got no --tls-key"),
        ("--tls-client-ca ca.pem", "got no --tls-cert"),
        ("--tls-cert server.key --tls-key server.key", "expected a certificate in PEM form"),
        ("--tls-cert server.pem --tls-key client.key", "that certificate's unencrypted key"),
        ("--tls-cert server.pem --tls-key server.key --tls-client-ca token", "of authorities"),
        ("--health-listen=127.0.0.1:0", "expected --tls-cert too"),
    ],
)
def test_a_wrong_tls_file_is_named(keys, flags, cause):
    assert cause in refusal(keys, *(w if w.startswith("-") else keys / w for w in flags.split()))


def test_listening_beyond_loopback_needs_authentication(keys):
    # No host has this address, so a server that gets past the check still opens no port.
    remote = {"listen": "192.0.2.1:1"}
    for flags in ([], tls_flags(keys)):
        assert "--allow-unauthenticated" in refusal(keys, *flags, **remote)
    mutual = [*tls_flags(keys), "--tls-client-ca", keys / "ca.pem"]
    for flags in (["--token-file", keys / "token"], mutual, ["--allow-unauthenticated"]):
        assert "cannot listen" in refusal(keys, *flags, **remote)
