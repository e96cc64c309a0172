"""Awkward streams, and saved state."""

import pickle

import numpy as np
import pytest

from thalweg.models import InputError, StateError
from thalweg.models.acquisition import storage
from thalweg.models.acquisition.learner import AcquisitionLearner
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.models.core.state import pack_state


def halves(n_rows, seed=0):
    X = np.random.default_rng(seed).random((n_rows, 2)).tolist()
    return [{"a": a, "b": b} for a, b in X], [a > 0.5 for a, _ in X]


def play(model, rows, labels):
    cases = []
    for row, label in zip(rows, labels, strict=True):
        cases.append(model.decide(row))
        model.learn_one(cases[-1].values, label)
        assert not cases[-1].probabilities or sum(cases[-1].probabilities.values()) == pytest.approx(1)
    return cases


def accuracy(cases, labels, last=500):
    return np.mean([case.label == label for case, label in zip(cases, labels, strict=True)][-last:])


def test_missing_and_huge_values_do_no_harm_and_a_dead_feature_is_dropped():
    rows, labels = halves(3000)
    rows = [row | {"dead": np.nan} for row in rows]
    rows[5]["a"], rows[9]["a"], rows[11]["a"], rows[12]["a"] = None, 1e308, -1.7976931348623157e308, np.inf
    cases = play(Ufodt(), rows, labels)
    assert accuracy(cases, labels, 2900) > 0.98
    assert np.mean([case.read[0] == "dead" for case in cases[-1000:]]) < 0.05


def test_a_category_is_never_an_index():
    model = Ufodt(feature_types={"code": "categorical"})
    play(model, [{"code": code} for code in [-1, 3, 51] * 30], [0, 1, 0] * 30)
    cases = play(model, [{"code": 1243}] * 20, [1] * 20)
    assert cases[0].probabilities == pytest.approx({0: 61 / 92, 1: 31 / 92}, abs=0.3)
    assert (cases[-1].label, model.predict_one({"code": 51}), model.predict_one({"code": 7})) == (1, 0, 0)


def test_a_new_class_is_learned_and_joins_cases_that_are_open():
    model, (rows, labels) = Ufodt(), halves(4000)
    for number in range(2000, 4000, 10):
        rows[number]["a"], labels[number] = 2 + rows[number]["a"], "new"
    play(model, rows[:2000], labels[:2000])
    waiting = model.start()
    cases = play(model, rows[2000:], labels[2000:])
    assert accuracy(cases[::10], labels[2000::10], 100) == 1
    assert accuracy(cases, labels[2000:]) > 0.9
    while waiting.query:
        waiting.answer(2.5)
    assert (waiting.label, len(waiting.probabilities)) == ("new", 3)


def test_labels_are_known_by_their_text():
    model = Ufodt()
    play(model, [{"a": 1}] * 6, [1, 1.0, "1", 0, False, "late"])
    assert model.classes == Ufodt.from_bytes(model.to_bytes()).classes == [1, 0, "false", "late"]
    with pytest.raises(InputError, match="label is missing"):
        model.learn_one({"a": 1}, None)


def test_features_may_come_and_go():
    model, rng = Ufodt(), np.random.default_rng(0)
    for names in ("abcdefghi", "a", "", "abcdefghij"):
        rows = [{name: rng.random() for name in names} for _ in range(600)]
        labels = [row.get(names[-1:], 0) > 0.5 for row in rows]
        cases = play(model, rows, labels)
        assert {name for case in cases for name in case.read} == set(names)
    assert accuracy(cases, labels, 200) > 0.9


def test_many_narrow_features_give_finite_probabilities():
    rng, model = np.random.default_rng(0), Ufodt()
    y = rng.integers(2, size=300)
    for row, label in zip(rng.normal(y[:, None] * 1e-3, 1e-4, (300, 128)), y, strict=True):
        model.learn_one(dict(enumerate(row)), label)
    for value, label in ((0.0, 0), (5.0, 1)):
        row = dict.fromkeys(range(128), value)
        for probabilities in (model.predict_proba_one(row), model.decide({}, known=row).probabilities):
            assert probabilities[label] == pytest.approx(1)


