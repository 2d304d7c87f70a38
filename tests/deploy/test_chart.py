"""The Helm chart, and a real server started as its pod would be."""

import io
import json

import grpc
import numpy as np
import pytest
import yaml
from charts import CHART, VALUES, helm, pod_of, render
from programs import Daemon, free_address, make_certificate, run
from servers import BIN

import matlane

# grpc.health.v1.HealthCheckResponse, encoded.
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


class Pod:
    """Does a kubelet's part, with loopback ports and with folders under `root` for volumes."""

    def __init__(self, values, root, files=None):
        objects = render(values)
        self.spec = pod_of(objects["Deployment"])
        [self.container] = self.spec["containers"]
        self.addresses = {p["containerPort"]: free_address() for p in self.container["ports"]}
        named = {p["name"]: self.addresses[p["containerPort"]] for p in self.container["ports"]}
        ports = objects["Service"]["spec"]["ports"]
        self.service = {port["port"]: named[port["targetPort"]] for port in ports}
        self.root, self.folders = root, {}
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            assert "subPath" not in mount
            volume = volumes[mount["name"]]
            source = volume.get("secret") or volume["persistentVolumeClaim"]
            name = source.get("secretName") or source["claimName"]
            self.folders[name] = root / mount["mountPath"].lstrip("/")
            self.write(name, files[name])

    def write(self, volume, files):
        """As a kubelet updates a Secret: links stay, and the hidden one they go through moves."""
        folder = self.folders[volume]
        version = folder / f"..{len(list(folder.glob('..*')))}"
        for name, content in files.items():
            (version / name).parent.mkdir(parents=True, exist_ok=True)
            (version / name).write_bytes(content)
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
        for entry in version.iterdir():
            if not (folder / entry.name).is_symlink():
                (folder / entry.name).symlink_to(f"..data/{entry.name}")

    def start(self):
        def local(value):
            if value.startswith("0.0.0.0:"):
                return self.addresses[int(value.removeprefix("0.0.0.0:"))]
            return f"{self.root}{value}" if value.startswith("/") else value

        env = {each["name"]: local(each["value"]) for each in self.container["env"]}
        flags = run(BIN / "matlane-server", "--help")
        assert all(f"Env:{name})" in flags for name in env)
        return Daemon([BIN / "matlane-server", *self.container["args"]], env)

    def probe(self, kind):
        probe = self.container[f"{kind}Probe"]["grpc"]
        request = bytes([0x0A, len(probe["service"])]) + probe["service"].encode()
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self.addresses[probe["port"]], options) as channel:
            try:
                return channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=5)
            except grpc.RpcError:
                return None


def token_file(token):
    return {"tokens.json": json.dumps({"teams": [{"name": "a", "tokens": [token]}]}).encode()}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("name", VALUES)
def test_lint(name):
    helm("lint", "--strict", CHART, values=VALUES[name])


def test_version_is_the_servers():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == run(BIN / "matlane-server", "--version").strip()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"tls": {"secret": "x"}}, "secret"),
        ({"shutdown": {"graceSeconds": "30s"}}, "graceSeconds"),
        ({"resources": {"limits": {"memory": None}}}, "memory"),
        ({"tls": {"clientCaSecretName": "x"}}, "needs tls.secretName"),
        ({"preload": {"folder": "x"}}, "needs preload.volume"),
        ({"prometheusRule": {"enabled": True}}, "needs serviceMonitor.enabled"),
        ({"autoscaling": {"minReplicas": 9}}, "more than autoscaling.maxReplicas"),
        ({"extraArgs": ["--drain-timeout=1h"]}, "--drain-timeout"),
    ],
)
def test_bad_values_are_refused(values, cause):
    assert cause in helm("template", CHART, values=values, succeeds=False)


