"""The `[labelling]` section, and `thalweg replay` with a budget for labels."""

import json

import pytest

from tests.support.feed import threshold_rows
from tests.support.processes import thalweg, thalweg_json
from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config.settings import output_uses

TREE = ("--model", "plastic-a")


@pytest.fixture
def table(tmp_path):
    rows = enumerate(threshold_rows(1200))
    lines = (f"{row['a']},{row['b']},s{n % 2},{1_700_000_000 + 60 * n},{label}\n" for n, (row, label) in rows)
    (tmp_path / "table.csv").write_text("a,b,site,time,class\n" + "".join(lines))
    return tmp_path / "table.csv", "--time", "time"


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "thalweg.toml").write_text(f"[pipelines.p]\n{text}")
        return tmp_path / "thalweg.toml"

    return write


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labelling = {}", "give a rate"),
        ("labelling.rate = 5", "rate of labels is 5: give a share"),
        ("labelling.rate = nan", "rate of labels is nan"),
        ("labelling.budget = 10", "budget and cost go together"),
        ("labelling = { budget = 10, cost = 0 }", "cost is 0"),
        ("labelling = { budget = -1, cost = 1 }", "budget is -1"),
        ("labelling = { budget = '', cost = 1 }", "budget is ''"),
        ("labelling = { budget = 1, cost = 2 }", "buys no label"),
        ("key_field = 'k'\nshards = 4\nlabelling = { budget = 6, cost = 2 }", "each of the 4 shards has 1.5"),
        ("labelling = { rate = 0.1, renew_interval = '1d' }", "renew_interval renews a budget"),
        ("labelling = { rate = 0.1, policy = 'radnom' }", "did you mean 'random'"),
        ("model = 'none'\nlabelling.rate = 0.1", "labelling does not go with"),
        ("rate = 0.1", r"put it under \[pipelines.p.labelling\]"),
    ],
)
def test_a_wrong_section_is_refused_by_name(config, text, message):
    with pytest.raises(ConfigError, match=message):
        load_config(config(text))


def test_only_a_pipeline_that_asks_has_the_topic(config):
    asking, plain = (load_config(config(text)).pipelines["p"] for text in ("labelling.rate = 0.1", ""))
    assert set(output_uses(asking)) - set(output_uses(plain)) == {"label_requests"}


def test_the_model_gets_only_what_it_asks_for_and_is_scored_on_everything(table, tmp_path):
    flags = "--label-budget", 0.1, "--out", tmp_path / "out", "--segment", "site"
    result = thalweg_json("replay", *table, *TREE, *flags)
    requests = lines(tmp_path / "out/label-requests.jsonl")
    predictions = lines(tmp_path / "out/predictions.jsonl")
    assert 95 < len(requests) == result["labels_bought"] == result["serving"][0]["labels_learned"] <= 120
    assert list(requests[0]) == ["event_id", "id", "key", "propensity"]
    assert predictions[-1]["labels_learned"] == sum(request["id"] != "1199" for request in requests)
    assert result["labelled"] == len(predictions) == 1200
    assert result["accuracy"] == sum(event["label"] == event["true_label"] for event in predictions) / 1200
    assert sum(part["count"] for part in result["segments"]["site"].values()) == result["scored"]


@pytest.mark.parametrize(
    "flags",
    [
        (*TREE, "--label-delay", 7),
        (*TREE, "--label-delay", "10m", "--key", "site"),
        ("--task", "regression", "--target", "a", "--label-delay", 50),
        ("--model", "ufodt", "--label-delay", 20),
    ],
    ids=["tree", "timed keys", "regression", "ufodt"],
)
def test_a_budget_for_all_labels_changes_nothing(table, flags):
    plain, buying = (thalweg_json("replay", *table, *flags, *more) for more in ((), ("--label-budget", 1)))
    assert buying["labels_bought"] == 1200
    assert {name: buying[name] for name in plain} == plain | {"rows_per_second": buying["rows_per_second"]}


def test_the_report_compares_chosen_labels_with_random_ones(table, tmp_path):
    flags = *table, *TREE, "--label-budget", 0.1, "--label-delay", 20
    chosen = thalweg_json("replay", *flags, "--report", tmp_path / "report.html")
    random = thalweg_json("replay", *flags, "--label-policy", "random")
    assert chosen["labelling"]["with_random_labels"]["accuracy"] == random["accuracy"] != chosen["accuracy"]
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("chosen labels", "random labels", f"{random['accuracy']:.1%}"))


def test_error_costs_may_name_a_class_whose_labels_were_never_bought(table, tmp_path):
    with table[0].open("a") as file:
        file.write("0.1,0.1,s0,1800000000,odd\n")
    classes = "true", "false", "odd"
    costs = (f"{truth},{decision},1\n" for truth in classes for decision in classes if truth != decision)
    (tmp_path / "costs.csv").write_text("truth,decision,cost\n" + "".join(costs))
    flags = "--label-budget", 0.01, "--label-delay", 50, "--error-costs", tmp_path / "costs.csv"
    result = thalweg_json("replay", *table, *TREE, *flags)
    answered = 1201 - result["unanswered"]
    assert result["mean_error_cost"] == pytest.approx(1 - result["accuracy"] * 1201 / answered)


def test_a_configured_budget_is_kept_and_needs_time_to_renew(table, config):
    given = "-c", config("model = 'plastic-a'\nlabelling = { budget = 20, cost = 2, renew_interval = '10h' }")
    printed = thalweg("replay", *table, *given, "--label-delay", "30m").stdout
    bought = int(printed.partition("Labels bought: ")[2].split()[0])
    assert 15 <= bought <= 30  # Twenty hours touch three periods.
    assert f"for {2 * bought}," in printed
    assert "none passes here" in thalweg("replay", *table, *given).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--label-budget", 5), "rate of labels is 5"), (("--label-policy", "random"), "needs --label-budget")],
)
def test_wrong_flags_are_refused(table, flags, message):
    refused = thalweg("replay", *table, *flags)
    assert (refused.returncode, message in refused.stderr) == (2, True)