def test_before_any_label_a_case_buys_one_feature_and_has_no_answer():
    model = Ufodt()
    cases = [model.decide(dict.fromkeys("abcd", 1.0)) for _ in range(50)]
    assert {(len(case.read), case.label, len(case.probabilities)) for case in cases} == {(1, None, 0)}
    assert {case.read[0] for case in cases} == set("abcd")
    assert (model.predict_one({"a": 1}), Ufodt().decide({}).read) == (None, [])


@pytest.mark.parametrize("before", [lambda a: 7.0, lambda a: a + 100], ids=["constant", "elsewhere"])
def test_thresholds_follow_a_feature_that_leaves_their_range(before):
    model, (rows, labels) = Ufodt(), halves(2500)
    rows[:1000] = [{"a": before(row["a"]), "b": row["b"]} for row in rows[:1000]]
    assert accuracy(play(model, rows, labels), labels) > 0.95


def test_an_id_as_a_feature_is_named_bounded_and_left_unbought(recwarn):
    model, (rows, labels) = Ufodt(), halves(3000)
    for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
        model.learn_one(row | {"id": f"r{number}"}, label)
    assert ["'id' has over 250 categories" in str(warning.message) for warning in recwarn] == [True]
    assert len(model.to_bytes()) < 100_000
    assert np.mean([model.start().query == "id" for _ in range(300)]) < 0.05


def test_a_model_past_the_limit_of_counts_is_refused_and_unchanged(monkeypatch):
    monkeypatch.setattr(storage, "MAX_COUNTS", 30)
    model = Ufodt()
    play(model, [{"a": 0.5}] * 2, "xy")
    before = model.to_bytes()
    for row, label in (({"a": 0.5}, "z"), ({"b": 0.5}, "x")):
        with pytest.raises(InputError, match="limit of 30 counts"):
            model.learn_one(row, label)
    assert model.to_bytes() == before


@pytest.mark.parametrize("options", [{}, {"threshold_search": "exp3", "discount": 0.01, "policy": "random"}])
def test_saving_and_loading_changes_nothing(options):
    rows, labels = halves(700)
    rows = [
        row | {"kind": f"k{int(row['b'] * number) % 9}", "c": row["a"]} for number, row in enumerate(rows)
    ]
    options = options | {"thresholds": {"c": [0.3, 0.6]}, "priors": {"kind": {True: {"k8": 2.5}}}}
    steady, resumed, cases = Ufodt(**options), Ufodt(**options), []
    for start, stop in zip(cuts := [0, 0, 1, 2, 7, 30, 255, 256, 300, 520], [*cuts[1:], 700], strict=True):
        cases += play(resumed, rows[start:stop], labels[start:stop])
        resumed = pickle.loads(pickle.dumps(resumed)) if start == 7 else Ufodt.from_bytes(resumed.to_bytes())
    assert [(case.read, case.probabilities) for case in play(steady, rows, labels)] == [
        (case.read, case.probabilities) for case in cases
    ]
    assert resumed.to_bytes() == steady.to_bytes()


def test_damaged_state_is_refused():
    model = Ufodt()
    play(model, *halves(50))
    data = model.to_bytes()
    for damaged, message in (
        (data[:-9], "truncated or altered"),
        (data[:99] + bytes([data[99] ^ 1]) + data[100:], "truncated or altered"),
        (pack_state("UFODT model", 2, None), "format 2"),
        (pack_state("tree", 1, None), "a saved tree"),
    ):
        with pytest.raises(StateError, match=message):
            Ufodt.from_bytes(damaged)
    model._catalogue.names.pop()
    with pytest.raises(StateError, match="names do not fit"):
        Ufodt.from_bytes(model.to_bytes())


@pytest.mark.parametrize(
    ("table", "field", "value"),
    [("columns", "size", 99), ("recent", "label", 2), ("recent", "value", np.nan), ("counts", 0, -1)],
)
def test_state_that_would_mislead_a_kernel_is_refused(table, field, value):
    model = Ufodt()
    play(model, *halves(50))
    learner = model._catalogue.learner
    getattr(learner.model, table)[field] = value
    with pytest.raises(StateError, match="damaged"):
        AcquisitionLearner.from_bytes(learner.to_bytes())
