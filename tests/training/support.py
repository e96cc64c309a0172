"""Examples from arrays, and an artifact's accuracy as a worker's own learner has it."""

import numpy as np
import pandas as pd

from tests.support.data import DATA
from thalweg.models.core.learner import Columns, Operations
from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.programs.predict.slot_learner import make_learner
from thalweg.workers.engine.programs.predict.slots import Design
from thalweg.workers.training.rows.examples import Examples


def examples_of(X, y):
    labels, classes = pd.factorize(np.asarray(y))
    features = SavedFeatures([f"x{column}" for column in range(X.shape[1])], [None] * X.shape[1], [])
    return Examples(features, list(map(str, classes)), np.array(X, float, order="C"), labels.astype(np.int32))


def public_stream(name, n_rows=100_000):
    table = pd.read_csv(DATA / f"{name}.csv.gz", nrows=n_rows)
    return examples_of(table.iloc[:, :-1], table.iloc[:, -1])


def served_hits(artifact, examples, delay=0):
    """Whether each row is predicted right before it is learned. Without an artifact, by the plain tree."""
    learner = make_learner(Design("plastic-a", {}), artifact, EngineSettings(), None)
    learner.reshape(Columns.of(FeatureSpace().restore(examples.features)), len(examples.classes))
    steps, labels = [], examples.labels.tolist()
    for row in range(len(labels)):
        steps += [(row, -1), (row - delay, labels[row - delay])] if row >= delay else [(row, -1)]
    rows, classes = np.array(steps, np.int32).T
    operations = Operations(
        examples.rows[rows], np.where(classes < 0, np.nan, classes), np.empty((0, 0)), np.empty(0, np.intp)
    )
    return learner.run(operations, explain=False).targets == examples.labels
