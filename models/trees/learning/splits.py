"""Candidate tests and their information gain."""

import math

from thalweg.models.core.compiled import Floats, Integers, Records, inlined, inner, spliced
from thalweg.models.trees.structure.branches import AT_MOST, EQUALS, LEAF, MAX_BRANCHES, MULTIWAY, YES, Split
from thalweg.models.trees.structure.categories import find_cell
from thalweg.models.trees.structure.layout import LEFT, NONE, RIGHT, Model
from thalweg.models.trees.structure.nodes import total
from thalweg.models.trees.structure.statistics import HIGH, LOW, MEAN, SQUARES, WEIGHT

_LEAST_SHARE = 0.01
_ROUNDING = 1e-12  # a tie goes to multiway, then to the category seen first, whatever the last digits say
_TINY = 1e-300
_BITS = 1 / math.log(2)


@inlined
def _divide_numbers(blocks: Floats, block_of: Integers, sides: Floats, split: Split) -> None:
    column = split.column
    for label, block in enumerate(block_of):
        weight = left = 0.0
        if block != NONE:
            weight = blocks[block, WEIGHT, column]
            if split.value >= blocks[block, HIGH, column]:
                left = weight
            elif split.value >= blocks[block, LOW, column]:
                offset, squares = split.value - blocks[block, MEAN, column], blocks[block, SQUARES, column]
                if weight > 1.0 and squares > 0.0:
                    left = weight * 0.5 * math.erfc(-offset / math.sqrt(2.0 * squares / (weight - 1.0)))
                elif offset >= 0.0:
                    left = weight
        sides[LEFT, label], sides[RIGHT, label] = left, weight - left


@inner
def divide(model: Model, node: int, split: Split) -> None:
    """Estimate the class weights on the two sides of a binary test, into LEFT and RIGHT."""
    sides = model.by_class
    if split.test == AT_MOST:
        _divide_numbers(model.blocks, model.block_of[node], sides, split)
        return
    totals = find_cell(model.cells, model.buckets, node, split.column, NONE)
    cell = find_cell(model.cells, model.buckets, node, split.column, int(split.value))
    for label in range(model.head[0].n_classes):
        weight = 0.0 if totals == NONE else model.cell_counts[totals, label]
        left = 0.0 if cell == NONE else model.cell_counts[cell, label]
        sides[LEFT, label], sides[RIGHT, label] = left, max(weight - left, 0.0)


@inlined
def _x_log_x(weight: float) -> float:
    return weight * math.log(weight) if weight > 0.0 else 0.0


@inner
def _disorder(weights: Floats, row: int, n_classes: int) -> float:
    """Entropy in nats, times the total weight."""
    result = _x_log_x(total(weights, row, n_classes))
    for label in range(n_classes):
        result -= _x_log_x(weights[row, label])
    return result


@inner
def _gain_of_sides(sides: Floats, n_classes: int) -> float:
    left, right = total(sides, LEFT, n_classes), total(sides, RIGHT, n_classes)
    weight = left + right
    if min(left, right) <= _LEAST_SHARE * weight:
        return -1.0
    gain = -left * math.log(left / weight) - right * math.log(right / weight)
    for label in range(n_classes):
        left, right = sides[LEFT, label], sides[RIGHT, label]
        if left > 0.0 and right > 0.0:  # the terms of a class that goes one way cancel
            both = left + right
            gain += left * math.log(max(left / both, _TINY)) + right * math.log(max(right / both, _TINY))
    return max(gain, 0.0) / weight * _BITS


@inner
def gain_of(model: Model, node: int, split: Split) -> float:
    """A test's information gain in bits, or -1 if it is inadmissible."""
    n_classes = model.head[0].n_classes
    if split.test != MULTIWAY:
        divide(model, node, split)
        return _gain_of_sides(model.by_class, n_classes)
    totals = find_cell(model.cells, model.buckets, node, split.column, NONE)
    if totals == NONE:
        return -1.0
    weight, remaining, n_large = total(model.cell_counts, totals, n_classes), 0.0, 0
    cell = model.cells[totals].next
    while cell != NONE:
        n_large += total(model.cell_counts, cell, n_classes) > _LEAST_SHARE * weight
        remaining += _disorder(model.cell_counts, cell, n_classes)
        cell = model.cells[cell].next
    if n_large < 2:
        return -1.0
    return max(_disorder(model.cell_counts, totals, n_classes) - remaining, 0.0) / weight * _BITS


@inner
def is_open(nodes: Records, node: int, split: Split) -> bool:
    """Whether the ancestors leave a binary test undecided: statistics can predate the tests above."""
    while nodes[node].parent != NONE:
        branch, node = nodes[node].branch, nodes[node].parent
        above = nodes[node]
        if above.column != split.column:
            continue
        if above.test == AT_MOST:
            if split.value >= above.value if branch == YES else split.value <= above.value:
                return False
        elif above.test == MULTIWAY or branch == YES or split.value == above.value:
            return False
    return True


@inner
def _best_threshold(model: Model, node: int, column: int) -> tuple[Split, float]:
    head = model.head[0]
    low, high = math.inf, -math.inf
    for label in range(head.n_classes):
        block = model.block_of[node, label]
        if block != NONE:
            low = min(low, model.blocks[block, LOW, column])
            high = max(high, model.blocks[block, HIGH, column])
    best, best_gain = Split(LEAF, column, 0.0), -1.0
    for step in range(1, head.n_thresholds + 1 if low < high else 0):
        split = Split(AT_MOST, column, low + step * (high - low) / (head.n_thresholds + 1))
        _divide_numbers(model.blocks, model.block_of[node], model.by_class, split)
        gain = _gain_of_sides(model.by_class, head.n_classes)
        if gain > best_gain and is_open(model.nodes, node, split):
            best, best_gain = split, gain
    return best, best_gain


@spliced
def _best_categories(model: Model, node: int, column: int) -> tuple[Split, float]:
    best, best_gain, n_open = Split(LEAF, column, 0.0), -1.0, 0
    totals = find_cell(model.cells, model.buckets, node, column, NONE)
    if totals == NONE:
        return best, best_gain
    n_classes, cell = model.head[0].n_classes, model.cells[totals].next
    least_weight = _LEAST_SHARE * total(model.cell_counts, totals, n_classes)
    while cell != NONE:
        split = Split(EQUALS, column, float(model.cells[cell].code))
        if total(model.cell_counts, cell, n_classes) > least_weight and is_open(model.nodes, node, split):
            n_open += 1
            gain = gain_of(model, node, split)
            if gain >= best_gain - _ROUNDING:
                best, best_gain = split, gain
        cell = model.cells[cell].next
    if n_open > 1 and model.cells[totals].size <= MAX_BRANCHES and not model.head[0].binary_splits:
        split = Split(MULTIWAY, column, 0.0)
        gain = gain_of(model, node, split)
        if gain >= best_gain - _ROUNDING:
            best, best_gain = split, gain
    return best, best_gain


@inner
def best_split(model: Model, node: int) -> tuple[Split, float, float]:
    """The best test, its gain, and the best gain of any other column. The gains are 0 if there is none."""
    best, best_gain, second_gain = Split(LEAF, NONE, 0.0), 0.0, 0.0
    for column in range(model.head[0].width):
        if model.nominal[column]:
            split, gain = _best_categories(model, node, column)
        else:
            split, gain = _best_threshold(model, node, column)
        if gain >= best_gain:
            best, best_gain, second_gain = split, gain, best_gain
        else:
            second_gain = max(second_gain, gain)
    return best, best_gain, second_gain
