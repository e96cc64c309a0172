"""The array interface that the engine drives."""

import itertools
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from tests.models.trees.support import KINDS, check_structure, new_learner, shifting_stream
from tests.support.data import ROOT
from thalweg.models.core.compiled import Floats
from thalweg.models.trees import learner as learner_module
from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.learning.bayes import log_density
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.structure.branches import MAX_BRANCHES
from thalweg.models.trees.structure.statistics import add_numbers, standardise, update_scales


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


def test_predicting_changes_nothing():
    learner = new_learner(TreeSettings())
    rows, classes, _ = shifting_stream(0, 5000)
    learner.run(rows, classes)
    before = learner.to_bytes()
    learner.run(rows * 7, np.full(len(rows), -1, np.int32), explain=True)
    assert learner.to_bytes() == before


def test_no_columns_and_no_classes():
    learner = TreeLearner.from_bytes(TreeLearner(TreeSettings()).to_bytes())
    answer = learner.run(np.zeros((2, 0)), np.array([-1, -1], np.int32), explain=True)
    assert (answer.classes.tolist(), answer.probabilities.shape, answer.paths) == ([-1, -1], (2, 0), [[], []])
    learner.reshape([], 2)
    learner.run(np.zeros((900, 0)), np.array([0, 1, 1] * 300, np.int32))
    learner = TreeLearner.from_bytes(learner.to_bytes())
    assert learner.run(np.zeros((1, 0)), np.array([-1], np.int32)).classes.tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learner: learner.run(np.zeros((2, 4)), [0, 3]), "below 3"),
        (lambda learner: learner.run(np.zeros((1, 4)), [-2]), "must be -1"),
        (lambda learner: learner.run(np.zeros((1, 5)), [0]), "4 columns"),
        (lambda learner: learner.run(np.zeros((1, 4)), [0], [1, 1]), "expected 1 weights"),
        (lambda learner: learner.reshape([False], 3), "only be appended"),
        (lambda learner: learner.reshape([False, True, False, True], 2), "only be appended"),
    ],
)
def test_a_call_that_does_not_fit_is_refused_whole(call, message):
    learner = new_learner(TreeSettings())
    with pytest.raises(ValueError, match=message):
        call(learner)
    assert learner.n_nodes == 0


def test_an_interrupted_batch_leaves_a_working_model(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    learner = new_learner(TreeSettings())
    rows, classes, _ = shifting_stream(0, 3000, n_concepts=1)
    with monkeypatch.context() as patch:
        patch.setattr(learner_module, "change_due_node", interrupt)
        with pytest.raises(KeyboardInterrupt):
            learner.run(rows, classes)
    assert (learner.run(rows, classes, answer_all=True).classes == classes).mean() > 0.85


def test_at_the_cap_stale_branches_make_way_for_new_ones():
    random = np.random.default_rng(0)
    rows = np.column_stack([np.repeat(np.arange(40), 2500), random.random((100_000, 2))])
    classes = ((rows[:, 1] > 0.2 + 0.015 * (rows[:, 0] * 17 % 40)) ^ (rows[:, 0] % 2 == 0)).astype(np.int32)
    sizes, accuracies = [], []
    for max_bytes in (20_000, 2**25):
        learner = new_learner(TreeSettings(kind="plastic", max_bytes=max_bytes), [True, False, False], 2)
        accuracies.append((learner.run(rows, classes, answer_all=True).classes == classes)[-10_000:].mean())
        sizes.append(learner.nbytes)
    assert sizes[0] <= 20_000 < sizes[1] / 2
    assert accuracies[0] > accuracies[1] - 0.03


def test_a_small_model_is_small():
    learner = new_learner(TreeSettings())
    learner.run(*shifting_stream(0, 1000))
    assert len(learner.to_bytes()) < 20_000
    assert sum(array.nbytes for array in learner.model) < 40_000


def test_compile_kernels_leaves_nothing_to_compile():
    """A worker that compiled in mid-stream would miss its heartbeats."""
    script = """
import numpy as np
from numba.core import event
from tests.models.trees.support import KINDS, check_structure, new_learner, shifting_stream
from thalweg.models.trees.learner import TreeLearner, compile_kernels
from thalweg.models.trees.settings import TreeSettings
compile_kernels()
rows, classes, weights = shifting_stream(1, 3000)
with event.install_recorder("numba:compiler_lock") as recorder:
    for kind in KINDS:
        learner = new_learner(TreeSettings(kind=kind, max_bytes=10_000, grace_period=20))
        learner.run(np.asfortranarray(rows), classes, weights, explain=True)
        TreeLearner.from_bytes(learner.to_bytes()).run(rows, classes.astype(int))
assert not recorder.buffer
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0


@pytest.mark.parametrize("kernel", [add_numbers, update_scales, log_density, standardise])
def test_the_loops_over_columns_vectorise(kernel):
    matrix, function = numba.float64[:, ::1], kernel.py_func
    types = {Floats: matrix, int: numba.int64, float: numba.float64}
    signature = tuple(types[hint] for name, hint in function.__annotations__.items() if name != "return")
    compiled = numba.njit(signature, error_model="numpy")(function)
    assert re.search(r"fmul <\d+ x double>", compiled.inspect_llvm(signature))


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_tail_of_categories_does_not_widen_a_node_without_end(kind):
    codes = np.minimum(np.random.default_rng(0).zipf(1.3, (30_000, 1)), 9999)
    classes = np.minimum(codes[:, 0] - 1, 2).astype(np.int32)
    learner = new_learner(TreeSettings(kind=kind), [True])
    assert (learner.run(codes, classes, answer_all=True).classes == classes)[-5000:].mean() > 0.85
    assert learner.n_nodes == 1 + MAX_BRANCHES
    check_structure(learner)


@pytest.mark.parametrize("kind", KINDS)
def test_splitting_does_not_lose_what_is_known_of_many_classes(kind):
    random = np.random.default_rng(0)
    classes = random.integers(0, 200, 8000).astype(np.int32)
    rows = random.normal(size=(200, 10))[classes] + random.normal(0, 0.3, (8000, 10))
    learner = new_learner(TreeSettings(kind=kind), [False] * 10, 200)
    assert (learner.run(rows, classes, answer_all=True).classes == classes)[-2000:].mean() > 0.95
