"""Dictionaries take a quick way through a tree, and other mappings the usual one."""

import sys
from collections import UserDict
from decimal import Decimal

import numpy as np
import pytest

from thalweg.models import HoeffdingTree, InputError, PlasticA


def untidy_rows(count):
    random = np.random.default_rng(0)
    for number in range(count):
        a, b, shop = random.normal(), random.normal(), int(random.integers(1 + number // 100))
        row = {"a": a, "b": random.choice(np.array([np.float64(b), round(b), None, Decimal(-1), -1], object))}
        row |= {"shop": f"s{shop}" if number % 9 else shop, "flag": a > 1, "".join("xy"): b}
        row |= {"late": np.inf if number % 50 == 0 else b} if number > count / 3 else {}
        kept = [name for name in row if random.random() < 0.9][:: random.choice([1, 1, -1])]
        is_high = (a if number < count / 2 else b) + shop % 2 > 0.5
        yield {name: row[name] for name in kept}, [0, False, "x"][number % 2 if is_high else 2]


@pytest.mark.parametrize("kind", [HoeffdingTree, PlasticA])
def test_both_ways_give_the_same_answers_and_bytes(kind):
    quick, usual = (
        kind(grace_period=20, delta=0.2, max_bytes=20_000, feature_types={"shop": "categorical"})
        for _ in "12"
    )
    largest = 0
    for number, (row, label) in enumerate(untidy_rows(4000)):
        assert quick.predict_one(row) == usual.predict_one(UserDict(row))
        assert quick.predict_proba_one(row) == usual.predict_proba_one(UserDict(row))
        quick.learn_one(row, label)
        usual.learn_one(UserDict(row), label)
        largest = max(largest, quick.n_nodes)
        if number % 700 == 0:
            with pytest.raises(InputError):
                quick.learn_many([{"shop": "taken back", "also": 1}], ["new", "labels"])
            quick = quick if number % 1400 else kind.from_bytes(quick.to_bytes())
    assert largest > 3
    assert quick.to_bytes() == usual.to_bytes()


def test_a_bad_value_is_refused_and_no_reference_is_lost_or_kept():
    model, row = HoeffdingTree(), {"a": 1.5, "b": "".join("xy")}
    model.learn_one(row, "first")
    before = [sys.getrefcount(it) for it in (row, row["a"], row["b"])]
    for _ in range(100):
        model.learn_one(row, "first")
        with pytest.raises(InputError, match="too large"):
            model.learn_one({"a": 10**400}, "first")
    assert [sys.getrefcount(it) for it in (row, row["a"], row["b"])] == before
