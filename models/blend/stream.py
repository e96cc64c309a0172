"""Runs a batch of interleaved rows and labels through the experts and the mixer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend import boosting, forest, inputs, memory, mixer, neighbours, network, quantities
from thalweg.models.blend.mixer import (
    BASE,
    BOOSTED,
    LONG_FOREST,
    NEIGHBOURS,
    NETWORK,
    RECENT_FOREST,
    TREE,
    YOURS,
)
from thalweg.models.core.compiled import Floats, Records, Singles, entry, inner, spliced
from thalweg.models.core.learner import PROBE

# A record begins with these. Its inputs follow, and then the experts' opinions.
N_INPUTS, N_OUTPUTS_KEPT, STAMP, QUANTITIES = range(4)
RECORD_HEAD = QUANTITIES + quantities.KEPT
HEAD = np.dtype([(name, "<i8") for name in ("labels", "is_regression", "most_rows")])
_UNTRUSTED_LABELS = 20  # of a regression, whose scale is not yet known


class State(NamedTuple):
    head: Records
    inputs: inputs.Inputs
    memory: memory.Memory
    long_forest: forest.Forest
    recent_forest: forest.Forest
    network: network.Network
    neighbours: neighbours.Neighbours
    booster: boosting.Booster
    mixer: mixer.Mixer
    gains: Floats  # by input
    scratch: forest.Scratch
    row: Singles  # the inputs in hand
    scale: Records
    kept: Floats  # of the regression's answer in hand


class Batch(NamedTuple):
    rows: Floats
    targets: Floats
    records: Singles
    places: NDArray[np.intp]
    # The rest have a row for each answer.
    others: Floats  # by the tree and by the user's model; NaN where there is none
    answers: Floats  # the probabilities, or a value and its interval; NaN where there is none


@entry
def run_rows(state: State, batch: Batch, start: int, answered: int) -> tuple[int, int]:
    """Return where to go on. It stops before a row for which the state must grow."""
    head, n_outputs = state.head[0], state.memory.counts.shape[1]
    network.rescale(state.network, state.inputs.inputs)
    for number in range(start, len(batch.targets)):
        row, target, place = batch.rows[number], batch.targets[number], batch.places[number]
        is_labelled, ring = not math.isnan(target), state.memory.rings[memory.ALL]
        if not inputs.fits(state.inputs, row, is_labelled) and place != PROBE:
            return number, answered
        if is_labelled:
            if ring.filled == ring.size < head.most_rows or (target >= n_outputs and not head.is_regression):
                return number, answered
            _learn(state, row, target, batch.records[place])
            continue
        # A literal argument would have the kernel compiled a second time.
        inputs.compute(state.inputs, row, head.labels, state.row, np.int64(0))
        has_answer = head.labels > 0 or not math.isnan(batch.others[answered, 1, 0])
        record = batch.records[max(place, 0)]
        if has_answer:
            _answer(state, batch.others[answered], batch.answers[answered])
        if place != PROBE:
            width = len(state.row)
            record[N_INPUTS], record[N_OUTPUTS_KEPT], record[STAMP] = width, 0, _stamp(state, width)
            for part in range(quantities.KEPT):
                record[QUANTITIES + part] = state.kept[part] if has_answer else 0
            for column in range(width):
                record[RECORD_HEAD + column] = state.row[column]
            if has_answer:
                record[N_OUTPUTS_KEPT] = mixer.keep(
                    state.mixer, batch.answers[answered, :n_outputs], record[RECORD_HEAD + width :]
                )
            inputs.see_row(state.inputs, row)
        answered += 1
    return len(batch.targets), answered


@inner
def _prior(state: State, into: Floats) -> None:
    head, means = state.head[0], state.inputs.means[0]
    for output in range(len(into)):
        labels = min(head.labels, inputs.LONG_RUN)
        into[output] = (
            state.scale[0].mean
            if head.is_regression
            else (labels * means[output] + 0.5) / (labels + 0.5 * len(into))
        )


@inner
def _deviation(state: State) -> float:
    return max(math.sqrt(state.scale[0].variance), 1e-30) if state.head[0].is_regression else np.nan


@inner
def _stamp(state: State, n_inputs: int) -> int:
    return int(state.inputs.inputs[n_inputs - 1].stamp) if n_inputs else 0


@spliced
def _answer(state: State, others: Floats, into: Floats) -> None:
    head, opinions, outputs = state.head[0], state.mixer.opinions, state.network.outputs
    n_outputs, deviation = opinions.shape[1], _deviation(state)
    _prior(state, opinions[BASE])
    network.forward(state.network, np.int64(network.AVERAGED), state.row)
    spread = deviation * math.exp(min(max(outputs[-1], -8), 4))
    if head.is_regression:
        outputs[0] = state.scale[0].mean + deviation * outputs[0]
    else:
        for output in range(n_outputs):
            outputs[output] += math.log(opinions[BASE, output])
        network.softmax(outputs)
    for output in range(n_outputs):
        opinions[TREE, output], opinions[YOURS, output] = others[0, output], others[1, output]
        opinions[NETWORK, output] = outputs[output]
        for expert in (LONG_FOREST, RECENT_FOREST, NEIGHBOURS, BOOSTED):
            opinions[expert, output] = np.nan
    if head.labels:
        forest.answer(state.long_forest, state.row, state.scratch, opinions[LONG_FOREST])
        forest.answer(state.recent_forest, state.row, state.scratch, opinions[RECENT_FOREST])
        boosting.answer(state.booster, state.row, state.memory, opinions[BOOSTED])
        neighbours.answer(
            state.neighbours,
            state.row,
            state.network.scales[1],
            state.memory,
            head.labels,
            opinions[NEIGHBOURS],
        )
        for output in range(0 if head.is_regression else n_outputs):
            if opinions[LONG_FOREST, output] > 0.5 and neighbours.recall(
                state.neighbours,
                state.row,
                state.network.scales[1],
                state.gains,
                state.memory,
                head.labels,
                output,
                opinions[NEIGHBOURS],
            ):
                for other in range(n_outputs):  # The tree, too, has turned to the latest classes.
                    opinions[TREE, other] = np.nan
    # A mix whose weights add up to more than 1 would take small amounts to 0 and below.
    floor = min(opinions[LONG_FOREST, 0], opinions[RECENT_FOREST, 0], opinions[NEIGHBOURS, 0])
    floor = opinions[YOURS, 0] if opinions[YOURS, 0] < floor else floor
    mixer.mix(state.mixer, head.is_regression, into[:n_outputs])
    if head.is_regression:
        quantities.give(state.scale, into[0], spread, floor, head.labels, state.kept, into)


@spliced
def _learn(state: State, row: Floats, target: float, record: Singles) -> None:
    head, scale = state.head[0], state.scale[0]
    # After a rollback, the inputs may no longer be those of the record.
    has_record = not math.isnan(record[N_OUTPUTS_KEPT]) and record[N_INPUTS] <= len(state.row)
    has_record = has_record and record[STAMP] == _stamp(state, int(record[N_INPUTS]))
    width, n_kept = (int(record[N_INPUTS]), int(record[N_OUTPUTS_KEPT])) if has_record else (0, 0)
    for column in range(width):
        state.row[column] = record[RECORD_HEAD + column]
    inputs.compute(state.inputs, row, head.labels, state.row, width)
    if not has_record:
        inputs.see_row(state.inputs, row)
    head.labels += 1
    output, amount = (0, 0.0) if head.is_regression else (int(target), 1.0)
    if head.is_regression:
        amount = quantities.see_label(state.scale, target, head.labels)
        if n_kept:
            quantities.calibrate(state.scale, amount, record[QUANTITIES:])
    if not head.is_regression or (scale.variance > 0 and head.labels > _UNTRUSTED_LABELS):
        opinions = record[RECORD_HEAD + width :]
        mixer.learn(state.mixer, opinions, n_kept, output, amount, _deviation(state), scale.is_median)
    inputs.see_label(state.inputs, row, state.row, output, amount, head.labels)
    network.rescale(state.network, state.inputs.inputs)
    tilt = boosting.tilt_for(state.booster, state.row, state.memory)
    memory.remember(state.memory, state.row, output, amount, tilt)
    if not math.isnan(tilt):
        choices, spare = state.long_forest.choices, state.scratch.favourites
        boosting.learn(state.booster, state.memory, head.labels, choices, state.gains, spare)
        if state.booster.head[0].grown >= boosting.READY_TREES:
            mixer.admit_boosted(state.mixer)
    neighbours.remember(state.neighbours, state.row, head.labels)
    forest.learn(
        state.long_forest, state.memory, state.row, output, amount, head.labels, state.scratch, state.gains
    )
    forest.learn(
        state.recent_forest, state.memory, state.row, output, amount, head.labels, state.scratch, state.gains
    )
    if head.labels % network.STEP_LABELS == 0:
        prior = state.mixer.opinions[BASE]
        _prior(state, prior)
        network.train(
            state.network,
            state.memory,
            head.labels // network.STEP_LABELS,
            state.scratch.boosts,
            prior,
            state.scale[0].mean,
            _deviation(state),
        )
