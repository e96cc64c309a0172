"""How long the sequencer makes the waits, and what the engine does with that."""

import random

import numpy as np
import pytest

from tests.support.feed import FEATURES, LABELS, SOURCES, Feed
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Slack
from thalweg.workers.kafka.group.stage import NOTHING_FETCHED, Fetched, Run
from thalweg.workers.kafka.sequencer.slack import SlackKeeper
from thalweg.workers.kafka.sequencer.timestamps import in_milliseconds, lead_of

START = 1_800_000_000_000


class Inputs:
    def __init__(self, role="labels"):
        self.wall, self._role = START, role
        self._keeper = SlackKeeper("p", {role: ("wait", 60_000)}, ["features", role], None)

    def flow(self, seconds, rows=True, feedback=True, age=0, published=None):
        """Return the slack in seconds after that long."""
        for _ in range(seconds):
            self.wall += 1000
            runs = [self._run(rows, 0), self._run(feedback, age)]
            self._keeper.note_fetch(runs, [], published or self.wall - 3000, self.wall)
        return self._keeper.current.get(self._role, Slack(0, 0)).length / 1000

    def _run(self, has_record, age):
        record = Fetched(*np.array([[0], [self.wall - 1000 * age], [0], [0]]), [None], [b"{}"])
        return Run(record if has_record else NOTHING_FETCHED, 0, self.wall, heard_at=self.wall)


def test_an_absence_is_added_with_time_to_reconnect_and_then_fades():
    inputs = Inputs()
    assert inputs.flow(20) == 0
    inputs.wall += 120_000
    assert inputs.flow(1) == inputs.flow(85) == 150
    assert 0 < inputs.flow(100) < 60
    assert inputs.flow(60) == 0


def test_a_learner_that_is_behind_counts_from_the_first_fetch_and_while_nothing_is_heard_of_it():
    inputs = Inputs("outcomes")
    assert [inputs.flow(seconds, published=START - 30_000) for seconds in (1, 9)] == [31, 40]


def test_a_producer_that_lags_is_waited_for_and_one_whose_clock_is_hours_slow_is_not():
    assert Inputs().flow(5, age=41) == 40
    assert Inputs().flow(5, age=8 * 3600) == 0


def test_a_steady_producers_silence_is_waited_out_for_ten_minutes_at_most():
    inputs = Inputs()
    inputs.flow(20)
    assert inputs.flow(300, feedback=False) == 300
    assert 590 < inputs.flow(310, feedback=False) < 600
    assert inputs.flow(800, feedback=False) == 0


@pytest.mark.parametrize(
    ("role", "before", "rows"), [("labels", 3, True), ("labels", 20, False), ("answers", 20, True)]
)
def test_no_slack_for_rare_labels_a_pipeline_at_rest_or_a_silent_provider(role, before, rows):
    inputs = Inputs(role)
    inputs.flow(before)
    assert inputs.flow(100, rows=rows, feedback=False) == 0


@pytest.mark.parametrize("mean_gap", [3, 20])
def test_labels_that_come_at_random_are_no_stall(mean_gap):
    inputs, chance = Inputs(), random.Random(0).random
    assert max(inputs.flow(1, feedback=chance() < 1 / mean_gap) for _ in range(7200)) == 0


def test_one_timestamp_in_the_future_makes_no_clock_fast():
    assert lead_of([START] * 19 + [START + 3_600_000], START) == 0
    assert lead_of([START] + [START + 3_600_000] * 19, START) == 3_600_000


def test_timestamps_in_other_units_become_milliseconds():
    given = np.array([START // 1000, START, START * 1000, START * 10**6, -1])
    assert in_milliseconds(given).tolist() == [START] * 4 + [-1]


def apply(feed, records, seconds):
    columns = Records(*map(list, zip(*records, strict=True)))
    for _, frame in Framer(feed.engine.settings, SOURCES).frames(columns, records[-1][3]):
        frame.slack = {"labels": Slack(1000 * seconds, 0)} if seconds else {}
        feed.process(frame)


@pytest.mark.parametrize("first_label", [None, "early"])
def test_an_id_that_is_used_again_after_its_wait_is_a_new_row_despite_slack(first_label):
    feed = Feed(label_wait="5m", default_label="no")
    records = [feed.record(FEATURES, {"id": name, "features": {"a": 1}}) for name in ("silent", "u")]
    if first_label:
        records.append(feed.record(LABELS, {"id": "u", "label": first_label}))
    feed.now += 1_200_000
    records += [feed.record(FEATURES, {"id": "u", "features": {"a": 2}}) for _ in range(2)]
    apply(feed, [*records, feed.record(LABELS, {"id": "u", "label": "yes"})], seconds=3600)
    assert (len(feed.predictions), feed.counters.rows_repeated, feed.counters.labels_learned) == (3, 1, 1)
    feed.wait(1)
    assert (feed.counters.labels_learned, feed.engine.pending) == (3, 0)
    assert feed.counters.rows_defaulted == (1 if first_label else 2)


@pytest.mark.parametrize("ids", [1000, 70])
@pytest.mark.parametrize("settle", [None, "2s"])
def test_slack_gives_the_same_state_however_frames_are_cut_and_across_restarts(settle, ids):
    def run(size, slacks):
        feed, chance = Feed(label_wait="5s", default_label="no", label_settle=settle), random.Random(0)
        for period, seconds in enumerate(slacks):
            records = []
            for number in range(100 * period, 100 * period + 100):
                feed.now, late = feed.now + 100, number - chance.randrange(80)
                records.append(
                    feed.record(FEATURES, {"id": number % ids, "features": {"a": chance.random()}})
                )
                records.append(feed.record(LABELS, {"id": late % ids, "label": "yes"}))
            for start in range(0, 200, size):
                apply(feed, records[start : start + size], seconds)
                if size < 200:
                    feed.restore()
        return feed.counters, feed.predictions

    slacks = [0, 8, 8, 3, 0, 20, 0]
    whole = run(200, slacks)
    assert run(7, slacks) == whole
    assert whole[0].rows_defaulted < run(200, [0] * len(slacks))[0].rows_defaulted
