"""A budget pipeline as its users meet it: the example's server, the commands and the demo."""

import json
import math
import re
import subprocess
import sys
import tomllib
from collections import Counter
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from tests.support.data import ROOT
from tests.support.processes import thalweg_json, wait_until
from thalweg.cli.commands import budget as budget_commands
from thalweg.schemas import load_config
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.remote import budget

INPUTS = ("requests", "outcomes", "control")


def shown(deployment, key=None):
    return budget.describe(load_config(deployment.config_file), deployment.name, key)


def run_command(deployment, line):
    arguments = [*line.split(), "-c", str(deployment.config_file)]
    return CliRunner().invoke(budget_commands.app, arguments, catch_exceptions=False).stdout


def test_the_example_server_spends_its_budget_and_no_more(deployment):
    example = tomllib.loads((ROOT / "examples/ads.toml").read_text())["pipelines"]["ads"]
    deployment.configure(**example | {"budget": 20, "snapshot_interval": "200ms"})
    deployment.start_worker()
    flags = ["--brokers", deployment.brokers, "--pipeline", deployment.name, "--visitors", "400"]
    run = subprocess.run(
        [sys.executable, ROOT / "examples/ad_server.py", *flags], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    visits = json.loads(run.stdout)
    deployment.wait_until_done(INPUTS[:2])
    ledger = wait_until(
        lambda: (found := shown(deployment))["pending"] == 0 and found, "deadlines", pause=0.5
    )

    paid = sum(Decimal(outcome.get("cost", 0)) for outcome in deployment.events("outcomes"))
    assert Decimal("19.9") < paid == Decimal(ledger["spent"]) <= 20
    assert {name: arm["pulls"] for name, arm in ledger["arms"].items()} == visits["shown"]
    assert ledger["reward"] + ledger["counters"]["dead_letters"].get("late_outcome", 0) >= visits["clicks"]
    assert 0 < ledger["reward"] <= visits["clicks"]
    watches = {
        event["id"] for event in deployment.events("requests") if event["context"]["device"] == "watch"
    }
    granted = [event for event in deployment.events("decisions") if event["arm"]]
    assert {event["arm"] for event in granted if event["id"] in watches} == {"text"}
    assert 0 < min(event["propensity"] for event in granted) < 0.1


def test_a_flood_of_requests_then_bad_outcomes_and_commands(deployment):
    arms = {"a": {"max_cost": 1}, "b": {"max_cost": 1}}
    deployment.configure(
        model="omega-ucb", budget=100, arms=arms, key_field="site", shards=3, snapshot_interval="200ms"
    )
    worker = deployment.start_worker()
    deployment.send("requests", *({"id": n} for n in range(1000)), key="y")
    deployment.wait_until_done(INPUTS[:1])
    assert Counter(event["arm"] for event in deployment.events("decisions")) == {"a": 50, "b": 50, None: 900}

    outcomes = [(0, 1, 1), (0, 1, 1), (1, math.nan, math.nan), (2, 1, 0), ("unknown", 1, 1), (3, 0, "2.5")]
    deployment.send("outcomes", *({"id": n, "site": "y", "reward": r, "cost": c} for n, r, c in outcomes))
    deployment.run("budget", "top-up", "7.25", "--key", "y", "--id", "once")
    assert "add-arm c applied" in run_command(deployment, "add-arm c --max-cost 0.5 --max-reward 3")
    for command in ("pause-arm b", "pause-arm c", "resume-arm c"):
        assert f"{command} applied" in run_command(deployment, command)
    with pytest.raises(UsageError, match="there is no arm 'd'; there are: a, b, c"):
        run_command(deployment, "retire-arm d --key y")

    deployment.wait_until_done(INPUTS)
    (alert,) = deployment.events("alerts")
    assert (alert["id"], alert["key"], alert["cost"], alert["over_budget"]) == ("3", "y", "2.5", "0.5")
    assert "max_cost reserved only 1" in worker.log
    reasons = sorted(letter["reason"] for letter in deployment.events("dead-letters"))
    assert reasons == ["invalid_command", "invalid_outcome", "unknown_id"]
    money = {"budget": "107.25", "spent": "3.5", "reserved": "97", "left": "6.75"}
    assert shown(deployment)["keys"] == {"y": money}
    text = run_command(deployment, "show --key y")
    assert "Budget 107.25: spent 3.5, reserved 97, left 6.75" in text
    # Two of its pulls have had a reward, and the others have been silent for as long.
    assert re.search(r"Arm a: 50 pulls, mean reward 0\.[01]\d*, mean cost 0\.5 of at most 1", text)
    assert [line[:5] for line in text.splitlines() if line.endswith("(paused)")] == ["Arm b"]
    assert "retire-arm d for y (refused: there is no arm" in text


@pytest.mark.parametrize(
    ("pipeline", "fields", "message"),
    [
        ("tree", {"amount": "1"}, "no budget"),
        ("one", {"amount": "1", "key": "y"}, "leave out --key"),
        ("many", {"amount": "1"}, "give --key"),
        ("many", {"amount": "1", "key": "\udcff"}, "UTF-8"),
        ("one", {"amount": "1,5"}, "decimal string"),
        (
            "one",
            {"command": "add-arm", "arm": "b", "max_cost": "1", "max_reward": math.nan},
            "max_reward is nan",
        ),
    ],
)
def test_a_wrong_command_is_refused_before_it_is_sent(tmp_path, pipeline, fields, message):
    bandit = 'model = "omega-ucb"\nbudget = 1\narms.a.max_cost = 1\n'
    text = f'[pipelines.tree]\n[pipelines.one]\n{bandit}[pipelines.many]\nkey_field = "site"\n{bandit}'
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        budget.steer(
            load_config(tmp_path / "c.toml"), pipeline, {"command": "top-up", "key": None} | fields, 0
        )


def test_the_demo_earns_nearly_the_most_and_stays_within_its_budget():
    result = thalweg_json("demo", "--show", "budget")
    assert (result["budget"], result["most_over_budget"]) == ("1500", "0")
    assert Decimal(result["spent"]) > Decimal("1499.9")
    assert result["reward"] > 0.75 * result["reward_of_best"] > 1.5 * result["reward_in_turn"]
