"""Takes columns out of a blend, with the inputs that are made of them."""

import numpy as np

from thalweg.models.blend import inputs
from thalweg.models.blend.layout import FORESTS, Arrays
from thalweg.models.core.cut import Cut, Mask, renumbered


def drop_columns(arrays: Arrays, cut: Cut) -> None:
    columns, specs = arrays["columns"], arrays["inputs"]
    kept, of_column = cut.kept_columns(len(columns)), specs["kind"] < inputs.LATEST_LABELS
    cells = np.ones(len(arrays["cells"]), np.bool_)
    for first, count in columns[["first_cell", "cells"]][~kept].tolist():
        cells[first : first + count] = False
    columns["first_cell"] = np.append(0, cells.cumsum())[columns["first_cell"]]
    specs["column"][of_column] = renumbered(kept)[specs["column"][of_column]]
    arrays["columns"], arrays["cells"] = columns[kept], arrays["cells"][cells]
    keep_inputs(arrays, specs["column"] >= 0)


def keep_inputs(arrays: Arrays, kept: Mask) -> None:
    """A test of another input then sends every row the way that the input's mean went."""
    if kept.all():
        return
    for name in (*(f"{forest} nodes" for forest in FORESTS), "boosted tests"):
        tested, threshold = arrays[name]["input"], arrays[name]["threshold"]
        is_void = ~kept[tested]
        goes_on = arrays["inputs"]["mean"][tested] > threshold
        threshold[is_void] = np.where(goes_on[is_void], -np.inf, np.inf)
        tested[:] = renumbered(kept)[tested].clip(0)
    arrays["inputs"], arrays["gains"] = arrays["inputs"][kept], arrays["gains"][kept]
    arrays["rows"] = arrays["rows"][:, kept]
    arrays["weights"] = np.delete(arrays["weights"], 2 + np.flatnonzero(~kept), axis=1)
