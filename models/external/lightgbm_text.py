"""Runs a model that LightGBM's `save_model` wrote."""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from thalweg.models.core.learner import Floats
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import as_category
from thalweg.models.external.runtime import Texts, load_library, shorten

_CLASSIFIERS = ("binary", "cross_entropy", "multiclass", "multiclassova")
_REGRESSORS = (
    "regression",
    "regression_l1",
    "huber",
    "fair",
    "poisson",
    "quantile",
    "mape",
    "gamma",
    "tweedie",
)


class LightGbm:
    failure: str | None = None
    classes: list[str] | None = None

    def __init__(self, data: bytes) -> None:
        lightgbm = load_library("lightgbm")
        try:
            body, end, notes = data.decode().replace("\r\n", "\n").partition("\nend of trees\n")
            if not end:
                raise ValueError("it ends before its last tree")
            head, *trees = body.split("\nTree=")
            header = _fields(head)
            names, self.width = header["feature_names"].split(" "), int(header["num_class"])
            self._read_objective(header.get("objective", "custom"))
            if int(header["num_tree_per_iteration"]) != self.width or len(trees) % self.width:
                raise ValueError("its trees do not match its classes")
            if len(trees) != len(header["tree_sizes"].split()):
                raise ValueError("some of its trees are missing")
            for tree in trees:
                _check_tree(_fields(tree), len(names))
            self._codes = _category_codes(header["feature_infos"].split(" "), notes)
            # With the sizes, LightGBM would read on several threads, where an error ends the process.
            self._booster = lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", body, count=1) + end)
            if self._booster.num_trees() != len(trees):
                raise ValueError("LightGBM cannot read all its trees")
        except StateError:
            raise
        except KeyError as error:
            raise StateError(f"the LightGBM model is damaged: it lacks {error}") from None
        except (
            ValueError,
            TypeError,
            ArithmeticError,
            RecursionError,
            lightgbm.basic.LightGBMError,
        ) as error:
            raise StateError(f"the LightGBM model is damaged: {shorten(error)}") from None
        self.names = None if names == [f"Column_{place}" for place in range(len(names))] else names
        self.takes_text = [place in self._codes for place in range(len(names))]

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        for place, codes in self._codes.items():
            numbers[:, place] = [codes.get(text, np.nan) for text in texts[place]]
        outputs: Floats = self._booster.predict(numbers, num_threads=1).reshape(len(numbers), self.width)
        return outputs / outputs.sum(axis=1, keepdims=True) if self._objective == "multiclassova" else outputs

    def _read_objective(self, line: str) -> None:
        self._objective, *options = line.split(" ")
        self.classifies = self._objective in _CLASSIFIERS
        if not self.classifies and self._objective not in _REGRESSORS:
            raise StateError(f"its objective {self._objective[:40]!r} gives neither probabilities nor values")
        if (f"num_class:{self.width}" not in options) if "multiclass" in line else (self.width != 1):
            raise ValueError("its objective does not match its classes")


def _fields(block: str) -> dict[str, str]:
    return {name: value for name, _, value in (line.partition("=") for line in block.split("\n"))}


def _check_tree(tree: dict[str, str], n_features: int) -> None:
    """LightGBM trusts these numbers, so that a wrong one could hang or crash a worker at every start."""

    def within(name: str, count: int, least: Any, end: int) -> Any:
        numbers = np.array(tree[name].split(), np.int64)
        if len(numbers) != count or (numbers < least).any() or (numbers >= end).any():
            raise ValueError(f"a tree's {name} is out of range")
        return numbers

    leaves, sets = int(tree["num_leaves"]), int(tree["num_cat"])
    splits = leaves - 1
    if leaves < 1 or len(tree["leaf_value"].split()) != leaves:
        raise ValueError("a tree's leaf_value does not match its leaves")
    within("split_feature", splits, 0, n_features)
    for side in ("left_child", "right_child"):
        children = within(side, splits, -leaves, splits)
        if ((children >= 0) & (children <= np.arange(splits))).any():
            raise ValueError(f"a tree's {side} leads in a circle")
    on_category = within("decision_type", splits, 0, 128) % 2 == 1
    thresholds = np.array(tree["threshold"].split(), np.float64)
    if len(thresholds) != splits or not np.isin(thresholds[on_category], np.arange(min(sets, splits))).all():
        raise ValueError("a tree's threshold is out of range")
    if sets:
        starts = within("cat_boundaries", sets + 1, 0, len(tree["cat_threshold"].split()) + 1)
        if (np.diff(starts) < 0).any():
            raise ValueError("a tree's cat_boundaries is out of order")
    if int(tree.get("is_linear", 0)):
        terms = within("num_features", leaves, 0, n_features + 1).sum()
        within("leaf_features", terms, 0, n_features)
        if len(tree["leaf_coeff"].split()) != terms or len(tree["leaf_const"].split()) != leaves:
            raise ValueError("a tree's leaf_coeff does not match its leaves")


def _category_codes(ranges: list[str], notes: str) -> dict[int, dict[str | None, int]]:
    """The file lists the categories of pandas' columns in order, but does not say whose they are."""
    listed = re.search(r"^pandas_categorical:(.*)", notes, re.MULTILINE)
    declared = re.search(r"^\[categorical_feature: ([\d,]*)\]", notes, re.MULTILINE)
    if not listed and not notes.rstrip().endswith("end of parameters"):  # as from outside Python
        raise ValueError("its last lines are missing")
    lists = (json.loads(listed[1]) if listed else None) or []
    places = {int(place) for place in declared[1].split(",") if place} if declared else set()
    places |= {place for place, seen in enumerate(ranges) if seen != "none" and not seen.startswith("[")}
    owners = _owners(lists, ranges, sorted(places & set(range(len(ranges)))))
    if len(owners) != len(lists) or len(places) != len(lists):
        # An ordered column counts as a number, and a column of integers can count as categories.
        owners = _owners(lists, ranges, range(len(ranges)))
        from_the_end = _owners(lists[::-1], ranges, reversed(range(len(ranges))))
        if len(owners) != len(lists) or owners != from_the_end[::-1]:
            raise StateError(
                "the file does not tell which features its categories belong to: train it with exactly the "
                "columns of pandas' type `category` as categorical_feature"
            )
    return {
        place: {as_category(category): code for code, category in enumerate(categories)}
        for place, categories in zip(owners, lists, strict=True)
    }


def _owners(lists: list[list[Any]], ranges: list[str], places: Iterable[int]) -> list[int]:
    """Give each list the next feature whose values in training could have been its codes."""
    owners: list[int] = []
    for place in places:
        seen = [] if ranges[place] == "none" else map(float, ranges[place].strip("[]").split(":"))
        if len(owners) < len(lists) and all(
            x.is_integer() and -1 <= x < len(lists[len(owners)]) for x in seen
        ):
            owners.append(place)
    return owners
