from dataclasses import replace

import numpy as np
import pytest

from tests.models.embeddings.support import shuffled_digits
from tests.training.support import examples_of, public_stream, served_hits
from thalweg.models.transfer import network, online
from thalweg.schemas.training import Recipe
from thalweg.workers.training.fitting import job
from thalweg.workers.training.fitting.job import run_job
from thalweg.workers.training.rows import examples as splitting
from thalweg.workers.training.terms import TrainingError

KERNEL = Recipe(embedding="nystroem", dimension=32)


@pytest.fixture(autouse=True)
def quick_diagnostics(monkeypatch):
    """They take the cube of their rows, and decide nothing."""
    monkeypatch.setattr(job, "_DIAGNOSED_ROWS", 100)


def rings(n_rows, noise_columns=0):
    X = np.random.default_rng(0).normal(size=(n_rows, 2 + noise_columns))
    return examples_of(X, np.sin(3 * np.hypot(X[:, 0], X[:, 1])) > 0)


@pytest.mark.parametrize(("name", "embedding"), [("electricity", "online"), ("rialto", "arc-cosine")])
def test_an_artifact_of_the_first_fifth_beats_the_plain_tree_by_three_points(data, name, embedding):
    stream = public_stream(name)
    first = len(stream) // 5
    artifact = run_job(stream[:first], Recipe(embedding=embedding)).artifact
    assert served_hits(artifact, stream[first:]).mean() > served_hits(None, stream[first:]).mean() + 0.03


def test_a_student_of_digits_is_within_one_and_a_half_points_of_its_teacher():
    result = run_job(examples_of(*shuffled_digits(0)), Recipe(student_width=32, teacher_width=256))
    artifact, test = result.artifact, result.split.test
    rows = test.rows[:, [test.features.names.index(name) for name in artifact.features.names]]
    served = np.mean(artifact.probabilities(rows).argmax(1) == test.labels)
    assert (
        served == artifact.scores["test_accuracy"] >= artifact.scores["teacher_test_accuracy"] - 0.015 > 0.96
    )
    assert {student.strength for student in result.outcome.students} == {0, 0.01, 0.1, 1}
    assert result.outcome.validation.loss == min(
        student.validation.loss for student in result.outcome.students
    )


def test_only_the_teacher_sees_a_privileged_column(monkeypatch):
    monkeypatch.setattr(network, "_FEWEST_STEPS", 100)
    random = np.random.default_rng(0)
    cause = random.normal(size=(600, 1))
    examples = examples_of(np.hstack([cause + random.normal(size=(600, 2)), cause]), cause[:, 0] > 0)
    artifact = run_job(examples, Recipe(student_width=4, teacher_width=16, privileged=("x2",))).artifact
    assert artifact.features.names == ["x0", "x1"]
    assert 0.7 < artifact.scores["test_accuracy"] < 0.9 < artifact.scores["teacher_test_accuracy"]


def test_auto_tries_everything_and_keeps_the_best_on_validation(monkeypatch):
    monkeypatch.setattr(network, "_FEWEST_STEPS", 100)
    monkeypatch.setattr(online, "_STEPS", 20)
    summary = run_job(rings(1000), Recipe(dimension=32)).summary()
    losses = {item["embedding"]: item["validation_log_loss"] for item in summary["candidates"]}
    assert list(losses) == ["raw", "fourier", "nystroem", "arc-cosine", "aligned", "neural", "online"]
    assert summary["embedding"] == min(losses, key=losses.get) != "raw"
    assert summary["test_accuracy"] > summary["plain_tree_test_accuracy"] + 0.1


@pytest.mark.parametrize("delay", [0, 1, 200])
def test_the_test_score_is_what_a_worker_would_get(delay):
    examples = rings(1000, noise_columns=1)
    result = run_job(examples, Recipe(embedding="nystroem", dimension=32, label_delay=delay))
    assert np.array_equal(served_hits(result.artifact, examples, delay)[850:], result.outcome.test.hits)
    assert np.array_equal(served_hits(None, examples, delay)[850:], result.plain_tree_test.hits)


def test_the_last_rows_are_the_test_and_decide_nothing():
    examples = rings(1000)
    changed = replace(examples, rows=examples.rows.copy(), labels=examples.labels.copy())
    changed.rows[850:], changed.labels[850:] = 9 * examples.rows[850:], examples.labels[:150]
    first, second = run_job(examples, KERNEL), run_job(changed, KERNEL)
    assert np.array_equal(first.artifact.transform(examples.rows), second.artifact.transform(examples.rows))
    assert first.summary()["candidates"] == second.summary()["candidates"]
    assert second.outcome.test.accuracy < 0.7 < first.outcome.test.accuracy
    assert ["last rows differ" in " ".join(result.warnings) for result in (first, second)] == [False, True]


def test_the_seed_settles_the_artifact():
    recipes = [Recipe(embedding="fourier", dimension=16, seed=seed) for seed in (1, 1, 2)]
    names = [run_job(rings(200), recipe).artifact.name for recipe in recipes]
    assert names[0] == names[1] != names[2]


def test_wild_and_useless_columns_and_a_late_class_do_no_harm():
    X = np.random.default_rng(0).random((1000, 5))
    labels = np.where(np.arange(1000) >= 995, 2, X[:, 0] > 0.5)
    X[:, 2], X[:, 3], X[::2, 4], X[5, 0], X[6, 0], X[7, 1] = np.nan, 3, np.nan, 1e308, np.nan, -1e99
    result = run_job(examples_of(X, labels), Recipe(embedding="aligned", dimension=16))
    assert result.artifact.features.names == ["x0", "x1", "x4"]
    assert result.outcome.test.accuracy > 0.92
    assert "5 of the 150 test rows have a class that no training row has" in result.warnings


def test_the_oldest_rows_give_way_to_the_memory_bound(monkeypatch):
    monkeypatch.setattr(splitting, "MAX_CELLS", 32 * 200)
    examples = rings(1000)
    result = run_job(examples, KERNEL)
    assert np.array_equal(result.split.training.rows, examples.rows[800:940])
    assert "only the latest 200 of 1,000 rows" in result.warnings[0]
    with pytest.raises(TrainingError, match="200 can be used: lower the dimension"):
        run_job(examples, Recipe(embedding="nystroem", dimension=32, label_delay=300))


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        (rings(39), "39 labelled rows"),
        (examples_of(np.ones((100, 2)), np.arange(100) % 2), "no feature varies"),
        (examples_of(np.eye(100), np.arange(100) > 90), "all have the label 'False'"),
        (examples_of(np.eye(100), np.arange(100)), "a quantity or an id"),
        (examples_of(np.ones((50, 5000)), np.arange(50) % 2), "5,000 features"),
    ],
)
def test_rows_that_cannot_be_trained_on_are_refused_by_cause(examples, cause):
    with pytest.raises(TrainingError, match=cause):
        run_job(examples, KERNEL)
