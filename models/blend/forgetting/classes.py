"""Takes classes out of a blend, with the rows that it remembers of them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend import inputs
from thalweg.models.blend.forgetting.columns import keep_inputs
from thalweg.models.blend.layout import FORESTS, Arrays
from thalweg.models.blend.memory import ALL, RARE
from thalweg.models.core.cut import Cut, renumbered

_OF_LABELS = (inputs.RATE, inputs.RECENT_RATE, inputs.LATEST_LABELS, inputs.RECENT_LABELS)
_LEAST_WEIGHT = 1e-3  # of a leaf, which may have held no other class


def drop_classes(arrays: Arrays, cut: Cut) -> bool:
    """Return False, and change nothing, if it remembers no row of another class."""
    kept = cut.kept_classes(arrays["counts"].shape[1])
    if kept.all():
        return True
    counts, numbers = arrays["counts"][ALL, kept], renumbered(kept)
    if not counts.any():
        return False
    _drop_rows(arrays, numbers)
    shares = counts / counts.sum()
    for name in FORESTS:
        sums = arrays[f"{name} leaves"][:, :, :-1][:, :, kept] + (_LEAST_WEIGHT * shares).astype(np.float32)
        arrays[f"{name} leaves"] = np.concatenate([sums, _totals(sums)[:, :, None]], axis=2)
    arrays["boosted head"][0] = 0, 0  # Its trees serve two classes only.
    arrays["weights"] = np.delete(arrays["weights"], np.flatnonzero(~kept) - len(kept), axis=1)
    arrays["means"] = np.array([_as_shares(means[kept], shares) for means in arrays["means"]])

    cells, rated = arrays["cells"], kept[: inputs.RATED_CLASSES]
    sums = cells["sums"][:, :, np.flatnonzero(rated)]
    cells["sums"] = 0
    cells["sums"][:, :, : rated.sum()] = sums
    if rated.sum() == kept.sum():
        cells["counts"] = _totals(cells["sums"])
    specs = arrays["inputs"]
    of_labels = np.isin(specs["kind"], _OF_LABELS)
    specs["output"][of_labels] = numbers[specs["output"][of_labels]]
    keep_inputs(arrays, specs["output"] >= 0)
    return True


def newest_rows(arrays: Arrays, number: int) -> NDArray[np.int64]:
    """The places of a ring's rows, the newest first."""
    ring = arrays["rings"][number]
    places: NDArray[np.int64] = ring["start"] + (ring["next"] - 1 - np.arange(ring["filled"])) % ring["size"]
    return places


def _drop_rows(arrays: Arrays, numbers: NDArray[np.int64]) -> None:
    """The neighbours count on a row for every label, so in the first ring the newest others stand in."""
    outputs, counts = numbers[arrays["outputs"]], []
    arrays["outputs"][:] = outputs.clip(0)
    for number in (ALL, RARE):
        places, ring = newest_rows(arrays, number), arrays["rings"][number]
        sources = places[outputs[places] >= 0]
        if number == ALL:
            targets = places[outputs[places] < 0]
            sources = np.resize(sources, len(targets))
        else:
            targets, ring["filled"] = places[: len(sources)], len(sources)
        for name in ("rows", "outputs", "amounts", "tilts"):
            arrays[name][targets] = arrays[name][sources]
        counts.append(np.bincount(arrays["outputs"][places[: ring["filled"]]], minlength=numbers.max() + 1))
    arrays["counts"] = np.array(counts, np.int64)


def _as_shares(means: NDArray[np.float64], otherwise: NDArray[np.float64]) -> NDArray[np.float64]:
    """The shares among the latest labels mean little if most of those are gone."""
    total = math.fsum(means.tolist())
    return means / total if total > 0.5 else otherwise


def _totals(sums: NDArray[Any]) -> NDArray[Any]:
    """A running sum adds in one order on every CPU."""
    return sums.cumsum(axis=-1)[..., -1]
