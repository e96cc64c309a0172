"""The forms that input can take, the errors for those it cannot, and River."""

import doctest
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from thalweg.models import HoeffdingTree, InputError, Plastic, PlasticA
from thalweg.models.trees import kinds

X = np.random.default_rng(0).random((1500, 3))
Y = (X[:, 0] > 0.5).astype(int)


def trained(rows, labels=Y, weights=None, **parameters):
    model = PlasticA(**parameters)
    model.learn_many(rows, labels, weights)
    return model


def test_every_form_of_a_table_gives_the_same_model():
    matrix = X.copy()
    matrix[:5, 0] = matrix[:3, 1] = np.nan  # the columns first appear in reverse order
    read_only = matrix.copy()
    read_only.flags.writeable = False
    forms = [
        read_only,
        np.asfortranarray(matrix),
        matrix.astype(object),
        matrix.tolist(),
        np.ma.array(X, mask=np.isnan(matrix)),
        pd.DataFrame(matrix),
        pd.DataFrame(matrix).astype("Float64"),
        [dict(enumerate(row)) for row in matrix],
        [row for _, row in pd.DataFrame(matrix).iterrows()],
    ]
    expected = trained(matrix)
    for form in forms:
        assert trained(form).to_bytes() == expected.to_bytes()
        assert np.array_equal(expected.predict_proba_many(form), expected.predict_proba_many(matrix))


def test_a_frame_is_matched_by_name_and_its_text_and_booleans_are_categories():
    frame = pd.DataFrame(
        {
            "size": X[:, 1],
            "sold": pd.array([None, *(X[1:, 2] > 0.5)], "boolean"),
            "town": pd.Categorical(np.where(Y, "Ayr", "Ely")),
            "note": pd.array([None] * len(X), "string"),
        }
    )
    model = trained(frame)
    assert str(model.explain_one({"town": "Ely"}).path[0]) == "town == 'Ely'"
    assert np.array_equal(model.predict_many(frame[["town", "size"]].assign(other=1)), Y)


def test_declared_categories_in_an_array():
    codes = np.floor(X * 3)
    model = trained(codes, codes[:, 0] == 1, feature_types={0: "categorical"})
    assert model.explain_one([1, 0, 0]).path[0][:3] == ("0", "==", "1")


@pytest.mark.parametrize("labels", [Y, Y == 1, Y + 0.5, np.where(Y, "up", "down")])
def test_labels_come_back_as_they_went_in(labels):
    model = PlasticA()
    assert model.test_then_train(X, labels)[0] is None
    predicted = PlasticA.from_bytes(model.to_bytes()).predict_many(X)
    assert (predicted == labels).mean() > 0.95
    assert type(predicted.tolist()[0]) is type(labels.tolist()[0])


def test_weights():
    model = Plastic(leaves="majority")
    model.learn_one({}, "light")
    model.learn_one({}, "heavy", w=3)
    model.learn_many([{}, {}], ["light", "heavy"], w=[0, 4])
    assert model.predict_proba_one({}) == {"light": 1 / 8, "heavy": 7 / 8}


def test_rows_of_weight_zero_teach_nothing():
    weights = np.arange(len(X)) % 3 != 2
    assert trained(X, Y, weights).to_bytes() == trained(X[weights], Y[weights]).to_bytes()


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_units_of_features_do_not_matter(scale):
    np.testing.assert_allclose(
        trained(X * scale).predict_proba_many(X * scale), trained(X).predict_proba_many(X)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.learn_one({"new": 1, "a": "text"}, "other"), "feature 'a': expected a number"),
        (lambda m: m.learn_one({"a": 1}, None), "label is missing"),
        (lambda m: m.learn_one({"a": 1}, ["x"]), "label: expected text"),
        (lambda m: m.learn_one({"a": 1}, "other", w=-1), "weight must be"),
        (lambda m: m.learn_one({"a": 1}, "other", w=float("nan")), "weight must be"),
        (lambda m: m.predict_one("a"), "must be a dictionary or a sequence"),
        (lambda m: m.predict_one({1: 0, "1": 0}), "two features are named '1'"),
        (lambda m: m.predict_many(X), "knows its features by name"),
        (lambda m: m.predict_many(X[0]), "two dimensions"),
        (lambda m: m.learn_many([{"b": "y", "new": 1}, {"a": "text"}], [2, 3]), "row 1: feature 'a'"),
        (lambda m: m.learn_many([{"new": 1}], [2, 3]), "X has 1 rows but y has 2"),
        (lambda m: m.learn_many([{"a": 1}] * 2, np.array([5, np.nan])), "label is missing"),
        (lambda m: m.learn_many([{"a": 1}] * 2, np.zeros((2, 1))), "y must have one dimension"),
        (lambda m: m.learn_many([{"a": 1}] * len(X), X[:, 0]), "is y a quantity"),
        (lambda m: m.learn_many(pd.DataFrame({"tags": [{"a"}]}), [1]), "feature 'tags'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    model = PlasticA()
    model.learn_one({"a": 1, "b": "x"}, "first")
    before = model.to_bytes()
    with pytest.raises(InputError, match=message):
        call(model)
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"grace": 5}, TypeError, "grace_period"),
        ({"reach": 3}, TypeError, "HoeffdingTree has no parameter 'reach'"),
        ({"leaves": "nba"}, ValueError, "'adaptive', 'majority'"),
        ({"delta": 0}, ValueError, "delta must be above 0"),
        ({"max_depth": 2.5}, ValueError, "max_depth must be a whole number"),
        ({"grace_period": True}, ValueError, "grace_period must be a whole number .*, not True"),
        ({"max_depth": False}, ValueError, "max_depth must be a whole number .*, not False"),
        ({"tie_threshold": True}, ValueError, "tie_threshold must be from 0 to 1, not True"),
        ({"tie_threshold": np.False_}, ValueError, "tie_threshold must be from 0 to 1"),
        ({"feature_types": {"a": "nominal"}}, ValueError, "'categorical'"),
    ],
)
def test_bad_parameters(parameters, error, message):
    with pytest.raises(error, match=message):
        HoeffdingTree(**parameters)


def test_parameters_survive_saving():
    model = Plastic(max_depth=np.int64(3), delta=np.float64(0.5), feature_types={"zip": "categorical"})
    expected = "Plastic(delta=0.5, max_depth=3, feature_types={'zip': 'categorical'})"
    assert repr(Plastic.from_bytes(model.to_bytes())) == expected


def test_threads_can_share_a_model():
    model = trained(X)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict_proba_many, [X] * 40))
    assert all(np.array_equal(answer, model.predict_proba_many(X)) for answer in answers)


def test_the_example_in_the_docstring():
    failed, attempted = doctest.testmod(kinds)
    assert (failed, attempted > 0) == (0, True)


def test_river_evaluates_a_tree_and_takes_it_in_a_pipeline():
    from river import datasets, evaluate, metrics, preprocessing

    for model in (PlasticA(), preprocessing.StandardScaler() | HoeffdingTree()):
        scores = evaluate.progressive_val_score(
            datasets.Phishing(), model, metrics.Accuracy() + metrics.ROCAUC()
        )
        assert min(scores.get()) > 0.85


def test_river_is_not_imported_and_may_be_imported_later():
    script = (
        "import sys, thalweg.models; model = thalweg.models.Efdt()\n"
        "assert not {'river', 'pandas', 'faust', 'torch'} & set(sys.modules)\n"
        "from river import metrics; assert metrics.Accuracy().works_with(model)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
