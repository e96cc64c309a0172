"""Takes columns and classes out of a tree. It works on the saved form, which loading checks and links."""

import numpy as np

from thalweg.models.core.cut import Cut, renumbered
from thalweg.models.trees.saving import flatten, pack_model
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.structure.branches import LEAF
from thalweg.models.trees.structure.layout import NONE, SLOPES, Model


def saved_without(model: Model, settings: TreeSettings, cut: Cut) -> bytes | None:
    """A node that tests such a column becomes a leaf. None if no class that it has learned would be left."""
    saved, arrays = flatten(model, settings)
    columns, classes = cut.kept_columns(saved.learned_width), cut.kept_classes(saved.learned_classes)
    if not classes.any():
        return None
    saved.nominal, saved.n_classes = (
        cut.of_columns(saved.nominal),
        len(cut.of_classes(range(saved.n_classes))),
    )
    saved.learned_width, saved.learned_classes = int(columns.sum()), int(classes.sum())

    parent, _, test, column, _, _ = arrays["node_integers"]
    value, observed, _, _ = arrays["node_floats"]
    column[:] = renumbered(columns)[column]
    test[column == NONE], value[column == NONE] = LEAF, 0.0
    nodes = np.ones(len(parent), np.bool_)
    for node in np.flatnonzero(parent != NONE).tolist():  # Parents come first.
        nodes[node] = nodes[parent[node]] and test[parent[node]] != LEAF
    parent[:] = renumbered(nodes)[parent]
    for weights in arrays["counts"].T[
        ~classes
    ]:  # or else the Hoeffding bound would rest on rows that are gone
        observed[:] = np.maximum(observed - weights, 0)

    of_node, of_column, _ = arrays["cells"]
    cells = nodes[of_node] & columns[of_column] & arrays["cell_counts"][:, classes].any(axis=1)
    of_node[:], of_column[:] = renumbered(nodes)[of_node], renumbered(columns)[of_column]
    blocks = np.outer(nodes, classes)[arrays["has_block"] > 0]
    kept = {
        "node_integers": arrays["node_integers"][:, nodes],
        "node_floats": arrays["node_floats"][:, nodes],
        "counts": arrays["counts"][nodes][:, classes],
        "has_block": arrays["has_block"][nodes][:, classes],
        "blocks": arrays["blocks"][blocks][:, :, columns],
        "cells": arrays["cells"][:, cells],
        "cell_counts": arrays["cell_counts"][cells][:, classes],
        "scales": arrays["scales"][:, columns],
        "layer": arrays["layer"][classes][:, np.append([True] * SLOPES, columns)],
    }
    return pack_model(saved, arrays | kept)
