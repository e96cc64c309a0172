"""Gives each category of a request's context, and each band of a number, a row of cells."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from thalweg.models.bandits.campaign.layout import MAX_FEATURES, UNUSED
from thalweg.models.core.values.reading import InputError, as_feature, check_name, is_nominal
from thalweg.models.core.vocabulary import require_room

# No limit depends on the number of arms, so adding one cannot pass any.
MAX_ROWS = 2048
MAX_CATEGORIES = 256
_BANDS = 5
_MAX_WHOLE_NUMBERS = 32  # Up to so many, such as the hours of a day, each is a category.
_SAMPLE = 64


class ContextLimits(NamedTuple):
    max_features: int = 10_000
    max_categories: int = MAX_CATEGORIES
    declared: Mapping[str, Any] = {}
    strict: bool = False  # as in `as_feature`

    def read(self, name: str, given: object) -> float | str | None:
        return as_feature(name, given, is_nominal(self.declared.get(name), given), self.strict)


class _Feature(msgspec.Struct, array_like=True):
    number: int
    categories: dict[str, int] = {}  # the row of each
    whole_numbers: dict[float, int] | None = msgspec.field(default_factory=dict)  # None once there are bands
    edges: list[float] = []
    first_band: int = 0
    sample: list[float] = []  # every `stride`th number
    stride: int = 1
    seen: int = 0

    def band(self, value: float) -> int:
        """Its row, or 0 until there are bands."""
        return self.first_band and self.first_band + bisect_right(self.edges, value)


class Contexts(msgspec.Struct, array_like=True):
    features: dict[str, _Feature] = {}
    feature_of: list[int] = msgspec.field(default_factory=lambda: [UNUSED])  # by row
    version: int = 0  # rises when `feature_of` changes

    def check(self, context: Mapping[str, Any], limits: ContextLimits) -> None:
        """Refuse what a row of features would be refused for its size."""
        if not context.keys() <= self.features.keys():
            unknown = [name for name in context if name not in self.features]
            require_room(unknown, len(self.features), limits.max_features)
            for name in unknown:
                check_name(name)

    def encode(self, context: Mapping[str, Any], limits: ContextLimits, unused: list[str]) -> list[int]:
        """Return the rows of a context that was checked. Say in `unused` what had to be left out."""
        rows = []
        for name, value in context.items():
            feature = self.features.get(name)
            if feature is not None and type(value) is str and value in feature.categories:
                rows.append(feature.categories[value])
                continue
            try:
                if row := self._row(feature, name, value, limits):
                    rows.append(row)
            except InputError as problem:
                unused.append(str(problem))
        return rows

    def peek(self, context: Mapping[str, Any], limits: ContextLimits) -> list[int]:
        """Like `encode`, but add nothing."""
        rows = []
        for name, given in context.items():
            if (feature := self.features.get(name)) is not None and not isinstance(given, dict | list):
                value = limits.read(name, given)
                if isinstance(value, str):
                    rows.append(feature.categories.get(value, 0))
                elif value is not None:
                    rows.append((feature.whole_numbers or {}).get(value) or feature.band(value))
        return [row for row in rows if row]

    def _row(self, feature: _Feature | None, name: str, given: object, limits: ContextLimits) -> int:
        """0 stands for none."""
        value = limits.read(name, given)
        if value is None:
            return 0
        if feature is None:
            if len(self.features) == MAX_FEATURES:
                raise InputError("too_many_features", f"feature {name!r} is past the first {MAX_FEATURES}")
            feature = self.features[name] = _Feature(len(self.features) + 1)
            self.version += 1
        if not isinstance(value, str):
            return self._number_row(feature, name, value)
        if value not in feature.categories:
            if len(feature.categories) >= (limit := min(limits.max_categories, MAX_CATEGORIES)):
                raise InputError("too_many_features", f"feature {name!r} has more than {limit} categories")
            feature.categories[value] = self._add_rows(feature, name, 1)
        return feature.categories[value]

    def _number_row(self, feature: _Feature, name: str, value: float) -> int:
        feature.seen += 1
        if (whole := feature.whole_numbers) is not None:
            if value.is_integer():
                if value not in whole and len(whole) < _MAX_WHOLE_NUMBERS:
                    whole[value] = self._add_rows(feature, name, 1)
                if value in whole:
                    return whole[value]
            self._retire(list(whole.values()))
            feature.whole_numbers = None
        if feature.seen % feature.stride == 0:
            feature.sample.append(value)
            if len(feature.sample) == _SAMPLE:
                sample, feature.sample, feature.stride = (
                    feature.sample,
                    feature.sample[::2],
                    2 * feature.stride,
                )
                self._review_bands(feature, name, sorted(sample))
        return feature.band(value)

    def _review_bands(self, feature: _Feature, name: str, sample: list[float]) -> None:
        """Bands hold about equal shares. They start afresh if the numbers have moved far from them."""

        def fullest(edges: list[float]) -> int:
            return max(Counter(bisect_right(edges, value) for value in sample).values())

        # An edge is the next greater value, so that a value that fills several bands has one to itself.
        lasts = {sample[_SAMPLE * band // _BANDS] for band in range(1, _BANDS)}
        edges = sorted(sample[place] for last in lasts if (place := bisect_right(sample, last)) < _SAMPLE)
        if sample[0] < sample[-1] in lasts:
            edges = sorted({*edges, sample[-1]})
        if not feature.first_band or fullest(feature.edges) > fullest(edges) + _SAMPLE // 4:
            first = self._add_rows(feature, name, len(edges) + 1)
            if feature.first_band:
                self._retire([feature.first_band + band for band in range(len(feature.edges) + 1)])
            feature.first_band, feature.edges = first, edges

    def _add_rows(self, feature: _Feature, name: str, count: int) -> int:
        if len(self.feature_of) + count > MAX_ROWS:
            raise InputError("too_many_features", f"feature {name!r} passes the {MAX_ROWS:,} values of all")
        self.feature_of += [feature.number] * count
        self.version += 1
        return len(self.feature_of) - count

    def _retire(self, rows: list[int]) -> None:
        """They are not given out again, because pulls that wait are still in them."""
        for row in rows:
            self.feature_of[row] = UNUSED
        self.version += 1
