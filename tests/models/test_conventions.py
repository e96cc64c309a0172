"""The learners in scikit-learn's and River's tools, and on the tables of pandas, Polars and Arrow."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import ensemble, evaluate, metrics, model_selection, preprocessing, utils
from sklearn import base, calibration, pipeline
from sklearn.datasets import load_iris
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import StandardScaler

from thalweg.models import Abcd, Blend, BlendRegressor, Efdt, HoeffdingTree, InputError, Plastic, PlasticA

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=["a", "b", "c"])
Y = np.where(X["a"] > 0, "no", "yes")
ROWS = list(zip(X.to_dict("records"), Y.tolist(), strict=True))
MODELS = [
    (HoeffdingTree, {"grace_period": 50}),
    (Efdt, {"max_depth": 3}),
    (Plastic, {"reach": 2}),
    (PlasticA, {"delta": 0.01, "feature_types": {"b": "numeric"}}),
    (Blend, {"max_bytes": 2**22, "max_depth": 3}),
    (BlendRegressor, {"statistic": "median"}),
    (Abcd, {"window": 500}),
]


def taught(model):
    if isinstance(model, Abcd):
        model.update_many(X)
    else:
        model.learn_many(X, X["a"] if isinstance(model, BlendRegressor) else Y)
    return model


@pytest.mark.parametrize(("kind", "parameters"), MODELS)
def test_a_clone_has_the_parameters_and_none_of_the_learning(kind, parameters):
    model = kind.from_bytes(taught(kind(**parameters)).to_bytes())
    assert model.get_params().items() >= parameters.items()
    for clone in (model.clone(), base.clone(model), eval(repr(model))):
        assert clone.to_bytes() == kind(**parameters).to_bytes()
    assert model.clone(include_attributes=True).to_bytes() == model.to_bytes()
    assert model.set_params(**kind().get_params()).to_bytes() == kind().to_bytes()


def test_a_wrong_parameter_or_table_leaves_the_model_as_it_was():
    model = taught(PlasticA())
    before = model.to_bytes()
    with pytest.raises(TypeError, match="try max_depth"):
        model.set_params(depth=3)
    with pytest.raises(InputError, match="900 rows but y has 5"):
        model.fit(X, Y[:5])
    assert model.to_bytes() == before


@pytest.mark.parametrize("kind", [PlasticA, Blend])
def test_the_tools_of_scikit_learn(kind):
    assert base.is_classifier(kind())
    assert cross_val_score(kind(), X, Y, cv=2, scoring="roc_auc").min() > 0.95
    steps = pipeline.make_pipeline(StandardScaler(), kind())
    search = GridSearchCV(steps, {f"{kind.__name__.lower()}__max_depth": np.array([2, 4])}, cv=2).fit(X, Y)
    assert search.score(X, Y) > 0.9
    assert calibration.CalibratedClassifierCV(kind(), cv=2).fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize("kind", [PlasticA, Blend])
def test_a_table_that_is_sorted_by_its_label_is_fitted_well(kind):
    assert cross_val_score(kind(), *load_iris(return_X_y=True), cv=3).mean() > 0.85


@pytest.mark.parametrize("kind", [PlasticA, Blend])
def test_predict_changes_nothing_and_its_classes_are_sorted(kind):
    model = kind().fit(X, 2 - (X["a"] > 0) - (X["a"] > 1))
    before, found = model.to_bytes(), model.predict_proba(X)
    assert model.classes != model.classes_.tolist() == [0, 1, 2]
    assert (model.classes_[found.argmax(axis=1)] == model.predict(X)).all()
    assert (model.predict_proba(X[::-1])[::-1] == found).all()
    assert model.to_bytes() == before
    with pytest.raises(InputError, match="call fit first"):
        kind().predict(X)


def test_a_regression_is_scored_by_r2():
    model = BlendRegressor().fit(X, 3 * X["a"])
    assert base.is_regressor(model)
    assert model.score(X, 3 * X["a"]) == pytest.approx(r2_score(3 * X["a"], model.predict(X)))
    assert model.score(X, 3 * X["a"]) > 0.9


def test_weights_count_or_are_refused():
    assert set(PlasticA().fit(X, Y, sample_weight=Y == "no").predict(X)) == {"no"}
    with pytest.raises(ValueError, match="takes no sample_weight"):
        Blend().fit(X, Y, sample_weight=np.ones(len(X)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: ensemble.BaggingClassifier(model, n_models=2, seed=0).clone(),
        lambda model: ensemble.ADWINBaggingClassifier(model, n_models=2, seed=0),
        lambda model: (preprocessing.StandardScaler() | model).clone(),
        lambda model: model_selection.SuccessiveHalvingClassifier(
            utils.expand_param_grid(model, {"max_depth": [2, 4]}), metrics.Accuracy(), budget=600
        ),
    ],
)
@pytest.mark.parametrize("kind", [PlasticA, Blend])
def test_the_tools_of_river(kind, wrap):
    model = wrap(kind())
    assert evaluate.progressive_val_score(ROWS[:400], model, metrics.Accuracy()).get() > 0.8
    assert repr(model)
    assert model._repr_html_()


SHOPS = np.random.default_rng(0).integers(40, size=3000)
WITH_GAPS = [None if row % 50 == 0 else shop for row, shop in enumerate(SHOPS.tolist())]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"shop": pd.Categorical(WITH_GAPS)}),
        pd.DataFrame(
            {
                "shop": pd.array(
                    pa.array(WITH_GAPS).dictionary_encode(),
                    pd.ArrowDtype(pa.dictionary(pa.int32(), pa.int64())),
                )
            }
        ),
        pa.table({"shop": pa.array(WITH_GAPS).dictionary_encode()}),
        pl.DataFrame({"shop": WITH_GAPS}).cast(pl.String).cast(pl.Categorical),
    ],
    ids=["pandas", "pandas on Arrow", "Arrow", "Polars"],
)
def test_a_column_whose_type_says_categories_has_categories(table):
    declared = PlasticA(feature_types={"shop": "categorical"})
    expected = declared.test_then_train([{"shop": shop} for shop in WITH_GAPS], SHOPS % 2)
    assert (PlasticA().test_then_train(table, SHOPS % 2) == expected).all()
    assert (expected == SHOPS % 2).mean() > 0.9


def test_bins_are_categories_and_a_declared_type_wins():
    assert "(" in PlasticA().fit(pd.DataFrame({"a": pd.cut(X["a"], [-9, 0, 9])}), Y).to_text().split(":")[0]
    numeric = PlasticA(feature_types={"a": "numeric"}).fit(
        pd.DataFrame({"a": pd.Categorical(SHOPS)}), SHOPS > 20
    )
    assert "<=" in numeric.to_text()


@pytest.mark.parametrize(
    "make", [list, pd.DataFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist, pl.DataFrame]
)
def test_every_library_gives_what_the_plain_numbers_do(make):
    typed, plain = [], []
    for row, shop in enumerate(SHOPS[:600].tolist()):
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=shop, hours=12)
        typed.append(
            {
                "price": Decimal(shop) / 4,
                "wait": timedelta(seconds=row),
                "at": moment,
                "day": date(1970, 2, 1 + shop % 9),
            }
        )
        plain.append({"price": shop / 4, "wait": row, "at": shop + 0.5, "day": 31 + shop % 9})
        for features in (typed[-1], plain[-1]):
            features |= {"count": shop, "new": shop > 9, "name": f"n{shop % 3}"}
            features |= dict.fromkeys(features) if row % 7 == 6 else {}
    labels = pa.array(SHOPS[:600] > 20)
    assert (
        PlasticA().fit(make(typed), labels).to_bytes() == PlasticA().fit(plain, SHOPS[:600] > 20).to_bytes()
    )


def test_a_frame_whose_only_column_holds_arrays_is_predicted():
    frame = pd.DataFrame({"embedding": [[n % 2, 0.5] for n in range(400)]})
    labels = [n % 2 for n in range(400)]
    assert PlasticA().fit(frame, labels).score(frame, labels) == 1


@pytest.mark.parametrize("kind", [PlasticA, Blend])
def test_features_that_cannot_be_matched_are_refused(kind):
    by_position, by_name = kind().fit(X.to_numpy(), Y), kind().fit(X, Y)
    for call, given in (by_position.predict_many, X), (by_position.predict_one, ROWS[0][0]):
        with pytest.raises(InputError, match="learned from bare values, so it cannot tell which is 'a'"):
            call(given)
    for call in by_name.predict_many, by_name.predict:
        with pytest.raises(InputError, match="knows none of these columns: it has 'a', not 'A'"):
            call(X.rename(columns=str.upper))
    with pytest.raises(InputError, match="collect it first"):
        by_name.predict(pl.DataFrame({"a": [1.0]}).lazy())


def test_a_renamed_column_and_a_quantity_as_classes_are_told():
    with pytest.warns(UserWarning, match="lacks 'a', and has the unknown 'A'"):
        Blend().fit(X, Y).predict(X.rename(columns={"a": "A"}))
    with pytest.raises(InputError, match="try BlendRegressor"):
        Blend().fit(X, X["a"])
