"""Inputs that have broken other stream learners. Every tree passes, with either kind of leaf."""

import copy
import functools
import itertools
import json
import math
import operator
import sys

import numpy as np
import pandas as pd
import pytest

from thalweg.models import Efdt, HoeffdingTree, Plastic, PlasticA, StateError

OPERATORS = {"<=": operator.le, ">": operator.gt, "==": operator.eq, "!=": operator.ne}


@pytest.fixture(
    params=itertools.product([HoeffdingTree, Efdt, Plastic, PlasticA], ["adaptive", "majority"]),
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def new(request):
    return functools.partial(request.param[0], leaves=request.param[1])


def simple(n_rows, seed=0):
    rows = [{"a": a, "b": b} for a, b in np.random.default_rng(seed).random((n_rows, 2)).tolist()]
    return rows, [row["a"] > 0.5 for row in rows]


def mixed(n_rows):
    """Categories, gaps, and a deciding feature that changes halfway."""
    random = np.random.default_rng(1)
    rows = [
        {"x": random.random(), "colour": "rgb"[random.integers(3)], "shape": "stuv"[random.integers(4)]}
        for _ in range(n_rows)
    ]
    labels = [row["colour" if i < n_rows // 2 else "shape"] in "rs" for i, row in enumerate(rows)]
    labels = ["far" if row["x"] > 0.8 else str(label) for row, label in zip(rows, labels, strict=True)]
    return [{name: value for name, value in row.items() if random.random() > 0.05} for row in rows], labels


def accuracy(model, rows, labels):
    return np.mean(model.predict_many(rows) == np.array(labels, object))


def assert_is_distribution(model, row):
    probabilities = model.predict_proba_one(row)
    assert list(probabilities) == model.classes
    assert min(probabilities.values()) >= 0
    assert sum(probabilities.values()) == pytest.approx(1)
    assert max(probabilities, key=probabilities.get) == model.predict_one(row)


@pytest.mark.parametrize("position", [0, 50, 3000])
@pytest.mark.parametrize("extreme", [1e308, -math.inf])
def test_missing_and_extreme_values(new, position, extreme):
    rows, labels = simple(20_000)
    rows = [{**row, "never": math.nan} for row in rows]
    rows[position]["a"], rows[position + 1]["a"] = extreme, None
    model = new()
    model.learn_many(rows, labels)
    assert accuracy(model, *simple(2000, seed=1)) > 0.98
    assert_is_distribution(model, {"a": extreme, "b": 1e99})
    assert type(model).from_bytes(model.to_bytes()).to_bytes() == model.to_bytes()


@pytest.mark.parametrize("position", [0, 50, 3000])
def test_one_wild_but_usable_value(new, position):
    rows, labels = simple(20_000)
    rows[position]["a"] = 1e12
    model = new()
    model.learn_many(rows, labels)
    assert accuracy(model, *simple(2000, seed=1)) > 0.97


def test_category_codes_are_not_indices(new):
    model = new(feature_types={"code": "categorical"})
    model.learn_many([{"code": code} for code in [-1, 3, 51] * 400], ["low", "mid", "high"] * 400)
    assert_is_distribution(model, {"code": 1243})
    model.learn_many([{"code": 1243}] * 300, ["new"] * 300)
    assert [model.predict_one({"code": code}) for code in (-1, 3, 51, 1243)] == ["low", "mid", "high", "new"]


def test_the_explained_path_ends_at_the_leaf_that_predicts(new):
    rows, labels = mixed(6000)
    model, n_missing = new(), 0
    for start in range(0, 6000, 200):
        model.learn_many(rows[start : start + 200], labels[start : start + 200])
        nodes = json.loads(model.to_json())["nodes"]
        for row in rows[:40]:
            explanation, node = model.explain_one(row), nodes[0]
            for feature, symbol, value, missing in explanation.path:
                assert missing == (feature not in row)
                assert missing or OPERATORS[symbol](row[feature], value)
                condition = {"feature": feature, "operator": symbol, "value": value}
                (node,) = (n for n in nodes if n["parent"] == node["id"] and n["condition"] == condition)
                n_missing += missing
            assert node["is_leaf"] or not any(
                n["condition"]["value"] in row.values() for n in nodes if n["parent"] == node["id"]
            )
            assert {k: weight for k, weight in explanation.class_weights.items() if weight} == node[
                "class_weights"
            ]
            assert explanation[:2] == (model.predict_one(row), model.predict_proba_one(row))
            assert new.keywords["leaves"] == "adaptive" or explanation.label == node["label"]
    assert n_missing > 0


def test_a_new_class(new):
    rows, labels = simple(12_000)
    labels = ["late" if i >= 2000 and rows[i]["b"] > 0.7 else label for i, label in enumerate(labels)]
    model = new()
    model.learn_many(rows, labels)
    assert model.predict_one({"a": 0.2, "b": 0.95}) == "late"
    assert len(model.classes) == 3
    assert_is_distribution(model, rows[0])


def test_labels_are_identified_by_their_text(new):
    model = new()
    for label in [1, 1.0, "1", 0, False, "cat", 2.5, 10**30]:
        model.learn_one({"a": 1}, label)
    for copied in (model, type(model).from_bytes(model.to_bytes())):
        assert repr(copied.classes) == repr([1, 0, "false", "cat", 2.5, 10**30])
        assert copied.explain_one({"a": 1}).class_weights[1] == 3
        assert_is_distribution(copied, {"a": 1})


def test_features_come_and_go(new):
    random, model = np.random.default_rng(0), new()
    for names, n_rows in [("abcdefghi", 500), ("a", 500), ("", 500), ("aj", 8000)]:
        rows = [{name: random.random() for name in names} for _ in range(n_rows)]
        labels = [row.get("j", row.get("a", 0)) > 0.5 for row in rows]
        model.learn_many(rows, labels)
        assert_is_distribution(model, rows[0])
    assert accuracy(model, rows, labels) > 0.9


def test_many_narrow_features(new):
    random, model = np.random.default_rng(0), new()
    model.learn_many(random.normal(0, 1e-4, (1000, 128)), random.integers(0, 3, 1000))
    assert_is_distribution(model, np.zeros(128))
    assert_is_distribution(model, np.full(128, 5.0))


def test_nothing_to_learn_from(new):
    model, row = new(), {"a": 1.0, "b": "x"}
    assert (model.predict_one(row), model.predict_proba_one(row), model.warming_up) == (None, {}, True)
    assert model.explain_one(row) == (None, {}, [], {})
    model.learn_many([row] * 1000, ["one"] * 1000)
    assert (model.predict_one(row), model.n_nodes, model.warming_up) == ("one", 1, True)
    model = new()
    model.learn_many([row] * 6000, ["one", "two", "two"] * 2000)
    assert (model.predict_one(row), model.n_nodes, model.warming_up) == ("two", 1, True)
    model.learn_one({"a": 2.0}, "one")
    assert not model.warming_up


@pytest.mark.parametrize("max_depth", [3, 150])
def test_the_depth_limit(new, max_depth):
    """Each batch is a smaller copy of the one before, at its low end, so the tree grows one long branch."""
    model = new(max_depth=max_depth, grace_period=20, tie_threshold=1, n_thresholds=1)
    values = np.concatenate([np.tile([0.0, 0.5**level], 20) for level in range(400)])
    limit, frame, depth = sys.getrecursionlimit(), sys._getframe(), 0
    while frame := frame.f_back:
        depth += 1
    model.learn_many(values[:, None], values > 0)
    loaded = type(model).from_bytes(model.to_bytes())
    sys.setrecursionlimit(depth + 60)
    try:
        loaded = type(model).from_bytes(loaded.to_bytes())
        path, exports = (
            loaded.explain_one([0.0]).path,
            (loaded.to_text(), loaded.to_json(), loaded.to_graphviz()),
        )
    finally:
        sys.setrecursionlimit(limit)
    assert len(path) <= max_depth
    assert len(path) == max_depth or not isinstance(model, HoeffdingTree)
    assert exports == (model.to_text(), model.to_json(), model.to_graphviz())


def test_an_id_as_a_feature(new):
    random, model = np.random.default_rng(0), new(max_bytes=200_000)
    rows = [{"order": f"o{i}", "a": random.random()} for i in range(12_000)]
    labels = [row["a"] > 0.5 for row in rows]
    for start in range(0, 10_000, 500):
        model.learn_many(rows[start : start + 500], labels[start : start + 500])
        assert model.nbytes <= 200_000
    with pytest.warns(UserWarning, match="'order'") as warned:
        model.learn_many(rows[10_000:], labels[10_000:])
    assert len(warned) == 1
    assert accuracy(model, *simple(1000)) > 0.95


def test_counters_past_two_to_the_31(new):
    rows, labels = simple(4000)
    model = new()
    model.learn_many(rows[:1000], labels[:1000], np.full(1000, 2**31 / 1001))
    model._learner.model.head["clock"] = 2**31 - 10
    model.learn_many(rows[1000:], labels[1000:], np.full(3000, 2**31 / 1001))
    assert accuracy(type(model).from_bytes(model.to_bytes()), rows, labels) > 0.95


def test_resuming_equals_never_stopping(new):
    rows, labels = mixed(8000)
    whole, resumed, answers = new(), new(), []
    expected = whole.test_then_train(rows, labels).tolist()
    cuts = [0, 0, 1, 57, *sorted(np.random.default_rng(0).integers(58, 8000, 10)), 8000]
    for start, stop in itertools.pairwise(cuts):
        answers += resumed.test_then_train(rows[start:stop], labels[start:stop]).tolist()
        resumed = type(whole).from_bytes(resumed.to_bytes())
    assert answers == expected
    assert resumed.to_bytes() == whole.to_bytes() == copy.deepcopy(whole).to_bytes()


def test_batching_changes_nothing(new):
    rows, labels = mixed(2500)
    rows = [{name: row.get(name) for name in ("x", "colour", "shape")} for row in rows]
    single, answers = new(), []
    for row, label in zip(rows, labels, strict=True):
        answers.append(single.predict_one(row))
        single.learn_one(row, label)
    tested, trained = new(), new()
    assert tested.test_then_train(pd.DataFrame(rows), pd.Series(labels)).tolist() == answers
    trained.learn_many(rows, labels)
    assert tested.to_bytes() == trained.to_bytes() == single.to_bytes()


def test_damaged_state_is_refused(new):
    model = new()
    model.learn_many(*simple(500))
    data = model.to_bytes()
    with pytest.raises(StateError, match="truncated or altered"):
        type(model).from_bytes(data[:-1])
    with pytest.raises(StateError, match="truncated or altered"):
        type(model).from_bytes(data[:99] + bytes([data[99] ^ 1]) + data[100:])
    with pytest.raises(StateError, match="does not start like"):
        type(model).from_bytes(b"")
    with pytest.raises(StateError, match="classifier, not a saved"):
        (Efdt if isinstance(model, Plastic) else Plastic).from_bytes(data)
