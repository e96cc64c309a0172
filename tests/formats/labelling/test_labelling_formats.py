"""A stored pipeline goes on asking for the labels that it would have asked for."""

from pathlib import Path

import msgspec

from tests.formats.labelling.make_samples import records
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

SAMPLE = Path(__file__).parents[1] / "v5-labelling"


def test_the_requests_that_follow_are_the_same_bytes():
    feed = Feed()
    feed.engine = Engine.restore(unpack_parts((SAMPLE / "asking.state").read_bytes()))
    feed.apply(records(feed)[1])
    assert len(feed.label_requests) > 30
    assert msgspec.json.Encoder().encode_lines(feed.label_requests) == (SAMPLE / "later.jsonl").read_bytes()
