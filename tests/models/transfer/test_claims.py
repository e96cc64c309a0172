"""What the two papers claim, as far as it holds at this scale."""

import numpy as np
import pytest
import torch

from tests.models.embeddings.support import shuffled_digits, unit
from tests.models.transfer.comparison import accuracy, compare_inputs, labelled, plain_descent, trained
from thalweg.models.embeddings.feature_maps import gaussian, nystroem
from thalweg.models.embeddings.layers import run_layers
from thalweg.models.transfer.network import Labelled, Network
from thalweg.models.transfer.student import Lesson

X, DIGITS = shuffled_digits(0)
LABELS = (DIGITS >= 5).astype(np.int32)


@pytest.fixture(scope="module")
def figures():
    return compare_inputs(X, DIGITS, seed=0)


@pytest.fixture(scope="module")
def taught():
    """A teacher with its training rows, and the test rows."""
    rows = unit(X) - unit(X)[:1000].mean(0)
    data, test = labelled(rows[:1000], LABELS[:1000]), labelled(rows[1000:], LABELS[1000:])
    return trained(data, 256, 500, 0.02, np.random.default_rng(0)), data, test


class Leaky(Network):
    """No unit can die, so it is free enough to reach the limit."""

    def activations(self, rows):
        return torch.nn.functional.leaky_relu(rows @ self.hidden, 0.3)


def safe_step(student, data, hints):
    return 1 / ((float(student.output.square().sum()) + hints.strength) * np.linalg.norm(data.rows, 2) ** 2)


@pytest.mark.long
def test_the_aligned_kernel_wins_every_column(figures):
    aligned, others = figures["aligned"], [found for name, found in figures.items() if name != "aligned"]
    assert aligned.complexity < min(other.complexity for other in others)
    assert aligned.training_error < min(other.training_error for other in others)
    assert aligned.test_accuracy > max(other.test_accuracy for other in others)
    assert aligned.test_accuracy >= 0.975


@pytest.mark.parametrize("embedding", ["fourier", "nystroem", "arc-cosine", "aligned", "neural"])
@pytest.mark.long
def test_an_embedding_trains_faster_than_raw_input(figures, embedding):
    assert figures[embedding].training_error < figures["raw"].training_error


@pytest.mark.long
def test_shuffled_labels_are_far_more_complex(figures):
    assert figures["shuffled labels"].complexity > 2 * figures["raw"].complexity


@pytest.mark.parametrize("strength", [0.1, 1, 10])
def test_a_student_settles_between_the_labels_and_its_teacher(strength):
    random, rows = np.random.default_rng(0), unit(X[:40])
    data = labelled(run_layers(nystroem(gaussian(rows, 6.4)), rows), LABELS[:40])
    start = Leaky.random(data, 32, random)
    teacher = plain_descent(start, data, 10, 0.1)
    hints = Lesson(teacher, teacher.activations(data.rows)).hints(strength)
    student = plain_descent(start, data, 4000, safe_step(start, data, hints), hints)
    expected = (data.targets + strength * teacher(data.rows)) / (1 + strength)
    distance = (data.targets - teacher(data.rows)).norm()
    assert (student(data.rows) - data.targets).norm() / distance == pytest.approx(
        strength / (1 + strength), abs=0.005
    )
    assert (student(data.rows) - expected).norm() < 0.03 * distance


def test_greedy_neurons_imitate_the_teacher_better_than_random_ones(taught):
    teacher, data, test = taught
    greedy, drawn = (
        (
            Lesson.of(teacher, data.rows, 16, np.random.default_rng(0), way).neurons(test.rows)
            - teacher(test.rows)
        ).norm()
        for way in (True, False)
    )
    assert greedy < drawn / 2


def test_hints_help_a_student_that_starts_at_random_on_few_rows(taught):
    (teacher, data, test), random = taught, np.random.default_rng(0)
    neurons = Lesson.of(teacher, data.rows, 16, random).neurons
    few = Labelled(data.rows[:50], data.targets[:50])
    lesson = Lesson(neurons, neurons.activations(few.rows))
    start = lesson.fresh_student(few.rows, random)
    alone, helped = (
        accuracy(plain_descent(start, few, 1000, safe_step(start, few, hints), hints), test)
        for hints in (lesson.hints(0), lesson.hints(0.1))
    )
    assert helped > alone + 0.02
