"""Streams and checks that the tree tests share."""

import numpy as np

from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.learning.growth import change_due_node
from thalweg.models.trees.saving import preorder
from thalweg.models.trees.storage import with_room
from thalweg.models.trees.structure import layout
from thalweg.models.trees.structure.branches import AT_MOST, MULTIWAY, NO, YES

KINDS = ["hoeffding", "efdt", "plastic", "plastic-a"]
NOMINAL = [False, True, False, True]


def shifting_stream(seed, n_rows, n_concepts=6, missing=0.0):
    """Rows over `NOMINAL` columns, three classes and weights. Each concept rests on two random tests."""
    random = np.random.default_rng(seed)
    rows = random.random((n_rows, len(NOMINAL)))
    rows[:, NOMINAL] = np.floor(rows[:, NOMINAL] ** 1.5 * 4)
    classes = np.zeros(n_rows, np.int32)
    for part in np.array_split(np.arange(n_rows), n_concepts):
        outcomes = []
        for column in random.integers(0, len(NOMINAL), 2):
            values = rows[part, column]
            if not NOMINAL[column]:
                outcomes.append(values > random.uniform(0.15, 0.85))
            else:
                outcomes.append(values if random.random() < 0.4 else values == random.integers(4))
        classes[part] = random.integers(0, 3, (4, 4))[tuple(np.array(outcomes, int))]
    noisy = random.random(n_rows) < 0.1
    classes[noisy] = random.integers(0, 3, noisy.sum())
    classes[:3] = 0, 1, 2
    rows[random.random(rows.shape) < missing] = np.nan
    return rows, classes, random.uniform(0.5, 2, n_rows)


def new_learner(settings, nominal=NOMINAL, n_classes=3):
    learner = TreeLearner(settings)
    learner.reshape(nominal, n_classes)
    return learner


def impose(learner, node, test, column, value):
    """Make a node adopt a test, whatever its gain."""
    head = learner.model.head[0]
    head["due_node"], head["due_test"], head["due_column"], head["due_value"] = node, test, column, value
    while not change_due_node(learner.model):
        learner.model = with_room(learner.model)


def check_structure(learner):
    """Every slot is in use once or free, every branch can be reached, and the depth limit holds."""
    model, head = learner.model, learner.model.head[0]
    free, slot = [], head["free_node"]
    while slot != layout.NONE:
        free.append(slot)
        slot = model.nodes[slot]["sibling"]

    used, stack = [], [(root, layout.NONE, []) for root in model.roots if root != layout.NONE]
    while stack:
        slot, parent, path = stack.pop()
        node = model.nodes[slot]
        used.append(slot)
        assert (node["parent"], node["depth"]) == (parent, len(path))
        assert len(path) <= learner.settings.max_depth
        assert _is_satisfiable(path), path
        child = node["child"]
        while child != layout.NONE:
            condition = node["column"], node["test"], node["value"], model.nodes[child]["branch"]
            stack.append((child, slot, [*path, condition]))
            child = model.nodes[child]["sibling"]
    assert sorted(used + free) == list(range(len(model.nodes)))
    assert sorted(used) == sorted(preorder(model))

    blocks = model.block_of[used][model.block_of[used] != layout.NONE]
    assert len(set(blocks)) == len(blocks) == head["n_blocks"]
    assert (model.block_of[free] == layout.NONE).all()
    assert np.isin(model.cells["node"], used).sum() == head["n_cells"] == (model.cells["node"] >= 0).sum()
    assert TreeLearner.from_bytes(learner.to_bytes()).to_bytes() == learner.to_bytes()


def _is_satisfiable(path):
    if not path:
        return True
    tests = [(test, value, branch) for column, test, value, branch in path if column == path[-1][0]]
    yes = {value for test, value, branch in tests if test != MULTIWAY and branch == YES}
    no = {value for test, value, branch in tests if test != MULTIWAY and branch == NO}
    if tests[0][0] == AT_MOST:
        return max(no, default=-np.inf) < min(yes, default=np.inf)
    equal = yes | {branch for test, _, branch in tests if test == MULTIWAY}
    return len(equal) <= 1 and not equal & no
