"""The published figures, and accuracy for cost on public data."""

import numpy as np
import pytest

from tests.models.acquisition import streams
from tests.models.acquisition.reference import Reference
from thalweg.models.acquisition.ufodt import Ufodt


@pytest.mark.parametrize(("policy", "published"), streams.STAGGER_READS.items())
def test_stagger_reads_are_within_a_tenth_of_the_published(policy, published):
    reads = [streams.run_stagger(seed, policy=policy, discount=0.05)[0] for seed in range(10)]
    assert np.mean(reads) == pytest.approx(published, rel=0.1)


def test_discounting_beats_none_on_stagger():
    with_it, without = (
        np.mean([streams.run_stagger(seed, holdout=True, discount=discount)[1] for seed in range(10)])
        for discount in (0.05, 0)
    )
    assert with_it > without + 0.05


@pytest.mark.long
def test_breast_cancer_needs_few_of_its_features():
    scores, reads = [], []
    for seed in range(10):
        X, y = streams.shuffled(*streams.breast_cancer(), seed)
        run = Ufodt().decide_then_learn(X, y)
        scores.append(np.mean(run.labels == y))
        reads.append(run.read.sum(1).mean())
    assert np.mean(scores) >= 0.90
    assert np.mean(reads) <= 4.5


@pytest.mark.parametrize(
    ("options", "least_balanced", "most_paid", "most_in_all"),
    [
        ({"max_cost": 25}, 0.85, 25, 30),
        ({}, 0.97, 35, 35),
        ({"error_costs": streams.THYROID_ERRORS}, 0.85, 25, 28),
    ],
)
def test_thyroid_at_its_real_costs(data, options, least_balanced, most_paid, most_in_all):
    (X, y), figures = streams.table("thyroid_ann"), []
    for seed in range(5):
        model = Ufodt(streams.thyroid_costs(), **options, seed=seed)
        model.decide_then_learn(*streams.shuffled(X[:3772], y[:3772], seed))
        run = model.decide_then_learn(X[3772:], truth := y[3772:])
        errors = [streams.THYROID_ERRORS[true].get(it, 0) for true, it in zip(truth, run.labels, strict=True)]
        figures.append(
            (streams.balanced_accuracy(truth, run.labels), float(run.cost) / 3428, np.mean(errors))
        )
    balanced, paid, lost = np.mean(figures, 0)
    assert (balanced >= least_balanced, paid <= most_paid, paid + lost <= most_in_all) == (True, True, True)


@pytest.mark.parametrize("policy", ["ec2", "ig", "us", "random"])
def test_whole_runs_match_the_reference(policy):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    X = (rng.random((1500, 10)) < rng.beta(0.7, 0.7, (3, 10))[y]).astype(int)
    model = Ufodt(policy=policy, exploration=0, feature_types=dict.fromkeys(range(10), "categorical"))
    run = model.decide_then_learn(X, y)
    accuracy, reads = Reference(10, 3, policy=policy).run(X, y)
    assert np.mean(run.labels == y) == pytest.approx(accuracy, abs=0.025)
    assert run.read.sum(1).mean() == pytest.approx(reads, rel=0.07)
