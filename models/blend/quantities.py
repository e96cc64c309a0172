"""What a regression needs besides the experts: the scale of its labels, and the interval around a value."""

import math

import numpy as np

from thalweg.models.blend import inputs
from thalweg.models.blend.memory import FIRST_ROWS
from thalweg.models.core.compiled import Floats, Records, Singles, inner

SCALE = np.dtype(
    [
        *((name, "<i8") for name in ("is_median", "has_negative")),
        *((name, "<f8") for name in ("coverage", "mean", "variance", "miss_rate")),
        ("quantiles", "<f8", 3),  # of the error over the spread: the interval's ends, and the median between
    ]
)
CENTRE, SPREAD, LOWER, UPPER = range(4)  # what is kept of an answer
KEPT = 4
_QUANTILE_RATE = 0.003
_MISS_RATE_LABELS = 3000
_LEAST_LABELS = 20  # Before that, the spread says nothing.
_WILD = 5  # times as far out as a wild feature, since labels may well have a long tail


@inner
def give(
    scales: Records, centre: float, spread: float, floor: float, labels: int, kept: Floats, into: Floats
) -> None:
    """Write the value and its interval. Unless a label has been negative, no value is below `floor`."""
    scale = scales[0]
    least = -np.inf if scale.has_negative or not labels else 0.0
    centre = centre if least < 0 else max(centre, floor, least)
    into[0] = max(centre + scale.is_median * spread * scale.quantiles[1], least)
    into[1] = min(into[0], max(centre + spread * scale.quantiles[0], least)) if labels else np.nan
    into[2] = max(into[0], centre + spread * scale.quantiles[2]) if labels else np.nan
    kept[CENTRE], kept[SPREAD] = centre, spread if labels >= _LEAST_LABELS and scale.variance > 0 else 0
    kept[LOWER], kept[UPPER] = into[1], into[2]


@inner
def see_label(scales: Records, label: float, labels: int) -> float:
    """Return the amount to learn. `labels` counts this one."""
    scale, amount = scales[0], min(max(label, -inputs.LARGEST), inputs.LARGEST)
    if labels > FIRST_ROWS:  # The first ones are tamed together.
        amount = inputs.tamed(amount, scale.mean, _WILD**2 * scale.variance, labels)
    scale.has_negative |= label < 0
    scale.mean, scale.variance = inputs.followed(
        amount, scale.mean, scale.variance, max(1 / labels, 1 / inputs.LONG_RUN)
    )
    return amount


@inner
def calibrate(scales: Records, amount: float, kept: Singles) -> None:
    """Each quantile is judged as it is now, or all the waiting rows would push it the same way.

    It then still lags a changing stream. So its level is moved against the misses of the served intervals.
    """
    scale = scales[0]
    if kept[SPREAD] > 0:
        is_missed, allowed = not kept[LOWER] <= np.float32(amount) <= kept[UPPER], 1 - scale.coverage
        scale.miss_rate += (is_missed - scale.miss_rate) / _MISS_RATE_LABELS
        aim = min(max(allowed - 3 * (scale.miss_rate - allowed), allowed / 4), math.sqrt(allowed))
        for place in range(3):
            is_below = amount < kept[CENTRE] + kept[SPREAD] * scale.quantiles[place]
            level = 0.5 + (place - 1) * (1 - aim) / 2
            scale.quantiles[place] += (
                _QUANTILE_RATE * max(1, abs(scale.quantiles[place])) * (level - is_below)
            )
