"""Puts a blend's arrays in order again once columns and classes are out."""

import numpy as np

from thalweg.models.blend import growth, inputs
from thalweg.models.blend.forgetting.classes import drop_classes, newest_rows
from thalweg.models.blend.forgetting.columns import drop_columns
from thalweg.models.blend.layout import Arrays
from thalweg.models.blend.memory import ALL
from thalweg.models.blend.settings import BlendSettings
from thalweg.models.core.cut import Cut


def without(old: Arrays, settings: BlendSettings, cut: Cut) -> Arrays | None:
    """None if nothing that it has learned would be left. `old` is not to be used again."""
    if not drop_classes(old, cut):
        return None
    drop_columns(old, cut)
    # The rows and the forests get back the room that they had to give up.
    grown = growth.grown(old, settings, [], np.empty(0), False, 1)
    arrays = {name: np.ascontiguousarray(array) for name, array in grown.items()}
    latest = arrays["latest"]
    compared = np.flatnonzero(arrays["inputs"]["kind"] < inputs.RECENT_RATE)[: len(latest)]
    rows = arrays["rows"][newest_rows(arrays, ALL)[: latest.shape[1]]]
    places = (arrays["head"]["labels"][0] - 1 - np.arange(len(rows))) % latest.shape[1]
    latest[: len(compared), places] = rows[:, compared].T
    return arrays
