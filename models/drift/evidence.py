"""How strongly the values after a split speak against the baseline before it.

Evidence is minus the logarithm of a tail probability. It is Bernstein's exponent for the gap between
the two means, with a variance that allows for dependent rows. For that, a baseline's variance is
divided into a white part, which averages out row by row, and a slow part, which follows a first-order
autoregression from block to block. Baselines are tiled like the sums, one for each mark.
"""

import math

from thalweg.models.core.compiled import Floats, kernel, kernel_with
from thalweg.models.drift.sums import (
    BLOCK,
    BLOCK_BEFORE,
    BLOCK_COUNT,
    BLOCK_LAST,
    BLOCK_SQUARES,
    BLOCK_STEPS,
    BLOCK_TOTAL,
    BLOCKS,
    COUNT,
    CUBES,
    LANES,
    SQUARES,
    STEPS,
    TOTAL,
)

# The statistics of a baseline, after COUNT, TOTAL and SQUARES.
WHITE = 3 * LANES  # the variance of the white part
SLOW = 4 * LANES  # the variance of the slow part
ANCHOR = 5 * LANES  # the mean of the last block but one, which a change in the last leaves clean
WALK = 6 * LANES  # the mean squared step between blocks up to that one
WORTH = 7 * LANES  # how many independent looks at the slow part a further block is worth
FREEDOM = 8 * LANES  # how many independent blocks the estimates rest on
SKEW = 9 * LANES  # the third central moment over the variance: how far values reach out on one side
BASELINE_SIZE = 10 * LANES

# Channels are in deviations, so this makes 0.03 deviations the least noise that is believed.
LEAST_VARIANCE = 1e-3
_LEAST_BASELINE = 48
# Slow movement can hide in n rows: their mean is trusted to (this / n) deviations at best.
_HIDDEN = 36.0
# An input's block means have a mean square of 1 at most on the rows that it was scaled on.
_STALE = 3.5
# An input has settled once it has been calm for this many rows.
CALM_ROWS = 160


