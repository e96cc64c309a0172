"""Whatever was recorded or saved, replaying it under another model gives a result or a clear refusal."""

import json

import pytest
from typer.testing import CliRunner

from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from tests.support.budget_feed import BudgetFeed
from tests.support.data import ROOT
from tests.support.feed import FEATURES, Feed
from thalweg.cli.main import app
from thalweg.schemas import ChallengerConfig
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import encode_frame
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import UsageError
from thalweg.workers.replay import recording

FORMATS = ROOT / "tests/formats"
ROWS = 20  # in each half of a recording
MODELS = {
    "tree": "plastic-a",
    "other tree": "efdt",
    "none": "none",
    "ufodt": "ufodt",
    "bandit": "omega-star-ucb",
}
SETTINGS = {"ufodt": "costs = { a = 1, b = 2 }", "bandit": "budget = 10\narms.a.max_cost = 1"}
RECORDED = ["tree", "none", "ufodt", "bandit"]


def replay(*arguments):
    result = CliRunner().invoke(app, ["replay", *map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def send_half(feed, kind, prefix):
    """It ends with a record that is too large, and with work that is still open."""
    for n, (row, label) in enumerate(telling_rows(ROWS)):
        name, is_last = f"{prefix}{n}", n == ROWS - 1
        if kind == "bandit":
            feed.request(name)
        elif kind == "ufodt" and not is_last:
            feed.decide(name, row, label=label)
        else:
            feed.features(name, {} if kind == "ufodt" else row)
        if kind == "tree" and not is_last:
            feed.label(name, label)
    if kind in ("tree", "ufodt"):
        feed.command("checkpoint", prefix)
    feed.send(FEATURES, b" " * 500_001)


def write_recording(path, parts, frames):
    entries = [recording.Header("p", "0", 1, [], {}), recording.ShardStart(0, 0, 0)]
    entries += [recording.Part(name, data) for name, data in parts.items()]
    entries += [recording.JournalFrame(n, frame) for n, frame in enumerate(frames)]
    with path.open("wb") as file:
        recording.write_recording(file, entries)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """For each kind: a whole recording, one from a snapshot half way, and that snapshot as a state."""
    folder = tmp_path_factory.mktemp("stored")
    feeds = Feed(), Feed(model="none"), AcquisitionFeed(), BudgetFeed()
    frames, process = [], Engine.process
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Engine, "process", lambda self, frame: frames.append(encode_frame(frame)) or process(self, frame)
        )
        for kind, feed in zip(RECORDED, feeds, strict=True):
            engine = feed.engines[0] if kind == "bandit" else feed.engine
            frames[:] = [encode_frame(Framer(engine.settings, []).settings_frame())]
            send_half(feed, kind, "first")
            snapshot, half = engine.save(everything=True), len(frames)
            send_half(feed, kind, "second")
            write_recording(folder / f"{kind}.whole", {}, frames)
            write_recording(folder / f"{kind}.snapshot", snapshot, frames[half:])
            (folder / f"{kind}.state").write_bytes(pack_parts(snapshot))
    lines = (f"{row['a']},{row['b']},{row['c']},{label}\n" for row, label in telling_rows(ROWS))
    (folder / "table.csv").write_text("a,b,c,y\n" + "".join(lines))
    return folder


def configuration(folder, kind, more=""):
    (folder / "thalweg.toml").write_text(
        f'[pipelines.p]\nmodel = "{MODELS[kind]}"\n{more}\n{SETTINGS.get(kind, "")}'
    )
    return "-c", folder / "thalweg.toml"


@pytest.fixture(params=["flag", "configuration"])
def asking_for(request, tmp_path):
    return lambda kind: (
        ("--model", MODELS[kind]) if request.param == "flag" else configuration(tmp_path, kind)
    )


@pytest.mark.parametrize("start", ["whole", "snapshot"])
@pytest.mark.parametrize("wanted", MODELS)
@pytest.mark.parametrize("recorded", RECORDED)
def test_a_recording(stored, tmp_path, asking_for, recorded, wanted, start):
    arguments = stored / f"{recorded}.{start}", *asking_for(wanted), "--out", tmp_path
    if cause := next((kind for kind in ("bandit", "ufodt") if kind in (recorded, wanted)), None):
        with pytest.raises(UsageError, match=f"{cause} replays only as"):
            replay(*arguments)
        return
    result, halves = replay(*arguments), 2 if start == "whole" else 1
    labelled = 0 if "none" in (recorded, wanted) else halves * (ROWS - 1)
    assert (result["rows"], result["labelled"], result["rejected"]) == (halves * ROWS, labelled, halves)


@pytest.mark.parametrize("wanted", MODELS)
@pytest.mark.parametrize("saved", RECORDED)
def test_a_saved_state(stored, asking_for, saved, wanted):
    arguments = stored / "table.csv", "--load-state", stored / f"{saved}.state", *asking_for(wanted)
    if saved == wanted != "bandit" or (saved, wanted) == ("tree", "other tree"):
        assert replay(*arguments)["rows"] == 2 * ROWS - (saved == "ufodt")
        return
    with pytest.raises(UsageError, match="a bandit decides on" if saved == wanted else "saved with model"):
        replay(*arguments)


@pytest.mark.parametrize("wanted", ["tree", "other tree", "none", "ufodt"])
@pytest.mark.parametrize("saved", RECORDED)
def test_a_warm_start(stored, tmp_path, saved, wanted):
    arguments = (
        stored / "table.csv",
        *configuration(tmp_path, wanted, f'warm_start = "{stored / saved}.state"'),
    )
    if saved == wanted:
        assert replay(*arguments)["rows"] == ROWS
        return
    with pytest.raises(UsageError, match=r"saved with (the )?model"):
        replay(*arguments)


@pytest.mark.parametrize(("name", "rows"), [("whole", 451), ("from-snapshot", 0)])
def test_a_released_recording_can_be_only_watched(tmp_path, name, rows):
    files = "--report", tmp_path / "report.html", "--save-state", tmp_path / "state"
    result = replay(FORMATS / f"v1/{name}.recording", "--model", "none", *files)
    assert (result["rows"], result["labelled"]) == (rows, 0)
    with pytest.raises(UsageError, match="bandit replays only as"):
        replay(FORMATS / f"v1/{name}.recording", *configuration(tmp_path, "bandit"))


def test_a_recorded_setting_that_the_other_model_lacks_is_named(tmp_path):
    settings = Framer(Feed(default_label="no").engine.settings, []).settings_frame()
    write_recording(tmp_path / "recording", {}, [encode_frame(settings)])
    with pytest.raises(UsageError, match=r"default_label does not go with .* -c replaces them"):
        replay(tmp_path / "recording", "--model", "none")
    assert replay(tmp_path / "recording", *configuration(tmp_path, "none"))["rows"] == 0


def test_a_model_that_flags_ask_about_is_not_replaced_by_a_recorded_promotion(tmp_path):
    feed = Feed(params={"reach": 3}, challengers={"other": ChallengerConfig(model="hoeffding")})
    frames = [encode_frame(Framer(feed.engine.settings, []).settings_frame())]
    feed.process = lambda frame: frames.append(encode_frame(frame))
    feed.features(0, label="yes")
    feed.command("promote", "other")
    write_recording(tmp_path / "recording", {}, frames)
    for flags, serving in (((), "hoeffding"), (("--model", "efdt"), "efdt")):
        assert [item["model"] for item in replay(tmp_path / "recording", *flags)["serving"]] == [serving]
