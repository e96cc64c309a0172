"""A learner with the names of its features, categories and classes, for `Ufodt` and for the engine."""

import math
import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from thalweg.models.acquisition.forgetting import without
from thalweg.models.acquisition.kernels.entries import NOVEL
from thalweg.models.acquisition.learner import AcquisitionLearner
from thalweg.models.acquisition.planning.planner import Aims
from thalweg.models.acquisition.settings import MAX_CATEGORIES, REFER, AcquisitionSettings, Price, Terms
from thalweg.models.acquisition.storage import Shape
from thalweg.models.core.cut import Cut
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import FeatureType, check_name, read_feature, spread_arrays
from thalweg.models.core.vocabulary import require_room

_MILLION = 1_000_000
_UNIT_PRICE = Price(_MILLION, None, _MILLION)

# Categories by their text. None stands for all those past the limit.
_Codes = dict[str | None, float]


class SavedCatalogue(msgspec.Struct):
    names: list[str]
    categories: list[list[str | None] | None]
    labels: list[str]
    learner: bytes


def stream_of(case_id: str) -> int:
    """The number of a case's random stream."""
    return xxh3_64_intdigest(case_id.encode()) >> 1


class Catalogue:
    """A feature has a column once it is for sale, and a type once it has a value or the terms give one.

    Only values that a case was given or has bought get codes. After an `InputError` nothing has changed.
    `warn` is given a message when a feature first passes the limit of categories.
    `admit`, if set, chooses which of a row's unknown features get a column. The others are ignored.
    """

    def __init__(
        self,
        settings: AcquisitionSettings,
        terms: Terms,
        warn: Callable[[str], None],
        saved: SavedCatalogue | None = None,
    ) -> None:
        self.max_features = 10_000
        self.strict = False  # as for a `FeatureSpace`
        self.admit: Callable[[list[str]], list[str]] | None = None
        self.names: list[str] = []
        self.labels: list[str] = []
        self._codes: list[_Codes | None] = []
        self._warn = warn
        if saved is None:
            self.learner = AcquisitionLearner(settings)
        else:
            self._restore(saved)
        self.classes = {label: number for number, label in enumerate(self.labels)}
        self._index_names()
        self.configure(settings, terms)

    def configure(self, settings: AcquisitionSettings, terms: Terms) -> None:
        """A feature whose type or thresholds change starts afresh, in a new column."""
        self.terms = terms
        self.learner.configure(settings)
        wanted = {}
        for name in dict.fromkeys([*(terms.prices or ()), *terms.priors, *terms.in_formulas, *self.columns]):
            shape, column = self._declared_shape(name), self.columns.get(name)
            old = None if column is None else self.learner.shapes[column]
            if old is None or (terms.type_of(name) and not isinstance(old, type(shape))):
                wanted[name] = shape
            elif isinstance(old, tuple) and old != terms.thresholds.get(name, ()):
                wanted[name] = terms.thresholds.get(name, ())
        self._add_columns(wanted, list(self.learner.shapes))
        self._apply_terms()

    def offer(self, names: Iterable[str]) -> None:
        """Give these features columns."""
        if new := {name: self._declared_shape(name) for name in names if name not in self.columns}:
            self._add_columns(new, list(self.learner.shapes))

    def encode(self, features: Mapping[str, Any], null: float = math.nan, grow: bool = True) -> bytes:
        """Pack a row. A missing value becomes `null`, and so does one without a code unless it may `grow`."""
        features = features if self.strict else spread_arrays(features)
        codes = {name: self.look_up(name, value) for name, value in features.items()}
        if grow and NOVEL in codes.values():
            novel = {name: features[name] for name, code in codes.items() if code == NOVEL}
            if self.admit and (unknown := [name for name in novel if name not in self.columns]):
                self._require_room(unknown)
                for name in set(unknown).difference(self.admit(unknown)):
                    del novel[name]
            codes |= self._grow(novel)
        row, columns = [math.nan] * len(self.names), self.columns
        for name, code in codes.items():
            if name in columns:
                row[columns[name]] = code if code > NOVEL else null
        return self._pack(*row)

    def encode_answer(self, column: int, value: object) -> float:
        """The number or code of a value that was bought, or NaN."""
        name = self.names[column]
        code = self.look_up(name, value)
        if code == NOVEL:
            code = self._grow({name: value})[name]
        return code if self.columns[name] == column else math.nan

    def look_up(self, name: str, value: Any) -> float:
        """A value's number or code: NaN if it is missing, NOVEL if the catalogue must grow for it."""
        column = self.columns.get(name)
        codes = {} if column is None else self._codes[column]
        if codes is None:
            if type(value) is float:
                return value if value - value == 0 else math.nan
        elif type(value) is str and value in codes:
            return codes[value]
        checked = self._check(name, value)
        if checked is None:
            return math.nan
        if codes is None:
            return float(checked)
        return codes.get(checked, codes.get(None, NOVEL)) if isinstance(checked, str) else NOVEL

    def codes_of(self, column: int, categories: Iterable[str]) -> list[float]:
        """Like `look_up`, for many categories of one column."""
        codes = self._codes[column] or {}
        other = codes.get(None, NOVEL)
        return [codes.get(category, other) for category in categories]

    def category(self, column: int, code: float) -> str | None:
        return next((name for name, known in (self._codes[column] or {}).items() if known == code), None)

    def type_of(self, name: str) -> FeatureType | None:
        shape = self.learner.shapes[self.columns[name]] if name in self.columns else 0
        if shape == 0:
            return self.terms.type_of(name)
        return "categorical" if isinstance(shape, int) else "numeric"

    def add_class(self, label: str) -> int:
        self.learner.reshape(self.learner.shapes, len(self.labels) + 1)
        self.classes[label] = len(self.labels)
        self.labels.append(label)
        self._apply_aims()
        return self.classes[label]

    def spell(self, decision: int) -> str | None:
        return None if decision < 0 else REFER if decision == len(self.labels) else self.labels[decision]

    def replace_learner(self, earlier: bytes | None, cuts: Iterable[Cut] = ()) -> None:
        """Go back to an earlier learner, or to none. Columns and classes stay as `cuts` have left them."""
        settings, shapes = self.learner.settings, self.learner.shapes
        self.learner = (
            AcquisitionLearner(settings) if earlier is None else AcquisitionLearner.from_bytes(earlier)
        )
        for cut in cuts:
            self.learner = without(self.learner, cut)
        self.learner.configure(settings)
        self.learner.reshape(shapes, len(self.labels))
        self._apply_terms()

    def forget(self, cut: Cut) -> None:
        """Call `configure` next. It starts afresh whatever the terms name."""
        self.learner = without(self.learner, cut)
        self.names, self._codes = cut.of_columns(self.names), cut.of_columns(self._codes)
        self.labels = cut.of_classes(self.labels)
        self.classes = {label: number for number, label in enumerate(self.labels)}
        self._index_names()

    def save(self) -> SavedCatalogue:
        categories = [None if codes is None else list(codes) for codes in self._codes]
        return SavedCatalogue(self.names, categories, self.labels, self.learner.to_bytes())

    def _restore(self, saved: SavedCatalogue) -> None:
        self.learner = AcquisitionLearner.from_bytes(saved.learner)
        self.names, self.labels = list(saved.names), list(saved.labels)
        self._codes = [
            None if known is None else {category: float(code) for code, category in enumerate(known)}
            for known in saved.categories
        ]
        sizes = [shape if isinstance(shape, int) else None for shape in self.learner.shapes]
        fits = sizes == [None if codes is None else len(codes) for codes in self._codes]
        if not fits or len(self.names) != len(sizes) or len(set(self.labels)) != self.learner.n_classes:
            raise StateError("the saved UFODT model is damaged: its names do not fit its columns and classes")

    def _declared_shape(self, name: str) -> Shape:
        return self.terms.thresholds.get(name, ()) if self.terms.type_of(name) == "numeric" else 0

    def _check(self, name: str, value: object) -> float | str | None:
        """Return a number, a category, or None for a missing value."""
        checked = read_feature(name, value, self.type_of(name), self.strict)
        return None if isinstance(checked, float) and math.isinf(checked) else checked

    def _grow(self, novel: Mapping[str, Any]) -> dict[str, float]:
        """Make room for one value of each of these features, and return their numbers or codes."""
        checked = {name: self._check(name, value) for name, value in novel.items()}
        shapes, new = list(self.learner.shapes), {}
        for name, value in checked.items():
            column = self.columns.get(name)
            n_codes = 0 if column is None else len(self._codes[column] or ())
            shape = n_codes + 1 if isinstance(value, str) else self._declared_shape(name) or ()
            if column is None:
                new[name] = shape
            else:
                shapes[column] = shape
        self._add_columns(new, shapes)
        return {name: self._settle(name, value) for name, value in checked.items() if value is not None}

    def _settle(self, name: str, value: float | str) -> float:
        column = self.columns[name]
        codes = self._codes[column]
        if codes is None or not isinstance(value, str):
            self._codes[column] = None
            return float(value)
        if len(codes) < MAX_CATEGORIES:
            return codes.setdefault(value, float(len(codes)))
        codes[None] = float(MAX_CATEGORIES)
        self._warn(
            f"feature {name!r} has over {MAX_CATEGORIES} categories, so further ones count as one; "
            "if it is an id, leave it out"
        )
        return codes[None]

    def _add_columns(self, new: Mapping[str, Shape], shapes: list[Shape]) -> None:
        """Also take `shapes` for the columns that there are."""
        self._require_room(new)
        self.learner.reshape([*shapes, *new.values()], len(self.labels))
        if new:
            self.names += new
            self._codes += [{} if isinstance(shape, int) else None for shape in new.values()]
            self._index_names()
            self._apply_prices()

    def _require_room(self, new: Collection[str]) -> None:
        for name in new:
            check_name(name)
        unknown = [name for name in new if name not in self.columns and name not in (self.terms.prices or ())]
        require_room(unknown, len(self.columns), self.max_features)

    def _index_names(self) -> None:
        self.columns = {name: column for column, name in enumerate(self.names)}
        self._pack = struct.Struct(f"{len(self.names)}d").pack

    def _apply_prices(self) -> None:
        listed = self.terms.prices
        prices: list[Price | None] = [None] * len(self.names)
        for name, column in self.columns.items():
            if name not in self.terms.formulas:
                prices[column] = _UNIT_PRICE if listed is None else listed.get(name)
        self.learner.set_prices(prices)

    def _apply_aims(self) -> None:
        """A class that the error costs leave out takes the dearest, and one without a share the least."""
        terms, labels, columns = self.terms, self.labels, self.columns
        costs, shares = terms.error_costs or {}, terms.class_shares
        dearest = max((cost for row in costs.values() for cost in row.values()), default=0.0)
        losses = [
            [_MILLION * costs.get(true, {}).get(it, dearest * (it != true)) for it in (*labels, REFER)]
            for true in (labels if costs else ())
        ]
        formulas = [
            (columns[name], columns[it.left], columns[it.right], it.divides)
            for name, it in terms.formulas.items()
        ]
        listed = None if shares is None else [shares.get(label, min(shares.values())) for label in labels]
        self.learner.set_aims(
            Aims(losses if costs else None, terms.refers, _MILLION * dearest, listed, formulas)
        )

    def _apply_terms(self) -> None:
        self._apply_prices()
        self._apply_aims()
        priors = {}
        for name, by_class in self.terms.priors.items():
            column = self.columns[name]
            for label, table in by_class.items():
                number = self.classes[label] if label in self.classes else self.add_class(label)
                for value, count in table.items() if isinstance(table, dict) else enumerate(table):
                    code = value if isinstance(value, int) else int(self.encode_answer(column, value))
                    priors[column, code, number] = count
        self.learner.set_priors(priors)
