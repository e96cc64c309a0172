from pathlib import Path

import pytest

from tests.derived.stream import DerivingFeed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.mark.parametrize("samples", ["v2-derived"])
def test_stored_windows_go_on_and_a_waiting_row_knows_its_entity(samples):
    feed, state = DerivingFeed(), Path(__file__).with_name(samples) / "windows.state"
    feed.engine = Engine.restore(unpack_parts(state.read_bytes()))
    feed.now, feed._offsets = feed.engine.now, [10_000] * 3
    feed.label("3", True)
    expected = {"shops": 7, "total": 7140, "labels": 111, "card_since_last": 11, "card_count_1h": 20}
    assert feed.row(130, card="a").items() >= expected.items()
