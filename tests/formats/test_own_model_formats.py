from pathlib import Path

import pytest

from tests.support.feed import Feed
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.mark.parametrize("samples", ["v2-own-model"])
def test_the_stored_expert_answers_until_a_frame_brings_another(samples):
    feed, folder = Feed(), Path(__file__).with_name(samples)
    feed.engine = Engine.restore(unpack_parts((folder / "expert.state").read_bytes()))
    feed.now, feed._offsets = feed.engine.now, [10_000] * 3
    row = {"wind speed": 1.0, "load": 2.0, "town": "Köln", "gate": 10, "open": True}
    feed.features("before", row)
    feed.process(decode_frame((folder / "expert.frame").read_bytes()))
    feed.features("after", row)
    assert [item.probabilities["yes"] for item in feed.predictions] == pytest.approx(
        [0.506865, 0.555953], abs=1e-6
    )
