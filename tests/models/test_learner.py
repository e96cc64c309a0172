"""The array interface that the engine drives."""

import itertools

import numpy as np
import pytest

from thalweg.models.trees.learner import TreeLearner, TreeSettings

KINDS = ["hoeffding", "efdt", "plastic", "plastic-a"]


@pytest.mark.parametrize("max_bytes", [30_000, 2**25])
@pytest.mark.parametrize("kind", KINDS)
def test_results_depend_only_on_the_order_of_the_rows(kind, max_bytes):
    """Batches, saves, and reshaping early or late change neither an answer nor the state."""
    random = np.random.default_rng(0)
    rows = random.random((12_000, 5))
    rows[:, [1, 3]] = np.floor(rows[:, [1, 3]] * 5)
    classes = np.where(np.arange(len(rows)) < 5000, rows[:, 0] > 0.5, rows[:, 1] % 3).astype(np.int32)
    rows[random.random(rows.shape) < 0.05] = np.nan
    rows[:3000, 3:] = np.nan
    classes[random.random(len(rows)) < 0.3] = -1
    nominal = [False, True, False, True, False]
    settings = TreeSettings(kind=kind, max_bytes=max_bytes, grace_period=50, reevaluation_period=50)

    whole = TreeLearner(settings)
    whole.reshape(nominal, 3)
    expected = whole.run(rows, classes, explain=True)

    pieces, answers = TreeLearner(settings), []
    cuts = [0, 1, 2, *sorted(random.integers(3, len(rows), 40)), len(rows)]
    for start, stop in itertools.pairwise(cuts):
        width = 3 if stop <= 3000 else 5
        pieces.reshape(nominal[:width], 2 if stop <= 5000 else 3)
        answers.append(pieces.run(rows[start:stop, :width], classes[start:stop], explain=True))
        pieces = TreeLearner.from_bytes(pieces.to_bytes())
        assert pieces.nbytes <= max_bytes

    probabilities = [np.pad(a.probabilities, ((0, 0), (0, 3 - a.probabilities.shape[1]))) for a in answers]
    assert np.array_equal(np.concatenate(probabilities), expected.probabilities)
    assert [path for answer in answers for path in answer.paths] == expected.paths
    assert pieces.to_bytes() == whole.to_bytes()
    assert whole.n_nodes > 1
