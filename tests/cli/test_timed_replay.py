"""Tables whose labels follow their own times."""

import csv
import gzip
import json
import random
from bisect import bisect_left
from datetime import datetime, timedelta

import pytest
from sklearn import metrics

from tests.support.processes import thalweg, thalweg_json
from tests.support.rare_stream import rare_rows

START = datetime(2024, 1, 1)


def write_timed(path, count=3000, only_positives=False, first=0, spell=datetime.isoformat):
    """A row a minute. Frauds are known after up to 9 hours, other rows after up to 50 minutes, or never."""
    lines = ["time,risk,site,known,fraud"]
    for n, (row, label) in enumerate(rare_rows(count, rate=0.1), first):
        at = START + timedelta(minutes=n)
        known = spell(at + timedelta(minutes=n * 7 % (540 if label == "fraud" else 50)))
        ending = "," if only_positives and label == "ok" else f"{known if n % 20 else ''},{label}"
        lines.append(f"{spell(at)},{row['risk']:.3f},{row['site']},{ending}")
    path.write_text("\n".join(lines) + "\n")
    return path


def configured(tmp_path, text):
    (tmp_path / "thalweg.toml").write_text(f"[pipelines.cards]\n{text}\n")
    return "-c", tmp_path / "thalweg.toml"


def replay(table, *flags):
    """Return the summary, the predictions and what was warned of."""
    out = table.with_suffix(".out")
    result = thalweg("replay", table, *flags, "--out", out, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), list(map(json.loads, (out / "predictions.jsonl").open())), result.stderr


@pytest.fixture
def table(tmp_path):
    return write_timed(tmp_path / "cards.csv")


@pytest.mark.long
def test_on_the_flights_no_label_is_early_and_the_scores_are_scikit_learns(data, tmp_path):
    (flights := tmp_path / "flights.csv.gz").symlink_to(data / "flights_timed.csv.gz")
    found, predictions, _ = replay(
        flights, "--label-time", "landed", "--ignore", "arr_delay", "--drift", "off"
    )
    with gzip.open(flights, "rt") as file:
        rows = list(csv.DictReader(file))
    landed = sorted(row["landed"] for row in rows if row["landed"] and row["severe"])
    assert [event["labels_learned"] for event in predictions] == [
        bisect_left(landed, row["time"]) for row in rows
    ]
    assert [event["true_label"] for event in predictions] == [row["severe"] or None for row in rows]
    assert [event["time"][:19] for event in predictions] == [row["time"][:19] for row in rows]
    scored = [event for event in predictions if event["label"] and event["true_label"]]
    truth, scores = [e["true_label"] == "1" for e in scored], [e["probabilities"].get("1", 0) for e in scored]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores), abs=0.005)
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, scores), abs=0.005
    )
    assert found["features"] == 15


def test_a_duration_delays_each_label_even_past_the_default_wait(table):
    found, predictions, _ = replay(table, "--label-delay", "1d", "--ignore", "known")
    assert [event["labels_learned"] for event in predictions] == [max(0, n - 1440) for n in range(3000)]
    assert (found["labelled"], found["scored"]) == (3000, 3000 - 1441)


def test_a_configured_wait_ends_as_in_a_worker(table, tmp_path):
    found, predictions, warned = replay(
        table, "--label-time", "known", *configured(tmp_path, 'label_wait = "1h"')
    )
    late = 2850 - found["labelled"]
    assert 100 < late < 300
    assert f""""1h" or longer are neither scored nor learned: {late} ({late} of 'fraud')""" in warned
    assert "Labels that have no time never come, and are neither scored nor learned: 150." in warned
    assert sum(event["true_label"] is not None for event in predictions) == found["labelled"]


