"""The kernels give the same probabilities as the plain NumPy trees, row for row."""

from collections import Counter

import numpy as np
import pytest

from tests.models.trees import reference
from tests.models.trees.support import NOMINAL, check_structure, impose, new_learner, shifting_stream
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.structure.branches import AT_MOST, EQUALS, MULTIWAY

EAGER = {"delta": 0.3, "grace_period": 30, "reevaluation_period": 60, "n_thresholds": 4}


CODES = {"<=": AT_MOST, "==": EQUALS, "in": MULTIWAY}


def compare(plain_class, settings, stream):
    plain, learner = plain_class(settings, NOMINAL, 3), new_learner(settings)
    advance(plain, learner, stream)
    return plain, learner


def advance(plain, learner, stream):
    expected = []
    for row, label, weight in zip(*stream, strict=True):
        if learner.settings.leaves == "adaptive":
            expected.append(plain.test_then_train(row, label, weight))
        else:
            expected.append(plain.majority(row))
            plain.learn(row, label, weight)
    np.testing.assert_allclose(learner.run(*stream, answer_all=True).probabilities, expected, atol=1e-8)
    check_structure(learner)


@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("kind", ["hoeffding", "efdt", "plastic"])
def test_growth_and_revision(kind, missing):
    settings = TreeSettings(kind=kind, leaves="majority", **EAGER)
    _, learner = compare(reference.Tree, settings, shifting_stream(1, 2000, missing=missing))
    assert learner.n_nodes > 5
    assert (learner.n_restructurings > 0) == (kind != "hoeffding")


def test_every_restructuring_case():
    """Streams rarely call for some cases, so the root is also made to adopt tests at random."""
    cases = Counter()
    for seed in range(12):
        random = np.random.default_rng(seed)
        shape = {"reach": 2 + seed % 4, "max_depth": 3 + seed % 3 * 2, "binary_splits": seed % 4 == 3}
        settings = TreeSettings(kind="plastic" if seed else "efdt", leaves="majority", **EAGER, **shape)
        plain, learner = reference.Tree(settings, NOMINAL, 3), new_learner(settings)
        stream = shifting_stream(seed, 1500, missing=seed % 2 * 0.03)
        for start in range(0, 1500, 125):
            advance(plain, learner, [part[start : start + 125] for part in stream])
            column = random.integers(len(NOMINAL))
            choices = (
                [("in", 0), ("==", random.integers(4))] if NOMINAL[column] else [("<=", random.random())]
            )
            operator, value = choices[random.integers(len(choices))]
            plain.adopt(plain.root, [], (operator, column, value))
            impose(learner, learner.model.roots[0], CODES[operator], column, value)
        cases += plain.cases
    reconciliations = {"same", "<= to <=", "== to in", "in to ==", "== to =="}
    assert set(cases) == reconciliations | {"copy", "out of reach", "prune", "trim"}


def test_adaptive_leaves_and_their_correction():
    settings = TreeSettings(kind="plastic", **EAGER)
    _, learner = compare(reference.AdaptiveTree, settings, shifting_stream(1, 1200, missing=0.05))
    assert learner.n_restructurings > 0


def test_background_tree():
    settings = TreeSettings(kind="plastic-a", leaves="majority", n_thresholds=4)
    pair, _ = compare(reference.TreePair, settings, shifting_stream(4, 6000, n_concepts=4))
    assert pair.n_promotions > 0
