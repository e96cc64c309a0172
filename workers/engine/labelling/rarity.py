"""Raises the doubt about a row if one of its likely classes is rare, since those have the fewest examples."""

import math

import msgspec

from thalweg.workers.engine.scoring.served import Likeliest

_RARE = 0.5  # of an even share
_RAREST = 0.02  # likewise. It bounds the rise to a little over two.
_MEMORY = 10_000  # rows


class Rarity(msgspec.Struct):
    """It goes by the served probabilities, since the labels that were asked for are no fair sample."""

    sums: dict[int, float] = {}  # by the classes' places on the scoreboard
    total: float = 0.0

    def factor(self, likeliest: Likeliest) -> float:
        """Count a row, too."""
        sums = self.sums
        for probability, place in likeliest:
            sums[place] = sums.get(place, 0.0) + probability
            self.total += probability
        if not likeliest or not self.total:
            return 1.0
        shares = [sums[place] * len(sums) / self.total for _, place in likeliest]
        if self.total > _MEMORY:
            self.sums, self.total = {place: part / 2 for place, part in sums.items()}, self.total / 2
        return sum(math.sqrt(math.sqrt(max(_RARE / (share + _RAREST), 1))) for share in shares) / len(shares)
