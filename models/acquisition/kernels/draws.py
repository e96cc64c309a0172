"""Random draws from a state of 64 bits. Each takes the state and returns the next one with its draw.

The generator is SplitMix64. Normals come from Marsaglia and Tsang's ziggurat, and gammas from their
rejection method (both 2000). NumPy's generators take microseconds to seed, and every case needs its own.
"""

import math

import numpy as np

from thalweg.models.core.compiled import Floats, inlined, inner

State = np.uint64

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_TINY = 1e-200
_LAYERS = 128
_TAIL_START, _LAYER_AREA = 3.442619855899, 9.91256303526217e-3


def _layer_widths() -> Floats:
    """The half-widths of equal slices of the bell, from the base, which includes the tail, to the top."""
    widths = [_LAYER_AREA / math.exp(-(_TAIL_START**2) / 2), _TAIL_START]
    while len(widths) < _LAYERS:
        widths.append(math.sqrt(-2 * math.log(_LAYER_AREA / widths[-1] + math.exp(-(widths[-1] ** 2) / 2))))
    return np.array([*widths, 0.0])


_WIDTHS = _layer_widths()
_HEIGHTS = np.array([math.exp(-(width**2) / 2) for width in _WIDTHS])


@inlined
def scramble(state: State) -> State:
    state = (state ^ (state >> np.uint64(30))) * _FIRST_MIX
    state = (state ^ (state >> np.uint64(27))) * _SECOND_MIX
    return state ^ (state >> np.uint64(31))


@inlined
def _fraction(bits: State) -> float:
    """Above 0 and below 1, from the high bits."""
    return (float(np.int64(bits >> np.uint64(12))) + 0.5) * 2.0**-52


@inlined
def uniform(state: State) -> tuple[State, float]:
    state += _STEP
    return state, _fraction(scramble(state))


@inlined
def normal(state: State) -> tuple[State, float]:
    while True:
        state += _STEP
        bits = scramble(state)
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        x = (2 * _fraction(bits) - 1) * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return state, x
        if layer == 0:
            state, beyond = _tail(state)
            return state, math.copysign(_TAIL_START + beyond, x)
        state, u = uniform(state)
        if _HEIGHTS[layer] + u * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
            return state, x


@inner
def _tail(state: State) -> tuple[State, float]:
    while True:
        state, u = uniform(state)
        state, v = uniform(state)
        beyond = -math.log(u) / _TAIL_START
        if -2 * math.log(v) > beyond * beyond:
            return state, beyond


@inlined
def gamma(state: State, shape: float) -> tuple[State, float]:
    """Never 0, so that a sum of them can divide."""
    scale = 1.0
    if shape < 1 and shape != 0.5:
        state, u = uniform(state)
        scale, shape = max(u ** (1 / shape), _TINY), shape + 1
    centre = shape - 1 / 3
    spread = 1 / math.sqrt(9 * centre)
    while True:
        state, x = normal(state)
        if shape == 0.5:  # the count of an empty bin, and so a common one
            return state, max(x * x / 2, _TINY)
        root = 1 + spread * x
        state, u = uniform(state)
        cube, square = root * root * root, x * x
        # The first test, from the remainder of the logarithm's series, implies the second and is cheaper.
        if (1 - u) * 108 * centre * min(root, 1.0) > square * square or (
            root > 0 and math.log(u) < square / 2 + centre * (1 - cube + math.log(cube))
        ):
            return state, scale * centre * cube


@inlined
def pick(state: State, chances: Floats) -> tuple[State, int]:
    """An index, by chances that sum to 1."""
    state, u = uniform(state)
    index = 0
    for passed in range(len(chances) - 1):
        u -= chances[passed]
        index += u > 0
    return state, index
