from pathlib import Path

import pytest

from tests.engine.accidents.test_holding_back import THIRTY, columns
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.mark.parametrize("samples", ["v3-accidents"])
def test_a_checkpoint_stays_clean_and_held_features_keep_their_count(samples):
    feed, state = Feed(), Path(__file__).parents[1] / samples / "accidents.state"
    feed.engine = Engine.restore(unpack_parts(state.read_bytes()))
    feed.now, feed._offsets = feed.engine.now, [10_000] * 3
    feed.command("rollback", "dirty")
    feed.features("again", {"a": 0.9} | THIRTY)
    (event,) = feed.predictions
    assert (event.label, sorted(event.probabilities), event.labels_learned) == ("high", ["high", "low"], 1512)
    assert columns(feed) == ["a", "b", "colour", *THIRTY]
