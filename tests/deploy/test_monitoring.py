"""The dashboards, the alerts and docs/metrics.md, against what a server really exports."""

import json
import math
import re
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml

from tests.support.harness import ENDLESS, FROM_BASE, Service, eventually, sets, write_spec
from tests.support.kubernetes import daemon, free_ports
from tests.support.task_rows import write_job
from tests.support.users import TOKENS, write_tokens
from tools.server import ROOT

CONFIG = ROOT / "deploy" / "prometheus"
DASHBOARDS = sorted((ROOT / "deploy" / "grafana" / "dashboards").glob("*.json"))
MANUAL = (ROOT / "docs" / "metrics.md").read_text()
RULES = yaml.safe_load((CONFIG / "alerts.yml").read_text())["groups"][0]["rules"]
GPU_ONLY = {
    "rankfold_job_graph_captures",
    "rankfold_job_graph_replays",
    "rankfold_job_memory_reserved_bytes",
}


def metrics_in(text):
    names = re.findall(r"\brankfold_\w+", text)
    return {re.sub(r"_(bucket|sum|count)$", "", name) for name in names}


def registered():
    """Read from the source, because a metric has no series until it has a value."""
    files = [*(ROOT / "server" / "telemetry").glob("*.cc"), ROOT / "common" / "eval_metrics.h"]
    code = "".join(file.read_text() for file in files)
    names = re.findall(r'(?:\.Name\("rankfold_|\bout\.Set\(\s*"|\.gauge = ")(\w+)"', code)
    return {f"rankfold_{name}" for name in names}


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=60) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        pytest.fail(f"{urllib.parse.unquote_plus(url)}: {error.read().decode()}")


