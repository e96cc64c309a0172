"""A network of two hidden layers, which takes a step on the newest rows and some older ones every few labels.

Every inner loop adds a multiple of one vector to another. That is quick without reordering any sum, so the
results are the same on every CPU.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.memory import ALL, Memory, at_age, draw
from thalweg.models.core.compiled import Floats, Records, Singles, inner, spliced

UNITS = 64
STEP_LABELS, STEP_ROWS = 8, 64
TRAINED, AVERAGED, FIRST_MOMENT, SECOND_MOMENT = range(4)
_CLIP = np.float32(4)
_AGE_OFFSET, _RARE_DRAWS = 100.0, 0.15
_LARGEST_ERROR = 10
_AVERAGING = 0.02
# The rate and the weight decay. Classes are the noisier to learn from.
_FOR_CLASSES, _FOR_NUMBERS = (0.003, 0.15), (0.006, 0.01)
_MOMENTUM, _SQUARES_KEPT = 0.9, 0.999
_TINY = np.float32(1e-20)  # Below this, singles would soon be denormal, and many times slower.


class Network(NamedTuple):
    """A copy of the weights has a row of `UNITS` for each input, first-layer unit and output, in that order.

    Before those come the biases of the two layers. The second layer's first unit stands in for the outputs'.
    """

    weights: Singles  # by copy
    gradient: Singles
    backward: Singles  # the second layer, transposed
    units: Singles  # for one row: both layers' values, and then their errors
    scaled: Singles
    scales: Singles  # each input's mean, and the inverse of its deviation
    outputs: Floats
    drawn: NDArray[np.int32]


@inner
def rescale(network: Network, inputs: Records) -> None:
    for place in range(len(inputs)):
        deviation = math.sqrt(inputs[place].variance)
        network.scales[0, place] = inputs[place].mean
        network.scales[1, place] = 1 / deviation if deviation > 1e-30 else 0


@inner
def _combine(weights: Singles, first_row: int, factors: Singles, into: Singles) -> None:
    for place in range(len(factors)):
        factor = factors[place]
        if factor != 0:
            row = weights[first_row + place]
            for unit in range(UNITS):
                into[unit] += factor * row[unit]


@inner
def _spread(gradient: Singles, first_row: int, factors: Singles, errors: Singles) -> None:
    for place in range(len(factors)):
        factor = factors[place]
        if factor != 0:
            row = gradient[first_row + place]
            for unit in range(UNITS):
                row[unit] += factor * errors[unit]


@inner
def forward(network: Network, copy: np.int64, inputs: Singles) -> None:
    """Leave the result in `outputs`."""
    weights, units, scaled, n_inputs = network.weights[copy], network.units, network.scaled, len(inputs)
    for place in range(n_inputs):
        scaled[place] = min(
            max((inputs[place] - network.scales[0, place]) * network.scales[1, place], -_CLIP), _CLIP
        )
    for layer in range(2):
        values = units[layer]
        for unit in range(UNITS):
            values[unit] = weights[layer, unit]
        _combine(weights, 2 + layer * n_inputs, units[0] if layer else scaled, values)
        for unit in range(UNITS):
            values[unit] = max(values[unit], np.float32(0))
    units[1, 0] = 1
    for output in range(len(network.outputs)):
        row, a, b, c, d = (
            weights[2 + n_inputs + UNITS + output],
            np.float32(0),
            np.float32(0),
            np.float32(0),
            np.float32(0),
        )
        for unit in range(0, UNITS, 4):
            a += row[unit] * units[1, unit]
            b += row[unit + 1] * units[1, unit + 1]
            c += row[unit + 2] * units[1, unit + 2]
            d += row[unit + 3] * units[1, unit + 3]
        network.outputs[output] = (a + b) + (c + d)


@inner
def softmax(values: Floats) -> None:
    highest, total = -np.inf, 0.0
    for value in values:
        highest = max(highest, value)
    for place in range(len(values)):
        values[place] = math.exp(values[place] - highest)
        total += values[place]
    for place in range(len(values)):
        values[place] /= total


@inner
def train(
    network: Network, memory: Memory, step: int, boosts: Floats, prior: Floats, mean: float, deviation: float
) -> None:
    """For classes, `deviation` is NaN. For a number, the outputs are its standard score and log error."""
    drawn, outputs, n_inputs = network.drawn, network.outputs, len(network.scaled)
    draw(memory, _AGE_OFFSET, _RARE_DRAWS, drawn[STEP_LABELS:], boosts)
    for age in range(STEP_LABELS):
        drawn[age] = at_age(memory, ALL, min(age, memory.rings[ALL].filled - 1))
    for output in range(len(boosts)):
        boosts[output] = math.log(((boosts[output] - 1) * (1 - STEP_LABELS / len(drawn)) + 1) * prior[output])
    for unit in range(UNITS):
        for other in range(UNITS):
            network.backward[other, unit] = network.weights[TRAINED, 2 + n_inputs + unit, other]
    for row in drawn:
        forward(network, np.int64(TRAINED), memory.rows[row])
        if math.isnan(deviation):
            for output in range(len(outputs)):
                outputs[output] += boosts[output]
            softmax(outputs)
            outputs[memory.outputs[row]] -= 1
        else:
            error = outputs[0] - (memory.amounts[row] - mean) / deviation
            outputs[0] = min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
            outputs[1] = 0.1 * max(1 - abs(error) * math.exp(-max(outputs[1], -30)), -_LARGEST_ERROR)
        _backward(network)
    rate, decay = _FOR_CLASSES if math.isnan(deviation) else _FOR_NUMBERS
    _descend(network, step, rate, decay)


@spliced
def _backward(network: Network) -> None:
    """From the outputs' errors."""
    gradient, units, n_inputs = network.gradient, network.units, len(network.scaled)
    first_errors, second_errors = units[2], units[3]
    for unit in range(UNITS):
        first_errors[unit] = second_errors[unit] = 0
    for output in range(len(network.outputs)):
        error, place = np.float32(network.outputs[output]), 2 + n_inputs + UNITS + output
        if abs(error) > 1e-6:
            for unit in range(UNITS):
                second_errors[unit] += error * network.weights[TRAINED, place, unit]
            for unit in range(UNITS):
                gradient[place, unit] += error * units[1, unit]
    for unit in range(UNITS):
        second_errors[unit] = second_errors[unit] if units[1, unit] > 0 and unit else np.float32(0)
        gradient[1, unit] += second_errors[unit]
    _combine(network.backward, 0, second_errors, first_errors)
    for unit in range(UNITS):
        first_errors[unit] = first_errors[unit] if units[0, unit] > 0 else np.float32(0)
        gradient[0, unit] += first_errors[unit]
    _spread(gradient, 2 + n_inputs, units[0], second_errors)
    _spread(gradient, 2, network.scaled, first_errors)


