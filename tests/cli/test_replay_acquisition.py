"""`thalweg replay --model ufodt`, and its price list."""

import json
from decimal import Decimal

import pytest
import typer
from typer.testing import CliRunner

from tests.models.acquisition import streams
from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from thalweg.cli.commands.replay import replay
from thalweg.schemas.acquisition import read_price
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.costs import read_costs
from thalweg.workers.lists.error_costs import read_error_costs
from thalweg.workers.tables import TableError


def run(*arguments):
    app = typer.Typer()
    app.command()(replay)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_json(*arguments):
    return json.loads(run(*arguments, "--model", "ufodt", "--json"))


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def write_rows(path, rows):
    lines = (f"{row['a']},{row['b']},{row['c']},{str(label).lower()}\n" for row, label in rows)
    return write(path, "a,b,c,class\n" + "".join(lines))


def write_shuffled(path, X, y):
    X, y = streams.shuffled(X, y, 0)
    X.assign(label=y).to_csv(path, index=False)
    return path


@pytest.fixture
def table(tmp_path):
    return write_rows(tmp_path / "rows.csv", telling_rows(300))


def test_it_decides_as_a_pipeline_with_a_prompt_provider_does(tmp_path, table):
    costs = write(tmp_path / "costs.csv", "feature,cost\na,1.5\nb,2\nc,0.25\n")
    result = run_json(table, "--costs", costs, "--policy", "ig", "--out", tmp_path / "out")
    feed = AcquisitionFeed(policy="ig")
    feed.teach(300, prefix="")
    queries, predictions = (
        list(map(json.loads, (tmp_path / f"out/{name}.jsonl").read_text().splitlines()))
        for name in ("queries", "predictions")
    )
    assert [(query["id"], query["feature"]) for query in queries] == [(q.id, q.feature) for q in feed.queries]
    assert [event["probabilities"] for event in predictions] == [p.probabilities for p in feed.predictions]
    assert Decimal(result["cost"]) == sum(Decimal(query["cost"]) for query in queries)
    assert (result["mean_features_read"], result["accuracy"]) == (
        len(queries) / 300,
        feed.engine.scores().accuracy,
    )

    given_everything = AcquisitionFeed(policy="ig")
    for number, (row, label) in enumerate(telling_rows(300)):
        given_everything.decide(number, {}, free=row, label=label)
    assert result["everything"]["accuracy"] == given_everything.engine.scores().accuracy
    assert "Buying all 3 would cost 3.75" in run(table, "--model", "ufodt", "--costs", costs)


def test_a_saved_state_continues_the_stream(tmp_path, table):
    rows, state = list(telling_rows(300)), tmp_path / "state"
    first = run_json(write_rows(tmp_path / "1.csv", rows[:100]), "--confidence", 0.99, "--save-state", state)
    second = run_json(write_rows(tmp_path / "2.csv", rows[100:]), "--load-state", state)
    whole = run_json(table, "--confidence", 0.99)
    assert (second["accuracy"], int(first["cost"]) + int(second["cost"])) == (
        whole["accuracy"],
        int(whole["cost"]),
    )
    with pytest.raises(UsageError, match=r"row 100 does not fit the model: feature '.': expected a number"):
        run_json(write(tmp_path / "3.csv", "a,b,c,class\nlow,low,x,true\n"), "--load-state", state)


def test_a_configuration_gives_its_unpriced_columns_free(tmp_path, table):
    config = write(tmp_path / "c.toml", '[pipelines.p]\nmodel = "ufodt"\ncosts = { b = 2, c = 1 }\n')
    result = run_json(table, "-c", config, "--max-cost", 1, "--label-delay", 20)
    assert (result["everything"]["mean_cost"], result["labelled"]) == (3, 300)
    assert 0 < result["mean_cost"] == result["mean_features_read"] < 1
    assert result["accuracy"] > 0.85
    with pytest.raises(UsageError, match="costs has 'c', which is no feature column"):
        run_json(table, "-c", config, "--ignore", "c")


def test_breast_cancer_with_the_defaults(tmp_path):
    result = run_json(write_shuffled(tmp_path / "cancer.csv", *streams.breast_cancer()))
    assert result["accuracy"] >= 0.9
    assert result["mean_cost"] == result["mean_features_read"] <= 4.5
    assert result["everything"]["mean_cost"] == 30


def test_thyroid_needs_a_price_for_every_feature(tmp_path, data):
    file, listed = (
        write_shuffled(tmp_path / "thyroid.csv", *streams.table("thyroid_ann")),
        data / "thyroid_ann_costs.csv",
    )
    with pytest.raises(UsageError, match="--costs leaves out 'FTI'"):
        run_json(file, "--costs", listed)
    costs = write(tmp_path / "costs.csv", listed.read_text() + "FTI,25.92\n")
    result = run_json(file, "--costs", costs, "--class-prior", "uniform")
    assert result["balanced_accuracy"] >= 0.88
    assert result["mean_cost"] <= 0.7 * result["everything"]["mean_cost"] == 0.7 * 102.03


def test_everything_is_priced_with_its_groups(data):
    result = run_json(
        data / "heart_cleveland.csv.gz", "--costs", data / "heart_cleveland_costs.csv", "--confidence", 1
    )
    assert (result["everything"]["mean_cost"], result["rejected"]) == (323.97, 0)
    assert 320 < result["mean_cost"] < 323.97


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--policy ig", "need --model ufodt"),
        ("--model ufodt --max-cost lots", "max_cost is 'lots'"),
        ("--model omega-ucb", "thalweg simulate"),
    ],
)
def test_wrong_flags_are_refused(table, flags, message):
    with pytest.raises(UsageError, match=message):
        run(table, *flags.split())


