"""A forest of extremely randomised trees, of which one at a time is grown anew on draws from the memory.

Every label is also counted in its leaf of each tree, so that the forest follows the stream in between.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.memory import ALL, Memory, draw, uniform
from thalweg.models.core.compiled import Floats, Records, Singles, inner, spliced

# A row goes on to `child`, or to the node after that if its input is higher. A leaf's child is ~ its number.
NODE = np.dtype([("input", "<i4"), ("threshold", "<f4"), ("child", "<i4")])
HEAD = np.dtype(
    [
        *((name, "<i8") for name in ("every", "draws", "age_offset", "candidates")),
        *((name, "<f8") for name in ("label_weight", "inherited_rows")),
        *((name, "<i8") for name in ("grown", "due")),
    ]
)
_ROWS_JUDGED = 128  # of a node's, to choose its test
_SMALLEST_SPLIT = 5
_FAVOURED_SHARE = 0.5  # of the candidates, which are drawn by how useful their inputs have been
_GAINS_KEPT = 0.99  # at each new tree
_RARE_DRAWS = 0.25


class Forest(NamedTuple):
    head: Records
    nodes: Records  # by tree
    leaves: Singles  # by tree and leaf: the sum for each output, and last the weight
    choices: NDArray[np.int32]  # the inputs that it may test


class Scratch(NamedTuple):
    drawn: NDArray[np.int32]
    spans: NDArray[np.int32]  # by node, its part of `drawn`
    sums: Floats  # by node, like a leaf's
    sides: Floats
    boosts: Floats
    reached: NDArray[np.int32]  # by tree
    favourites: NDArray[np.int32]  # inputs, each as often as it has been useful


@inner
def _find_leaves(forest: Forest, inputs: Singles, reached: NDArray[np.int32]) -> int:
    """The trees step in turns, so that the CPU fetches their nodes side by side. Return their number."""
    n_trees = min(forest.head[0].grown, len(forest.nodes))
    for tree in range(n_trees):
        reached[tree] = 0
    is_moving = True
    while is_moving:
        is_moving = False
        for tree in range(n_trees):
            at = reached[tree]
            if at >= 0:
                node = forest.nodes[tree, np.uint32(at)]
                reached[tree] = node.child + (inputs[np.uint32(node.input)] > node.threshold)
                is_moving = True
    return int(n_trees)


@inner
def answer(forest: Forest, inputs: Singles, scratch: Scratch, into: Floats) -> bool:
    n_trees, n_outputs = _find_leaves(forest, inputs, scratch.reached), len(into)
    for output in range(n_outputs):
        into[output] = 0
    for tree in range(n_trees):
        leaf = forest.leaves[tree, ~scratch.reached[tree]]
        share = 1 / (leaf[n_outputs] * n_trees)
        for output in range(n_outputs):
            into[output] += share * leaf[output]
    return n_trees > 0


@inner
def learn(
    forest: Forest,
    memory: Memory,
    inputs: Singles,
    output: int,
    amount: float,
    labels: int,
    scratch: Scratch,
    gains: Floats,
) -> None:
    """The row must be in the memory already. `gains` grows by how much each input separated."""
    weight = forest.head[0].label_weight
    for tree in range(_find_leaves(forest, inputs, scratch.reached)):
        leaf = forest.leaves[tree, ~scratch.reached[tree]]
        leaf[output] += amount * weight
        leaf[-1] += weight
    head, n_trees = forest.head[0], len(forest.nodes)
    if labels >= head.due:
        drawn = scratch.drawn[: min(head.draws, 2 * memory.rings[ALL].filled)]
        draw(memory, head.age_offset, 0.0 if head.age_offset else _RARE_DRAWS, drawn, scratch.boosts)
        tree = head.grown % n_trees
        for place in range(len(gains)):
            gains[place] *= _GAINS_KEPT
        list_favourites(forest.choices, gains, scratch.favourites)
        n_nodes = _grow(forest, tree, memory, drawn, scratch, gains)
        _fill_leaves(forest.nodes[tree], n_nodes, forest.leaves[tree], head.inherited_rows, memory, scratch)
        head.grown += 1
        head.due = labels + min(head.every, 1 + labels // n_trees)


@inner
def list_favourites(choices: NDArray[np.int32], gains: Floats, into: NDArray[np.int32]) -> None:
    total, so_far, place = 0.0, 0.0, 0
    for choice in choices:
        total += gains[choice] + 1e-300
    for choice in choices:
        so_far += gains[choice] + 1e-300
        while place < len(into) and (place + 0.5) / len(into) <= so_far / total:
            into[place] = choice
            place += 1


@spliced
def _grow(
    forest: Forest, tree: int, memory: Memory, drawn: NDArray[np.int32], scratch: Scratch, gains: Floats
) -> int:
    """Level by level, so that a tree that runs out of room is still even."""
    nodes, choices, wanted = forest.nodes[tree], forest.choices, forest.head[0].candidates
    spans, n_nodes, n_leaves, number = scratch.spans, 1, 0, 0
    spans[0, 0], spans[0, 1] = 0, len(drawn)
    while number < n_nodes:
        node, start, stop = nodes[number], spans[number, 0], spans[number, 1]
        tested, threshold, gain = -1, np.float32(0), 0.0
        if (
            stop - start >= _SMALLEST_SPLIT
            and n_nodes + 2 <= len(nodes)
            and len(choices)
            and _is_mixed(memory, drawn[start:stop])
        ):
            tested, threshold, gain = _choose_test(choices, wanted, memory, drawn[start:stop], scratch)
        if tested < 0:
            node.input, node.threshold, node.child = 0, np.inf, ~n_leaves
            n_leaves += 1
        else:
            middle = start
            for place in range(start, stop):
                row = drawn[place]
                drawn[place], drawn[middle] = drawn[middle], row
                middle += memory.rows[np.uint32(row), tested] <= threshold
            node.input, node.threshold, node.child = tested, threshold, n_nodes
            spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
            spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, stop
            n_nodes += 2
            if stop - start >= _ROWS_JUDGED:  # Smaller nodes mostly split on noise.
                gains[tested] += gain * (stop - start) / len(drawn)
        number += 1
    return n_nodes


@inner
def _is_mixed(memory: Memory, rows: NDArray[np.int32]) -> bool:
    for row in rows:
        if memory.outputs[row] != memory.outputs[rows[0]] or memory.amounts[row] != memory.amounts[rows[0]]:
            return True
    return False


@spliced
def _choose_test(
    choices: NDArray[np.int32], wanted: int, memory: Memory, rows: NDArray[np.int32], scratch: Scratch
) -> tuple[int, np.float32, float]:
    """The best of a few random tests, by the variance that it explains, which for classes is Gini's gain."""
    sides = scratch.sides
    judged, n_outputs = rows[:: 1 + (len(rows) - 1) // _ROWS_JUDGED], sides.shape[1]
    best, best_threshold, best_gain, tried = -1, np.float32(0), -1.0, 0
    for _ in range(6 * wanted):  # Some inputs are constant in a node.
        among = scratch.favourites if uniform(memory.random) < _FAVOURED_SHARE else choices
        tested = among[int(uniform(memory.random) * len(among))]
        first = int(uniform(memory.random) * len(judged))
        one, other = (
            memory.rows[judged[first], tested],
            memory.rows[judged[int(uniform(memory.random) * len(judged))], tested],
        )
        for row in judged:
            if other != one:
                break
            other = memory.rows[row, tested]
        if other == one:
            continue
        threshold = np.float32(one + uniform(memory.random) * (other - one))
        if threshold >= max(one, other):
            threshold = min(one, other)
        for output in range(n_outputs):
            sides[0, output] = sides[1, output] = 0
        higher = 0
        for row in judged:
            at = np.uint32(row)
            side = memory.rows[at, tested] > threshold
            sides[np.uint32(side), np.uint32(memory.outputs[at])] += memory.amounts[at]
            higher += side
        lower, gain = len(judged) - higher, 0.0
        for output in range(n_outputs):
            gain += (sides[0, output] * higher - sides[1, output] * lower) ** 2
        gain /= lower * higher * len(judged) ** 2
        if gain > best_gain:
            best, best_threshold, best_gain = tested, threshold, gain
        tried += 1
        if tried == wanted:
            break
    return best, best_threshold, best_gain


@spliced
def _fill_leaves(
    nodes: Records, n_nodes: int, leaves: Singles, shrink: float, memory: Memory, scratch: Scratch
) -> None:
    """Each node also counts a little of its parent's estimate, so that no leaf is sure of a few rows."""
    sums, width = scratch.sums, leaves.shape[1]
    for number in range(n_nodes - 1, -1, -1):
        child = nodes[number].child
        for place in range(width):
            sums[number, place] = 0.0 if child < 0 else sums[child, place] + sums[child + 1, place]
        if child < 0:
            for row in scratch.drawn[scratch.spans[number, 0] : scratch.spans[number, 1]]:
                weight = 1 / scratch.boosts[memory.outputs[row]]
                sums[number, memory.outputs[row]] += weight * memory.amounts[row]
                sums[number, -1] += weight
    squares = 0.0
    for place in range(width - 1):
        squares += (sums[0, place] / sums[0, -1]) ** 2
    if width > 2:  # The rarer the other classes, the less a few rows say.
        shrink *= 0.5 / max(1 - squares, 0.002)
    for number in range(n_nodes):
        child, inherited = nodes[number].child, shrink / sums[number, -1]
        for place in range(width):
            if child < 0:
                leaves[~child, place] = sums[number, place]
            else:
                sums[child, place] += inherited * sums[number, place]
                sums[child + 1, place] += inherited * sums[number, place]
