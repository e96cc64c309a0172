"""The arrays of the campaign policy, and the two steps on them that all its kernels share.

Sums are in the arms' own units, so that they stay true when a range changes. A `share` is a value rescaled
to its arm's present range, from 0 to 1.
"""

from typing import Any, NamedTuple

import numpy as np

from thalweg.models.core.compiled import Integers, Records, inlined

REWARD, COST = 0, 1  # the two sides of an outcome
WHOLE = 0  # the row of cells that every pull is in
UNUSED = 0  # the feature of rows that no request is given any more
NO_ARM = -1
MAX_FEATURES = 100

# Ages in milliseconds. Each stage is half as long again as the one before, up to the longest wait.
STAGE_STARTS = np.array([0.0, *(3**n / 2**n for n in range(67))])


def _record(floats: str, integers: str = "") -> np.dtype[Any]:
    return np.dtype([(name, "<f8") for name in floats.split()] + [(name, "<i8") for name in integers.split()])


HEAD = _record(
    "rho least_eta discount seed randomise wait "  # the settings
    "rounds "  # the decisions, with the discount applied
    "usual_reward usual_cost "  # mean shares over all arms
    "cost_of_a_pull "  # the mean over all arms, in money
    "rewards revisions zeros "  # the rewards that came, those of them after a 0, and the zeros
    "told known",  # see `fit_delays`
    "decisions fitted_at first end reweigh_at",  # The waiting pulls have the serials from `first` to `end`.
)
# By arm. All but `barred` describe the latest decision.
ARM = _record("index chance", "barred")
# By arm and side. `faded` is the logarithm of the weight that is left of the oldest outcome. The watched
# sums are of what the tests for a change have been given.
SIDE = _record("lowest highest squares faded watched_weight watched_total eta overall mean count lower upper")
# By arm, side and direction: the evidence for a change, and the sums since it began to grow.
WATCH = _record("evidence mass weight")
# By row, arm and side. A pull is split between `weight` and `pending`. The cost's `streak` counts declines
# in a row, and the reward's counts costs of 0 since the last reward or other cost.
CELL = _record("weight total pending streak")
# By feature and side. `spread` is the variance between its values, relative to an arm's squared mean.
FEATURE = _record("spread scatter expected variance exposure")
# The pulls before the serial `entered` have reached the stage. Of the chance of a reward, the share
# `begun` has passed at its start, and `passed` for the pulls in it.
STAGE = _record("rewards begun passed", "entered")
# A pull that waits for its reward. `lift` is its expected reward over that of its arm in all contexts.
# The tests for a change have been given the weight `watched`, but not yet the reward `unwatched`.
WAITING = _record("at weight least_weight lift watched unwatched", "arm")


class State(NamedTuple):
    head: Records
    arms: Records
    sides: Records
    watches: Records
    cells: Records
    feature_of: Integers  # by row
    features: Records
    stages: Records
    waiting: Records  # a ring, by serial. A pull that waits no longer has NO_ARM.
    waiting_rows: Any  # the rows of each, up to the first WHOLE
    rows: Any  # those of the request or pull in hand, likewise


@inlined
def mass_of(side: Any, total: float, weight: float) -> float:
    """Turn the sum of so many values into the sum of their shares."""
    span = side["highest"] - side["lowest"]
    return float((total - side["lowest"] * weight) / span) if span > 0 else 0.0


@inlined
def add_to_cells(
    cells: Records, rows: Any, arm: int, side: int, weight: float, total: float, pending: float
) -> None:
    for place in range(len(rows)):
        cell = cells[rows[place], arm, side]
        cell["weight"] = max(cell["weight"] + weight, 0.0)
        cell["pending"] = max(cell["pending"] + pending, 0.0)
        cell["total"] += total
        if rows[place] == WHOLE:
            break
