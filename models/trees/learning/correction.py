"""One online softmax regression over the standardised numbers and the trees' log-probabilities.

Leaves never forget, and naive Bayes counts correlated features twice. This layer learns how far to trust
the leaves, and follows drift that is too gradual for a restructuring. It also hears the root, which knows
every class while a young leaf has met only a few.
"""

import math

from thalweg.models.core.compiled import Floats, Records, inner
from thalweg.models.trees.structure.layout import ANSWER, BIAS, EVIDENCE, SLOPES

INITIAL_TRUST = 0.5
_DOUBT = 0.02  # so that a tree cannot rule a class out
_STEP = 0.06
_TRUST_STEP = 0.005
_WARM_UP_ROWS = 3000
_LARGEST_WEIGHT = 4.0  # relative to the mean


@inner
def note_evidence(by_class: Floats, source: int, exists: bool, n_classes: int) -> None:
    """Keep one source's ANSWER as an input to the correction."""
    for label in range(n_classes):
        hedged = by_class[ANSWER, label] + _DOUBT
        evidence = 0.0 if not exists else math.log(_DOUBT) if hedged == _DOUBT else math.log(hedged)
        by_class[EVIDENCE + source, label] = evidence


@inner
def _dot(first: Floats, second: Floats, length: int) -> float:
    """Four partial sums keep the processor busy, in an order that is the same everywhere."""
    a = b = c = d = 0.0
    for group in range(length >> 2):  # a plain count, so that the compiler knows no index is negative
        start = 4 * group
        a += first[start] * second[start]
        b += first[start + 1] * second[start + 1]
        c += first[start + 2] * second[start + 2]
        d += first[start + 3] * second[start + 3]
    for position in range(max(length & ~3, 0), length):
        a += first[position] * second[position]
    return (a + b) + (c + d)


@inner
def correct(
    layer: Floats, trust: Floats, scores: Floats, by_class: Floats, width: int, n_classes: int
) -> None:
    """Turn the EVIDENCE and the row's standard scores into the probabilities in ANSWER."""
    highest = -math.inf
    for label in range(n_classes):
        logit = layer[label, BIAS] + _dot(layer[label, SLOPES:], scores, width)
        for source in range(len(trust)):
            logit += trust[source] * by_class[EVIDENCE + source, label]
        by_class[ANSWER, label] = logit
        highest = max(highest, logit)
    total = 0.0
    for label in range(n_classes):
        by_class[ANSWER, label] = math.exp(by_class[ANSWER, label] - highest)
        total += by_class[ANSWER, label]
    for label in range(n_classes):
        by_class[ANSWER, label] /= total


@inner
def learn_correction(
    layer: Floats,
    trust: Floats,
    scores: Floats,
    by_class: Floats,
    head_array: Records,
    truth: int,
    weight: float,
) -> None:
    """Take a gradient step on the log loss of the last `correct`."""
    head = head_array[0]
    width = head.width
    importance = min(weight * head.clock / head.total_weight, _LARGEST_WEIGHT)
    # Steps start larger, and are shorter for a long row, so that one size suits any number of columns.
    warm_up = _WARM_UP_ROWS / min(head.clock + 100, _WARM_UP_ROWS)
    step = importance * _STEP * math.sqrt(warm_up / (1.0 + _dot(scores, scores, width)))
    for label in range(head.n_classes):
        error = (label == truth) - by_class[ANSWER, label]
        for source in range(len(trust)):
            trust[source] += importance * _TRUST_STEP * error * by_class[EVIDENCE + source, label]
        layer[label, BIAS] += step * error
        slopes = layer[label, SLOPES:]
        for column in range(width):
            slopes[column] += step * error * scores[column]
