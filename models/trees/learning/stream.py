"""The kernel that takes a batch of predictions and updates through a model.

It stops for rare work: a full pool, a change of test, the memory cap. Leaving that to other kernels keeps
this one quick to compile. Called again, a row carries on where it stopped: `row_begun` says that it has
been answered, and `visited` which nodes have learned it.
"""

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records, inlined, kernel_with, spliced
from thalweg.models.trees.learning.background import compare_trees
from thalweg.models.trees.learning.correction import correct, learn_correction, note_evidence
from thalweg.models.trees.learning.growth import needs_change
from thalweg.models.trees.learning.leaves import answer
from thalweg.models.trees.structure.branches import LEAF, MAX_BRANCHES, branch_taken
from thalweg.models.trees.structure.categories import most_categories
from thalweg.models.trees.structure.layout import (
    ANSWER,
    BACKGROUND,
    HOEFFDING,
    MAIN,
    NONE,
    PLASTIC_A,
    ROOT,
    STANDARD,
    Model,
)
from thalweg.models.trees.structure.links import last_child
from thalweg.models.trees.structure.memory_cap import bytes_in_use
from thalweg.models.trees.structure.nodes import child_taken, has_room, largest, new_node
from thalweg.models.trees.structure.statistics import (
    extend_to_row,
    observe,
    read_row,
    standardise,
    update_scales,
)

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


@spliced
def _predict(
    model: Model, n_codes: int, truth: int, weight: float, steps: Records, output: int
) -> tuple[int, int]:
    """Put the model's probabilities in ANSWER, and return the main and the background tree's own classes."""
    head, main, background = model.head[0], NONE, NONE
    for source in (ROOT, BACKGROUND, MAIN):
        node = model.roots[BACKGROUND if source == BACKGROUND else MAIN]
        if node != NONE and source != ROOT:
            node = _descend(model, node, steps, output if source == MAIN else len(steps))
        elif node != NONE and (not head.adaptive or head.kind == HOEFFDING or model.nodes[node].test == LEAF):
            node = NONE  # the root has no statistics, or nothing to add
        if node != NONE:
            main = answer(model, node, n_codes, truth, weight)  # MAIN comes last
            background = main if source == BACKGROUND else background
        if head.adaptive:
            note_evidence(model.by_class, source, node != NONE, head.n_classes)
    if head.adaptive:
        standardise(model.scales, model.by_column, head.width)
        correct(
            model.layer, model.trust, model.by_column[STANDARD], model.by_class, head.width, head.n_classes
        )
    return main, background


@spliced
def _train(model: Model, node: int, label: int, weight: float, n_codes: int) -> bool:
    """Learn the current row from `node` down. False if it has to stop on the way."""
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
        period = head.grace_period if record.test == LEAF else head.reevaluation_period
        if record.events >= period:
            # A review reads every category, so one with many waits longer and the cost per row stays flat.
            n_categories = most_categories(model, node)
            record.events = min(period - n_categories, 0) if n_categories > MAX_BRANCHES else 0
            if needs_change(model, node):
                head.due_node = node
                return False
        if record.test == LEAF:
            break
        branch = branch_taken(record, model.by_column)
        child = child_taken(model, node, branch)
        if child == NONE:
            last, n_children = last_child(nodes, node)
            if n_children >= MAX_BRANCHES:
                break
            if not has_room(model, 1, 0, 0):
                return False
            # Last in the list, because a category that turns up late is likely to be rare.
            child = nodes[last].sibling = new_node(model)
            nodes[child].parent, nodes[child].branch, nodes[child].depth = node, branch, record.depth + 1
        node = child
    return True


# For one row, passing all these arrays would take half as long as the work.
@kernel_with(_nrt=False, no_cfunc_wrapper=True, forceinline=True)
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
) -> tuple[int, int, bool]:
    """Return the next row (or BAD_CLASS), the next output, and whether work waits. No `weights` means 1."""
    head, roots, by_class = model.head[0], model.roots, model.by_class
    for row in range(len(labels) if first_row == 0 else 0):
        if not NONE <= labels[row] < model.counts.shape[1]:
            return BAD_CLASS, output, True
    for row in range(first_row, len(labels)):
        weight = weights[row] if len(weights) else 1.0
        label = int(np.int64(labels[row])) if weight > 0.0 else NONE
        n_codes = read_row(model, rows, row)
        if not head.row_begun:
            if label != NONE and not has_room(model, 1, 0, 0):
                return row, output, True
            answers, main, background = answer_all or labels[row] == NONE, NONE, NONE
            if answers or head.adaptive or head.kind == PLASTIC_A:
                main, background = _predict(
                    model, n_codes, label, weight, steps, output if answers else len(steps)
                )
            if answers:
                predicted[output] = NONE if main == NONE else largest(by_class, ANSWER, head.n_classes)
                for known in range(head.n_classes):
                    probabilities[output, known] = by_class[ANSWER, known]
                output += 1
            if label == NONE:
                continue
            head.clock += 1
            head.total_weight += weight
            head.row_begun = True
            if head.adaptive and label < head.n_classes:
                scores = model.by_column[STANDARD]
                learn_correction(model.layer, model.trust, scores, by_class, model.head, label, weight)
            extend_to_row(model, label)
            if head.adaptive:
                update_scales(model.scales, model.by_column, head.width)
            if roots[MAIN] == NONE:
                roots[MAIN] = new_node(model)
            elif head.kind == PLASTIC_A:
                compare_trees(model, main != label, background != label)
        for root in roots:
            if not _train(model, root, label, weight, n_codes):
                return row, output, True
        head.row_begun = False
        if bytes_in_use(model.head) > head.max_bytes:
            return row + 1, output, True
    return len(labels), output, False
