"""Mixes the experts' answers, with weights that are learned from those answers as they were served.

Each expert is taken as a correction to the labels' own distribution. The weights need not add up to 1, and
that is what calibrates the result.
"""

import math
from typing import NamedTuple

import numpy as np

from thalweg.models.blend.network import softmax
from thalweg.models.core.compiled import Floats, Records, Singles, inner

EXPERTS = ("tree", "long forest", "recent forest", "network", "neighbours", "boosted trees", "yours")
TREE, LONG_FOREST, RECENT_FOREST, NETWORK, NEIGHBOURS, BOOSTED, YOURS, BASE = range(8)
KEPT_CLASSES = 16  # the likeliest, for which a waiting row keeps the experts' answers
KEPT_FOR_OUTPUT = BASE + 2  # its number, and each opinion
HEAD = np.dtype([("steps", "<i8"), ("squares", "<f8"), ("has_yours", "<i8"), ("has_boosted", "<i8")])
# An expert counts as giving a class at least this much of its share. The user's model is taken at its word.
_DOUBT, _DOUBT_OF_YOURS = 0.03, 1e-7
_EARLY_RATE, _LASTING_RATE = 0.04, 0.0005
_FIRST_SHARE_OF_BOOSTED = 0.8
_SQUARES_SPAN, _SMALLEST_SLOPE = 1000, 0.03


class Mixer(NamedTuple):
    head: Records
    weights: Floats
    opinions: Floats  # by expert and output. NaN means none
    mixed: Floats
    slopes: Floats


@inner
def mix(mixer: Mixer, is_regression: bool, into: Floats) -> None:
    """Turn `opinions` from answers into corrections, and add them up."""
    opinions, head = mixer.opinions, mixer.head[0]
    for output in range(len(into)):
        base = opinions[BASE, output]
        into[output] = opinions[BASE, output] = base if is_regression else math.log(base)
        total, count = 0.0, 0
        for expert in range(BASE):
            answer = opinions[expert, output]
            if math.isnan(answer):  # The others stand in for a failing model, or boosting at a third class.
                is_missed = (expert == YOURS and head.has_yours) or (expert == BOOSTED and head.has_boosted)
                correction = total / count if is_missed and count else 0.0
            elif is_regression:
                correction = answer - base
            else:
                correction = math.log(answer / base + (_DOUBT_OF_YOURS if expert == YOURS else _DOUBT))
            total, count = total + correction, count + (not math.isnan(answer))
            opinions[expert, output] = correction
            into[output] += mixer.weights[expert] * correction
    if not is_regression:
        softmax(into)


@inner
def admit_boosted(mixer: Mixer) -> None:
    """A rare class would take very many labels to move the weight to the expert that is made for it."""
    head = mixer.head[0]
    for expert in range(0 if head.has_yours or head.has_boosted else BASE):
        mixer.weights[expert] += _FIRST_SHARE_OF_BOOSTED * ((expert == BOOSTED) - mixer.weights[expert])
    head.has_boosted = True


@inner
def keep(mixer: Mixer, mixed: Floats, record: Singles) -> int:
    """Write the opinions on the likeliest outputs, and return how many those are."""
    n_kept, left = min(len(mixed), KEPT_CLASSES), mixer.mixed
    for output in range(len(mixed)):
        left[output] = mixed[output]
    for place in range(n_kept):
        likeliest = 0
        for output in range(len(mixed)):
            likeliest = output if left[output] > left[likeliest] else likeliest
        left[likeliest] = -np.inf
        record[place * KEPT_FOR_OUTPUT] = likeliest
        for expert in range(BASE + 1):
            record[place * KEPT_FOR_OUTPUT + 1 + expert] = mixer.opinions[expert, likeliest]
    return n_kept


@inner
def learn(
    mixer: Mixer, record: Singles, n_kept: int, output: int, amount: float, deviation: float, is_median: bool
) -> None:
    """One step down the loss of what the present weights make of the kept opinions. See `network.train`."""
    errors, truth = mixer.mixed[:n_kept], -1
    for place in range(n_kept):
        kept = record[place * KEPT_FOR_OUTPUT :]
        truth = place if kept[0] == output else truth
        errors[place] = kept[1 + BASE]
        for expert in range(BASE):
            errors[place] += mixer.weights[expert] * kept[1 + expert]
    # Without the boosted trees' opinion, the others would be pushed to make up for it.
    if truth < 0 or (mixer.head[0].has_boosted and record[1 + BOOSTED] == 0):
        return
    if math.isnan(deviation):
        softmax(errors)
        errors[truth] -= 1
    else:
        error = (errors[0] - amount) / deviation
        errors[0] = (np.sign(error) if is_median else min(max(error, -10), 10)) / deviation
    squares, head = 0.0, mixer.head[0]
    for expert in range(BASE):
        mixer.slopes[expert] = 0
        for place in range(n_kept):
            mixer.slopes[expert] += errors[place] * record[place * KEPT_FOR_OUTPUT + 1 + expert]
        mixer.slopes[expert] = min(max(mixer.slopes[expert], -100), 100)
        squares += mixer.slopes[expert] ** 2 / (BASE - 1)
    head.steps += 1
    head.squares += max(1 / head.steps, 1 / _SQUARES_SPAN) * (squares - head.squares)
    rate = max(_LASTING_RATE, _EARLY_RATE / math.sqrt(head.steps + 100)) / (
        math.sqrt(head.squares) + _SMALLEST_SLOPE
    )
    for expert in range(BASE):
        mixer.weights[expert] = max(0, mixer.weights[expert] - rate * mixer.slopes[expert])