@pytest.mark.parametrize("flags", [("--label-time", "known"), ("--ignore", "known", "--label-delay", 100)])
def test_blanks_are_learned_as_the_default_label(tmp_path, flags):
    table = write_timed(tmp_path / "cards.csv", only_positives=True)
    found, predictions, _ = replay(
        table, *flags, *configured(tmp_path, 'default_label = "ok"\nlabel_wait = "10h"')
    )
    assert (found["labelled"], found["positive_label"]) == (3000, "fraud")
    assert found["positive_rate"] == pytest.approx(0.1, abs=0.02)
    assert found["mean_score"] < 1.5 * found["positive_rate"]
    assert found["auc"] > 0.7
    assert predictions[-1]["true_label"] == "ok"


def test_a_repeated_row_corrects_its_label(tmp_path):
    rows = ["a,00:00,1,00:10,ok", "b,00:01,2,00:11,ok", "a,00:20,1,05:00,fraud"]
    dated = (row.replace(",0", ",2024-01-01 0") for row in rows)
    (table := tmp_path / "t.csv").write_text("\n".join(["id,time,x,known,class", *dated]))
    config = configured(tmp_path, 'label_wait = "1h"\nlabel_settle = "1d"')
    _, predictions, _ = replay(table, "--id", "id", "--label-time", "known", *config)
    assert [event["true_label"] for event in predictions] == ["fraud", "ok"]


@pytest.mark.parametrize(
    ("spell", "flags"),
    [
        (lambda at: at.strftime("%d.%m.%Y %H:%M"), ("--date-order", "dmy")),
        (lambda at: (at + timedelta(hours=2)).isoformat() + "+02:00", ()),
        (lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds():.0f}", ("--time", "time")),
        (lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds():.0f}000", ("--time", "time")),
    ],
)
def test_the_spelling_of_the_times_changes_nothing(table, tmp_path, spell, flags):
    common = ("--label-time", "known", *configured(tmp_path, 'label_wait = "2h"'))
    found = thalweg_json("replay", write_timed(tmp_path / "other.csv", spell=spell), *common, *flags)
    expected = thalweg_json("replay", table, *common)
    assert (found["labelled"], found["log_loss"]) == (expected["labelled"], expected["log_loss"])


def test_a_wrong_time_makes_a_bad_row_with_its_line(table):
    lines = table.read_text().splitlines()
    lines[10] = "2024-01-01T00:09:00,1,north,2024-01-01T00:08:00,ok"
    lines[20] = "2024-01-01T00:19:00,1,north,soon,ok"
    lines[30] = ",1,north,2024-01-01T00:40:00,ok"
    lines[40] = "2024-01-01T00:37:30,1,north,2024-01-01T00:37:40,ok"
    table.write_text("\n".join(lines))
    found, _, warned = replay(table, "--label-time", "known")
    assert (found["rows"], found["rejected"]) == (2997, 3)
    for cause in ("11: its label's time", "21: in column 'known', 'soon'", "31: its time", "order: line 41"):
        assert cause in warned


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--label-delay", "1h", "--time", "known", "--ignore", "time"), "not in time order: line "),
        (("--label-delay", "1h", "--time", "none"), "Name its column with --time"),
        (("--label-delay", "1h", "--time", "site"), "must hold dates"),
        (("--label-delay", "1h", "--label-time", "known"), "give one of them"),
        (("--label-delay", "-3"), "give a number of rows, or a duration"),
        (("--label-time", "knwon"), "--label-time"),
        (("--segment", "sight"), "--segment"),
    ],
)
def test_refusals(table, flags, cause):
    result = thalweg("replay", table, *flags)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_a_saved_state_goes_on_with_the_next_table(table, tmp_path):
    state, flags = tmp_path / "state", ("--label-time", "known")
    thalweg_json("replay", table, *flags, "--save-state", state)
    later = write_timed(tmp_path / "later.csv", first=3000)
    found, predictions, warned = replay(later, *flags, "--load-state", state)
    assert (found["labelled"], sum(event["true_label"] is not None for event in predictions)) == (5700, 2850)
    assert "the table is taken to start then" in warned