@pytest.mark.parametrize("name", VALUES)
def test_nothing_kills_a_stopping_pod(name):
    pod = pod_of(render(VALUES[name])["Deployment"])
    [container] = pod["containers"]
    env = {each["name"]: each["value"] for each in container["env"]}
    stop = sum(int(env[f"MATLANE_{time}"][:-1]) for time in ("SHUTDOWN_GRACE", "DRAIN_TIMEOUT"))
    liveness = container["livenessProbe"]
    assert stop < pod["terminationGracePeriodSeconds"]
    assert stop < liveness["periodSeconds"] * (liveness["failureThreshold"] - 1)


def test_a_gpu_for_each_replica():
    deployment = render(VALUES["gpu"])["Deployment"]
    [container] = pod_of(deployment)["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert container["image"].endswith("-cuda")
    assert {"name": "MATLANE_DEVICE", "value": "cuda"} in container["env"]
    assert [each["key"] for each in pod_of(deployment)["tolerations"]] == ["spot", "nvidia.com/gpu"]
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_monitoring_selects_its_own_release():
    objects = render(VALUES["monitored"])
    assert "replicas" not in objects["Deployment"]["spec"]
    service, monitor = objects["Service"], objects["ServiceMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][1]["name"] == "metrics"

    source = (CHART / "files/alerts.yaml").read_text()
    own = f'job="{service["metadata"]["name"]}",namespace="lab"'
    rules = objects["PrometheusRule"]["spec"]
    assert rules == yaml.safe_load(source.replace('job="matlane"', own))
    for rule in rules["groups"][0]["rules"]:
        assert rule["expr"].count(own) == rule["expr"].count("{") > 0


def test_default_pod_serves(tmp_path):
    pod = Pod({}, tmp_path)
    with pod.start() as server:
        server.until(lambda: pod.probe("startup") == SERVING)
        with matlane.connect(pod.service[50051]) as ml:
            assert ml.add([1.0], [2.0]) == 3
        assert all(isinstance(json.loads(line), dict) for line in server.log().splitlines())


def test_secure_pod_from_start_to_stop(tmp_path):
    old, new = (make_certificate(tmp_path, name, "IP:127.0.0.1") for name in ("old", "new"))
    client = make_certificate(tmp_path, "client", "DNS:client")
    files = {
        "server": {"tls.crt": old[0], "tls.key": old[1]},
        "clients": {"ca.crt": client[0]},
        "teams": token_file("a" * 16),
        "models": {"v2/weights.npy": npy(np.float32([[2]]))},
    }
    pod = Pod(VALUES["secure"], tmp_path, files)
    identity = {"tls_cert": client[0], "tls_key": client[1]}

    def product(**options):
        """3 times the preloaded weight, or None if the server will not have the caller."""
        try:
            with matlane.connect(pod.service[50051], timeout=2, **options) as ml:
                assert ml.info().max_batch == 77
                return ml.gemm(np.float32([[3]]), ml.preloaded("weights")).item()
        except (matlane.Unavailable, matlane.Unauthenticated):
            return None

    with pod.start() as server:
        server.until(lambda: pod.probe("startup") == SERVING)
        assert pod.probe("readiness") == pod.probe("liveness") == SERVING
        assert server.until(lambda: product(tls_ca=old[0], token="a" * 16, **identity)) == 6
        assert product(tls_ca=old[0], token="a" * 16) is None
        assert product(tls_ca=old[0], token="b" * 16, **identity) is None

        pod.write("server", {"tls.crt": new[0], "tls.key": new[1]})
        pod.write("teams", token_file("b" * 16))
        pod.write("models", {"v2/weights.npy": npy(np.float32([[5]]))})
        server.until(lambda: product(tls_ca=new[0], token="b" * 16, **identity) == 15)
        assert product(tls_ca=new[0], token="a" * 16, **identity) is None

        server.terminate()
        server.until(lambda: pod.probe("readiness") == NOT_SERVING)
        assert product(tls_ca=new[0], token="b" * 16, **identity) == 15
        assert server.wait(pod.spec["terminationGracePeriodSeconds"]) == 0
