"""PLASTIC-A's background tree: started when the error rises, promoted when it does better."""

import math

from thalweg.models.trees.adwin import error_rose, measure
from thalweg.models.trees.layout import BACKGROUND, MAIN, NONE, Model, inner
from thalweg.models.trees.nodes import free_subtree, new_node

_LEAST_WIDTH = 200
_CONFIDENCE = math.log(2 / 0.05)


@inner
def _retire(model: Model, tree: int) -> None:
    """Free one tree. The other is then the main one, and has no background tree."""
    roots, windows, kept = model.roots, model.windows, MAIN + BACKGROUND - tree
    if roots[tree] != NONE:
        free_subtree(model, roots[tree])
    roots[MAIN], roots[BACKGROUND] = roots[kept], NONE
    for level in range(windows.shape[1]):
        for bucket in range(windows.shape[2]):
            windows[MAIN, level, bucket] = windows[kept, level, bucket]
            windows[BACKGROUND, level, bucket] = 0


@inner
def compare_trees(model: Model, main_erred: bool, background_erred: bool) -> None:
    """Act on the two trees' answers to the current row. Takes up to one free node."""
    clock, windows = model.head[0].clock, model.windows
    restart = error_rose(windows[MAIN], main_erred, clock)
    if model.roots[BACKGROUND] != NONE:
        restart = error_rose(windows[BACKGROUND], background_erred, clock)
    if restart:
        _retire(model, BACKGROUND)
        model.roots[BACKGROUND] = new_node(model)
    if model.roots[BACKGROUND] == NONE:
        return
    main_width, main_errors = measure(windows[MAIN])
    width, errors = measure(windows[BACKGROUND])
    if min(main_width, width) > _LEAST_WIDTH:
        main_rate = main_errors / main_width
        lead = main_rate - errors / width
        bound = math.sqrt(2.0 * main_rate * (1.0 - main_rate) * _CONFIDENCE * (1 / main_width + 1 / width))
        if abs(lead) > bound:
            _retire(model, MAIN if lead > 0.0 else BACKGROUND)