@kernel
def summarise(sums: Floats, marks: Floats, mark: int, width: int) -> None:
    """Write the baseline that `sums` describe to `marks[mark]`. There are `width` inputs."""
    for tile in range(sums.shape[0]):
        for lane in range(LANES):
            count, blocks = sums[tile, COUNT + lane], sums[tile, BLOCKS + lane]
            total, squares = sums[tile, TOTAL + lane], sums[tile, SQUARES + lane]
            mean = total / count
            variance = squares / count - mean * mean
            third = sums[tile, CUBES + lane] / count - mean * (3 * variance + mean * mean)
            white = sums[tile, STEPS + lane] / (2 * (count - 1))
            white = (white if white < variance else variance) + LEAST_VARIANCE

            share, block_steps = 1 / sums[tile, BLOCK_COUNT + lane], sums[tile, BLOCK_STEPS + lane]
            between = sums[tile, BLOCK_SQUARES + lane] * share - (sums[tile, BLOCK_TOTAL + lane] * share) ** 2
            covariance = (abs(between) * blocks - block_steps / 2) / (blocks - 1)
            covariance = covariance if covariance > 0 else 0.0
            between = abs(between) * blocks / (blocks - 1)
            from_white = white * blocks * share
            slow = between - from_white if between - from_white > covariance else covariance
            # One standard error in the divisor keeps chance covariance from passing for persistence.
            doubtful = slow + from_white / math.sqrt(blocks)
            floored = between + LEAST_VARIANCE / BLOCK
            anchor = sums[tile, BLOCK_BEFORE + lane]
            walk = abs(block_steps - (sums[tile, BLOCK_LAST + lane] - anchor) ** 2) / (blocks - 2)
            freedom = 1 + (blocks - 1) * (floored - covariance) / (floored + covariance)

            usable = count >= _LEAST_BASELINE
            marks[mark, tile, COUNT + lane] = count if usable else 0.0
            marks[mark, tile, TOTAL + lane] = total
            marks[mark, tile, SQUARES + lane] = squares
            marks[mark, tile, WHITE + lane] = white if usable else 0.0
            marks[mark, tile, SLOW + lane] = slow if usable else 0.0
            marks[mark, tile, ANCHOR + lane] = anchor
            marks[mark, tile, WALK + lane] = walk + LEAST_VARIANCE if usable else 0.0
            marks[mark, tile, WORTH + lane] = (
                (doubtful - covariance) / (doubtful + covariance) if usable else 0.0
            )
            marks[mark, tile, FREEDOM + lane] = freedom if usable else 0.0
            marks[mark, tile, SKEW + lane] = third / (variance + LEAST_VARIANCE) if usable else 0.0
    # One rare value makes two steps in a row, which a baseline without such values cannot show.
    for step in range(2 * width, 3 * width):
        marks[mark, step // LANES, SLOW + step % LANES] += LEAST_VARIANCE / BLOCK
    # A level that wanders off takes its distance along, however calm that has been so far.
    for level in range(width):
        tile, lane = divmod(level, LANES)
        slow, worth = marks[mark, tile, SLOW + lane], marks[mark, tile, WORTH + lane]
        tile, lane = divmod(width + level, LANES)
        if slow / 2 > marks[mark, tile, SLOW + lane]:
            marks[mark, tile, SLOW + lane] = slow / 2
            if worth < marks[mark, tile, WORTH + lane]:
                marks[mark, tile, WORTH + lane] = worth


@kernel
def weigh(marks: Floats, mark: int, channel: int, n2: float, total: float, squares: float) -> float:
    """The evidence that `n2` later values with these sums have another mean than the baseline."""
    tile, lane = divmod(channel, LANES)
    n1, worth = marks[mark, tile, COUNT + lane], marks[mark, tile, WORTH + lane]
    if n1 < _LEAST_BASELINE or n2 < 2:
        return 0.0
    white, slow = marks[mark, tile, WHITE + lane], marks[mark, tile, SLOW + lane]
    mean1, mean2 = marks[mark, tile, TOTAL + lane] / n1, total / n2
    v1 = marks[mark, tile, SQUARES + lane] / n1 - mean1 * mean1 + LEAST_VARIANCE
    v2 = squares / n2 - mean2 * mean2 + LEAST_VARIANCE
    # The later side gets the larger of the two variances, so a burst of outliers argues against itself.
    growth = v2 / v1 if v2 > v1 else 1.0
    # If nothing changed, a baseline that was calmer was only lucky: it gets the pooled variance.
    pooled = (n1 + n2 * growth) / (n1 + n2)
    looks1 = 1 + (n1 / BLOCK - 1) * worth
    looks2 = 1 + (n2 / BLOCK - 1) * worth if n2 > BLOCK else 1.0
    from_white = white * (pooled / n1 + growth / n2)
    from_slow = slow * (pooled / looks1 + growth / looks2)
    gap = abs(mean2 - mean1)
    noise = from_white + from_slow + white * (_HIDDEN / n1) ** 2
    # Bernstein's bound on one value is taken from the baseline's tail on the side of the gap.
    bound = marks[mark, tile, SKEW + lane] * (1 if mean2 > mean1 else -1)
    if bound > 0:
        noise += bound * gap / 3 * (white / n2 + slow / looks2) / v1
    # Satterthwaite's rule combines the degrees of freedom of the two parts.
    freedom = (from_white + from_slow) ** 2 / (from_white**2 / n1 + 2 * from_slow**2 / looks1)
    most = 2 * marks[mark, tile, FREEDOM + lane]
    shift = _student(gap * gap / noise, freedom if freedom < most else most)

    # However slow a channel is, it strays from where it stood no faster than a random walk does.
    reach = marks[mark, tile, WALK + lane] * (1.5 + n2 / (3 * BLOCK)) + v2
    # Coming back to the mean from a spike is no jump.
    leap = abs(mean2 - marks[mark, tile, ANCHOR + lane])
    jump = _student((leap if leap < gap else gap) ** 2 / reach, n1 / (2 * BLOCK))
    return shift if shift > jump else jump


@kernel_with(inline="always")
def _student(squared_ratio: float, freedom: float) -> float:
    """Half of `squared_ratio`, less what a variance with so few degrees of freedom cannot vouch for."""
    return freedom / 2 * math.log1p(squared_ratio / freedom)


@kernel_with(inline="always")
def could_pass(marks: Floats, mark: int, sums: Floats, tile: int, lane: int, threshold: float) -> bool:
    """False only if `weigh` would not pass `threshold`. It is cheap, and vectorises over lanes."""
    n1 = marks[mark, tile, COUNT + lane]
    total1, squares1 = marks[mark, tile, TOTAL + lane], marks[mark, tile, SQUARES + lane]
    n2 = sums[tile, COUNT + lane] - n1
    both = 1 / (n1 * n2)
    share1, share2 = both * n2, both * n1
    mean1, mean2 = total1 * share1, (sums[tile, TOTAL + lane] - total1) * share2
    v1 = squares1 * share1 - mean1 * mean1 + LEAST_VARIANCE
    v2 = (sums[tile, SQUARES + lane] - squares1) * share2 - mean2 * mean2 + LEAST_VARIANCE
    # The slow part counts as if each block were independent. All three are multiplied by v1.
    noise = marks[mark, tile, WHITE + lane] + BLOCK * marks[mark, tile, SLOW + lane]
    noise *= v1 * share1 + (v2 if v2 > v1 else v1) * share2
    reach = (marks[mark, tile, WALK + lane] * (1.5 + n2 * (1 / (3 * BLOCK))) + v2) * v1
    return bool((mean2 - mean1) ** 2 * v1 > 2 * threshold * (noise if noise < reach else reach))


@kernel
def any_stale(sums: Floats, width: int) -> bool:
    stale = False
    for level in range(width):
        tile, lane = divmod(level, LANES)
        stale |= sums[tile, BLOCK_SQUARES + lane] > _STALE * sums[tile, BLOCK_COUNT + lane]
    return stale


@kernel
def any_settled(sums: Floats, marks: Floats, mark: int, width: int) -> bool:
    """Whether an input has been little but white noise since `mark`, and moved far more before it."""
    settled = False
    for level in range(width):
        tile, lane = divmod(level, LANES)
        count = sums[tile, COUNT + lane] - marks[mark, tile, COUNT + lane]
        mean = (sums[tile, TOTAL + lane] - marks[mark, tile, TOTAL + lane]) / count
        variance = (sums[tile, SQUARES + lane] - marks[mark, tile, SQUARES + lane]) / count - mean * mean
        # Where the slow part is large, the baseline's white part is half its mean squared step.
        before = (marks[mark, tile, WHITE + lane] - LEAST_VARIANCE) * (marks[mark, tile, COUNT + lane] - 1)
        white = (sums[tile, STEPS + lane] / 2 - before) / count
        ceiling = min(2.5 * white, marks[mark, tile, SLOW + lane] / 2)
        # A pair of outliers also leaves a slow part, but a smaller one than the white.
        upheaval = marks[mark, tile, SLOW + lane] > marks[mark, tile, WHITE + lane]
        settled |= upheaval and count >= CALM_ROWS / 2 and LEAST_VARIANCE < variance < ceiling
    return settled
