"""Installs the chart on a real Kubernetes API server. There is no node, so no pod runs."""

import json
import secrets
import ssl
import urllib.request

import pytest
from charts import CHART, VALUES, helm, render
from programs import Daemon, find, free_address, make_certificate, run


def custom_resource(kind):
    """Stands in for the Prometheus Operator's definition, without its schema."""
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Cluster:
    def __init__(self, folder, url, token):
        config = {
            "clusters": [
                {"name": "test", "cluster": {"server": url, "certificate-authority": "api.crt"}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config = folder / "kubeconfig"
        self.config.touch(0o600)
        self.config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def kubectl(self, *arguments, **options):
        return run("kubectl", f"--kubeconfig={self.config}", *arguments, **options)

    def create(self, item, *flags, **options):
        return self.kubectl("create", "--filename=-", *flags, stdin=json.dumps(item), **options)

    def add_namespace(self, name):
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("create", "serviceaccount", "default", f"--namespace={name}")

    def install(self, namespace, values):
        flags = [f"--kubeconfig={self.config}", f"--namespace={namespace}"]
        helm("upgrade", "--install", "--reset-values", "blue", CHART, *flags, values=values)

    def objects(self, namespace):
        kinds = "deployments,services,pdb,hpa,servicemonitors,prometheusrules"
        found = self.kubectl("get", kinds, f"--namespace={namespace}", "--output=json")
        return {item["kind"]: item for item in json.loads(found)["items"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peers, api = f"http://{free_address()}", f"http://{free_address()}", free_address()
    make_certificate(folder, "api", "IP:127.0.0.1")
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    etcd = [
        find("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        find("kube-apiserver"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api.split(':')[1]}",
        f"--tls-cert-file={folder}/api.crt",
        f"--tls-private-key-file={folder}/api.key",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer=https://{api}",
        f"--service-account-key-file={folder}/api.crt",
        f"--service-account-signing-key-file={folder}/api.key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=folder / "api.crt"))
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open
    with Daemon(etcd), Daemon(api_server) as daemon, pytest.MonkeyPatch.context() as patch:
        # Keeps the clients' caches out of the user's home, and the user's cluster out of reach.
        patch.setenv("HOME", str(folder))
        patch.setenv("HELM_KUBEAPISERVER", f"https://{api}")
        patch.setenv("HELM_KUBECONTEXT", "test")
        daemon.until(lambda: fetch(f"https://{api}/readyz").read() == b"ok")
        cluster = Cluster(folder, f"https://{api}", token)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.create(custom_resource(kind))
        cluster.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
        runtime = {"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}
        cluster.create({"apiVersion": "node.k8s.io/v1", **runtime})
        yield cluster


@pytest.mark.parametrize("name", VALUES)
def test_installs_and_its_pod_is_admitted(cluster, name):
    cluster.add_namespace(name)
    cluster.install(name, VALUES[name])
    objects, rendered = cluster.objects(name), render(VALUES[name])
    assert objects.keys() == rendered.keys()
    # Strictly, so that a misspelt field is an error and not dropped.
    for item in rendered.values():
        item["metadata"] |= {"name": "strict", "namespace": name}
    items = {"apiVersion": "v1", "kind": "List", "items": list(rendered.values())}
    cluster.create(items, "--dry-run=server", "--validate=strict")

    assert objects["Service"]["spec"]["clusterIP"] == "None"
    pod = {"apiVersion": "v1", "kind": "Pod", **objects["Deployment"]["spec"]["template"]}
    pod["metadata"] |= {"name": "one", "namespace": name}
    assert objects["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    admitted = json.loads(cluster.create(pod, "--output=json"))
    assert admitted["status"]["qosClass"] == "Guaranteed"
    assert admitted["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]

    pod["metadata"]["name"] = "two"
    del pod["spec"]["securityContext"]
    assert "violates PodSecurity" in cluster.create(pod, succeeds=False)


def test_upgrades_from_each_to_the_next(cluster):
    cluster.add_namespace("upgrades")
    for values in [*VALUES.values(), {}]:
        cluster.install("upgrades", values)
        assert cluster.objects("upgrades").keys() == render(values).keys()
