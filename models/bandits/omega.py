"""The kernels of ω-UCB. A bandit is two arrays: a `header`, and a `table` with a column for each arm."""

import math

import numpy as np

from thalweg.models.core.compiled import Floats, kernel_with

# Nothing here allocates, and counting references would cost more than the arithmetic.
lean = kernel_with(_nrt=False, no_cfunc_wrapper=True, forceinline=True)

# The header. ROUNDS is DECISIONS with the discount applied. A FLOOR of 1 turns ω* into ω.
RHO, FLOOR, DISCOUNT, SEED, ROUNDS, DECISIONS = range(6)

# The table's rows. Means and variances are of values rescaled to [0, 1]; COUNT is discounted.
REWARD, COST = 0, 5
LOWEST, HIGHEST, MEAN, VARIANCE, ETA = range(5)  # added to REWARD or COST
COUNT, PENDING, INDEX = range(10, 13)
TABLE_ROWS = 13

NO_ARM = -1
OBSERVATIONS_FOR_ETA = 30
_SMALLEST_COUNT = 1e-100  # discounting stops here, because a count of 0 means that nothing was heard


@lean
def bounds(n: float, mean: float, k: float) -> tuple[float, float]:
    """The ω interval around the mean of n values in [0, 1], for k = η z²."""
    total = n * mean
    reach = total + k / 2 + math.sqrt(k * (total * (1 - mean) + k / 4))
    # The lower root comes from the roots' product. By subtraction it could round to below zero.
    return total * mean / reach, min(reach / (n + k), 1.0)


@lean
def interval(table: Floats, side: int, arm: int, z_squared: float) -> tuple[float, float]:
    """Bound an arm's mean reward or cost, in its own units. Pending pulls count as observations."""
    n = table[COUNT, arm] + table[PENDING, arm]
    mean, eta = table[side + MEAN, arm], table[side + ETA, arm]
    k = z_squared * (eta if table[COUNT, arm] >= OBSERVATIONS_FOR_ETA else 1.0)
    lower, upper = bounds(n, mean, k)
    lowest = table[side + LOWEST, arm]
    span = table[side + HIGHEST, arm] - lowest
    return lowest + span * lower, lowest + span * upper


@lean
def fill_indices(table: Floats, z_squared: float) -> None:
    """Give each arm the best ratio of reward to cost that its intervals allow."""
    for arm in range(table.shape[1]):
        reward = interval(table, REWARD, arm, z_squared)[1]
        cheapest, dearest = interval(table, COST, arm, z_squared)
        cost = dearest if reward < 0 else cheapest
        table[INDEX, arm] = reward / cost if cost > 0 else np.inf


@lean
def next_z_squared(header: Floats) -> float:
    return float(2 * header[RHO] * math.log(1 + header[ROUNDS] * header[DISCOUNT]))


@lean
def choose(header: Floats, table: Floats, available: float) -> int:
    """Pull an arm whose highest cost is `available`. If there is none, return NO_ARM and change nothing."""
    unheard = NO_ARM
    affordable = False
    for arm in range(table.shape[1]):
        if table[COST + HIGHEST, arm] <= available:
            affordable = True
            if table[COUNT, arm] == 0 and (unheard < 0 or table[PENDING, arm] < table[PENDING, unheard]):
                unheard = arm
    if not affordable:
        return NO_ARM
    if header[DISCOUNT] < 1:
        for arm in range(table.shape[1]):
            if table[COUNT, arm] > _SMALLEST_COUNT:
                table[COUNT, arm] *= header[DISCOUNT]
    fill_indices(table, next_z_squared(header))
    chosen = leader(header, table, available)
    # An arm that has not been heard from only keeps level with the leader. If it always came first, a
    # new arm would take the whole budget for as long as outcomes are delayed.
    if chosen < 0 or (unheard >= 0 and table[PENDING, unheard] <= table[PENDING, chosen]):
        chosen = unheard
    count_pull(header, table, chosen)
    return chosen


@lean
def leader(header: Floats, table: Floats, available: float) -> int:
    """Find the largest index among the affordable arms with feedback. Ties are broken at random."""
    best, chosen, ties = -np.inf, NO_ARM, 0
    for arm in range(table.shape[1]):
        index = table[INDEX, arm]
        if index >= best and table[COUNT, arm] > 0 and table[COST + HIGHEST, arm] <= available:
            ties = ties + 1 if index == best else 1
            if ties == 1 or noise(header[SEED], header[DECISIONS], arm) * ties < 1:
                best, chosen = index, arm
    return chosen


@lean
def count_pull(header: Floats, table: Floats, arm: int) -> None:
    header[ROUNDS] = header[ROUNDS] * header[DISCOUNT] + 1
    header[DECISIONS] += 1
    table[PENDING, arm] += 1


@lean
def learn(header: Floats, table: Floats, arm: int, reward: float, cost: float) -> bool:
    """Close a pull with its finite outcome, and say whether that had to be clipped to the arm's ranges."""
    if table[PENDING, arm] > 0:
        table[PENDING, arm] -= 1
    else:
        header[ROUNDS] += 1  # a pull that was made elsewhere
    table[COUNT, arm] += 1
    return _observe(table, REWARD, arm, reward, header[FLOOR]) | _observe(
        table, COST, arm, cost, header[FLOOR]
    )


@lean
def _observe(table: Floats, side: int, arm: int, value: float, floor: float) -> bool:
    """Welford's update, on the variance itself, which discounting then need not touch."""
    lowest, highest = table[side + LOWEST, arm], table[side + HIGHEST, arm]
    clipped = min(max(value, lowest), highest)
    scaled = (clipped - lowest) / (highest - lowest) if highest > lowest else 0.0
    weight = 1 / table[COUNT, arm]
    step = scaled - table[side + MEAN, arm]
    mean = table[side + MEAN, arm] + weight * step
    variance = (1 - weight) * (table[side + VARIANCE, arm] + weight * step * step)
    largest = mean * (1 - mean)
    table[side + MEAN, arm], table[side + VARIANCE, arm] = mean, variance
    table[side + ETA, arm] = max(min(variance / largest, 1.0), floor) if largest > 0 else 1.0
    return bool(clipped != value)


@lean
def noise(seed: float, decision: float, arm: int) -> float:
    """A uniform number from the seed, the decision and the arm, by SplitMix64's mixing function."""
    position = (np.uint64(decision) << np.uint64(16)) + np.uint64(arm)
    bits = np.uint64(seed) + position * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
