"""The blend in a pipeline: when it is the default, its reasons, and what it keeps."""

import msgspec
import numpy as np
import pytest

from tests.support.feed import Feed
from tests.support.processes import thalweg, thalweg_json
from tests.support.rare_stream import rare_rows, teach
from thalweg.models.core.learner import Columns, Operations
from thalweg.models.registry import REGRESSORS
from thalweg.schemas import DecisionConfig, PipelineConfig
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "blend"),
        ({"params": {"delta": 0.01}}, "blend"),
        ({"key_field": "site"}, "plastic-a"),
        ({"leaves": "adaptive"}, "plastic-a"),
        ({"key_field": "site", "task": "regression"}, "blend"),
    ],
)
def test_the_default_model(given, model):
    pipeline = msgspec.convert(given, PipelineConfig)
    assert (pipeline.model, pipeline.leaves) == (model, "adaptive")


def test_the_default_model_of_a_replay(tmp_path):
    (table := tmp_path / "t.csv").write_text("site,a,class\nn,1,x\ns,2,y\n")
    (tmp_path / "leaves.toml").write_text('[pipelines.p]\nleaves = "adaptive"')
    (tmp_path / "bare.toml").write_text("[pipelines.p]")

    def model(*flags):
        return thalweg_json("replay", table, *flags)["serving"][0]["model"]

    assert {model(), model("-c", tmp_path / "bare.toml")} == {"blend"}
    trees = [
        ("--key", "site"),
        ("-c", tmp_path / "leaves.toml"),
        ("--leaves", "adaptive", "--save-state", tmp_path / "state"),
    ]
    trees += [
        ("--load-state", tmp_path / "state"),
        ("--load-state", tmp_path / "state", "-c", tmp_path / "bare.toml"),
    ]
    assert [model(*flags) for flags in trees] == ["plastic-a"] * 5
    assert "Weights of the experts: " in thalweg("replay", table).stdout


def test_a_pipeline_that_has_a_tree_keeps_it():
    feed = Feed(model="plastic-a")
    teach(feed, rare_rows(10))
    feed.restart()
    assert ([slot.design.model for slot in feed.engine.program.shared.slots.all], feed.warnings) == (
        ["plastic-a"],
        [],
    )


def test_a_flagged_row_has_reasons_for_its_flag_and_explaining_changes_no_answer():
    settings = {"model": "blend", "decision": DecisionConfig(threshold=0.15), "positive_label": "fraud"}
    explained, plain = (
        teach(Feed(explain=explain, **settings), rare_rows(4000)) for explain in (True, False)
    )
    assert [event.probabilities for event in explained] == [event.probabilities for event in plain]
    reasons = [event.reasons[0] for event in explained[2000:] if event.label == "fraud"]
    assert (
        np.mean([reason.feature == "risk" and reason.value > 0 < reason.contribution for reason in reasons])
        > 0.9
    )
    assert (explained[0].reasons, plain[-1].reasons, explained[-1].path is not None) == (None, None, True)


def test_a_rollback_takes_labels_for_rows_that_were_answered_with_more_features():
    feed = Feed(model="blend")
    teach(feed, rare_rows(300))
    feed.command("checkpoint", "narrow")
    feed.features("wide", {f"new{n}": n for n in range(30)}, label="third")
    feed.features("waiting", {"risk": 1})
    feed.command("rollback", "narrow")
    feed.label("waiting", "ok")
    (event,) = teach(feed, rare_rows(1))
    assert (event.labels_learned, sum(event.probabilities.values())) == (301, pytest.approx(1))


def test_a_snapshot_leaves_out_the_remembered_rows_that_have_not_changed():
    feed, random = Feed(model="blend", drift="off"), np.random.default_rng(0)
    rows = [
        ({f"f{n}": value for n, value in enumerate(row)}, str(row[0] > 0.5))
        for row in random.random((12_050, 60)).tolist()
    ]
    table, snapshot, sizes = {}, None, []
    for offset, part in enumerate([rows[:12_000], rows[12_000:]]):
        teach(feed, part)
        draft = ShardSnapshots(table, 0).draft(
            offset, "", None, lambda parts: feed.engine.save(parts=parts), snapshot
        )
        table |= draft.chunks | draft.manifest
        snapshot, sizes = draft.snapshot, [*sizes, sum(map(len, draft.chunks.values()))]
    assert sizes[1] < sizes[0] / 2
    assert (
        dict(ShardSnapshots(table, 0).read(1)[1])["models/0"] == feed.engine.save(everything=True)["models/0"]
    )


def test_where_the_users_model_fails_the_other_experts_stand_in():
    random, learner = np.random.default_rng(0), REGRESSORS["blend"]()
    rows = random.random((3000, 2))
    labels, fails = 10 * rows[:, 0] - 5, rows[:, 1] < 0.1
    learner.reshape(Columns(["a", "b"], [False, False], lambda column, code: None), 0)
    learner.consult(lambda given: np.where(given[:, 1:] < 0.1, np.nan, 10 * given[:, :1] - 5))
    places, records = np.arange(3000).repeat(2), np.full((3000, learner.record_width), np.nan)
    targets = np.column_stack([np.full(3000, np.nan), labels]).ravel()
    answers = learner.run(Operations(rows[places], targets, records, places), explain=False)
    errors = np.abs(answers.targets - labels)
    assert (errors[0], np.isnan(answers.intervals[0]).all()) == (0, True)
    assert errors[1000:][fails[1000:]].mean() < 0.4
