"""The pages of `replay --report` and `simulate --report`."""

import base64
import json
import re
from collections import Counter
from html.parser import HTMLParser
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support import budget_feed
from tests.support.alarm_rows import events, mishaps
from tests.support.data import ROOT
from tests.support.feed import threshold_rows
from tests.tables.writers import json_lines
from thalweg.cli.main import app
from thalweg.cli.reports.replay_page import confusion
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, encode_frame
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.errors import UsageError
from thalweg.workers.replay import recording
from thalweg.workers.replay.from_table import replay_table, start_engine
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table

MARKUP = '<script>"$\\x{$\u202e'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.plots = set(), "", []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())
        assert not self.tags & {"script", "link", "iframe", "a"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.text += " " * (tag in ("td", "th"))
        if tag == "img":
            self.plots.append(
                base64.b64decode(dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,"))
            )

    def handle_data(self, data):
        self.text += data


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def table(tmp_path):
    """The second feature rises by 5 at row 1,500."""
    rows = (
        {f"a{MARKUP}": row["a"], f"b{MARKUP}": row["b"] + 5 * (n >= 1500), "y": f"{label}{MARKUP}"}
        for n, (row, label) in enumerate(threshold_rows(3000))
    )
    path = tmp_path / f"{MARKUP}.jsonl"
    path.write_bytes(json_lines(rows))
    return path


def test_the_page_has_the_results_and_users_text_stays_text(table, report):
    result, plain = run("replay", table, "--report", report), run("replay", table)
    assert result | {"rows_per_second": 0} == plain | {"rows_per_second": 0}
    page, shown = Page(report), re.escape(MARKUP.replace("\u202e", "\\u202e"))
    assert f"{result['accuracy']:.1%}accuracy of blend" in page.text
    assert re.search(rf"input 1,500 [\d,]+ 0[\d.]* [\d.]+ b{shown} rose from 0\.\d+ to 5\.\d+", page.text)
    assert re.search(rf"' <= 0\.\d+ → False{shown}", page.text)
    assert "\u202e" not in page.text
    assert [b"script" in plot for plot in page.plots] == [False] * 4


def test_the_page_sorts_drift_by_impact_and_folds_what_recurs(tmp_path, report):
    table = tmp_path / "mishaps.jsonl"
    rows = (event["features"] | {"class": event["label"]} for event in events(2700, mishaps))
    table.write_bytes(json_lines(rows))
    drifts = [it for it in run("replay", table, "--report", report)["drifts"] if it["kind"] == "input"]
    assert [it["recurring"] for it in drifts] == [False, False, True, True, False]
    text = Page(report).text
    assert text.index("a is missing") < text.index("b rose")
    assert "a known state came back: 2" in text
    assert "b fell" not in text
    ends = [it["ends"] for it in drifts]
    assert [list(it) for it in ends] == [["b"], ["a"], [], [], []]
    assert f"It ended for a at {ends[1]['a']:,}." in text
    assert "It ended for b at 1,900." in CliRunner().invoke(app, ["replay", str(table)]).output
    with pytest.raises(UsageError, match="did you mean 'ignore'"):
        run("replay", table, "--drift-param", "ignor=a")
    ignoring = run("replay", table, "--drift-param", "ignore=a,b", "--drift-param", "window=500")["drifts"]
    assert [it["features"] for it in ignoring if it["kind"] == "input"] == [["shop"]]


@pytest.mark.parametrize("as_events", [False, True])
def test_readings_are_the_true_totals_and_follow_the_stream_closely(table, tmp_path, as_events):
    def replay(out, story):
        with Table(table) as rows:
            return replay_table(
                rows, start_engine(Variant("", {}), rows, None, Mock()), 0, Mock(), out, story
            )

    story = Story()
    replay(tmp_path if as_events else None, story)
    replay(tmp_path, None)
    predictions = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    right = [
        event["label"] == f"{y}{MARKUP}"
        for event, (_, y) in zip(predictions, threshold_rows(3000), strict=True)
    ]
    assert all(reading.hits == sum(right[: int(reading.labelled)]) for reading in story.readings)
    rows = [reading.rows for reading in story.readings]
    assert (rows[-1], np.diff(rows).max() <= 30, len(rows) < 1000) == (3000, True, True)


def test_configurations_are_compared_on_a_recording(tmp_path, report):
    for model in ("efdt", "hoeffding"):
        (tmp_path / f"{model}.toml").write_text(f'[pipelines.p]\nmodel = "{model}"')
    arguments = ["replay", ROOT / "tests/formats/v1/whole.recording"]
    results = run(
        *arguments, "-c", tmp_path / "efdt.toml", "-c", tmp_path / "hoeffding.toml", "--report", report
    )
    text = Page(report).text
    for letter, result in zip("ABC", results["comparison"], strict=True):
        assert re.search(rf"{letter}: [^%]+ {result['labelled']} [\d.]+ {result['accuracy']:.1%}", text)
    assert run(*arguments, "--verify", "--report", report)["verification"]["passed"]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("a,y\n1,p\n", [], "0.0%accuracy"),
        ("a,y\n1,\n2,\n", [], "is empty up to line 3"),
        ("a,y\n1,p\n2,q\n", ["--target", "none"], "No drift was detected"),
        ("k,a,y\nn,1,p\ns,2,q\ns,3,q\n", ["--key", "k", "--label-delay", "9"], "for the key s"),
    ],
)
def test_a_tiny_table_has_a_page_too(tmp_path, report, text, flags, expected):
    (tmp_path / "tiny.csv").write_text(text)
    run("replay", tmp_path / "tiny.csv", *flags, "--report", report)
    assert expected in Page(report).text