def test_with_a_rare_class_the_summary_and_the_report_lead_with_the_ranking(table, tmp_path):
    table.write_text(table.read_text().replace("north", "<b>north"))
    flags = ("--label-time", "known", "--segment", "site", "--report", tmp_path / "report.html")
    lines = thalweg("replay", table, *flags).stdout.splitlines()
    first_words = [line.split()[0] for line in lines if line[:1].isalpha()]
    assert first_words[:5] == ["AUC", "Flagged", "Log", "Brier", "Accuracy"]
    page = (tmp_path / "report.html").read_text()
    for part in ("Precision and recall", "Reliability", "Segments by", "&lt;b&gt;north", "Log loss along"):
        assert part in page
    assert thalweg("replay", table, "--positive", "ok").stdout.splitlines()[1].startswith("Accuracy")


def test_a_pipeline_that_buys_features_is_timed_too(table):
    found = thalweg_json("replay", table, "--label-time", "known", "--model", "ufodt")
    assert found["labelled"] == 2850
    assert found["everything"]["auc"] > 0.7


def test_training_learns_no_label_before_its_time(tmp_path):
    """The label seldom changes, so only a tree that has the latest labels knows it."""
    labels = random.Random(0).choices("ab", k=3000)
    lines = (f"{START + timedelta(minutes=n)},{n % 7},{labels[n // 60]},{n // 60}" for n in range(3000))
    (table := tmp_path / "t.csv").write_text("\n".join(["time,x,class,run", *lines]))
    command = ("train", table, "--target", "class", "--embedding", "raw", "--out", tmp_path / "artifact")
    prompt, by_rows = thalweg_json(*command), thalweg_json(*command, "--label-delay", 60)
    timed = thalweg_json(*command, "--label-delay", "1h")
    assert prompt["plain_tree_test_log_loss"] < 0.8 * timed["plain_tree_test_log_loss"]
    assert timed["plain_tree_test_log_loss"] == by_rows["plain_tree_test_log_loss"]
    assert timed["test_auc"] is not None
    assert "give a longer table" in thalweg(*command, "--label-delay", "30h").stderr


def test_a_delay_that_outlasts_the_wait_is_said_before_the_first_row(table, tmp_path):
    table.write_text(table.read_text().replace("2024-01-01T00:09:00,", ",", 1))
    flags = ("--ignore", "known", *configured(tmp_path, 'label_wait = "1h"'))
    found, _, warned = replay(table, "--label-delay", "1h", *flags)
    assert (found["labelled"], warned.count("label_wait =")) == (0, 1)
    assert warned.index("all labels come too late") < warned.index("is missing")
    assert "label_wait" not in replay(table, "--label-delay", "59m", *flags)[2]


def test_only_positives_without_a_default_label_are_warned_of(tmp_path):
    _, _, warned = replay(write_timed(tmp_path / "cards.csv", only_positives=True), "--label-time", "known")
    assert "every label so far is 'fraud', and most rows have none" in warned


def test_init_waits_long_enough_for_the_labels(table):
    assert 'label_wait = "18h"' in thalweg("init", table, "--label-time", "known").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("threshold = 0.2", "put it under [pipelines.cards.decision]"),
        ('pacing = "even"', "put it under [pipelines.cards.spending]"),
        ('model = "thompson"\nbudget = 5', "model cannot be 'thompson'"),
        ('decision.flag_rate = "1%"', "as in flag_rate = 0.01"),
        ("decision.error_costs = { missed = 1000 }", "as in error_costs = { fraud"),
        ("decision = { threshold = 0.2, flag_rate = 0.1 }", "exactly one of"),
        ("label_settle = 1", "give a duration with its unit"),
        ("first_rules = true", "unknown key"),
    ],
)
def test_wrong_settings(table, tmp_path, text, cause):
    assert cause in thalweg("replay", table, *configured(tmp_path, text)).stderr
