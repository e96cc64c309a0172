"""Checks each label against what the model makes of its row, so that a change need not wait for a fit."""

import math

from thalweg.models.acquisition.kernels.bayes import from_logarithms
from thalweg.models.acquisition.kernels.layout import LABELS, Model, entry, view_model
from thalweg.models.acquisition.planning.belief import EVIDENCE, absorb, clear, derive
from thalweg.models.acquisition.planning.layout import LEANS, STEP, SURPRISE, Plan, view_plan
from thalweg.models.core.compiled import Floats, inner

# Page's test for errors whose odds are this many times what the model expects, and where it gives an alarm.
_WORSE, _ALARM = 3.0, 6.0
_LEAST_DOUBT = 0.02


@entry
def watch_row(
    model_block: bytearray, plan_block: bytearray, pulse: Floats, values: Floats, label: int
) -> bool:
    """Also fill in the row's derived values."""
    plan = view_plan(plan_block)
    derive(plan, values)
    return watch(view_model(model_block), plan, pulse, values, label)


@inner
def watch(model: Model, plan: Plan, pulse: Floats, values: Floats, label: int) -> bool:
    """Lean the class prior towards this label, and return whether errors have become too common."""
    clear(plan)
    for column in range(len(values)):
        if math.isfinite(values[column]):
            absorb(plan, column, values[column])
    chances = model.by_class
    for other in range(len(chances)):
        prior = math.log(model.counts[LABELS, other]) + pulse[LEANS + other]
        chances[other] = prior + plan.by_class[EVIDENCE, other]
    likeliest = from_logarithms(chances)
    for other in range(len(chances)):
        pulse[LEANS + other] += pulse[STEP] * ((other == label) - chances[other])
    doubt = max(1 - chances[likeliest], _LEAST_DOUBT)
    ratio = (1.0 if likeliest == label else _WORSE) / (1 + (_WORSE - 1) * doubt)
    pulse[SURPRISE] = max(pulse[SURPRISE] + math.log(ratio), 0.0)
    is_alarm: bool = pulse[SURPRISE] > _ALARM
    if is_alarm:
        pulse[SURPRISE] = 0.0
    return is_alarm
