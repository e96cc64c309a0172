"""Trained artifacts in the engine: shadow, promotion and rollback, and the examples for the trainer."""

import msgspec
import numpy as np
import pytest

from tests.engine.test_determinism import random_sizes
from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed
from thalweg.models import StateError
from thalweg.schemas.events import ArtifactChunk, ControlEvent
from thalweg.schemas.training import TrainingConfig
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.warm_start import warm_start_frames
from thalweg.workers.kafka.remote.control import artifact_events

KINDS = ["embedding", "student"]


def teach(feed, count, **fields):
    """Return the accuracy of the answers."""
    start = len(feed.predictions)
    rows = ring_rows(count, seed=start)
    events = (
        {"id": start + n, "features": row, "label": label, **fields} for n, (row, label) in enumerate(rows)
    )
    feed.apply([feed.record(FEATURES, event) for event in events])
    return np.mean(
        [answer.label == label for answer, (_, label) in zip(feed.predictions[start:], rows, strict=True)]
    )


def upload(feed, artifact, edit=lambda events: events):
    values = list(map(msgspec.json.encode, edit(artifact_events(artifact, 1000))))
    assert max(map(len, values)) <= 1000
    feed.apply([feed.record(CONTROL, value) for value in values])


@pytest.mark.parametrize("kind", KINDS)
def test_a_shadow_changes_no_answer_until_it_is_promoted_and_a_rollback_undoes_that(kind):
    feed, plain, artifact = Feed(), Feed(), ring_artifact(kind)
    teach(feed, 300), teach(plain, 300)
    upload(feed, artifact)
    before = teach(feed, 700)
    teach(plain, 700)
    assert feed.predictions == plain.predictions
    (trial,) = feed.engine.program.shared.slots.trials.values()
    assert (trial.totals.labels, trial.totals.serving_errors) == (700, round(700 * (1 - before)))

    feed.command("promote")
    assert teach(feed, 500) > max(0.9, before + 0.1)
    assert {(item.model_version, item.artifact) for item in feed.predictions[1000:]} == {(2, artifact.name)}
    assert feed.engine.scores().accuracy > plain.engine.scores().accuracy + 0.03

    feed.command("rollback")
    for either in (feed, plain):
        either.features("probe", ring_rows(1, 0)[0][0])
    assert feed.predictions[-1].probabilities == plain.predictions[-1].probabilities
    assert (feed.predictions[-1].model_version, feed.predictions[-1].artifact) == (3, None)
    feed.command("rollback")
    assert ["no promotion to undo" in letter.message for letter in feed.dead_letters] == [True]


def test_a_student_answers_as_it_does_offline_whatever_the_order_of_columns_and_categories():
    feed, student = Feed(), ring_artifact("student")
    feed.features("first", {"side": "new", "extra": 1, "y": 0.0, "x": 0.0})
    upload(feed, student)
    feed.command("promote")
    rows = [{"side": "right", "y": 0.5, "x": -1}, {"x": 2, "side": "left"}, {"y": 1, "side": "new"}]
    for n, row in enumerate(rows):
        feed.features(n, row)
    expected = student.probabilities(np.array([[-1, 0.5, 1], [2, np.nan, 0], [np.nan, 1, 2]]))
    answers = feed.predictions[1:]
    assert [[item.probabilities[name] for name in student.classes] for item in answers] == expected.tolist()
    assert not any(item.warming_up for item in answers)


def test_only_a_better_model_is_promoted_by_itself_and_not_while_frozen():
    for artifact, frozen, promoted in [
        (ring_artifact("student"), False, 1),
        (ring_artifact("student"), True, 0),
        (ring_artifact("student", classes=("in", "out")), False, 0),
    ]:
        feed = Feed(auto_promote=True)
        if frozen:
            feed.command("freeze")
        upload(feed, artifact)
        teach(feed, 2100)
        assert feed.engine.counts()["promotions"] == promoted
        assert sum(item.artifact is not None for item in feed.predictions) == 800 * promoted


def flip_a_byte(events):
    data = events[1].chunk.data
    events[1].chunk = ArtifactChunk(index=1, data=bytes([data[0] ^ 1]) + data[1:])
    return events


@pytest.mark.parametrize(
    ("artifact", "edit", "cause"),
    [
        ({}, flip_a_byte, "was refused"),
        ({}, lambda events: events[:1] + events[2:], "truncated"),
        ({}, lambda events: events[1:], "has been uploaded"),
        ({"names": ("x", "height", "side")}, list, "'height' (numeric)"),
        ({"names": ("x", "side", "y")}, list, "'y' (categorical)"),
        ({"classes": ("yes", "no")}, list, "none of the pipeline's"),
        ({}, lambda _: [ControlEvent(command="upload", name="a")], "needs a name and a chunk"),
    ],
)
def test_an_artifact_that_is_damaged_or_does_not_fit_is_refused(artifact, edit, cause):
    feed, plain = Feed(), Feed()
    teach(feed, 50), teach(plain, 50)
    upload(feed, ring_artifact("student", **artifact), edit)
    feed.command("promote")
    teach(feed, 50), teach(plain, 50)
    assert feed.predictions == plain.predictions
    assert cause in feed.dead_letters[0].message
    assert "no model is in shadow" in feed.dead_letters[1].message


