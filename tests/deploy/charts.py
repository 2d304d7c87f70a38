"""Values that between them use every part of the chart."""

import json

import yaml
from programs import DEPLOY, run

CHART = DEPLOY / "chart"

VALUES = {
    "plain": {},
    "secure": {
        "tls": {"secretName": "server", "clientCaSecretName": "clients"},
        "tokens": {"secretName": "teams"},
        "preload": {
            "volume": {"persistentVolumeClaim": {"claimName": "models", "readOnly": True}},
            "folder": "v2",
        },
        "shutdown": {"graceSeconds": 3, "drainSeconds": 7},
        "extraArgs": ["--max-batch=77"],
    },
    "gpu": {
        "gpu": {"enabled": True},
        "image": {"repository": "registry.example/matlane", "pullSecrets": ["registry"]},
        "runtimeClassName": "nvidia",
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "podAnnotations": {"note": "a: b"},
        "disruptionBudget": {"maxUnavailable": "25%"},
    },
    "monitored": {
        "autoscaling": {"enabled": True, "queueMilliseconds": 1_000_000},
        "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
        "prometheusRule": {"enabled": True, "labels": {"release": "monitoring"}},
    },
    "single": {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "disruptionBudget": {"enabled": False},
        "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
        "shutdown": {"graceSeconds": 0, "drainSeconds": 3600},
    },
}


def helm(*arguments, values, **options):
    return run("helm", *arguments, "--values", "-", stdin=json.dumps(values), **options)


def render(values):
    """The objects of the release `blue` in the namespace `lab`, by kind."""
    text = helm("template", "blue", CHART, "--namespace", "lab", values=values)
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]
