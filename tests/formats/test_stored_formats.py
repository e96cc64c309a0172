"""What any released version has stored must open whole. Each folder here is one version's sample."""

import gzip
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.formats.make_samples import write_table
from tests.support.feed import Feed
from tests.support.processes import thalweg, thalweg_json
from thalweg.models import Abcd, PlasticA
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots
from thalweg.workers.kafka.sequencer.input_offsets import _read_note


@pytest.fixture(params=["v1"])
def samples(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def topics(samples):
    return msgspec.msgpack.decode(gzip.decompress((samples / "topics.msgpack.gz").read_bytes()))


def assert_is_whole(engine, samples):
    shown = json.loads((samples / "shown.json").read_text())
    assert shown["counters"].items() <= msgspec.structs.asdict(engine.counters).items()
    assert {key: model.labels_learned for key, model in engine.models.items()} == {"north": 450, "south": 450}
    feed = Feed()
    feed.engine, feed.now = engine, engine.now
    feed.label("waiting", "high", site="north")
    feed.features("early", {"a": 0.1}, site="north")
    feed.features(7, site="south")
    assert (engine.models["north"].labels_learned, engine.counters.rows_repeated) == (452, 1)
    feed.command("rollback", "kept")
    feed.features("next", {"a": 0.9, "b": "x"}, site="south")
    assert [(item.label, item.labels_learned) for item in feed.predictions] == [("low", 451), ("high", 450)]
    assert engine.models["north"].labels_learned == 450


def test_a_snapshot(samples, topics):
    snapshots = ShardSnapshots(dict(topics["snapshots"]), 0)
    engine = Engine.restore(snapshots.read(snapshots.offsets()[0])[1])
    assert engine.scores().accuracy == json.loads((samples / "shown.json").read_text())["accuracy"]
    assert engine.scorecard().summary()["scored"] == json.loads((samples / "shown.json").read_text()).get(
        "scored", 0
    )
    assert_is_whole(engine, samples)


def test_journal_frames(samples, topics):
    frames = list(map(decode_frame, topics["journal"]))
    engine = Engine(frames[0].settings)
    for frame in frames:
        engine.process(frame)
    assert_is_whole(engine, samples)


def test_the_note_on_a_committed_offset(topics):
    assert _read_note(topics["note"]).journaled == 452


def test_recordings(samples):
    whole = thalweg_json("replay", samples / "whole.recording")
    assert (whole["rows"], whole["labelled"], whole["rejected"], whole["models"]) == (451, 450, 1, 2)
    # Another CPU may round differently, so outputs need only be there, not equal.
    verdict = json.loads(thalweg("replay", samples / "whole.recording", "--verify", "--json").stdout)[
        "verification"
    ]
    assert (verdict["matched"] + verdict["different"], verdict["missing"]) == (452, 0)
    later = thalweg_json("replay", samples / "from-snapshot.recording")
    assert (later["rows"], later["labelled"], later["accuracy"]) == (0, 1, 1)


def test_a_damaged_recording_is_refused(samples, tmp_path):
    data = (samples / "whole.recording").read_bytes()
    for damaged, cause in [(data[:-5], "truncated or damaged"), (b"THWR\x63" + data[5:], "format 99")]:
        (tmp_path / "recording").write_bytes(damaged)
        result = thalweg("replay", tmp_path / "recording")
        assert (result.returncode, cause in result.stderr) == (2, True)


def test_a_recording_is_not_overwritten_by_its_own_outputs(samples, tmp_path):
    data, recording = (samples / "whole.recording").read_bytes(), tmp_path / "predictions.jsonl"
    recording.write_bytes(data)
    result = thalweg("replay", recording, "--out", tmp_path)
    assert (result.returncode, "could overwrite" in result.stderr, recording.read_bytes()) == (2, True, data)


def test_a_saved_replay(samples, tmp_path):
    write_table(tmp_path / "more.csv", 450, 500)
    result = thalweg_json("replay", tmp_path / "more.csv", "--load-state", samples / "replay.state")
    assert result["labelled"] == 500
    assert result["accuracy"] > 0.9


def test_a_table_continues_a_recording_although_their_ids_overlap(samples, tmp_path):
    write_table(tmp_path / "more.csv", 0, 50)
    table = (tmp_path / "more.csv").read_text().replace("north", "south")
    (tmp_path / "more.csv").write_text(table)
    thalweg_json("replay", samples / "whole.recording", "--save-state", tmp_path / "state")
    assert (
        thalweg_json("replay", tmp_path / "more.csv", "--load-state", tmp_path / "state")["labelled"] == 500
    )


def test_models_saved_from_python(samples):
    tree = PlasticA.from_bytes((samples / "plastic-a.model").read_bytes())
    assert [tree.predict_one({"a": a, "b": "x"}) for a in (0.1, 0.9)] == ["low", "high"]
    detector = Abcd.from_bytes((samples / "abcd.model").read_bytes())
    (drift,) = detector.update_many(np.random.default_rng(1).normal(size=(100, 2)) + np.array([0, 6]))
    assert drift.change_point == 450