class Prometheus:
    def __init__(self, address):
        self.address = address
        self.start = time.time()

    def get(self, path, parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(fetch(f"http://{self.address}/api/v1/{path}?{query}"))["data"]

    def series(self, selector):
        return self.get("series", {"match[]": selector})

    def query(self, expression, instant=False):
        """The labels of each series that Grafana could draw."""
        if instant:
            found = self.get("query", {"query": expression})["result"]
        else:
            span = {"start": self.start, "end": time.time(), "step": 0.25}
            found = self.get("query_range", {"query": expression, **span})["result"]
        return [
            series["metric"]
            for series in found
            if any(math.isfinite(float(v)) for _, v in series.get("values") or [series["value"]])
        ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    flags = ["--gpu-slots=0", f"--tokens={write_tokens(folder / 'tokens')}"]
    flags += ["--max-owner-disk=1GB", "--max-owner-jobs=2", "--max-run-time=1h"]
    with pytest.MonkeyPatch.context() as patch, Service(folder, *flags) as service:
        patch.setenv("RANKFOLD_TOKEN", TOKENS["one"])
        yield service


@pytest.fixture(scope="module")
def idle_prometheus(server, deploy_programs, tmp_path_factory):
    """Has the shipped configuration, with this server as its target and shorter intervals."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((CONFIG / "prometheus.yml").read_text())
    config["global"]["evaluation_interval"] = "1s"
    config["rule_files"] = [str(CONFIG / name) for name in config["rule_files"]]
    (scrape,) = config["scrape_configs"]
    scrape["scrape_interval"] = "500ms"
    scrape["static_configs"] = [{"targets": [urllib.parse.urlsplit(server.metrics_url).netloc]}]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with daemon(deploy_programs / "prometheus", folder, f"--web.listen-address={address}") as log:
        eventually(lambda: "ready to receive web requests" in log())
        prometheus = Prometheus(address)
        eventually(lambda: prometheus.query('up{job="rankfold"} == 1', instant=True))
        yield prometheus


@pytest.fixture(scope="module")
def prometheus(idle_prometheus, server, spec, base, tmp_path_factory):
    """Has seen every kind of job that a CPU runs. One is still training, and another waits."""
    folder = tmp_path_factory.mktemp("clicks")
    rows = (f"{row % 7},shop-{row % 5},{row % 3 % 2}\n" for row in range(400))
    (folder / "clicks.csv").write_text("price,shop,clicked\n" + "".join(rows))
    clicks = write_spec(folder, task="click_prediction", data={"train": "clicks.csv"})
    prices = folder / "prices.csv"
    prices.write_text("text,score\n" + "".join(f"item {row},{row % 7}\n" for row in range(100)))
    language = ("task=causal_lm", "method=galore")
    folds = ("method=low_rank_lr", "method.low_rank_lr.redraw_every_steps=2", *FROM_BASE)
    for name, job, settings in [
        ("clicks", clicks, ()),
        ("regression", spec, ("task=text_regression", f"data.train={prices}")),
        ("language", spec, language),
        ("tags", write_job(tmp_path_factory.mktemp("tags"), "token_classification"), ()),
        ("sets", write_job(tmp_path_factory.mktemp("sets"), "multi_label_classification"), ()),
        ("forward-only", spec, folds),
        ("bf16", spec, ("precision=collage_plus", "resources.replicas=2")),
    ]:
        server.run("submit", job, "--id", name, *sets("training.max_steps=6", *settings))
        server.run("wait", name)
    server.run("get", "no-such-job", status=2)
    server.run(
        "submit", spec, "--id=running", *ENDLESS, *sets("training.checkpoint_every_steps=50")
    )
    server.run("submit", spec, "--id=waiting")
    eventually(lambda: "checkpoint" in server.json("get", "running"))
    # A rate needs two scrapes of the last series to appear.
    saved = 'rankfold_job_last_checkpoint_timestamp_seconds{job_id="running"}'
    eventually(lambda: idle_prometheus.query(f"count_over_time({saved}[1m]) > 1"))
    return idle_prometheus


def with_variables(text, variables):
    return re.sub(r"\$(\w+)", lambda name: variables[name[1]], text)


def choose_variables(dashboard, prometheus):
    """Fills each menu as Grafana does, and picks all that it offers."""
    variables = {"__rate_interval": "5m"}
    for menu in dashboard["templating"]["list"]:
        if menu["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", menu["query"]).groups()
            offered = {s[label] for s in prometheus.series(with_variables(selector, variables))}
            assert len(offered) > 1 if menu.get("multi") else len(offered) == 1, menu
            variables[menu["name"]] = "|".join(offered)
    return variables


@pytest.mark.parametrize("file", DASHBOARDS, ids=lambda file: file.stem)
def test_every_query_of_a_dashboard_returns_data(prometheus, file):
    dashboard = json.loads(file.read_text())
    variables = choose_variables(dashboard, prometheus)
    faults, section = [], None
    for panel in dashboard["panels"]:
        if panel["type"] == "row":
            section = panel["title"]
            continue
        assert panel["targets"]
        for target in panel["targets"]:
            named = metrics_in(target["expr"])
            assert named and named <= registered(), target
            expression = with_variables(target["expr"], variables)
            found = prometheus.query(expression, target.get("instant"))
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            if named & GPU_ONLY:
                assert section == "GPU"
            elif not found or not all(legend <= labels.keys() for labels in found):
                faults.append((panel["title"], expression, found))
    assert not faults


def test_the_alerts_evaluate_and_name_real_series(prometheus):
    (group,) = prometheus.get("rules", {})["groups"]
    assert {r["name"]: r["health"] for r in group["rules"]} == {r["alert"]: "ok" for r in RULES}
    assert not prometheus.query('ALERTS{alertstate="firing"}')
    for rule in RULES:
        for selector in re.findall(r"\b(?:rankfold_\w+|up\b)(?:{.*?})?", rule["expr"]):
            # The server has had no fault, so it has no series with such a code.
            assert prometheus.series(selector.replace("internal", "not_found")), selector


@pytest.mark.usefixtures("prometheus")
def test_promtool_accepts_the_metrics(server, promtool):
    page = fetch(server.metrics_url)
    assert "rankfold_job_loss{" in page
    promtool("check", "metrics", input=page)


def test_promtool_accepts_the_configuration(promtool):
    promtool("check", "config", CONFIG / "prometheus.yml")


def test_every_alert_fires_in_its_unit_test(promtool):
    promtool("test", "rules", CONFIG / "alerts_test.yml")
    cases = yaml.safe_load((CONFIG / "alerts_test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {c["alertname"] for c in checks if c["exp_alerts"]} == {r["alert"] for r in RULES}


def test_the_manual_lists_every_metric_with_its_labels(prometheus):
    rows = {
        name: row
        for row in re.findall(r"^\| `rankfold_.*", MANUAL, re.MULTILINE)
        for name in metrics_in(row.split("|")[1])
    }
    assert rows.keys() == registered()
    exported = set()
    for labels in prometheus.series('{__name__=~"rankfold_.+"}'):
        (name,) = metrics_in(labels.pop("__name__"))
        exported.add(name)
        own = labels.keys() - {"job", "instance", "le", "job_id"}
        assert own <= set(re.findall(r"`(\w+)`", rows[name])), name
        assert ("job_id" in labels) == name.startswith("rankfold_job_"), name
    assert exported == registered() - GPU_ONLY


def test_the_manual_lists_every_alert_and_dashboard():
    alerts = dict(re.findall(r"^\| `(Rankfold\w+)` \| (\w+) ", MANUAL, re.MULTILINE))
    assert alerts == {rule["alert"]: rule["labels"]["severity"] for rule in RULES}
    assert re.findall(r"^\| `(\w+\.json)`", MANUAL, re.MULTILINE) == [f.name for f in DASHBOARDS]
