"""The shipped dashboards and alerts, against a real Prometheus that scrapes workers of every kind."""

import json
import math
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from tests.support.apache_kafka import free_port
from tests.support.data import ROOT
from tests.support.feed import threshold_rows
from tests.support.forked import Command
from tests.support.processes import wait_until

PROMETHEUS = ROOT / "deploy" / "prometheus"
DASHBOARDS = [json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")]
PIPELINES = """
[pipelines.NAME.training]
embedding = "fourier"
dimension = 8
on_drift = false

[pipelines.NAME.challengers.small]
params = { max_depth = 2 }

[pipelines.NAME-watch]
model = "none"

[pipelines.NAME-value]
task = "regression"
model = "cell-means"
segments = ["site"]
challengers.jumpy.params = { step = 0.9 }
labelling = { budget = 10, cost = 1 }
topics = { features = "NAME.quantities" }

[pipelines.NAME-buy]
model = "ufodt"
costs = { a = 2 }
topics = { features = "NAME.cases", queries = "NAME.queries", answers = "NAME.answers" }

[pipelines.NAME-spend]
model = "omega-star-ucb"
budget = 1000
arms = { banner = { max_cost = 1 }, video = { max_cost = 2 } }
topics = { requests = "NAME.requests", outcomes = "NAME.outcomes" }
"""

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


def promtool(*arguments, text=None):
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def get(port, path):
    with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


def api(port, path, **parameters):
    with suppress(URLError):  # while it starts
        return json.loads(get(port, f"/api/v1/{path}?{urlencode(parameters)}"))["data"]


def dashboard_queries():
    for dashboard in DASHBOARDS:
        targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
        for target in targets + dashboard["annotations"]["list"]:
            yield target["expr"].replace("$__rate_interval", "5m").replace("$pipeline", ".*")
        for variable in dashboard["templating"]["list"]:
            yield "count by ({1}) ({0})".format(*re.findall(r"\w+", variable["query"])[1:])


@contextmanager
def prometheus(folder, ports):
    """Run the shipped configuration, with loopback addresses in place of Compose's names."""
    settings = (PROMETHEUS / "prometheus.yml").read_text().replace("15s", "1s").replace("dns_sd_", "static_")
    settings = re.sub(
        r"names: \[(\w+)\][^}]*", lambda found: f"targets: ['127.0.0.1:{ports[found[1]]}']", settings
    )
    (folder / "prometheus.yml").write_text(settings)
    shutil.copy(PROMETHEUS / "alerts.yml", folder)
    port = free_port()
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=folder) as process:
        try:
            wait_until(lambda: api(port, "targets"), "Prometheus", 30)
            yield port
        finally:
            process.kill()


def send_a_little_of_everything(deployment, number):
    name = f"secret-id-{number}"
    row, label = threshold_rows(1, seed=number)[0]
    deployment.send("features", {"id": name, "features": row, "label": label}, b"{bad")
    deployment.send("quantities", {"id": name, "features": row | {"site": "north"}, "label": row["a"]})
    deployment.send("cases", {"id": name, "features": {}})
    deployment.send("answers", {"id": name, "feature": "a", "value": row["a"]})
    deployment.send("requests", {"id": name})
    deployment.send("outcomes", {"id": name, "reward": 1, "cost": 0.5})


def test_the_configuration_and_the_alerts_pass_promtool():
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("test", "rules", cases)
    rules = (PROMETHEUS / "alerts.yml").read_text()
    alerts = re.findall(r"alert: (\w+)", rules)
    assert all(f'{{alertname="{alert}"}}\', value: 1' in cases.read_text() for alert in alerts)
    assert rules.count(" action: ") == len(alerts) > 0


def test_every_query_finds_data(deployment, tmp_path):
    deployment.configure(snapshot_interval="500ms", segments=["site"])
    with deployment.config_file.open("a") as file:
        file.write(PIPELINES.replace("NAME", deployment.name))
    ports, config = {"worker": free_port(), "trainer": free_port()}, ("-c", deployment.config_file)
    with ExitStack() as stack:
        services = [
            stack.enter_context(Command(name, *config, "--metrics-port", port))
            for name, port in ports.items()
        ]
        server = stack.enter_context(prometheus(tmp_path, ports))
        for service in services:
            service.while_running(lambda it=service: "ready" in it.stderr, "the start")
        changing = (
            {
                "id": n,
                "features": row | {"b": row["b"] + 5 * (n > 1000), "site": "north"},
                "label": label != (n > 1500),
            }
            for n, (row, label) in enumerate(threshold_rows(2500))
        )
        deployment.send("features", *changing)
        wait_until(lambda: deployment.count("examples") == 2500, "the examples")
        Command("job", "start", *config, "--pipeline", deployment.name).wait()

        def has_data(query):
            found = api(server, "query", query=query)
            return found and any(not math.isnan(float(series["value"][1])) for series in found["result"])

        empty, deadline = set(dashboard_queries()), time.monotonic() + 90
        assert len(empty) > 50
        while empty and time.monotonic() < deadline:
            send_a_little_of_everything(deployment, deployment.count("requests"))
            time.sleep(1)
            empty = {query for query in empty if not has_data(query)}
        assert empty == set()

        rules = [rule for group in api(server, "rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}
        queries = [*dashboard_queries(), *(rule["query"] for rule in rules)]
        selectors = {
            found for query in queries for found in re.findall(r"(?:thalweg|process)_\w+(?:{.*?})?", query)
        }
        assert [selector for selector in selectors if not has_data(selector)] == []
        assert api(server, "query", query="sum(thalweg_labels_scored_total) >= 2500")["result"]
        for port in ports.values():
            exposed = get(port, "/metrics")
            promtool("check", "metrics", text=exposed)
            assert "secret-id" not in exposed
        for service in services:
            assert all(
                json.loads(line).keys() >= {"time", "level", "message"}
                for line in service.stderr.splitlines()
            )
