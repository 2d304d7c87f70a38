"""Every query that deploy/ holds, run by a real Prometheus that scrapes a busy server."""

import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
import yaml
from charts import CHART, VALUES, render
from programs import DEPLOY, Daemon, find, free_address, run
from servers import BIN

import matlane
from matlane._saved import offline

TOKEN = "t" * 16
# Its name must reach Prometheus as it is.
PROGRAM = 'a "b"} \\n\né'
RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
RULE_TESTS = Path(__file__).with_name("alerts_test.yaml")
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
# A CPU server has none of these, so their queries are only parsed.
GPU_METRICS = "matlane_route_"

fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path, **parameters):
        with fetch(
            f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        ) as r:
            return json.load(r)["data"]

    def query(self, expression):
        """Labels and value of each series that is a number."""
        found = self.get("query", query=expression)["result"]
        series = [(each["metric"], float(each["value"][1])) for each in found]
        return [(labels, value) for labels, value in series if np.isfinite(value)]


def call(ml):
    x = ml.put(np.ones((8, 8), np.float32))
    assert ml.gemm(x, x)[0, 0] == 8
    with pytest.raises(matlane.InvalidArgument):
        ml.gemm(x, np.ones((3, 3), np.float32))
    with pytest.raises(matlane.ResourceExhausted):
        ml.gemm(np.ones((10_000, 1), np.float32), np.ones((1, 10_000), np.float32))
    saved = ml.preloaded_program(PROGRAM)
    assert saved.run(x=np.ones(1, np.float32))["y"] == 1
    with pytest.raises(matlane.InvalidArgument):
        saved.run(x=np.ones(2, np.float32))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A client, and the address of the metrics."""
    tokens = tmp_path_factory.mktemp("server") / "tokens.json"
    tokens.write_text(json.dumps({"teams": [{"name": "search", "tokens": [TOKEN]}]}))
    metrics, folder = free_address(), tmp_path_factory.mktemp("preload")
    p, spec = offline.program(), matlane.TensorSpec("float32", (1,))
    outputs = {"y": p.relu(p.input("x"))}
    p.save(folder / f"{PROGRAM}.safetensors", inputs={"x": spec}, outputs=outputs)
    flags = ["--listen=127.0.0.1:0", f"--metrics-listen={metrics}", f"--token-file={tokens}"]
    flags.append(f"--preload={folder}")
    with Daemon([BIN / "matlane-server", *flags, "--device=cpu", "--memory-limit=64MiB"]) as daemon:
        address = daemon.until(lambda: re.search(r"listening on (\S+)\n", daemon.log()))[1]
        with matlane.connect(address, token=TOKEN, retry_for=0) as ml:
            call(ml)
            yield ml, metrics


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Runs Compose's configuration, but faster, and with the labels that a pod would have."""
    ml, metrics = server
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "1s"}
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [metrics], "labels": {"namespace": "lab", "pod": "one"}}]
    (folder / "config.yaml").write_text(yaml.dump(config))
    (folder / "alerts.yaml").symlink_to(CHART / "files/alerts.yaml")
    api = Prometheus(free_address())
    flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    with Daemon([find("prometheus"), *flags, f"--web.listen-address={api.address}"]) as daemon:

        def has_rates():
            call(ml)
            return api.query("count_over_time((up == 1)[1m:1s]) > 2")

        daemon.until(has_rates)
        yield api


def test_promtool_accepts_the_metrics(server):
    with fetch(f"http://{server[1]}/metrics") as reply:
        # Prometheus 3 refuses a scrape without it.
        assert reply.headers.get_content_type() == "text/plain"
        text = reply.read().decode()
    assert 'team="search"' in text
    run("promtool", "check", "metrics", stdin=text)


def test_alerts_fire_when_they_should():
    run("promtool", "check", "rules", CHART / "files/alerts.yaml")
    run("promtool", "test", "rules", RULE_TESTS)
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    for fires in (True, False):
        covered = {c["alertname"] for c in checks if bool(c.get("exp_alerts")) == fires}
        assert covered == {rule["alert"] for rule in RULES}


def test_prometheus_evaluates_the_alerts(prometheus):
    [group] = prometheus.get("rules")["groups"]
    assert [(rule["name"], rule["health"]) for rule in group["rules"]] == [
        (rule["alert"], "ok") for rule in RULES
    ]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_alert_measures_something(prometheus, rule):
    measure = re.sub(r"^absent\((.*)\)$", r"\1", rule["expr"])
    measure = re.sub(r" (>|==) [\d.]+$", "", measure)
    # No call can make the server fail, so a status that calls did have stands in.
    for statuses in re.findall(r'status=~"(.*?)"', measure):
        assert set(statuses.split("|")) <= {code.name for code in grpc.StatusCode}
        measure = measure.replace(statuses, "INVALID_ARGUMENT")
    series = prometheus.query(measure)
    assert bool(series) != (GPU_METRICS in measure)
    named = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
    assert all(named <= labels.keys() for labels, _ in series)


def with_variables(query):
    for name, value in {"$job": "matlane", "$instance": ".*", "$__rate_interval": "1m"}.items():
        query = query.replace(name, value)
    return query


@pytest.mark.parametrize("target", TARGETS)
def test_dashboard_query_has_data(prometheus, target):
    series = prometheus.query(with_variables(target["expr"]))
    assert bool(series) != (GPU_METRICS in target["expr"]), target["expr"]
    named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
    assert all(named <= labels.keys() for labels, _ in series)


def test_a_programs_name_stays_text(prometheus):
    assert prometheus.get("label/program/values") == [PROGRAM]


def test_dashboard_variables_have_values(prometheus, server):
    values = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": with_variables(selector)}
        values[variable["name"]] = prometheus.get(f"label/{label}/values", **match)
    assert values == {"job": ["matlane"], "instance": [server[1]]}


def test_dashboard_shows_every_metric(prometheus):
    names = {name for name in prometheus.get("metadata") if name.startswith("matlane_")}
    queries = " ".join(target["expr"] for target in TARGETS)
    shown = re.findall(r"(matlane_\w+?)(?:_bucket|_sum|_count)?{", queries)
    assert names == {name for name in shown if not name.startswith(GPU_METRICS)}


def test_adapter_gives_the_autoscaler_its_metric(prometheus):
    values = yaml.safe_load((DEPLOY / "prometheus/adapter-values.yaml").read_text())
    [rule] = values["rules"]["custom"]
    assert prometheus.query(rule["seriesQuery"])

    def mean_queue_seconds(matchers):
        query = rule["metricsQuery"].replace("<<.GroupBy>>", "pod")
        [(labels, value)] = prometheus.query(query.replace("<<.LabelMatchers>>", matchers))
        assert labels == {"pod": "one"}
        return value

    assert mean_queue_seconds('namespace="lab",pod=~"one|two"') > 0
    # An operator that nobody called stands for an idle pod, which must not give 0 / 0.
    assert mean_queue_seconds('operator="SparseSoftmax"') == 0
    [metric] = render(VALUES["monitored"])["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]
