"""How much a key's own model counts beside the shared one: a single number, moved by the served answers."""

import math

_FIRST = 0.25
_HALF_TRUSTED = 5  # labels. After only a few, a model takes a rare class for a common one.
_CLASS_RATE, _VALUE_RATE = 0.4, 1.0
_LARGEST_SLOPE, _LEAST_PROBABILITY = 2.0, 1e-3
_RETURN = 0.003  # towards a half, with each label, so that a model which has lost can come back


def first_weight(own_labels: int, shared_labels: int) -> float:
    """Where sharing is turned on late, it is the shared model that has yet to earn its weight."""
    return min(max(own_labels / shared_labels, _FIRST), 1 - _RETURN)


def applied(weight: float, own_labels: int) -> float:
    return weight * own_labels / (own_labels + _HALF_TRUSTED)


def after_class(weight: float, own: float, shared: float) -> float:
    """Given what each made of the true class, go down the slope of their mixture's log loss."""
    slope = (own - shared) / (weight * own + (1 - weight) * shared + _LEAST_PROBABILITY)
    return _moved(weight, _CLASS_RATE * min(max(slope, -_LARGEST_SLOPE), _LARGEST_SLOPE))


def after_value(weight: float, own_error: float, shared_error: float) -> float:
    """Only the errors' ratio counts, so that neither the unit nor one wild label matters."""
    size = math.hypot(own_error, shared_error)
    if not 0 < size < math.inf:
        return weight
    return _moved(weight, _VALUE_RATE * ((shared_error / size) ** 2 - (own_error / size) ** 2))


def _moved(weight: float, log_odds: float) -> float:
    raised = weight * math.exp(log_odds)
    weight = raised / (raised + 1 - weight)
    return weight + _RETURN * (0.5 - weight)
