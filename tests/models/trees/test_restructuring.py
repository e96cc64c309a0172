"""What holds after any node of any tree adopts any test that is still open to it."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.models.trees.support import NOMINAL, check_structure, impose, new_learner, shifting_stream
from thalweg.models.trees.saving import preorder
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.structure import layout
from thalweg.models.trees.structure.branches import AT_MOST, EQUALS, LEAF, MULTIWAY

EAGER = {"delta": 0.5, "grace_period": 20, "reevaluation_period": 20}


def grown(seed, **parameters):
    learner = new_learner(TreeSettings(kind="plastic", leaves="majority", **EAGER, **parameters))
    learner.run(*shifting_stream(seed, 3000))
    return learner


def route(learner, row):
    """The slots from the root to the node that answers."""
    nodes, path = learner.model.nodes, [learner.model.roots[0]]
    while (node := nodes[path[-1]])["test"] != LEAF:
        value = row[node["column"]]
        branch = {AT_MOST: value > node["value"], EQUALS: value != node["value"]}
        child = node["child"]
        while child != layout.NONE and nodes[child]["branch"] != branch.get(node["test"], value):
            child = nodes[child]["sibling"]
        if child == layout.NONE:
            break
        path.append(child)
    return path


def predict(learner, rows):
    return learner.run(rows, np.full(len(rows), -1, np.int32)).probabilities


@settings(max_examples=150)
@given(st.integers(0, 10_000), st.integers(1, 6), st.booleans(), st.data())
def test_rows_keep_the_leaves_that_are_carried_over(seed, reach, binary, data):
    learner = grown(seed, reach=reach, binary_splits=binary, max_depth=60)
    nodes, root = learner.model.nodes.copy(), learner.model.roots[0]
    assume(nodes[root]["test"] != LEAF)
    column = data.draw(st.integers(0, len(NOMINAL) - 1))
    if NOMINAL[column]:
        test, value = data.draw(st.sampled_from([(MULTIWAY, 0), *((EQUALS, c) for c in range(4))]))
    else:
        present = sorted({n["value"] for n in nodes[preorder(learner.model)] if n["column"] == column})
        test, value = AT_MOST, data.draw(st.sampled_from([0.1, 0.5, 0.9, *present]))
    rows = shifting_stream(seed + 1, 100)[0]
    old_paths, old_answers = [route(learner, row) for row in rows], predict(learner, rows)
    old_counts = learner.model.counts.copy()

    impose(learner, root, test, column, value)

    check_structure(learner)
    adopted = learner.model.nodes[root]
    assert (adopted["test"], adopted["column"], adopted["value"]) == (test, column, value)
    assert np.array_equal(learner.model.counts[root], old_counts[root])
    for row, old_path, old, new in zip(rows, old_paths, old_answers, predict(learner, rows), strict=True):
        leaf = old_path[-1]
        met = next((nodes[slot] for slot in old_path[:reach] if nodes[slot]["column"] == column), None)
        if met is None or nodes[leaf]["test"] != LEAF or not old_counts[leaf].any():
            continue
        if is_carried_over(met, test, value, row[column]):
            path = route(learner, row)
            assert path[-1] == leaf
            assert len(path) == 2 or np.array_equal(old, new)  # a direct child gets new class weights


def is_carried_over(met, test, value, cell):
    if test == AT_MOST:
        return (cell <= value) == (cell <= met["value"])
    if met["test"] == MULTIWAY:
        return True
    if test == MULTIWAY:
        return cell == met["value"]
    return value == met["value"] or cell != value


def test_no_prediction_changes_when_every_path_meets_the_new_test():
    random = np.random.default_rng(0)
    rows = random.integers(0, 3, (6000, 2)).astype(float)
    classes = np.array([[0, 0, 1], [2, 2, 3], [4, 5, 5]], np.int32)[tuple(rows.T.astype(int))]
    learner = new_learner(TreeSettings(kind="plastic", leaves="majority"), [True, True], 6)
    learner.run(rows, classes)
    root = learner.model.roots[0]
    assert (learner.model.nodes[root]["column"], learner.n_nodes) == (0, 13)
    before = predict(learner, rows)

    impose(learner, root, MULTIWAY, 1, 0)

    assert (learner.model.nodes[root]["column"], learner.n_nodes) == (1, 13)
    assert np.array_equal(predict(learner, rows), before)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    kind=st.sampled_from(["hoeffding", "efdt", "plastic", "plastic-a"]),
    max_depth=st.integers(0, 8),
    reach=st.integers(1, 6),
    binary_splits=st.booleans(),
    max_bytes=st.sampled_from([10_000, 60_000, 2**25]),
)
def test_the_structure_stays_sound_while_concepts_change(seed, **parameters):
    learner = new_learner(TreeSettings(**EAGER, **parameters))
    stream = shifting_stream(seed, 4000, missing=0.03)
    for start in range(0, 4000, 500):
        learner.run(*(part[start : start + 500] for part in stream))
        check_structure(learner)
        assert learner.nbytes <= parameters["max_bytes"]
