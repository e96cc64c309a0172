"""Models as users train and export them, on a small stream with categories, booleans and missing values."""

from functools import cache

import lightgbm
import numpy as np
import pandas as pd

from tests.support.feed import FEATURES, SOURCES
from thalweg.models.core.learner import Columns, Operations
from thalweg.models.core.vocabulary import FeatureSpace, stack_rows
from thalweg.models.external.learners import Expert, Uploaded
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.own_model import expert_frames

NUMBERS = ["wind speed", "load"]
QUIET = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}


def shop(count=600, seed=0):
    """Return the features, and a value from which the tests make labels."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(count, 2)).round(3), columns=NUMBERS)
    X["town"] = generator.choice(["Ulm", "Köln", "Bad Ems", "Aue"], count)
    X["gate"] = generator.choice([30, 10, 20], count)
    X["open"] = generator.random(count) < 0.5
    value = X["wind speed"] + X["load"] ** 2 + 2 * (X["town"] == "Köln") - (X["gate"] == 20) + X["open"] - 1.5
    X.loc[generator.random(count) < 0.1, "load"] = np.nan
    return X, value.to_numpy()


def categorical(X):
    return X.astype({"town": "category", "gate": "category"})


def train(X, y, rounds=20, categorical_feature="auto", **params):
    rows = lightgbm.Dataset(X, y, categorical_feature=categorical_feature)
    return lightgbm.train({"objective": "binary"} | QUIET | params, rows, rounds)


@cache
def booster(rounds=20):
    X, value = shop()
    return train(categorical(X), value > 0, rounds)


def as_file(model):
    return model.model_to_string().encode()


def events(X):
    return [
        {name: None if cell != cell else cell for name, cell in row.items()} for row in X.to_dict("records")
    ]


def answer(model, X, size=10**6):
    """Run it as a learner, on columns in another order than the model's."""
    space = FeatureSpace()
    rows = stack_rows([space.encode(dict(reversed(row.items()))) for row in events(X)], len(space.names))
    learner = Uploaded(Expert(model, {}))
    learner.reshape(Columns.of(space), 0)
    parts = [
        learner.run(
            Operations(part, np.full(len(part), np.nan), np.empty((0, 0)), np.empty(0)), explain=False
        )
        for part in np.split(rows, range(0, len(rows), size))
    ]
    return np.concatenate([part.targets for part in parts]), np.vstack([part.probabilities for part in parts])


def teach(feed, count, labels=("0", "1"), edit=lambda X: X):
    """Return the features, and the predictions for them."""
    start = len(feed.predictions)
    X, value = shop(count, seed=start + 1)
    rows = enumerate(zip(events(edit(X)), (value > 0).tolist(), strict=True), start)
    feed.apply(
        [feed.record(FEATURES, {"id": n, "features": row, "label": labels[y]}) for n, (row, y) in rows]
    )
    return X, feed.predictions[start:]


def start_sequencer(feed, expert):
    feed.process(Framer(feed.engine.settings, SOURCES).settings_frame(without_expert=expert is None))
    for frame in expert_frames(expert, feed.engine.settings) if expert else ():
        feed.process(frame)
