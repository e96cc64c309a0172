"""PLASTIC-A's background tree: started when the error rises, promoted when it does better."""

import math

from thalweg.models.core.compiled import inner
from thalweg.models.trees.learning.adwin import error_rose, measure
from thalweg.models.trees.structure.layout import BACKGROUND, MAIN, NONE, Model
from thalweg.models.trees.structure.nodes import free_subtree, new_node

_LEAST_WIDTH = 200
_PROBATION = 5000
_DECISIVE_RATIO = 0.25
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
    head, windows = model.head[0], model.windows
    restart = error_rose(windows[MAIN], main_erred, head.clock)
    if model.roots[BACKGROUND] != NONE:
        restart = error_rose(windows[BACKGROUND], background_erred, head.clock)
    if restart:
        _retire(model, BACKGROUND)
        model.roots[BACKGROUND] = new_node(model)
        head.background_start = head.clock
    if model.roots[BACKGROUND] == NONE:
        return
    main_width, main_errors = measure(windows[MAIN])
    width, errors = measure(windows[BACKGROUND])
    if min(main_width, width) > _LEAST_WIDTH:
        main_rate = main_errors / main_width
        lead = main_rate - errors / width
        bound = math.sqrt(2.0 * main_rate * (1.0 - main_rate) * _CONFIDENCE * (1 / main_width + 1 / width))
        # Under adaptive leaves the background tree already has a say, so a passing lead need not cost
        # the main tree all that it knows.
        is_proven = (
            not head.adaptive
            or head.clock - head.background_start >= _PROBATION
            or errors / width < _DECISIVE_RATIO * main_rate
        )
        if -lead > bound or (lead > bound and is_proven):
            _retire(model, MAIN if lead > 0.0 else BACKGROUND)
