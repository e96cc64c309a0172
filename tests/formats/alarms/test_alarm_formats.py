"""A stored detector goes on as it would have, and an upgrade starts the watch at one fixed row."""

from itertools import repeat
from pathlib import Path

import msgspec
import pytest

from tests.formats.alarms.make_samples import ROWS, SAVED_AT
from tests.support.alarm_rows import events, mishaps, records
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

FORMATS = Path(__file__).parents[1]


def resume(folder):
    feed = Feed()
    feed.engine = Engine.restore(unpack_parts((FORMATS / folder / "watching.state").read_bytes()))
    feed._stored = feed.engine.save(everything=True)
    return feed, records(feed, events(ROWS, mishaps))[SAVED_AT:]


@pytest.mark.parametrize("folder", ["v3-alarms", "v4-alarms"])
def test_the_events_that_follow_are_the_same_bytes(folder):
    feed, rest = resume(folder)
    feed.apply_in_pieces(rest, repeat(250), restarts=True)
    assert feed.drifts
    assert msgspec.json.Encoder().encode_lines(feed.drifts) == (FORMATS / folder / "later.jsonl").read_bytes()


def test_events_after_an_upgrade_depend_on_no_restore():
    def upgraded(size, restarts):
        feed, rest = resume("v3-alarms")
        feed.apply_in_pieces(rest[:203], repeat(size), restarts)
        feed.configure(model="none")
        if restarts:
            feed.restore()
        feed.apply_in_pieces(rest[203:], repeat(size), restarts)
        assert feed.engine.labelled_program.shared.version == 1
        return feed.drifts

    expected = upgraded(ROWS, False)
    assert upgraded(61, True) == upgraded(500, True) == expected
    # The stored detector goes on, so it needs no training to find the shift at row 1,900.
    assert (expected[0].onset.id, expected[0].features[0].change) == ("1900", "level")