def test_the_features_that_ufodt_buys_are_shown_with_their_cost(table, report):
    result = run("replay", table, "--model", "ufodt", "--report", report)
    page = Page(report)
    assert f"{result['mean_cost']:.4g}cost of a row" in page.text
    assert re.search(r"Features bought Feature Rows Share a<script>", page.text)
    assert ("every feature would cost 2 a row" in page.text, len(page.plots)) == (True, 5)


def test_rare_classes_are_put_together():
    counts = Counter({(str(n), str(n)): 100 - n for n in range(15)} | {("0", None): 2, ("1", "14"): 3})
    table = confusion(Scores(counts))
    assert (table.classes, table.others) == (list(map(str, range(12))), 3)
    assert (table.counts[0][-1], table.counts[1][-2], table.counts[-1][-2]) == (2, 3, 88 + 87 + 86)


def test_a_budget_recording_gives_its_spend(tmp_path, report):
    feed, path = budget_feed.BudgetFeed(budget=100), tmp_path / "ads.recording"
    for n in range(60):
        feed.request(f"r{n}")
        feed.send(budget_feed.OUTCOMES, {"id": f"r{n}", "reward": n % 2, "cost": 0.25})
    framer = Framer(feed.settings, budget_feed.SOURCES)
    [(_, frame)] = framer.frames(Records(*map(list, zip(*feed.records, strict=True))), feed.now)
    frames = [
        recording.JournalFrame(n, encode_frame(item))
        for n, item in enumerate([framer.settings_frame(), frame])
    ]
    with path.open("wb") as file:
        recording.write_recording(
            file, [recording.Header("ads", "0", 1, [], {}), recording.ShardStart(0, 0, 2), *frames]
        )

    spending = run("replay", path, "--report", report, "--out", tmp_path)["spending"]
    assert (spending["spent"], spending["reward"], spending["decisions"]) == ("15", 30, 60)
    assert (tmp_path / "decisions.jsonl").read_bytes() == msgspec.json.Encoder().encode_lines(feed.decisions)
    assert "30reward 15spent 85left 60decisions" in Page(report).text
    with pytest.raises(UsageError, match="replays only as recorded"):
        run("replay", path, "--seed", 1)


def test_a_simulation_gives_its_regret(tmp_path, report):
    (tmp_path / "arms.csv").write_text("arm,reward,cost\n<script>$x^$,0.9,0.5\nb,0.2,0.5\n")
    arguments = ["simulate", tmp_path / "arms.csv", "--budget", 200, "--runs", 5]
    result = run(*arguments, "--report", report)
    assert result == run(*arguments)
    page = Page(report)
    assert f"{result['regret']:.4g}mean regret" in page.text
    assert ("<script>$x^$ 0.9 0.5 1.8" in page.text, len(page.plots)) == (True, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--report", "TABLE"], "would overwrite"), (["--model", "omega-ucb"], "thalweg simulate")],
)
def test_what_cannot_be_done_is_refused_before_the_work(table, flags, message):
    with pytest.raises(UsageError, match=message):
        run("replay", table, *(table if flag == "TABLE" else flag for flag in flags))
