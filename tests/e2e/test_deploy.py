"""The files in deploy/, against their schemas and against a real server."""

import base64
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import kubernetes_validate
import numpy as np
import pytest
import yaml
from photo_support import brightness_model
from support import (
    BIN,
    PROGRAMS,
    ROOT,
    Server,
    await_true,
    free_address,
    output_of,
    tool,
)

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "tensord"
SETTINGS = {
    "token": ["auth.token=a: 'b"],
    "cpu": ["auth.allowUnauthenticated=true", "gpu=false", "resources.limits=null"],
    "everything": [
        *["auth.tokenSecret=mine", "tls.secret=certificates", "tls.mutual=true"],
        *["state.enabled=true", "state.storageClass=fast", "autoscaling.enabled=true"],
        *["repository.configMap.name=programs", "args={--ttl=10m}", "maxUnavailable=25%"],
    ],
}


def helm(command, settings):
    return output_of(tool("helm"), *command, CHART, *(f"--set={setting}" for setting in settings))


def render(settings):
    return {
        it["kind"]: it for it in yaml.safe_load_all(helm(["template", "detect"], settings)) if it
    }


def validate(manifest):
    for version in ("1.27", "1.35"):
        kubernetes_validate.validate(manifest, version, strict=True)


def assert_known_to_the_server(flags=(), variables=()):
    usage = output_of(BIN / "tensord", "--help")
    assert {*variables} <= {*re.findall(r"TENSORD_\w+", usage)}
    assert {flag.partition("=")[0] for flag in flags} <= {*re.findall(r"--[\w-]+", usage)}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_chart_is_valid(name):
    helm(["lint", "--strict"], SETTINGS[name])
    manifests = render(SETTINGS[name])
    for manifest in manifests.values():
        validate(manifest)
    extra = {"token": {"Secret"}, "cpu": set(), "everything": {"HorizontalPodAutoscaler"}}[name]
    assert {*manifests} == {"StatefulSet", "Service", "PodDisruptionBudget"} | extra
    spec = manifests["StatefulSet"]["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    assert_known_to_the_server(container["args"], env)
    assert ("nvidia.com/gpu" in container["resources"].get("limits", {})) == (name != "cpu")
    probed = env.get("TENSORD_HEALTH_LISTEN", env["TENSORD_LISTEN"])
    assert probed.endswith(f":{container['readinessProbe']['grpc']['port']}")
    served = {port["name"]: port["port"] for port in manifests["Service"]["spec"]["ports"]}
    assert env["TENSORD_HTTP_LISTEN"].endswith(f":{served['http']}")
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    claims = [claim["metadata"] for claim in spec.get("volumeClaimTemplates", [])]
    assert {*mounts} == {volume["name"] for volume in spec["template"]["spec"]["volumes"] + claims}
    assert all(path.startswith((*mounts.values(),)) for path in env.values() if path[0] == "/")
    if name == "token":
        assert base64.b64decode(manifests["Secret"]["data"]["token"]) == b"a: 'b"


def test_the_chart_is_not_open_by_default():
    done = subprocess.run([tool("helm"), "template", CHART], capture_output=True, text=True)
    assert "auth.allowUnauthenticated" in done.stderr


def test_a_repository_as_kubernetes_mounts_a_config_map(tmp_path):
    shutil.copytree(PROGRAMS, tmp_path / "..2026_01_01")
    np.save(tmp_path / "..2026_01_01" / "c.npy", np.float32([1]))
    (tmp_path / "..2026_01_01" / "holds.txtpb").write_text(
        "constants {name: 'c' file: 'c.npy'}"
        "steps {op {copy {input {name: 'c'}}} outputs {name: 'y' fetch: true}}"
    )
    brightness_model(tmp_path / "..2026_01_01" / "light.onnx")
    (tmp_path / "..data").symlink_to("..2026_01_01")
    for path in (tmp_path / "..data").iterdir():
        (tmp_path / path.name).symlink_to(f"..data/{path.name}")
    with Server(tmp_path, "--device=cpu", "--repository", tmp_path) as server:
        assert "holds" in server.ok("programs")
        assert [model["head"] for model in server.json("models")["models"]] == ["yolo-end2end"]


@pytest.mark.parametrize(
    ("name", "protocol", "flag"),
    [("runtime", "grpc-v2", "--listen"), ("runtime-rest", "v2", "--http-listen")],
)
def test_the_serving_runtimes_are_valid(name, protocol, flag):
    runtime = yaml.safe_load((DEPLOY / "kserve" / f"{name}.yaml").read_text())
    spec = runtime["spec"]
    fields = json.loads(output_of(sys.executable, ROOT / "tests/e2e/ask_kserve.py"))
    assert {*runtime} <= {*fields["ServingRuntime"]}
    assert {*spec} <= {*fields["ServingRuntimeSpec"]}
    assert {*spec["supportedModelFormats"][0]} <= {*fields["SupportedModelFormat"]}
    assert spec["protocolVersions"] == [protocol]
    (port,) = spec["containers"][0]["ports"]
    assert f"{flag}=0.0.0.0:{port['containerPort']}" in spec["containers"][0]["args"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": runtime["metadata"]}
    validate(pod | {"spec": {"containers": spec["containers"]}})
    assert_known_to_the_server(spec["containers"][0]["args"])
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(pod | {"spec": {"containers": [spec["containers"][0] | {"arguments": []}]}})


def test_compose_is_valid():
    files = [f"--file={DEPLOY / 'compose' / name}" for name in ("compose.yaml", "gpu.yaml")]
    for count, target in ((1, "cpu"), (2, "cuda")):
        config = output_of(tool("docker-compose"), *files[:count], "config", "--format=json")
        services = json.loads(config)["services"]
        assert services["tensord"]["build"]["target"] == target
        assert_known_to_the_server(variables=services["tensord"]["environment"])
        mounts = {volume["target"] for volume in services["tensord"]["volumes"]}
        assert services["tensord"]["environment"]["TENSORD_REPOSITORY"] in mounts
        for volume in services["prometheus"]["volumes"] + services["grafana"]["volumes"]:
            assert (DEPLOY / volume["source"]).is_file()


def test_prometheus_answers_every_query_of_the_dashboard(tmp_path):
    panels = json.loads((DEPLOY / "compose" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    web, metrics = free_address(), free_address()
    config = (DEPLOY / "compose" / "prometheus.yml").read_text()
    (tmp_path / "prometheus.yml").write_text(
        config.replace("tensord:9464", metrics).replace("5s", "1s")
    )
    shutil.copy(DEPLOY / "compose" / "alerts.yml", tmp_path)

    def has_data(query):
        with suppress(ConnectionError), closing(HTTPConnection(web, timeout=60)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': query})}")
            response = connection.getresponse()
            return response.status == 200 and json.load(response)["data"]["result"]
        return False

    def busy_and_answered():
        server.ok("nms", np.float32([[0, 0, 9, 9]]), np.float32([1]))
        server.error("rm", "absent")
        return all(map(has_data, queries))

    command = [tool("prometheus"), f"--web.listen-address={web}"]
    with (
        Server(tmp_path, "--device=cpu", "--metrics-listen", metrics) as server,
        subprocess.Popen(command, cwd=tmp_path) as prometheus,
    ):
        try:
            await_true(busy_and_answered)
        finally:
            prometheus.terminate()