def test_an_artifact_does_not_fit_the_type_that_a_feature_used_to_have():
    feed = Feed()
    teach(feed, 10)
    feed.configure(feature_types={"y": "categorical"})
    upload(feed, ring_artifact("student"))
    assert "'y' (numeric)" in feed.dead_letters[0].message


def test_half_an_upload_does_nothing_and_expires_and_a_repeat_keeps_the_trial():
    feed, artifact = Feed(), ring_artifact("student")
    upload(feed, artifact, lambda events: events[:2])
    assert any(name.startswith("uploads/") for name in feed.engine.save())
    feed.wait(3600)
    assert not any(name.startswith("uploads/") for name in feed.engine.save())
    assert (feed.engine.program.shared.slots.shadow, feed.engine.commands) == (None, [])
    for _ in range(2):
        upload(feed, artifact)
        teach(feed, 30)
    (trial,) = feed.engine.program.shared.slots.trials.values()
    assert (trial.totals.labels, feed.dead_letters) == (60, [])


def test_a_checkpoint_keeps_the_artifact_that_served():
    feed, first = Feed(), ring_artifact("embedding")
    for artifact in (first, ring_artifact("student")):
        upload(feed, artifact)
        teach(feed, 300)
        feed.command("promote", artifact.name)
        feed.command("checkpoint", artifact.kind)
    feed.engine = Engine.restore(feed.engine.save(everything=True))
    feed.command("rollback", "embedding")
    assert teach(feed, 100) > 0.85
    assert (feed.predictions[-1].artifact, feed.dead_letters) == (first.name, [])
    with pytest.raises(StateError, match="behind a trained artifact"):
        warm_start_frames(pack_parts(feed.engine.save(everything=True)), feed.engine.settings)


def test_a_detector_can_watch_the_embedding():
    feed = Feed(model="none", drift_on="embedding")
    upload(feed, ring_artifact("embedding"))
    feed.command("promote")
    rows = [row | {"x": row["x"] + 3 * (n >= 1000)} for n, (row, _) in enumerate(ring_rows(1300, 0))]
    feed.apply([feed.record(FEATURES, {"id": n, "features": row}) for n, row in enumerate(rows)])
    (drift,) = feed.drifts
    assert abs(int(drift.onset.id) - 1000) < 20
    assert drift.features[0].name.startswith("embedding[")


def test_examples_are_the_rows_as_they_were_learned():
    feed = Feed(training=TrainingConfig())
    feed.features("a", {"n": 1, "colour": "red", "gust": None})
    feed.features("b", {"colour": "blue", "new": True})
    for row_id in "bba":
        feed.label(row_id, 1)
    feed.command("freeze")
    feed.features("c", {"n": 2}, label=0)
    assert [(item.id, item.features, item.label) for item in feed.examples] == [
        ("b", {"colour": "blue", "new": "true"}, "1"),
        ("a", {"n": 1.0, "colour": "red"}, "1"),
    ]


def test_neither_batches_nor_restarts_move_a_promotion():
    settings = {"key_field": "site", "auto_promote": True, "explain": True, "drift_on": "embedding"}
    timeline = []
    for n, (row, label) in enumerate(ring_rows(4000, 0)):
        head = {"id": n, "site": n % (2 if n < 3500 else 3)}
        timeline.append((n, FEATURES, head | {"features": row | ({"late": n % 7} if n > 900 else {})}))
        timeline.append((n + 30, LABELS, head | {"label": "rare" if n == 700 else label}))
    for start, kind in [(100, "embedding"), (3000, "student")]:
        events = artifact_events(ring_artifact(kind), 1000)
        timeline += [(start + 9 * n, CONTROL, msgspec.json.encode(event)) for n, event in enumerate(events)]
    timeline += [(3400, CONTROL, {"command": "promote"}), (3700, CONTROL, {"command": "rollback"})]
    maker = Feed()
    records = [maker.record(source, value) for _, source, value in sorted(timeline, key=lambda item: item[0])]

    def run(sizes, restarts):
        feed = Feed(training=TrainingConfig(), **settings)
        feed.apply_in_pieces(records, sizes, restarts)
        return feed.predictions, feed.examples, feed.drifts, feed.dead_letters, feed.engine.counts()

    whole = run(iter([len(records)]), restarts=False)
    assert list(dict.fromkeys(item.model_version for item in whole[0])) == [1, 2, 3, 4]
    assert any(step.feature.startswith("embedding[") for item in whole[0] for step in item.path or ())
    assert run(random_sizes(0, 9), restarts=False) == whole
    assert run(random_sizes(1, 150), restarts=True) == whole
