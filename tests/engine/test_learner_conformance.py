"""What every registered learner must do. A new one is checked as soon as it is in the registry."""

import random

import numpy as np
import pytest

import tests.support.toy_learner
import tests.support.toy_regressor  # noqa: F401
from tests.engine.test_determinism import random_sizes
from tests.support.feed import BAD_VALUES, FEATURES, LABELS, Feed, threshold_rows
from thalweg.models import StateError
from thalweg.models.core.learner import Columns, Operations
from thalweg.models.registry import LEARNERS, REGRESSORS, learners_for

MODELS = [*(("classification", name) for name in LEARNERS), *(("regression", name) for name in REGRESSORS)]
NUMBERS = {"low": -2.5, "high": 40, "rare": 1000}
COLUMNS = Columns(["a", "b"], [False, False], lambda column, code: None)

pytestmark = pytest.mark.parametrize(("task", "model"), [item for item in MODELS if item[1] != "expert"])


def changing_stream(task, count=2400, delay=40):
    """Features, categories and classes come and go, and so do the labels of some rows."""
    generator, timeline = random.Random(0), []
    for n in range(count):
        row = {
            "a": generator.random(),
            "b": generator.random(),
            "colour": f"c{generator.randrange(2 + n // 400)}",
        }
        label = "rare" if 900 < n < 1500 and row["b"] > 0.8 else "high" if row["a"] > 0.5 else "low"
        if task == "regression":
            label = NUMBERS[label] + generator.random()
        if n > 600:
            row["late"] = generator.gauss(0, 1)
        if 1200 < n < 1800:
            del row["b"]
        if n % 97 == 0:
            row = {} if n % 2 else dict.fromkeys(row)
        timeline.append((n, FEATURES, {"id": n, "features": row}))
        if n % 11:
            timeline.append((n + generator.randrange(delay), LABELS, {"id": n, "label": label}))
    maker = Feed()
    return [maker.record(source, event) for _, source, event in sorted(timeline, key=lambda item: item[:2])]


def labelled_rows(task, count):
    """For a regression, the labels are 0 and 1."""
    return [(row, float(label) if task == "regression" else label) for row, label in threshold_rows(count)]


def run(task, model, sizes, restarts=False):
    feed = Feed(task=task, model=model, explain=True)
    feed.apply_in_pieces(changing_stream(task), sizes, restarts)
    assert feed.dead_letters == []
    return feed.predictions, feed.engine.models[None].serving.to_bytes()


def test_batches_equal_single_rows(task, model):
    whole = run(task, model, iter([10**6]))
    assert run(task, model, iter(lambda: 1, 0)) == whole
    assert run(task, model, random_sizes(0, 60)) == whole


def test_a_restore_equals_never_stopping(task, model):
    assert run(task, model, random_sizes(1, 200), restarts=True) == run(task, model, iter([10**6]))


def test_features_and_classes_come_and_go(task, model):
    predictions, _ = run(task, model, random_sizes(2, 300))
    assert (predictions[0].label, predictions[0].probabilities, predictions[0].warming_up) == (None, {}, True)
    if task == "regression":
        assert predictions[0].value is None
        assert all(item.lower <= item.value <= item.upper for item in predictions[200:])
        return
    for prediction in predictions[100:]:
        assert min(prediction.probabilities.values()) >= 0
        assert sum(prediction.probabilities.values()) == pytest.approx(1)
        assert prediction.probabilities[prediction.label] == max(prediction.probabilities.values())
    assert [len(predictions[n].probabilities) for n in (800, -1)] == [2, 3]


def test_it_learns_in_spite_of_extreme_values(task, model):
    feed, rows = Feed(task=task, model=model), labelled_rows(task, 3000)
    for n, extreme in enumerate([1e308, -1e308, 5e-324, None]):
        rows[300 + n][0]["b"] = extreme
    feed.apply([feed.record(FEATURES, {"id": n, "features": x, "label": y}) for n, (x, y) in enumerate(rows)])
    hits = [
        abs(item.value - label) < 0.3 if task == "regression" else item.label == str(label).lower()
        for item, (_, label) in zip(feed.predictions[-1000:], rows[-1000:], strict=True)
    ]
    assert np.mean(hits) > 0.85


def test_bad_values_change_nothing(task, model):
    feed, plain = Feed(task=task, model=model), Feed(task=task, model=model)
    for n, (row, label) in enumerate(labelled_rows(task, len(BAD_VALUES) * 30)):
        for either in (feed, plain):
            either.features(n, row, label=label)
        if n % 30 == 29:
            feed.send(FEATURES, BAD_VALUES[n // 30][0])
            feed.label(n, {"no": "label"})
    assert len(feed.dead_letters) == 2 * len(BAD_VALUES)
    assert [(item.probabilities, item.value) for item in feed.predictions] == [
        (item.probabilities, item.value) for item in plain.predictions
    ]
    assert feed.engine.models[None].learned() == plain.engine.models[None].learned()


def test_it_leaves_its_inputs_alone_and_takes_an_empty_batch(task, model):
    learner = learners_for(task)[model](**learners_for(task)[model].defaults)
    learner.reshape(COLUMNS, n_classes := 0 if task == "regression" else 2)
    for count in (0, 4):
        rows = np.array([[np.inf, 1], [0, np.nan], [1, 2], [3, 4]])[:count]
        targets = np.array([0, np.nan, 1, np.nan])[:count]
        records = np.full((count, learner.record_width), np.nan)
        given = Operations(rows.copy(), targets.copy(), records, np.arange(count))
        answers = learner.run(given, explain=False)
        assert (answers.targets.shape, answers.probabilities.shape) == (
            (count // 2,),
            (count // 2, n_classes),
        )
        assert task != "regression" or answers.intervals.shape == (count // 2, 2)
        np.testing.assert_equal(given[:2], (rows, targets))


def test_damaged_bytes_are_refused(task, model):
    _, data = run(task, model, iter([10**6]))
    for damaged in (data[:-3], data[:20] + bytes([data[20] ^ 1]) + data[21:], b"junk"):
        with pytest.raises(StateError):
            learners_for(task)[model].from_bytes(damaged)


def test_a_parameter_of_the_wrong_type_is_named(task, model):
    for name in learners_for(task)[model].defaults:
        with pytest.raises(ValueError, match=f"^{name} "):
            learners_for(task)[model](**{**learners_for(task)[model].defaults, name: ["wrong"]})


def test_its_bytes_keep_its_parameters(task, model):
    kind = learners_for(task)[model]
    changed = {name: value / 2 for name, value in kind.defaults.items() if type(value) is float}
    learners = [kind(**{**kind.defaults, **changed}) for _ in range(2)]
    rows = np.random.default_rng(0).random((3000, 2))
    targets = np.where(np.arange(3000) % 3, rows.sum(axis=1) > 1, np.nan)
    answers = []
    for learner in (learners[0], kind.from_bytes(learners[1].to_bytes())):
        learner.reshape(COLUMNS, 0 if task == "regression" else 2)
        records = np.full((3000, learner.record_width), np.nan)
        answers.append(learner.run(Operations(rows, targets, records, np.arange(3000)), explain=False)[:2])
    np.testing.assert_equal(*answers)
