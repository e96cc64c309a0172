"""Keeps a fitted model up to date with its memory and its terms. A fit is a pure function of the two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thalweg.models.acquisition.kernels.layout import NONE, Model, default_priors
from thalweg.models.acquisition.planning import fitting
from thalweg.models.acquisition.planning.layout import FOUND_CELLS, MAX_NEEDS, Plan, new_plan, view_plan
from thalweg.models.acquisition.planning.memory import Memory
from thalweg.models.core.compiled import Floats
from thalweg.models.core.cut import Mask

# Without error costs, an error costs this many times the dearest feature.
ERROR_IN_PRICES = 200
_COMMON, _MAX_LEADERS = 0.4, 4


@dataclass(frozen=True)
class Aims:
    """What the user says of the classes and the derived features, by their numbers."""

    losses: Sequence[Sequence[float]] | None = None  # by class, for each class and then perhaps a referral
    refers: bool = False
    dearest_error: float = 0
    shares: Sequence[float] | None = None
    formulas: Sequence[tuple[int, int, int, bool]] = ()  # as `layout.FORMULA`, each after those that it reads


def fitted_plan(model: Model, memory: Memory, aims: Aims, together: bool) -> bytearray:
    columns, n_classes = model.columns, len(model.belief)
    finds_cuts = columns["recent"] != NONE
    rooms = np.where(finds_cuts, FOUND_CELLS, columns["size"])
    block = new_plan(len(columns), int(rooms.sum()), n_classes, len(aims.formulas))
    plan = view_plan(block)
    features = plan.features
    features["first"], features["size"] = rooms.cumsum() - rooms, np.where(finds_cuts, 1, rooms)
    features["numeric"], features["finds_cuts"], features["link"] = columns["numeric"], finds_cuts, NONE
    features["is_discrete"], features["follows"] = ~columns["numeric"], NONE
    features["scale"] = features["variance"] = 1.0
    plan.doubts[:] = 2.0
    for index in np.flatnonzero(columns["numeric"] & ~finds_cuts).tolist():
        size = rooms[index]
        plan.cuts[features["first"][index] :][:size] = model.cells["cut"][columns["first"][index] :][:size]
    if memory.n_fitted:
        _find_followers(plan, _fit(block, plan, memory), columns["price"] > 0)
    _heed_experts(model, plan, memory)
    _set_aims(model, plan, aims)
    plan.head["together"] = together
    return block


def _fit(block: bytearray, plan: Plan, memory: Memory) -> Mask:
    """Return the values that were used, by column and row."""
    n_rows, n_classes, n_links = memory.n_fitted, len(plan.shares), len(plan.linked)
    labels, values = memory.labels[:n_rows], memory.rows[:n_rows].T.copy()
    values[np.isinf(values)] = np.nan
    current = memory.current(n_classes).T
    order = np.argsort(np.where(current, values, np.nan).copy(), kind="stable")
    plan.features["n_values"] = current.sum(axis=1)
    n_cells = max(int(plan.features["size"].max(initial=0)), FOUND_CELLS)
    work = fitting.Work(
        np.empty(max(n_rows, n_cells)),
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int64),
        np.zeros((n_rows, n_links)),
        np.tile((np.bincount(labels, minlength=n_classes) + 1e-6) / n_rows, (n_rows, 1)),
        np.empty((n_rows, n_classes)),
        np.empty((n_rows, n_classes)),
        np.empty((fitting.N_SUMS, n_classes)),
        np.empty((3 * n_cells, n_classes)),
        np.empty((n_classes, n_links)),
        np.empty((fitting.MAX_PARENTS + 2, n_links)),
        np.empty(max(fitting.MAX_PARENTS, FOUND_CELLS), np.int64),
        np.empty(fitting.MAX_PARENTS),
    )
    fitting.describe(block, values, order, labels, work)
    ranked = np.argsort(-plan.features["rank"], kind="stable")
    fitting.fit(block, values, order, labels, ranked[plan.features["n_values"][ranked] > 0], work)
    return current


def _find_followers(plan: Plan, used: Mask, is_priced: Mask) -> None:
    """Note the features that are known only in company with a commoner one, and so not how they do alone."""
    counts = plan.features["n_values"]
    common = np.flatnonzero(is_priced & (counts >= _COMMON * used.shape[1]))
    for column in common[np.argsort(counts[common], kind="stable")][-_MAX_LEADERS:].tolist():
        shared = (used & used[column]).sum(axis=1)
        plan.features["follows"][(shared > 0.9 * counts) & (counts < 0.8 * counts[column])] = column


def _heed_experts(model: Model, plan: Plan, memory: Memory) -> None:
    """A feature's prior counts and the values that it has had each have a say, by their number."""
    labels_a_row = max(int(memory.times[: memory.n_fitted].max(initial=0)) / max(memory.n_fitted, 1), 1)
    given = np.flatnonzero((model.priors != default_priors(model)).any(axis=1))
    for index in np.unique(np.searchsorted(model.columns["first"], given, "right") - 1).tolist():
        feature = plan.features[index]
        counts = model.priors[model.columns["first"][index] :][: feature["size"]]
        totals: Floats = np.array([math.fsum(column) for column in counts.T])
        cells = slice(feature["first"], feature["first"] + feature["size"])
        say = math.fsum(totals) / (math.fsum(totals) + labels_a_row * feature["n_values"])
        logs = np.array([[math.log(chance) for chance in row] for row in counts / totals])
        plan.offsets[cells] += say * (logs - plan.offsets[cells])
        plan.chances[cells] += say * (counts / totals - plan.chances[cells])
        plan.means[index] *= 1 - say
        plan.doubts[index] = 1 / (1 / plan.doubts[index] + totals)
        feature["n_values"] += 1


def _set_aims(model: Model, plan: Plan, aims: Aims) -> None:
    head, n_classes = plan.head, len(plan.shares)
    head["n_decisions"], head["has_costs"] = n_classes + aims.refers, aims.losses is not None
    if aims.losses is None:
        head["dearest_error"] = ERROR_IN_PRICES * float(model.columns["price"].max(initial=1))
        plan.losses[:] = head["dearest_error"] * (1 - np.eye(n_classes, n_classes + 1))
    else:
        head["dearest_error"] = aims.dearest_error
        plan.losses[:] = np.reshape(aims.losses, plan.losses.shape)
    if aims.shares is not None:
        head["has_shares"], plan.shares[:] = True, aims.shares
    needs: dict[int, list[int]] = {}
    for place, (column, left, right, divides) in enumerate(aims.formulas):
        plan.formulas[place] = column, left, right, divides
        needs[column] = list(dict.fromkeys([*needs.get(left, [left]), *needs.get(right, [right])]))
        if len(needs[column]) <= MAX_NEEDS:
            plan.features["n_needs"][column] = len(needs[column])
            plan.features["needs"][column, : len(needs[column])] = needs[column]
