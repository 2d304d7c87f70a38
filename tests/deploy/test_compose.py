"""The Compose file, as Compose itself reads it. No container is started."""

import json
import re
from pathlib import Path

import pytest
import yaml
from programs import DEPLOY, run


@pytest.fixture(scope="module")
def services():
    text = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(text)["services"]


def mounted(service):
    """The repository's files, by their path in the container."""
    binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
    return {Path(bind["target"]): Path(bind["source"]).read_text() for bind in binds}


def ports(service):
    return [port["target"] for port in service["ports"]]


def test_ports_are_on_loopback(services):
    assert {p["host_ip"] for each in services.values() for p in each["ports"]} == {"127.0.0.1"}


def test_prometheus_finds_the_server_and_the_rules(services):
    files = mounted(services["prometheus"])
    config = yaml.safe_load(files[Path("/etc/prometheus/prometheus.yml")])
    assert all(Path("/etc/prometheus", name) in files for name in config["rule_files"])
    [target] = config["scrape_configs"][0]["static_configs"][0]["targets"]
    host, port = target.split(":")
    build = services[host]["build"]
    dockerfile = Path(build["context"], build["dockerfile"]).read_text()
    assert re.search(f"^FROM .* AS {build['target']}$", dockerfile, re.MULTILINE)
    assert f"MATLANE_METRICS_LISTEN=0.0.0.0:{port} " in dockerfile


def test_grafana_finds_prometheus_and_the_dashboard(services):
    files = mounted(services["grafana"])
    provisioned = {path.parent.name: text for path, text in files.items() if path.suffix == ".yaml"}
    [source] = yaml.safe_load(provisioned["datasources"])["datasources"]
    host, port = source["url"].removeprefix("http://").split(":")
    assert ports(services[host]) == [int(port)] == [9090]
    [provider] = yaml.safe_load(provisioned["dashboards"])["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == Path(provider["options"]["path"])
    assert json.loads(files[home])["uid"] == "matlane"
