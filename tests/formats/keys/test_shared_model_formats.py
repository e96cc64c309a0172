"""A stored pipeline whose keys share a model goes on as it would have."""

import json
from pathlib import Path

import pytest

from tests.formats.keys.make_samples import records
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

SAMPLE = Path(__file__).parents[1] / "v5-keys"


def test_the_predictions_that_follow_are_the_same():
    feed = Feed()
    feed.engine = Engine.restore(unpack_parts((SAMPLE / "sharing.state").read_bytes()))
    feed.apply(records(feed)[1])
    stored = [json.loads(line) for line in (SAMPLE / "later.jsonl").read_text().splitlines()]
    assert len(stored) == 40
    for prediction, expected in zip(feed.predictions, stored, strict=True):
        assert prediction.probabilities == pytest.approx(expected["probabilities"], abs=1e-12)
        assert prediction.warming_up == expected["warming_up"]
