"""`Blend` and `BlendRegressor` as a program uses them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from river import base
from sklearn.metrics import log_loss, roc_auc_score

from thalweg.models import Blend, BlendRegressor, InputError, PlasticA, StateError

pytestmark = pytest.mark.filterwarnings("error")


def stream(count, seed=0):
    """The number depends on `a` and `shop`. A category, a feature and a class come late."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, 3)), columns=["a", "noise", "late"])
    table["shop"] = random.choice(list("xyz"), count)
    table.loc[: count // 3, "late"] = np.nan
    table.loc[count // 2 :: 7, "shop"] = "new"
    numbers = 3 * table["a"] + 2 * (table["shop"] == "x") + random.normal(size=count) * (1 + (table["a"] > 0))
    classes = np.where(
        (table.index > count // 4) & (numbers > 6), "peak", np.where(numbers > 0, "high", "low")
    )
    return table, {Blend: classes, BlendRegressor: numbers.to_numpy()}


def late_answers(model, rows, labels, delay, answer):
    found = []
    for number, row in enumerate(rows):
        found.append(answer(model, row))
        if number >= delay:
            model.learn_one(rows[number - delay], labels[number - delay])
    return found


@pytest.mark.parametrize("kind", [Blend, BlendRegressor])
def test_a_table_gives_what_its_rows_do(kind):
    table, labels = stream(600)
    whole, single = kind(), kind()
    expected = late_answers(single, table.to_dict("records"), labels[kind], 0, kind.predict_one)
    assert whole.test_then_train(table, labels[kind]).tolist()[1:] == expected[1:]
    assert expected[0] is None
    later = stream(50, seed=1)[0]
    assert whole.predict_many(later).tolist() == [single.predict_one(row) for row in later.to_dict("records")]


@pytest.mark.parametrize("kind", [Blend, BlendRegressor])
def test_a_copy_goes_on_alike_with_its_waiting_rows_however_often_it_is_asked(kind):
    table, labels = stream(800)
    model = kind(max_rows=300, seed=5)
    model.learn_many(table[:500], labels[kind][:500])
    first = model.predict_many(table[500:700])
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_many(table[500:700]).tolist() == first.tolist()
    copy.explain_one(table.iloc[600])
    for either in (model, copy):
        either.learn_many(table[500:], labels[kind][500:])
    assert copy.to_bytes() == model.to_bytes()
    assert repr(copy) == f"{kind.__name__}(max_rows=300, seed=5)"
    with pytest.raises(StateError, match="not a saved"):
        (Blend if kind is BlendRegressor else BlendRegressor).from_bytes(model.to_bytes())


def test_context_makes_up_for_late_labels():
    """The label says whether the price is above its recent mean, which wanders."""
    price = pd.Series(np.random.default_rng(0).normal(size=5000).cumsum())
    rows, labels = [{"price": value} for value in price], (price > price.rolling(60, 1).mean()).to_numpy()
    blend, tree = (
        np.array(late_answers(kind(), rows, labels, 500, kind.predict_one))[2000:]
        for kind in (Blend, PlasticA)
    )
    assert np.mean(blend == labels[2000:]) > 0.85 > 0.7 > np.mean(tree == labels[2000:])


def test_a_rare_class_among_thousands_of_categories():
    random = np.random.default_rng(0)
    shops = random.integers(3000, size=40_000)
    chances = np.where(shops % 100 == 0, 0.5, 0.005)
    table, labels = (
        pd.DataFrame({"shop": shops.astype(str), "noise": random.random(len(shops))}),
        random.random(len(shops)) < chances,
    )
    model = Blend()
    model.learn_many(table[:30_000], labels[:30_000])
    scores, truth = model.predict_proba_many(table[30_000:])[:, model.classes.index(True)], labels[30_000:]
    assert roc_auc_score(truth, scores) > roc_auc_score(truth, chances[30_000:]) - 0.06
    assert log_loss(truth, scores) < 0.8 * log_loss(truth, np.full(len(truth), labels.mean()))
    assert scores.mean() == pytest.approx(truth.mean(), rel=0.3)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_intervals_hold_their_share_and_widen_with_the_noise(scale):
    table, labels = stream(8000)
    numbers, model = scale * (1000 + labels[BlendRegressor]), BlendRegressor(coverage=0.8)
    model.learn_many(table[:6000], numbers[:6000])
    lower, upper = model.predict_interval_many(table[6000:]).T
    assert np.mean((lower <= numbers[6000:]) & (numbers[6000:] <= upper)) == pytest.approx(0.8, abs=0.04)
    is_noisy = table["a"][6000:] > 0
    assert np.mean((upper - lower)[is_noisy]) > 1.4 * np.mean((upper - lower)[~is_noisy])
    assert np.std(model.predict_many(table[6000:]) - numbers[6000:]) < 1.8 * scale


def test_the_mean_and_the_median_of_a_skewed_label():
    random = np.random.default_rng(0)
    rows, numbers = random.random((8000, 2)), random.exponential(10, 8000)
    means, medians = (
        BlendRegressor(statistic=name).test_then_train(rows, numbers)[4000:] for name in ("mean", "median")
    )
    assert (means.mean(), medians.mean()) == pytest.approx((10, 6.93), abs=0.6)


def test_the_reasons_are_what_removing_a_feature_does():
    table, labels = stream(3000)
    model = Blend()
    model.learn_many(table, labels[Blend])
    row, saved = {"a": -2.0, "noise": 0.3, "late": 0.1, "shop": "y"}, model.to_bytes()
    found = model.explain_one(row)
    assert (found.label, found.reasons[0][:2], found.path[0].feature) == ("low", ("a", -2.0), "a")
    for feature, value, contribution in found.reasons:
        without = Blend.from_bytes(saved).predict_proba_one(row | {feature: None})["low"]
        assert (value, contribution) == (row[feature], found.probabilities["low"] - without)
    assert max(model.feature_importance, key=model.feature_importance.get) == "a"
    assert len(model.expert_weights) == 5


def test_a_wide_row_is_explained_by_the_features_that_matter():
    rows = np.random.default_rng(0).normal(size=(1500, 100))
    model = BlendRegressor()
    model.learn_many(rows, 5 * rows[:, 90])
    assert model.explain_one(np.full(100, 1.5)).reasons[0].feature == "90"


@pytest.mark.parametrize(("columns", "classes", "count"), [(1500, 2, 400), (10, 300, 3000), (20, 2, 12_000)])
def test_the_cap_holds(columns, classes, count):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((count, columns)))
    table["id"] = (np.arange(count) % 9000).astype(str)
    labels, model = (table[0] * classes).astype(int), Blend(max_bytes=2**21)
    for part in np.array_split(np.arange(count), 4):
        predicted = model.test_then_train(table.iloc[part], labels[part])
        assert model.nbytes <= 2**21
    assert np.mean(predicted == labels[part]) > 1.1 / classes
    assert Blend.from_bytes(model.to_bytes()).to_bytes() == model.to_bytes()


def test_what_is_refused_changes_nothing():
    model = BlendRegressor()
    model.learn_one({"a": 1}, 2)
    before = model.to_bytes()
    for label in (np.nan, "high", None):
        with pytest.raises(InputError, match="label of row 1 is not a finite number"):
            model.learn_many([{"new": 1}, {"a": 2}], [1, label])
    with pytest.raises(InputError):
        model.predict_many([{"new": 1}, {"a": "text"}])
    assert model.to_bytes() == before
    with pytest.raises(TypeError, match="try max_rows"):
        Blend(max_row=1)


def test_river_takes_them_for_its_own():
    assert isinstance(Blend(), base.Classifier)
    assert isinstance(BlendRegressor(), base.Regressor)


def line(count):
    random = np.random.default_rng(0)
    rows = random.random((count, 1))
    return rows, 10 * rows[:, 0] - 5 + random.normal(size=count)


@pytest.mark.parametrize("place", [0, 50, 500])
def test_one_wild_label_does_no_lasting_harm(place):
    rows, numbers = line(4000)
    numbers[place] = 999_999_999
    assert np.std((BlendRegressor().test_then_train(rows, numbers) - numbers)[3000:]) < 1.3


def test_intervals_stay_steady_when_labels_are_very_late():
    (rows, numbers), model, widths = line(20_000), BlendRegressor(), []
    parts = np.array_split(np.arange(20_000), 40)
    for number, part in enumerate(parts):
        widths.append(np.diff(model.predict_interval_many(rows[part])).mean())
        if number >= 10:
            model.learn_many(rows[parts[number - 10]], numbers[parts[number - 10]])
    assert widths[28:] == pytest.approx([3.3] * 12, rel=0.35)


def test_positive_labels_give_positive_values():
    random = np.random.default_rng(0)
    rows = random.random((4000, 1))
    numbers = np.exp(6 * rows[:, 0]) * np.linspace(1, 3, 4000)
    assert BlendRegressor().test_then_train(rows, numbers)[1:].min() > 1


@pytest.mark.parametrize("width", [3, 40])
def test_classes_that_came_one_after_another_are_all_kept(width):
    random, centres = np.random.default_rng(0), 8 * np.eye(3, width)
    model, labels = Blend(), np.arange(3).repeat(1000)
    model.learn_many(centres[labels] + random.normal(size=(3000, width)), labels)
    labels = random.integers(3, size=300)
    found = model.predict_many(centres[labels] + random.normal(size=(300, width)))
    assert min((found[labels == label] == label).mean() for label in range(3)) > 0.95


def test_a_class_whose_place_another_has_taken_stays_away():
    rows = np.random.default_rng(0).normal(size=(9000, 3))
    labels = (rows[:, 0] > 0) * np.where(np.arange(9000) < 7000, 1, 2)
    assert (Blend().test_then_train(rows, labels) == labels)[8000:].mean() > 0.98
