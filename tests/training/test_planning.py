import msgspec
import pytest
from msgspec.structs import replace

from thalweg.schemas.events import DriftEvent, Position
from thalweg.schemas.training import Example, TrainingConfig
from thalweg.workers.training.rows import recent
from thalweg.workers.training.rows.recent import RecentExamples, decode_examples
from thalweg.workers.training.service.planning import Planner

MINUTE = 60_000


def example(row, features=None):
    """Rows alternate between two partitions."""
    return msgspec.json.encode(
        Example(
            event_id=f"e{row}",
            id=str(row),
            key=None,
            arrived=row,
            partition=row % 2,
            offset=row // 2,
            features=features or {"a": row},
            label="x",
        )
    )


def drift(row):
    onset = Position(id=str(row), time=None, topic="features", partition=row % 2, offset=row // 2)
    return DriftEvent(
        event_id=f"d{row}",
        key=None,
        kind="input",
        onset=onset,
        detection=onset,
        features=[],
        localised=False,
        severity=1,
    )


def planner_with(rows, **settings):
    planner = Planner(TrainingConfig(min_rows=100, max_rows=1000, **settings))
    add(planner, rows)
    return planner


def add(planner, rows):
    for row in rows:
        planner.sample.add(example(row))


def ended(job, state="done"):
    return {job.status.job: replace(job.status, state=state)}


def test_the_sample_keeps_the_latest_rows_once_each_in_order(monkeypatch):
    sample = RecentExamples(50)
    for row in [*range(0, 200, 2), *range(1, 200, 2), *range(200)]:
        sample.add(example(row))
    assert [row.arrived for row in sample.in_order()] == list(range(150, 200))
    monkeypatch.setattr(recent, "_MAX_BYTES", 10 * len(example(200)))
    sample.add(example(200))
    assert [row.arrived for row in sample.in_order()] == list(range(191, 201))


def test_examples_that_do_not_fit_the_latest_are_counted_and_left_out():
    values = [example(0, {"a": "text"}), b'{"label": 1}', example(1), example(2, {"a": 2, "b": "new"})]
    space, labelled, refused = decode_examples(values)
    assert (space.names, len(labelled), refused) == (["a", "b"], 2, 2)


def test_a_recurring_drift_starts_no_job_and_crowds_out_no_new_one():
    planner = planner_with(range(1000))
    planner.note_drift(replace(drift(400), recurring=True), 0)
    assert planner.due({}, [], MINUTE) is None
    planner.note_drift(replace(drift(500), recurring=False), 1)
    for row in range(600, 800):
        planner.note_drift(replace(drift(row), recurring=True), row)
    assert planner.due({}, [], MINUTE).status.drift == "d500"


def test_a_drift_is_answered_once_on_the_rows_after_its_onset():
    planner = planner_with(row for row in range(400) if row != 301)
    planner.note_drift(drift(301), 5)
    assert planner.due({}, [], 10) is None
    add(planner, range(400, 403))
    job = planner.due({}, [], 10)
    assert (job.status.trigger, job.status.drift, job.rows[0].arrived, job.status.rows) == (
        "drift",
        "d301",
        303,
        100,
    )
    restarted = planner_with(range(900))
    for published_at in (5, 50):
        restarted.note_drift(drift(301), published_at)
    assert restarted.due(ended(job), [], 99 * MINUTE) is None
    assert restarted.due(ended(job, "failed"), [], 99 * MINUTE) is None


def test_drifts_in_quick_succession_neither_starve_nor_crowd_the_trainer():
    planner = planner_with(range(400))
    for row in (100, 250, 380):
        planner.note_drift(drift(row), row)
    job = planner.due({}, [], 0)
    add(planner, range(400, 600))
    assert job.status.drift == "d250"
    assert planner.due(ended(job), [], 9 * MINUTE) is None
    assert planner.due(ended(job), [], 10 * MINUTE).status.drift == "d380"


def test_drift_can_be_turned_off():
    planner = planner_with(range(400), on_drift=False)
    planner.note_drift(drift(100), 5)
    assert planner.due({}, [], 10) is None


def test_the_schedule_waits_for_rows_its_interval_and_news():
    planner = planner_with(range(99), job_interval="1h")
    assert planner.due({}, [], 0) is None
    add(planner, [99])
    done = ended(planner.due({}, [], 0))
    assert planner.due(done, [], 61 * MINUTE) is None
    add(planner, [100])
    assert planner.due(done, [], 59 * MINUTE) is None
    assert planner.due(done, [], 61 * MINUTE).status.trigger == "schedule"


def test_an_interrupted_job_comes_before_a_request_and_keeps_its_onset():
    planner = planner_with(range(400))
    planner.note_drift(drift(200), 5)
    job = planner.due({}, [], 0)
    again = planner_with(range(500)).due(ended(job, "interrupted"), ["wanted"], 1)
    assert (again.status.job, again.status.attempt, again.status.rows) == (job.status.job, 2, 300)
    assert planner.due(ended(job), ["wanted"], 1).status.job == "wanted"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"max_rows": 100}, "min_rows is 2000"), ({"job_interval": "often"}, "job_interval is 'often'")],
)
def test_contradictory_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        TrainingConfig(**settings)
