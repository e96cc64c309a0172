"""The kernel that takes a batch of predictions and updates through a model.

It returns early when a pool is full, and is called again from the same row. The row then carries on
where it stopped: `row_begun` says that it has been answered, and `visited` which nodes have learned it.
"""

import numpy as np
from numpy.typing import NDArray

from thalweg.models.trees.background import compare_trees
from thalweg.models.trees.budget import bytes_in_use, shrink
from thalweg.models.trees.growth import review
from thalweg.models.trees.layout import (
    ANSWER,
    BACKGROUND,
    HOEFFDING,
    LEAF,
    MAIN,
    NONE,
    PLASTIC_A,
    Floats,
    Model,
    Records,
    entry,
    inlined,
)
from thalweg.models.trees.leaves import answer, learn_from_answer
from thalweg.models.trees.links import attach
from thalweg.models.trees.nodes import branch_taken, child_taken, has_room, new_node
from thalweg.models.trees.statistics import extend_to_row, observe, read_row, update_scales

BAD_CLASS = -1


@inlined
def _descend(model: Model, node: int, steps: Records, output: int) -> int:
    """The node that answers the current row. The way there goes to `steps[output]`, if that exists."""
    nodes = model.nodes
    while nodes[node].test != LEAF:
        record = nodes[node]
        branch = branch_taken(record, model.by_column)
        child = child_taken(model, node, branch)
        if child == NONE:
            break
        if output < len(steps):
            step = steps[output, record.depth]
            step.test, step.column, step.value = record.test, record.column, record.value
            step.branch, step.missing = nodes[child].branch, branch == NONE
        node = child
    return node


@inlined
def _train(model: Model, node: int, label: int, weight: float, n_codes: int) -> bool:
    """Learn the current row from `node` down. False for lack of room."""
    head, nodes = model.head[0], model.nodes
    while node != NONE:
        record = nodes[node]
        if record.visited != head.clock:
            if record.test == LEAF or head.kind != HOEFFDING:
                if not has_room(model, 0, 1, 2 * n_codes):
                    return False
                observe(model, node, label, weight, n_codes)
            model.counts[node, label] += weight
            record.visited = head.clock
        if record.events >= (head.grace_period if record.test == LEAF else head.reevaluation_period):
            if not review(model, node):
                return False
            record.events = 0
        if record.test == LEAF:
            break
        branch = branch_taken(record, model.by_column)
        child = child_taken(model, node, branch)
        if child == NONE:
            if not has_room(model, 1, 0, 0):
                return False
            child = new_node(model)
            attach(nodes, node, child, branch)
        node = child
    return True


@entry
def run_rows(
    model: Model,
    rows: Floats,
    labels: NDArray[np.int32],
    weights: Floats,
    answer_all: bool,
    first_row: int,
    output: int,
    predicted: NDArray[np.int32],
    probabilities: Floats,
    steps: Records,
) -> tuple[int, int]:
    """Return the next row, or BAD_CLASS, and the next output. Empty `weights` are all 1."""
    head, roots = model.head[0], model.roots
    for row in range(len(labels) if first_row == 0 else 0):
        if not NONE <= labels[row] < model.counts.shape[1]:
            return BAD_CLASS, output
    for row in range(first_row, len(labels)):
        label, weight = int(np.int64(labels[row])), weights[row] if len(weights) else 1.0
        learns, answers = label != NONE and weight > 0.0, label == NONE or answer_all
        n_codes = read_row(model, rows, row)
        if not head.row_begun:
            if learns and not has_room(model, 1, 0, 0):
                return row, output
            main = background = NONE
            n_trees = 2 if learns and (head.adaptive or head.kind == PLASTIC_A) else int(answers)
            for tree in range(n_trees):
                if roots[tree] == NONE:
                    break
                reported = answers and tree == MAIN
                node = _descend(model, roots[tree], steps, output if reported else len(steps))
                likeliest = answer(model, node, n_codes)
                main, background = (likeliest, NONE) if tree == MAIN else (main, likeliest)
                if likeliest != NONE:
                    for known in range(head.n_classes if reported else 0):
                        probabilities[output, known] = model.by_class[ANSWER, known]
                    if learns and head.adaptive:
                        learn_from_answer(model, node, label, weight)
            if answers:
                predicted[output] = main
                output += 1
            if not learns:
                continue
            head.clock += 1
            head.row_begun = True
            extend_to_row(model, label)
            if head.adaptive:
                update_scales(model.scales, model.by_column, head.width)
            if roots[MAIN] == NONE:
                roots[MAIN] = new_node(model)
            elif head.kind == PLASTIC_A:
                compare_trees(model, main != label, background != label)
        for tree in range(BACKGROUND + 1):
            if not _train(model, roots[tree], label, weight, n_codes):
                return row, output
        head.row_begun = False
        if bytes_in_use(model.head) > head.max_bytes:
            shrink(model)
    return len(labels), output
