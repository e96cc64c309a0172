"""A regression as a user meets it: in a configuration, in a table, and on Apache Kafka."""

import json
import tomllib
from datetime import datetime, timedelta

import pytest

from tests.cli.test_init import run
from tests.cli.test_timed_replay import configured, replay
from tests.support.artifacts import ring_artifact
from tests.support.processes import thalweg, thalweg_json
from tests.support.toy_regressor import CellMeans, sloping_rows
from thalweg.models.registry import REGRESSORS
from thalweg.schemas import ConfigError, load_config

FLAGS = ("--task", "regression", "--model", "cell-means")
TOY = 'task = "regression"\nmodel = "cell-means"\n'
SCORES = ("mae", "rmse", "r2", "coverage", "constant_mae", "scored", "recent", "segments")
ROWS = sloping_rows(2000) + sloping_rows(1000, seed=1, noise=4)


@pytest.fixture
def table(tmp_path):
    lines = (f"{x['a']:.4f},<s{n % 2}>,{y:.3f}\n" for n, (x, y) in enumerate(ROWS))
    (tmp_path / "prices.csv").write_text("a,site,price\n" + "".join(lines))
    return tmp_path / "prices.csv"


def refusal(*arguments):
    result = thalweg(*arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('task = "regression"\nmodel = "plastic"', "it predicts classes"),
        ('task = "regression"\nmodel = "ufodt"', "buys its features and predicts no number"),
        ('task = "regression"\nmodel = "none"', "predicts no number"),
        ('model = "cell-means"', 'needs task = "regression"'),
        (
            TOY + 'challengers.c = { model = "efdt" }',
            "challengers.c.model cannot be 'efdt': it predicts classes",
        ),
        (TOY + "decision = { threshold = 0.5 }", "decision does not go with task"),
        (TOY + "positive_label = 1", "positive_label does not go with task"),
        (TOY + "training = {}", "training does not go with task"),
        (TOY + 'drift_on = "embedding"', "drift_on does not go with task"),
        (TOY + 'default_label = "no"', "default_label 'no' is no finite number"),
        (TOY + "default_label = inf", "default_label 'inf' is no finite number"),
    ],
)
def test_what_needs_classes_is_refused(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(configured(tmp_path, text)[1])


def test_a_replay_scores_the_values_that_it_writes(table):
    found, predictions, warnings = replay(table, *FLAGS, "--label-delay", 20)
    assert [event["true_label"] for event in predictions] == [round(y, 3) for _, y in ROWS]
    errors = [
        abs(event["value"] - event["true_label"]) for event in predictions if event["value"] is not None
    ]
    assert found["mae"] == pytest.approx(sum(errors) / len(errors))
    assert (found["labelled"], found["scored"], found["unanswered"]) == (
        3000,
        len(errors),
        3000 - len(errors),
    )
    assert warnings == ""
    of_classes = thalweg("replay", table, "--json")
    assert "pass --task regression" in of_classes.stderr
    assert json.loads(of_classes.stdout).keys() < found.keys()
    assert [found[name] for name in ("accuracy", "kappa", "majority_accuracy", "log_loss", "auc")] == [
        None
    ] * 5


@pytest.mark.parametrize("flags", [(), ("--id", "id")], ids=["in columns", "in rows"])
def test_labels_are_read_as_people_write_them_and_bad_ones_have_their_lines(tmp_path, flags):
    cells = ["1,5"] * 3000 + ["1.234,5", "12 €", "−3", "n/a", "soon", "inf", "1e200", "2,5"]
    (table := tmp_path / "t.csv").write_text(
        "id;a;y\n" + "".join(f"{n};0,5;{y}\n" for n, y in enumerate(cells))
    )
    found, predictions, warnings = replay(table, *FLAGS, *flags)
    assert [event["true_label"] for event in predictions[-6:]] == [1.5, 1234.5, 12, -3, None, 2.5]
    bad_rows = list(map(json.loads, (tmp_path / "t.out" / "bad-rows.jsonl").open()))
    assert ([row["line"] for row in bad_rows], found["rejected"]) == ([3006, 3007, 3008], 3)
    assert "line 3006: in the label column 'y', 'soon' is not a number" in warnings


def test_a_timed_table_with_keys_and_a_default_label(tmp_path):
    lines = ["time,a,site,known,y"]
    for n, (x, y) in enumerate(ROWS[:600]):
        at = datetime(2024, 1, 1) + timedelta(minutes=n)
        lines.append(f"{at},{x['a']},s{n % 2},{at + timedelta(minutes=10 if n % 10 else 600)},{y}")
    (table := tmp_path / "t.csv").write_text("\n".join(lines))
    config = configured(tmp_path, TOY + 'key_field = "site"\nlabel_wait = "1h"\ndefault_label = -1')
    found, predictions, warnings = replay(table, *config, "--label-time", "known")
    assert [e["true_label"] for e in predictions] == [
        y if n % 10 else -1 for n, (_, y) in enumerate(ROWS[:600])
    ]
    assert found["models"] == 2
    assert "are replaced by default_label: 60. " in warnings


def test_a_state_keeps_its_task(table, tmp_path):
    first = thalweg_json("replay", table, *FLAGS, "--save-state", tmp_path / "state")
    again = thalweg_json("replay", table, "--load-state", tmp_path / "state")
    assert (again["task"], again["scored"]) == ("regression", first["scored"] + 3000)
    assert "saved with task" in refusal(
        "replay", table, "--load-state", tmp_path / "state", "--task", "classification"
    )


def test_the_commands_name_what_does_not_fit(table, tmp_path):
    assert "'<s0>' on line 2" in refusal("replay", table, *FLAGS, "--target", "site")
    assert "not for a regression" in refusal("train", table, "--out", tmp_path / "artifact")
    (tmp_path / "classes.toml").write_text("[pipelines.p]")
    both = *configured(tmp_path, TOY), "-c", tmp_path / "classes.toml"
    assert "one task at a time" in refusal("replay", table, *both)


def test_the_summary_and_the_report(table, tmp_path):
    config = configured(tmp_path, TOY + 'segments = ["site"]\nchallengers.jumpy.params = { step = 0.9 }')
    text = thalweg("replay", table, *config, "--report", tmp_path / "one.html").stdout
    for words in ("Mean absolute error 1.", "The intervals covered 8", "<s1>", "serving model: MAE"):
        assert words in text
    page = (tmp_path / "one.html").read_text()
    for words in ("Error along the stream", "Coverage of", "&lt;s1&gt;", "jumpy", "mean absolute error 0.8"):
        assert words in page
    assert not any(words in (text + page).lower() for words in ("accuracy", "log loss", "confusion"))
    (tmp_path / "other.toml").write_text(f"[pipelines.p]\n{TOY}params.step = 0.5")
    text = thalweg(
        "replay", table, *config, "-c", tmp_path / "other.toml", "--report", tmp_path / "two.html"
    ).stdout
    assert "constant's RMSE" in text
    assert "<th>RMSE</th>" in (tmp_path / "two.html").read_text()


def test_init_recognises_quantities_and_the_default_model_is_blend(table, tmp_path, monkeypatch):
    monkeypatch.setitem(REGRESSORS, "blend", REGRESSORS.get("blend", CellMeans))
    (config := tmp_path / "thalweg.toml").write_text(run("init", table))
    for flags in (("-c", config), ("--task", "regression")):
        found = json.loads(run("replay", table, *flags, "--json"))
        assert (found["serving"][0]["model"], found["r2"] > 0.4) == ("blend", True)
    table.write_text("a,digit\n" + "".join(f"{n % 7},{n % 10}\n" for n in range(300)))
    text = run("init", table)
    assert ("task" in tomllib.loads(text)["pipelines"]["prices"], '# task = "regression"' in text) == (
        False,
        True,
    )


def test_on_kafka_a_worker_gives_the_values_and_scores_of_the_replay(deployment, table, tmp_path):
    challengers = {"jumpy": {"params": {"step": 0.9}}}
    settings = {"segments": ["site"], "key_field": "site", "shards": 2, "challengers": challengers}
    deployment.configure(task="regression", model="cell-means", **settings)
    config = "-c", deployment.config_file
    deployment.start_worker()
    deployment.produce(table, "--label-delay", 20)
    expected, predictions, _ = replay(table, "--label-delay", 20, *config)
    deployment.send("labels", {"id": "x", "site": "<s0>", "label": "soon"})
    deployment.wait_until_done()

    published = sorted(deployment.events("predictions"), key=lambda event: int(event["id"]))
    for name in ("value", "lower", "upper"):
        assert [event[name] for event in published] == [event[name] for event in predictions]
    assert [letter["reason"] for letter in deployment.events("dead-letters")] == ["wrong_type"]
    shown = deployment.run("model", "show")
    deployment.run("record", "--out", tmp_path / "recording")
    recorded = thalweg_json("replay", tmp_path / "recording", "--verify")
    for name in SCORES:
        assert shown[name] == expected[name] == recorded[name]
    assert deployment.run("model", "show", "--key", "<s1>")["mae"] == shown["segments"]["site"]["<s1>"]["mae"]
    assert "Mean absolute error" in thalweg("model", "show", "--key", "<s1>", *config).stdout

    assert "not for a regression" in refusal("train", tmp_path / "recording", "--out", tmp_path / "artifact")
    (tmp_path / "artifact").write_bytes(ring_artifact("embedding").to_bytes())
    assert "this pipeline is a regression" in refusal("model", "shadow", tmp_path / "artifact", *config)
    deployment.run("model", "promote", "jumpy")
    assert {item["name"] for item in deployment.run("model", "show")["serving"]} == {"jumpy"}
