"""State with a valid checksum is still checked, since the kernels trust what they are given."""

import msgspec
import numpy as np
import pytest

from tests.models.trees.support import new_learner, shifting_stream
from thalweg.models import Plastic, StateError
from thalweg.models.core.state import pack_state
from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.settings import TreeSettings


def opened(data):
    envelope = msgspec.msgpack.decode(data[8:])
    arrays = {
        name: np.frombuffer(content, dtype).reshape(shape).copy()
        for name, (dtype, shape, content) in envelope["arrays"].items()
    }
    return envelope["kind"], envelope["metadata"], arrays


@pytest.fixture(scope="module")
def saved():
    learner = new_learner(TreeSettings(grace_period=50))
    learner.run(*shifting_stream(1, 3000))
    return learner.to_bytes()


def test_a_future_format_is_refused_by_number():
    kind, metadata, arrays = opened(Plastic().to_bytes())
    with pytest.raises(StateError, match="has format 2"):
        Plastic.from_bytes(pack_state(kind, 2, metadata, arrays))


def test_names_must_cover_the_tree():
    model = Plastic()
    model.learn_one({"a": 1}, "yes")
    kind, metadata, _ = opened(model.to_bytes())
    with pytest.raises(StateError, match="names do not fit"):
        Plastic.from_bytes(pack_state(kind, 1, {**metadata, "labels": []}))


@pytest.mark.parametrize(
    "change",
    [
        {"learned_width": 9},
        {"n_classes": 1},
        {"clock": 5},
        {"nominal": [True] * 4},
        {"settings": {"reach": 0}},
    ],
)
def test_metadata_that_contradicts_the_arrays(saved, change):
    kind, metadata, arrays = opened(saved)
    with pytest.raises(StateError, match="damaged"):
        TreeLearner.from_bytes(pack_state(kind, 1, {**metadata, **change}, arrays))


def test_any_altered_number_is_refused_or_harmless(saved):
    random, stream, n_refused = np.random.default_rng(0), shifting_stream(3, 400), 0
    for _ in range(600):
        kind, metadata, arrays = opened(saved)
        array = list(arrays.values())[random.integers(len(arrays))]
        values = {"f": [np.nan, np.inf, -1, 0, 1e300], "i": [-2, -1, 0, 1, 2, 3, 7, 2**40], "u": [0, 1]}
        array.flat[random.integers(array.size)] = random.choice(values[array.dtype.kind])
        try:
            learner = TreeLearner.from_bytes(pack_state(kind, 1, metadata, arrays))
        except StateError:
            n_refused += 1
            continue
        np.testing.assert_allclose(learner.run(*stream, answer_all=True).probabilities.sum(axis=1), 1)
        assert TreeLearner.from_bytes(learner.to_bytes()).n_nodes == learner.n_nodes
    assert n_refused > 200
