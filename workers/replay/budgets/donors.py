"""Lends a rerun's pulls the outcomes of similar pulls in one half of a log."""

import random
from bisect import bisect_left
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.workers.replay.budgets.log import Logged, ShardLog

_NEIGHBOURS = 100
_FEATURES_TRIED, _FEATURES_MATCHED = 12, 4
_PULLS_FOR_A_KEY = 5.0  # With so many of its own, a key borrows half from the other keys.
_MOST_PULLS_FOR_A_VALUE = 200.0

_Group = tuple[Any, ...]


class Neighbours(NamedTuple):
    """Lists of logged pulls, ever more alike, and the share of the draws that each list has."""

    places: list[list[int]]
    shares: list[float]
    mean: np.ndarray  # of the reward and the cost
    squares: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.asarray(np.maximum(self.squares - self.mean**2, 0))

    def draw(self, generator: random.Random) -> int:
        return generator.choice(generator.choices(self.places, self.shares)[0])


def halves(count: int) -> list[list[int]]:
    """Split each pair at random, as requests may take turns between keys or segments."""
    generator = random.Random(0)
    places: list[list[int]] = [[], []]
    for first in range(0, count, 2):
        for half, place in zip(generator.sample(places, 2), range(first, count), strict=False):
            half.append(place)
    return places


class Donors:
    """Pulls by arm, key and the features that matter to that arm. Few of them borrow from a wider group."""

    def __init__(self, log: ShardLog, places: list[int]) -> None:
        self._log = log
        self._outcomes = np.array([(logged.reward, logged.cost) for logged in log.requests], float)
        self._places: defaultdict[_Group, list[int]] = defaultdict(list)
        pulls: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
        for place in places:
            if (logged := log.requests[place]).arm is not None:
                pulls[logged.arm, logged.record.key].append(place)
        self._matched = {group: self._telling(group[1], own) for group, own in pulls.items()}
        for place in places:
            if (logged := log.requests[place]).arm is not None:
                for group, _ in self._groups(logged, logged.arm):
                    self._places[group].append(place)
        self._found: dict[tuple[Any, ...], Neighbours] = {}

    def near(self, place: int, arm: str) -> Neighbours | None:
        """Those of each group that are nearest in time."""
        found = None
        path: tuple[int, ...] = ()
        for group, halfway in self._groups(self._log.requests[place], arm):
            if not (places := self._places.get(group)):
                break
            start = max(min(bisect_left(places, place) - _NEIGHBOURS // 2, len(places) - _NEIGHBOURS), 0)
            start -= start % (_NEIGHBOURS // 10)
            path += (start,)
            if (group, path) not in self._found:
                share = len(places) / (len(places) + halfway)
                self._found[group, path] = self._narrowed(found, places[start : start + _NEIGHBOURS], share)
            found = self._found[group, path]
        return found

    def _narrowed(self, wider: Neighbours | None, places: list[int], share: float) -> Neighbours:
        mean, squares = self._outcomes[places].mean(axis=0), (self._outcomes[places] ** 2).mean(axis=0)
        if wider is None:
            return Neighbours([places], [1.0], mean, squares)
        return Neighbours(
            [*wider.places, places],
            [*((1 - share) * earlier for earlier in wider.shares), share],
            share * mean + (1 - share) * wider.mean,
            share * squares + (1 - share) * wider.squares,
        )

    def _groups(self, logged: Logged, arm: str) -> list[tuple[_Group, float]]:
        """Ever narrower ones, each with the number of pulls at which it borrows half from the one before."""
        key = logged.record.key
        groups: list[tuple[_Group, float]] = [((arm,), 0.0)]
        if key is not None:
            groups.append(((arm, key), _PULLS_FOR_A_KEY))
        for halfway, rows in self._matched.get((arm, key), ()):
            groups.append(((*groups[-1][0], _row_among(logged, rows)), halfway))
        return groups

    def _telling(self, key: str | None, places: list[int]) -> list[tuple[float, set[int]]]:
        """The rows of the features in whose values these pulls differ most."""
        policy = self._log.program.accounts.by_key[key].policy
        if not isinstance(policy, CampaignPolicy):
            return []
        found = []
        for name in list(policy.telling_features())[:_FEATURES_TRIED]:
            rows = policy.rows_of([name])
            values = [_row_among(self._log.requests[place], rows) for place in places]
            halfway = min(_noise_over_signal(values, side) for side in self._outcomes[places].T)
            if halfway < _MOST_PULLS_FOR_A_VALUE:
                found.append((halfway, rows))
        return sorted(found, key=lambda feature: feature[0])[:_FEATURES_MATCHED]


def _row_among(logged: Logged, rows: set[int]) -> int:
    return next((row for row in logged.rows if row in rows), 0)


def _noise_over_signal(values: list[int], outcomes: np.ndarray) -> float:
    """The variance within a feature's values over that between them, by a one-way analysis of variance."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    count, means = len(outcomes), np.bincount(groups, outcomes) / sizes
    if not 1 < len(sizes) < count or outcomes.min() == outcomes.max():
        return np.inf
    within = ((outcomes - means[groups]) ** 2).sum() / (count - len(sizes))
    scatter = (sizes * (means - outcomes.mean()) ** 2).sum() - (len(sizes) - 1) * within
    return float(within * (count - (sizes**2).sum() / count) / scatter) if scatter > 0 else np.inf