@pytest.mark.parametrize(
    "text",
    [
        "feature,cost,cost_if_group_paid,group\na,1234.5,,\nb,7.27,5.17,A\n",
        "\ufeffGroup;Feature;Cost;Cost if group paid;note\r\n;a;1.234,50 €;;\r\nA; b ;7,27;5,17;x\r\n",
        'feature,cost,cost_if_group_paid,group\n"a","$1,234.50",NA,NA\n\nb,$7.27,$5.17,A',
    ],
)
def test_a_price_list_as_people_save_it(tmp_path, text):
    costs = read_costs(write(tmp_path / "costs.csv", text), None, print)
    assert {name: read_price(name, cost) for name, cost in costs.items()} == {
        "a": (1_234_500_000, None, 1_234_500_000),
        "b": (7_270_000, "A", 5_170_000),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("test,price\na,1\n", "must be named 'feature'"),
        ("feature,cost,group\na,1,A\n", "must be named 'cost_if_group_paid'"),
        ("feature,cost\na,1\na,2\n", "line 3, feature 'a' is repeated"),
        ("feature,cost\na,1\nb,\n", "line 3, the cost '' is not an amount"),
        ("feature,cost\na,-1\n", "line 2.*negative"),
        ("feature,cost\na,0.0000001\n", "line 2.*six decimal places"),
        ('feature,cost\na,"1,234"\n', "decimals or thousands"),
        ("feature,cost,cost_if_group_paid,group\na,2,1,\n", "no group"),
    ],
)
def test_a_wrong_price_list_is_refused(tmp_path, text, message):
    with pytest.raises(TableError, match=message):
        read_costs(write(tmp_path / "costs.csv", text), None, print)


@pytest.mark.parametrize("refers", [False, True])
def test_error_costs_give_the_mean_cost_of_the_decisions(tmp_path, table, refers):
    costs = {("true", "false"): 40, ("false", "true"): 10.5}
    costs |= {("true", "refer"): 2, ("false", "refer"): 2} if refers else {}
    lines = "".join(f"{true.upper()},{decided.title()},{cost}\n" for (true, decided), cost in costs.items())
    file = write(tmp_path / "errors.csv", "Truth,Decision,Cost\n" + lines)
    result = run_json(table, "--error-costs", file, "--out", tmp_path / "out")
    events = map(json.loads, (tmp_path / "out/predictions.jsonl").read_text().splitlines())
    pairs = [(event["true_label"], event["label"]) for event in events if event["label"]]
    assert result["mean_error_cost"] == pytest.approx(sum(costs.get(pair, 0) for pair in pairs) / len(pairs))
    assert result.get("referred", 0) == sum(decided == "refer" for _, decided in pairs) / len(pairs)
    assert (result["mean_error_cost"] > 0, result.get("referred", 0) > 0) == (True, refers)
    constants = [sum(costs.get((true, it), 0) for true, _ in pairs) for it in {it for _, it in costs}]
    assert result["constant_error_cost"] == pytest.approx(min(constants) / len(pairs))
    assert ("rows that were referred" in run(table, "--model", "ufodt", "--error-costs", file)) == refers


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("true,false,9", "lack the truth 'false' with the decision 'true'"),
        ("true,false,-9\nfalse,true,1", "truth 'true' with the decision 'false' must be from 0"),
        ("ture,false,9\nfalse,ture,1", "lack the class 'true', though they have 'ture'"),
        ("true,false,9\nfalse,true,1\nx,true,1\nx,false,1\ntrue,x,1\nfalse,x,1", "unknown class 'x'"),
        ("true,false,9\ntrue,false,8", "line 3, the truth 'true' with the decision 'false' is repeated"),
        ("true,false,9\nfalse,true,1\ntrue,referral,1\nfalse,referral,1", 'a referral is written "refer"'),
        ("true,false,dear", "line 2, the cost 'dear' is not an amount"),
    ],
)
def test_bad_error_costs_are_refused_by_name(tmp_path, table, lines, message):
    file = write(tmp_path / "errors.csv", f"truth,decision,cost\n{lines}\n")
    with pytest.raises((UsageError, TableError), match=message):
        run_json(table, "--error-costs", file)


def test_a_point_that_may_mark_thousands_is_not_guessed_at_in_error_costs(tmp_path):
    file, warnings = write(tmp_path / "errors.csv", "truth;decision;cost\nill;well;1.000\nwell;ill;50\n"), []
    with pytest.raises(TableError, match=r"'1.000' on line 2 may mark decimals or thousands"):
        read_error_costs(file, None, warnings.append)
    assert (read_error_costs(file, ",", warnings.append)["ill"], warnings) == ({"well": 1000}, [])


def test_a_group_that_is_spelled_two_ways_is_pointed_out(tmp_path):
    text, warnings = "feature,cost,group,cost_if_group_paid\na,9,Lipid,1\nb,9,lipid,1\n", []
    read_costs(write(tmp_path / "costs.csv", text), None, warnings.append)
    assert ["count as two groups" in warning for warning in warnings] == [True]


def test_configurations_are_compared_by_prices_and_errors_together(tmp_path, table):
    usual = '[pipelines.p]\nmodel = "ufodt"\ncosts = { a = 1, b = 1 }\n'
    usual += "decision.error_costs = { true = { false = 40 }, false = { true = 10 } }\n"
    first = write(tmp_path / "learned.toml", usual)
    second = write(tmp_path / "given.toml", usual + "acquisition.class_prior = { true = 0.9, false = 0.1 }\n")
    shown = run(table, "-c", first, "-c", second)
    totals = [
        it["mean_cost"] + it["mean_error_cost"]
        for it in (run_json(table, "-c", first), run_json(table, "-c", second))
    ]
    assert totals[0] != totals[1]
    assert all(f"{total:.6g}" in shown for total in totals)
