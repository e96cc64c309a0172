"""Simulated trials of a challenger on a stream with 3% positives, judged as a worker judges them."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, logit

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.programs.predict.trial import Trial
from thalweg.workers.engine.scoring.evidence import BLOCK_LABELS, bounded_loss

RATE = 0.03
_MEAN, _SPREAD = -4.1, 1.2  # of the true log odds


def equal(random, size):
    truth = random.normal(_MEAN, _SPREAD, size)
    return truth, *(truth + random.normal(0, 0.7, size) for _ in range(2))


def equal_with_lasting_errors(random, size, memory=500):
    """Each model is too high or too low for hundreds of labels on end, as when labels are late."""
    truth, kept = random.normal(_MEAN, _SPREAD, size), 1 - 1 / memory
    errors = lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(0, 0.7, (2, size + 5 * memory)))
    return truth, *(truth + errors[:, -size:])


def equal_with_rare_bursts(random, size):
    """One block of 100 in 50 has a third of the positives. The challenger is the better in between."""
    rates = np.where(random.random(size // 100) < 0.02, 0.52, 0.02).repeat(100)
    return logit(rates), np.full(size, logit(0.06)), np.full(size, logit(0.0122))


def less_noisy(random, size):
    truth = random.normal(_MEAN, _SPREAD, size)
    return truth, truth + random.normal(0, 0.915, size), truth


def better_informed(random, size):
    """The serving model is calibrated, but sees little."""
    seen = random.normal(_MEAN, 0.69, size)
    truth = seen + random.normal(0, np.sqrt(_SPREAD**2 - 0.69**2), size)
    return truth, seen + 0.44, truth


def loss_ratio(scenario):
    truth, *models = map(expit, scenario(np.random.default_rng(0), 1_000_000))
    serving, challenger = (-(truth * np.log(p) + (1 - truth) * np.log1p(-p)).mean() for p in models)
    return challenger / serving


def labels_until_promoted(scenario, seed, most):
    random, trial, settings = np.random.default_rng(seed), Trial(1, 0), EngineSettings()
    truth, serving, challenger = map(expit, scenario(random, most))
    labels = random.random(most) < truth
    given = (np.where(labels, p, 1 - p).tolist() for p in (serving, challenger, RATE))
    for count, (label, *chances) in enumerate(zip(labels.tolist(), *given, strict=True), 1):
        trial.totals.add_errors(chances[0] < 0.5, chances[1] < 0.5, label)
        trial.add_losses(*map(bounded_loss, chances))
        if count % BLOCK_LABELS == 0:
            trial.end_block()
            if trial.has_lower_loss and not trial.totals.finds_too_few(settings):
                return count
    return np.inf
