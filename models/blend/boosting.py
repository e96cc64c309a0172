"""Boosted trees for a rare class of two, which are kept up to date by replacing the oldest tree.

Each new tree is a Newton step on what the others leave unexplained in the memory's second ring. That ring
has the rare rows, and mostly those common ones that look like them: local case-control sampling (Fithian
and Hastie, 2014). A library would have to refit all trees at once, and rows would wait for that.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.forest import list_favourites
from thalweg.models.blend.memory import ALL, RARE, Memory, at_age, is_rare, uniform
from thalweg.models.core.compiled import Floats, Records, Singles, inner, spliced

TREES, DEPTH, BINS, CANDIDATES, DRAWS = 80, 4, 32, 32, 4000
LEAVES = 2**DEPTH
READY_TREES = 20
# A tree is whole. The root is node 1, and a row goes from node n to 2n, or to 2n + 1 if its input is higher.
TEST = np.dtype([("input", "<i4"), ("threshold", "<f4")])
HEAD = np.dtype([("grown", "<i8"), ("due", "<i8")])
_EVERY, _FEWEST_OF_A_CLASS = 250, 10  # labels
_RATE, _SHRINKAGE, _LEAST_CURVATURE = 0.15, 4.0, 1.0
# For each rare row, about so many common ones are kept by chance, and so many for their likeness.
_KEPT_BY_CHANCE, _KEPT_FOR_LIKENESS = 0.75, 1.5
_LARGEST_MARGIN = 30.0


class Booster(NamedTuple):
    head: Records
    tests: Records  # by tree and node
    leaves: Singles  # by tree
    # The rest is scratch space.
    candidates: NDArray[np.int32]  # the inputs that the next tree may test
    drawn: NDArray[np.int32]  # by draw: its row, and the node that it has reached
    slopes: Floats  # by draw: the loss's slope and curvature
    cuts: Singles  # by candidate
    bins: NDArray[np.uint8]  # by candidate and draw
    sums: Floats  # of `slopes`, by node of a level and bin
    best: Floats  # by node of a level: the gain, the candidate and the bin of its best test


@inner
def _margin(booster: Booster, inputs: Singles) -> float:
    """How far the log odds of the second class are from those of its share."""
    total = 0.0
    for tree in range(booster.head[0].grown if booster.head[0].grown < TREES else TREES):
        node = np.uint32(1)
        for _ in range(DEPTH):
            test = booster.tests[tree, node]
            node = np.uint32(2 * node + (inputs[np.uint32(test.input)] > test.threshold))
        total += booster.leaves[tree, np.uint32(node - LEAVES)]
    return min(max(total, -_LARGEST_MARGIN), _LARGEST_MARGIN)


@inner
def _odds(memory: Memory) -> float:
    return float((memory.counts[ALL, 1] + 0.5) / (memory.counts[ALL, 0] + 0.5))


@inner
def answer(booster: Booster, inputs: Singles, memory: Memory, into: Floats) -> None:
    if len(into) == 2 and booster.head[0].grown >= READY_TREES:
        odds = _odds(memory) * math.exp(_margin(booster, inputs))
        into[0], into[1] = 1 / (1 + odds), odds / (1 + odds)


@inner
def tilt_for(booster: Booster, inputs: Singles, memory: Memory) -> float:
    """By how much keeping this row for the second ring raises its log odds, or NaN if none is boosted.

    Once it has begun, it goes on even if the class is no longer rare.
    """
    if memory.counts.shape[1] != 2 or not (booster.head[0].grown or is_rare(memory, 0) or is_rare(memory, 1)):
        return math.nan
    odds, likeness = _odds(memory), math.exp(_margin(booster, inputs))
    if odds > 1:
        return math.log(min((_KEPT_BY_CHANCE + _KEPT_FOR_LIKENESS / likeness) / odds, 1.0))
    return -math.log(min((_KEPT_BY_CHANCE + _KEPT_FOR_LIKENESS * likeness) * odds, 1.0))


@inner
def learn(
    booster: Booster,
    memory: Memory,
    labels: int,
    choices: NDArray[np.int32],
    gains: Floats,
    spare: NDArray[np.int32],
) -> None:
    head, held = booster.head[0], memory.rings[RARE].filled
    if labels < head.due or min(memory.counts[RARE, 0], memory.counts[RARE, 1]) < _FEWEST_OF_A_CLASS:
        return
    tree, n_draws, base = head.grown % TREES, min(len(booster.drawn), held), math.log(_odds(memory))
    for leaf in range(LEAVES):
        booster.leaves[tree, leaf] = 0
    for draw in range(n_draws):
        row = at_age(memory, RARE, min(int((draw + uniform(memory.random)) * held / n_draws), held - 1))
        chance = 1 / (1 + math.exp(-base - memory.tilts[row] - _margin(booster, memory.rows[row])))
        booster.drawn[draw, 0], booster.drawn[draw, 1] = row, 1
        booster.slopes[draw, 0], booster.slopes[draw, 1] = memory.outputs[row] - chance, chance * (1 - chance)
    list_favourites(choices, gains, spare)
    n_candidates = min(len(choices), CANDIDATES)
    for candidate in range(n_candidates):
        among = spare if candidate % 2 else choices
        place = int(uniform(memory.random) * len(among))
        booster.candidates[candidate] = among[place] if len(choices) > CANDIDATES else choices[candidate]
    _fill_bins(booster, memory, n_candidates, n_draws)
    for level in range(DEPTH):
        _split_level(booster, tree, 1 << level, n_candidates, n_draws)
    sums = booster.sums
    for leaf in range(LEAVES):
        sums[0, leaf, 0], sums[0, leaf, 1] = 0, _SHRINKAGE
    for draw in range(n_draws):
        for order in range(2):
            sums[0, booster.drawn[draw, 1] - LEAVES, order] += booster.slopes[draw, order]
    for leaf in range(LEAVES):
        booster.leaves[tree, leaf] = _RATE * sums[0, leaf, 0] / sums[0, leaf, 1]
    head.grown += 1
    head.due = labels + min(_EVERY, 1 + labels // (2 * TREES))


@spliced
def _fill_bins(booster: Booster, memory: Memory, n_candidates: int, n_draws: int) -> None:
    """Each candidate is cut at the values of random draws."""
    cuts = booster.cuts
    for candidate in range(n_candidates):
        for count in range(BINS - 1):
            row, place = booster.drawn[int(uniform(memory.random) * n_draws), 0], count
            cut = memory.rows[row, booster.candidates[candidate]]
            while place and cuts[candidate, place - 1] > cut:
                cuts[candidate, place] = cuts[candidate, place - 1]
                place -= 1
            cuts[candidate, place] = cut
        cuts[candidate, BINS - 1] = np.inf
    for draw in range(n_draws):
        for candidate in range(n_candidates):
            value, passed = memory.rows[booster.drawn[draw, 0], booster.candidates[candidate]], 0
            for place in range(BINS):
                passed += value > cuts[candidate, place]
            booster.bins[candidate, draw] = passed


@spliced
def _split_level(booster: Booster, tree: int, n_nodes: int, n_candidates: int, n_draws: int) -> None:
    sums, best = booster.sums, booster.best
    for node in range(n_nodes):
        best[node, 0], best[node, 1], best[node, 2] = 0, 0, BINS
    for candidate in range(n_candidates):
        for node in range(n_nodes):
            for place in range(BINS):
                sums[node, place, 0] = sums[node, place, 1] = 0
        for draw in range(n_draws):
            at, cell = np.uint32(booster.drawn[draw, 1] - n_nodes), booster.bins[candidate, draw]
            sums[at, cell, 0] += booster.slopes[draw, 0]
            sums[at, cell, 1] += booster.slopes[draw, 1]
        for node in range(n_nodes):
            for place in range(1, BINS):
                sums[node, place, 0] += sums[node, place - 1, 0]
                sums[node, place, 1] += sums[node, place - 1, 1]
            slope, curvature = sums[node, BINS - 1, 0], sums[node, BINS - 1, 1]
            for place in range(BINS - 1):
                low_slope, low = sums[node, place, 0], sums[node, place, 1]
                gain = (
                    _worth(low_slope, low)
                    + _worth(slope - low_slope, curvature - low)
                    - _worth(slope, curvature)
                )
                if gain > best[node, 0] and min(low, curvature - low) > _LEAST_CURVATURE:
                    best[node, 0], best[node, 1], best[node, 2] = gain, candidate, place
    for node in range(n_nodes):
        test, candidate, place = booster.tests[tree, n_nodes + node], int(best[node, 1]), int(best[node, 2])
        test.input = booster.candidates[candidate] if place < BINS else 0
        test.threshold = booster.cuts[candidate, place] if place < BINS else np.inf
    for draw in range(n_draws):
        node = booster.drawn[draw, 1]
        is_higher = booster.bins[int(best[node - n_nodes, 1]), draw] > best[node - n_nodes, 2]
        booster.drawn[draw, 1] = 2 * node + is_higher


@inner
def _worth(slope: float, curvature: float) -> float:
    return slope * slope / (curvature + _SHRINKAGE)
