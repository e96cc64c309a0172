import gzip
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest

from tests.external.models import NUMBERS, answer, as_file, booster, categorical, shop, train
from thalweg.models import StateError
from thalweg.models.external.own_model import MAX_FILE_BYTES, OwnModel

X, VALUE = shop()
LATER = shop(200, seed=1)[0].replace({"town": {"Aue": "a new town"}})
THIRDS = np.digitize(VALUE, [-1, 1])


@pytest.mark.parametrize(
    ("y", "params"),
    [
        (VALUE > 0, {}),
        (VALUE > 0, {"linear_tree": True}),
        (VALUE > 0, {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}),
        (VALUE > 0, {"min_data_in_leaf": 10_000}),
        (VALUE > 0, {"objective": "cross_entropy"}),
        (THIRDS, {"objective": "multiclass", "num_class": 3}),
        (THIRDS, {"objective": "multiclassova", "num_class": 3}),
    ],
)
def test_a_classifier_gives_the_probabilities_of_its_library_in_any_batch(y, params):
    trained = train(categorical(X), y, **params)
    expected = trained.predict(categorical(LATER))
    expected = np.column_stack((1 - expected, expected)) if expected.ndim == 1 else expected
    model = OwnModel.from_file(as_file(trained))
    targets, probabilities = answer(model, LATER)
    np.testing.assert_allclose(probabilities, expected / expected.sum(axis=1, keepdims=True), atol=1e-15)
    np.testing.assert_equal(targets, expected.argmax(axis=1))
    np.testing.assert_equal(answer(OwnModel(model.to_bytes()), LATER, size=7)[1], probabilities)


@pytest.mark.parametrize("objective", ["regression", "l1", "poisson", "quantile"])
def test_a_regression_gives_values(objective):
    trained = train(categorical(X), np.abs(VALUE), objective=objective)
    model = OwnModel.from_file(as_file(trained))
    values, probabilities = answer(model, LATER)
    assert (model.task, probabilities.shape) == ("regression", (200, 0))
    np.testing.assert_equal(values, trained.predict(categorical(LATER)))
    with pytest.raises(StateError, match="has no classes to name"):
        OwnModel.from_file(as_file(trained), classes=["no", "yes"])


@pytest.mark.parametrize(
    ("types", "declared"),
    [
        ({"town": pd.CategoricalDtype(["Ulm", "Köln", "Bad Ems", "Aue"], ordered=True)}, "auto"),
        ({"town": "category"}, ["town", "gate"]),
        ({"town": "category", "open": "category"}, "auto"),
    ],
)
def test_categories_find_their_feature(types, declared):
    names = [*NUMBERS, "town", "gate", *({"open"} & set(types))]
    trained = train(X[names].astype(types), VALUE > 0, categorical_feature=declared)
    _, probabilities = answer(OwnModel.from_file(as_file(trained)), X)
    np.testing.assert_equal(probabilities[:, 1], trained.predict(X[names].astype(types)))


def test_categories_that_could_be_those_of_two_features_are_refused():
    ordered = X.assign(town=pd.Categorical(X["town"], ordered=True))
    with pytest.raises(StateError, match="does not tell which features"):
        OwnModel.from_file(as_file(train(ordered, VALUE > 0)))


def test_a_model_from_an_array_needs_names():
    trained = train(X[NUMBERS].to_numpy(), VALUE > 0)
    for names, cause in (
        ([], "does not name its 2 features"),
        (["a"], "1 names"),
        (["a", "a"], "must differ"),
    ):
        with pytest.raises(StateError, match=cause):
            OwnModel.from_file(as_file(trained), names)
    _, probabilities = answer(OwnModel.from_file(as_file(trained), NUMBERS), LATER)
    np.testing.assert_equal(probabilities[:, 1], trained.predict(LATER[NUMBERS].to_numpy()))


def test_a_name_finds_its_own_spelling_first_and_never_one_of_two():
    model = OwnModel.from_file(as_file(booster()))
    assert model.sources(["wind speed", "wind_speed"])[0] == "wind_speed"
    assert model.sources(["wind speed", "wind-speed"])[0] is None


def test_a_file_from_windows_gives_the_same():
    files = as_file(booster()), as_file(booster()).replace(b"\n", b"\r\n")
    np.testing.assert_equal(*(answer(OwnModel.from_file(file), LATER) for file in files))


def test_a_file_that_is_cut_anywhere_is_refused():
    file = as_file(booster(2))
    categories = file.index(b"pandas_categorical")  # A file from outside Python ends just before them.
    for end in [*range(5, categories - 3, 41), *range(categories + 1, len(file) - 1)]:
        with pytest.raises(StateError, match="is damaged"):
            OwnModel.from_file(file[:end])


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"left_child=\S+", "left_child=0", "leads in a circle"),
        (r"right_child=\S+", "right_child=-900", "right_child is out of range"),
        (r"split_feature=\d", "split_feature=7", "split_feature is out of range"),
        (r"cat_boundaries=0", "cat_boundaries=99", "cat_boundaries is out of range"),
        (r"num_leaves=\d+", "num_leaves=x", "is damaged"),
        (r"max_feature_idx=4", "max_feature_idx=3", "is damaged"),
        (r"num_tree_per_iteration=1", "num_tree_per_iteration=0", "do not match its classes"),
        (r"(?s)Tree=0.*?(?=Tree=1)", "", "trees are missing"),
        (r"objective=.*", "objective=lambdarank", "neither probabilities nor values"),
    ],
)
def test_an_altered_file_is_refused(pattern, replacement, cause):
    with pytest.raises(StateError, match=cause):
        OwnModel.from_file(re.sub(pattern, replacement, booster(2).model_to_string(), count=1).encode())


def test_other_files_are_refused_by_cause():
    for file, cause in (
        (pickle.dumps(booster()), "this is a pickle"),
        (gzip.compress(pickle.dumps(booster())), "perhaps of a pickle"),
        (b"", "neither an ONNX file nor"),
        (b'{"name": "tree"}', "neither an ONNX file nor"),
        (b"tree\n" + bytes(MAX_FILE_BYTES), "the limit is 60 MiB"),
    ):
        with pytest.raises(StateError, match=cause):
            OwnModel.from_file(file)


def test_a_missing_library_is_named_with_the_extra(monkeypatch):
    file = as_file(booster())
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(StateError, match=r"needs lightgbm.*own-model"):
        OwnModel.from_file(file)
