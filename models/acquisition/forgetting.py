"""Takes columns and classes out of a UFODT learner."""

import numpy as np

from thalweg.models.acquisition.kernels.layout import NONE, RECENT
from thalweg.models.acquisition.learner import AcquisitionLearner
from thalweg.models.core.cut import Cut, renumbered


def without(learner: AcquisitionLearner, cut: Cut) -> AcquisitionLearner:
    """Return a new learner with the other counts, and with nothing for sale. No open case fits it."""
    columns, classes = cut.kept_columns(len(learner.shapes)), cut.kept_classes(learner.n_classes)
    smaller = AcquisitionLearner(learner.settings)
    smaller.reshape(cut.of_columns(learner.shapes), int(classes.sum()))
    old, new = learner.model, smaller.model
    smaller.n_learned = learner.n_learned
    for name in ("n_learned", "fading"):
        new.head[name] = old.head[name]
    for name in ("size", "n_values", "asked_at", "availability"):
        new.columns[name] = old.columns[name][columns]
    cells = np.append(True, columns.repeat(old.columns["room"]))
    new.cells[:] = old.cells[cells]
    new.counts[:], new.priors[:] = old.counts[cells][:, classes], old.priors[cells][:, classes]
    numbers = renumbered(classes)
    for column, start in zip(new.columns, old.columns["recent"][columns].tolist(), strict=True):
        if start != NONE:
            seen = column["n_values"]
            samples = old.recent[start + np.arange(max(seen - RECENT, 0), seen) % RECENT]
            samples["label"] = numbers[samples["label"]]
            samples = samples[samples["label"] >= 0]
            # Thresholds that have settled stay so, with the remaining samples repeated to fill the ring.
            if seen >= RECENT and len(samples):
                samples = np.resize(samples, RECENT)
            new.recent[column["recent"] :][: len(samples)], column["n_values"] = samples, len(samples)
    if learner.memory is not None:
        smaller.memory = learner.memory.without(cut, learner.n_classes)
    return smaller
