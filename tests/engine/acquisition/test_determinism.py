"""Outputs depend on the records alone: not on how they are batched, nor on when the engine was restored."""

import random

import pytest

from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from thalweg.workers.engine.engine import Engine

OUTPUTS = ("queries", "predictions", "drifts", "dead_letters")
TOGETHER = {"answer_waits": {"b": "1s"}, "ask_together": True, "pause_after": 1}
SETTINGS = {
    "one model": {"acquisition": {"answer_wait": "3s", "forget_on_drift": True}, "max_pending": 150},
    "together": {"acquisition": {"answer_wait": "3s", **TOGETHER}},
    "by key": {
        "acquisition": {"answer_wait": "3s", "threshold_search": "exp3", "discount": 0.01},
        "key_field": "site",
        "label_wait": "4s",
        "default_label": False,
    },
}


def unruly_run(settings):
    """Many cases at once, a provider that is late, silent, wrong and repetitive, and drift."""
    feed, generator = AcquisitionFeed(**settings), random.Random(0)
    rows, unanswered, unlabelled, seen = list(telling_rows(1800)), [], [], 0
    for number, (row, _) in enumerate(rows):
        feed.now += generator.choice([0] * 90 + [100] * 9 + [2500] * (number % 3 == 0))
        free = {"level": row["b"] + 6 * (number > 1300)} | ({"late": "x"} if number > 400 else {})
        feed.start(number - 2 * (generator.random() < 0.01), free, site=number % 2)
        unlabelled.append(number)
        if number in (300, 350, 420, 500):
            feed.command({300: "checkpoint", 350: "freeze", 420: "resume", 500: "rollback"}[number], "c")
        unanswered, seen = unanswered + feed.queries[seen:], len(feed.queries)
        while len(unanswered) > 12:
            query = unanswered.pop(generator.randrange(len(unanswered)))
            value = generator.choice([rows[int(query.id)][0][query.feature]] * 40 + [None, []])
            for _ in range(generator.choice([0, 2] + [1] * 40)):
                feed.answer(query.id, query.feature, value, site=int(query.id) % 2)
        if len(unlabelled) > 30:
            case = unlabelled.pop(generator.randrange(len(unlabelled)))
            feed.label(case, "rare" if case % 500 == 499 else rows[case][1] != (case > 900), site=case % 2)
    return feed


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_batches_redeliveries_and_restores_change_nothing(settings):
    steady = unruly_run(settings)
    assert {event.kind for event in steady.drifts} == {"input", "performance"}
    for counter in ("queries_timed_out", "answers_late", "answers_null", "answers_repeated", "rows_repeated"):
        assert steady.counts[counter], counter

    feed, generator, stored, start = AcquisitionFeed(**settings), random.Random(1), {}, 0
    while start < len(steady.log):
        stop = start + generator.choice([1, 7, 150, 900])
        feed.apply(steady.log[max(start - 3, 0) : stop])
        parts = feed.engine.save()
        stored = {name: stored[name] if data is None else data for name, data in parts.items()}
        if generator.random() < 0.5:
            feed.engine = Engine.restore(stored)
        start = stop
    for name in OUTPUTS:
        assert getattr(feed, name) == getattr(steady, name), name
    assert feed.counts | {"records_redelivered": 0} == steady.counts
    assert feed.engine.scores() == steady.engine.scores()


def test_timeouts_do_not_depend_on_the_steps_of_the_clock():
    feeds = []
    for steps in (1, 50):
        feed = AcquisitionFeed(
            acquisition={"answer_wait": "3s", "max_timeouts": 3}, label_wait="2s", default_label=1
        )
        feed.teach(30)
        for number in range(20):
            feed.now += 100
            feed.start(number)
        for _ in range(steps):
            feed.wait(20 / steps)
        feeds.append((feed.queries, feed.predictions, feed.counts))
    assert feeds[0] == feeds[1]
    assert feeds[0][2]["rows_defaulted"] == 20