@spliced
def _descend(network: Network, step: int, rate: float, decay: float) -> None:
    """AdamW, and the moving average that answers."""
    stride = np.float32(rate * math.sqrt(1 - _SQUARES_KEPT**step) / (1 - _MOMENTUM**step))
    kept, averaging = np.float32(1 - rate * decay), np.float32(max(_AVERAGING, 4 / (step + 3)))
    for place in range(len(network.gradient)):
        trained, averaged = network.weights[TRAINED, place], network.weights[AVERAGED, place]
        first, second = network.weights[FIRST_MOMENT, place], network.weights[SECOND_MOMENT, place]
        gradient = network.gradient[place]
        for unit in range(UNITS):
            first[unit] = (
                np.float32(_MOMENTUM) * first[unit] + np.float32(1 - _MOMENTUM) * gradient[unit] + _TINY
            )
        for unit in range(UNITS):
            second[unit] = (
                np.float32(_SQUARES_KEPT) * second[unit]
                + np.float32(1 - _SQUARES_KEPT) * gradient[unit] * gradient[unit]
                + _TINY
            )
            gradient[unit] = 0
        for unit in range(UNITS):
            trained[unit] = kept * trained[unit] - stride * first[unit] / (
                np.sqrt(second[unit]) + np.float32(1e-6)
            )
        for unit in range(UNITS):
            averaged[unit] += averaging * (trained[unit] - averaged[unit])
