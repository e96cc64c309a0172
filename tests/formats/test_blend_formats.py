import gzip
from pathlib import Path

import pytest

from tests.formats.make_blend_samples import TASKS, WAITING
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine

pytestmark = [pytest.mark.parametrize("folder", ["v1-blend"]), pytest.mark.parametrize("task", TASKS)]


def sample(folder, name):
    return gzip.decompress((Path(__file__).with_name(folder) / f"{name}.gz").read_bytes())


def test_a_blend_saved_from_python(folder, task):
    kind, label_of = TASKS[task]
    model = kind.from_bytes(sample(folder, f"{task}.model"))
    model.learn_one(WAITING, label_of(WAITING))
    for row in (WAITING, {"a": 0.2, "b": 0.5}):
        assert float(model.predict_one(row)) == pytest.approx(float(label_of(row)), abs=0.5)


def test_a_state_with_a_blend(folder, task):
    feed, label = Feed(), TASKS[task][1](WAITING)
    feed.engine = Engine.restore(unpack_parts(sample(folder, f"{task}.state")))
    feed.now, feed._offsets = feed.engine.now, [10_000] * 3
    feed.label("waiting", label)
    feed.features("next", WAITING)
    (event,) = feed.predictions
    assert (event.labels_learned, feed.engine.scorecard().summary()["scored"]) == (301, 300)
    assert event.label == "true" if task == "classification" else event.value == pytest.approx(9, abs=0.5)
