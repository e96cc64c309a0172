from pathlib import Path

import pytest

from tests.engine.test_challengers import slots, teach
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.fixture(params=["v2-challengers"])
def feed(request):
    feed, samples = Feed(), Path(__file__).with_name(request.param)
    feed.engine = Engine.restore(unpack_parts((samples / "challengers.state").read_bytes()))
    feed.now, feed._offsets = feed.engine.now, [10_000] * 3
    return feed


def test_the_trials_go_on_and_the_successor_takes_over(feed):
    feed.label("waiting", "True")
    assert {name: item["labels"] for name, item in slots(feed)[1].items()} == {"main": 1001, "quick": 1301}
    feed.wait(7 * 3600)  # until the ids are forgotten
    teach(feed, 900)
    assert (slots(feed)[0]["model"], slots(feed)[0]["labels_learned"]) == ("efdt", 1901)
    assert len(feed.challenger_predictions) == 900


def test_the_checkpoint_has_the_challenger(feed):
    feed.command("rollback", "kept")
    assert {name: item["labels_learned"] for name, item in slots(feed)[1].items()} == {
        "main": 0,
        "quick": 300,
    }
