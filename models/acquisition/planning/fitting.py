"""Fits the model to remembered rows, most of whose values were never bought.

Whether a value was bought depended on the values before it. So features are fitted from the most often seen
to the least, each on the rows that have it and given those before it, which that choice does not bias.
"""

import math
from typing import Any, NamedTuple

from thalweg.models.acquisition.kernels.layout import NONE, entry
from thalweg.models.acquisition.planning.belief import cell_in, score_of
from thalweg.models.acquisition.planning.layout import FOUND_CELLS, Plan, view_plan
from thalweg.models.core.compiled import Floats, Integers, inlined, inner

MAX_PARENTS = 6
# The least variance of the classes' means that is assumed, as a share of that within a class.
_LEAST_SPREAD = 0.05
_LEAST_VARIANCE = 1e-3
# As if each cell had seen this many rows of each class, just as expected.
_CELL_PRIOR = 0.25
_COUNT, _MEAN, _SHIFT, _BALANCE, _LEFT, _LEFT_WEIGHT, _ALL, _ALL_WEIGHT = range(8)
N_SUMS = 8


class Work(NamedTuple):
    """A feature's rows are numbered in rising order of its values."""

    scores: Floats  # by the feature's row
    cells: Integers
    labels: Integers
    deviations: Floats  # [row, link]: a score less its class's mean, or what its parents suggest
    odds: Floats  # [row, class]: the probabilities from the features so far
    local: Floats  # the same by the feature's row
    slopes: Floats  # [the feature's row, class]: the evidence of its score
    sums: Floats  # [N_SUMS, class]
    by_cell: Floats  # [2 × cell, class]
    centres: Floats  # [class, link]
    products: Floats  # [MAX_PARENTS + 4, link]
    parents: Integers
    weights: Floats  # by parent


@entry
def describe(block: bytearray, values: Floats, order: Integers, labels: Integers, work: Work) -> None:
    """Choose each feature's scores and rank. `values` is by column, and `order` sorts each, with NaN last."""
    plan = view_plan(block)
    for column in range(len(values)):
        feature = plan.features[column]
        n = feature["n_values"]
        if n:
            _describe(plan, feature, values[column], order[column, :n], labels, work)


@inner
def _describe(plan: Plan, feature: Any, values: Floats, rows: Integers, labels: Integers, work: Work) -> None:
    n = len(rows)
    if feature["finds_cuts"]:
        _cut_between_few(plan, feature, values, rows)
    if not feature["is_discrete"]:
        least, most = values[rows[0]], values[rows[n - 1]]
        low, middle, high = values[rows[n // 20]], values[rows[n // 2]], values[rows[n - 1 - n // 20]]
        if low == high:
            low, high = least, most
        elif least >= 0 and high - middle > 3 * (middle - low) > 0:
            feature["shift"] = middle / 10
        reach = high - low
        feature["low"] = least if feature["shift"] else max(least, low - reach)
        feature["high"] = most if feature["shift"] else min(most, high + reach)
        if not feature["shift"]:  # so that no square overflows
            feature["centre"], feature["scale"] = middle, 1 / reach if 1e-300 < reach < 1e300 else 0.0
    else:
        _score_categories(plan, feature, values, rows, labels, work)
    _gather(plan, feature, values, rows, labels, work)
    mean = total = between = 0.0
    for label in range(plan.head["n_classes"]):
        mean += work.sums[_COUNT, label] * work.sums[_MEAN, label] / n
    for label in range(plan.head["n_classes"]):
        between += work.sums[_COUNT, label] * (work.sums[_MEAN, label] - mean) ** 2
    for place in range(n):
        total += (work.scores[place] - mean) ** 2
    if total > 1e-12:
        feature["centre"] += mean / feature["scale"]
        feature["scale"] *= math.sqrt(n / total)
        feature["rank"] = n * (1 + between / total / 4)
    else:
        feature["centre"] = feature["scale"] = feature["low"] = feature["high"] = feature["shift"] = 0.0


@inner
def _cut_between_few(plan: Plan, feature: Any, values: Floats, rows: Integers) -> None:
    """A few numbers that recur are often codes, whose order means little."""
    size = 1
    for place in range(1, len(rows)):
        if values[rows[place - 1]] < values[rows[place]]:
            if size == FOUND_CELLS:
                return
            plan.cuts[feature["first"] + size - 1] = _between(values[rows[place - 1]], values[rows[place]])
            size += 1
    if size > 1 and len(rows) >= 4 * size:
        feature["size"], feature["is_discrete"], feature["finds_cuts"] = size, True, False


@inlined
def _between(below: float, above: float) -> float:
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


@inner
def _score_categories(
    plan: Plan, feature: Any, values: Floats, rows: Integers, labels: Integers, work: Work
) -> None:
    """A category's score is its excess of the class that the feature tells most about."""
    counts, best = work.by_cell, -1.0
    counts[: feature["size"]] = 0.0
    for row in rows:
        counts[cell_in(plan.cuts, feature, values[row]) - feature["first"], labels[row]] += 1
    for cell in range(feature["size"]):
        work.scores[cell] = _total(counts[cell])
    for label in range(plan.head["n_classes"]):
        share = misfit = 0.0
        for cell in range(feature["size"]):
            share += counts[cell, label] / len(rows)
        for cell in range(feature["size"]):
            misfit += (counts[cell, label] - share * work.scores[cell]) ** 2 / (share * work.scores[cell] + 1)
        if misfit > best:
            best = misfit
            for cell in range(feature["size"]):
                excess = counts[cell, label] - share * work.scores[cell]
                plan.scores[feature["first"] + cell] = excess / (work.scores[cell] + 4)
    if feature["size"] > FOUND_CELLS and best < feature["size"]:  # Such scores would only fit the noise.
        feature["scale"] = 0.0


@inner
def _gather(plan: Plan, feature: Any, values: Floats, rows: Integers, labels: Integers, work: Work) -> None:
    """Fill the scores and labels by the feature's rows, and the classes' counts and means."""
    sums = work.sums
    sums[:] = 0.0
    for place in range(len(rows)):
        score, label = score_of(plan.cuts, plan.scores, feature, values[rows[place]]), labels[rows[place]]
        work.scores[place], work.labels[place] = score, label
        sums[_COUNT, label] += 1
        sums[_MEAN, label] += score
    for label in range(plan.head["n_classes"]):
        sums[_MEAN, label] /= max(sums[_COUNT, label], 1)


@entry
def fit(
    block: bytearray, values: Floats, order: Integers, labels: Integers, ranked: Integers, work: Work
) -> None:
    plan = view_plan(block)
    for link in range(len(ranked)):
        column = ranked[link]
        feature, rows = plan.features[column], order[column, : plan.features[column]["n_values"]]
        _gather(plan, feature, values[column], rows, labels, work)
        is_linked = link < len(plan.linked) and feature["scale"] != 0
        n_parents = _choose_parents(rows, link, work) if is_linked and link else 0
        variance = _fit_means(plan, column, rows, n_parents, work)
        variance /= _fit_slope(plan.means[column], variance, rows, work)
        feature["variance"] = variance
        if is_linked:
            _link(plan, column, link, n_parents, values[column], labels, work)
        _fit_cells(plan, feature, values[column], rows, work)


@inner
def _choose_parents(rows: Integers, n_links: int, work: Work) -> int:
    """Regress the scores on a few earlier features within the classes, by forward selection."""
    centres, products, counts = work.centres, work.products, work.sums[_COUNT]
    squares, crosses = products[MAX_PARENTS], products[MAX_PARENTS + 1]
    centres[:] = 0.0
    products[:] = 0.0
    error, freedom = 0.0, len(rows)
    for place in range(len(rows)):
        label, row = work.labels[place], rows[place]
        own = work.scores[place] - work.sums[_MEAN, label]
        error += own * own
        for link in range(n_links):
            deviation = work.deviations[row, link]
            centres[label, link] += deviation
            squares[link] += deviation * deviation
            crosses[link] += deviation * own
    for label in range(len(counts)):
        if counts[label]:
            freedom -= 1
            for link in range(n_links):
                centres[label, link] /= counts[label]
                squares[link] -= counts[label] * centres[label, link] ** 2
    n_parents, least = 0, _LEAST_VARIANCE * len(rows)
    while n_parents < MAX_PARENTS and freedom > 5 and error > least:
        best, gain = NONE, 0.0
        for link in range(n_links):
            if squares[link] > 10 * least and crosses[link] ** 2 > gain * squares[link]:
                best, gain = link, crosses[link] ** 2 / squares[link]
        if gain * (freedom - 1) <= (error - gain) * (5 + 2 * math.log(n_links)) * (1 + 8 / freedom):
            break
        factor, root = products[n_parents], math.sqrt(squares[best])
        for place in range(len(rows)):
            own = work.deviations[rows[place], best] - centres[work.labels[place], best]
            for link in range(n_links):
                factor[link] += own * work.deviations[rows[place], link]
        weight = crosses[best] / root
        for link in range(n_links):
            for earlier in range(n_parents):
                factor[link] -= products[earlier, best] * products[earlier, link]
            factor[link] /= root
            squares[link] -= factor[link] ** 2
            crosses[link] -= factor[link] * weight
        work.parents[n_parents], work.weights[n_parents] = best, weight
        n_parents, freedom, error = n_parents + 1, freedom - 1, error - gain
    for parent in range(n_parents - 1, -1, -1):
        for later in range(parent + 1, n_parents):
            work.weights[parent] -= products[parent, work.parents[later]] * work.weights[later]
        work.weights[parent] /= products[parent, work.parents[parent]]
    return n_parents


@inner
def _fit_means(plan: Plan, column: int, rows: Integers, n_parents: int, work: Work) -> float:
    """Leave in `work.scores` and `plan.means` what the parents do not explain, and return its variance."""
    counts, means, inherited, n = work.sums[_COUNT], plan.means[column], work.sums[_SHIFT], len(rows)
    for parent in range(n_parents):
        link, weight = work.parents[parent], work.weights[parent]
        for label in range(len(means)):
            inherited[label] += weight * plan.means[plan.linked[link], label]
        for place in range(n):
            work.scores[place] -= weight * work.deviations[rows[place], link]
    for place in range(n):
        label = work.labels[place]
        work.scores[place] -= inherited[label]
        means[label] += work.scores[place] / counts[label]
    error = overall = between = 0.0
    n_seen, weight = 0, float(n)
    for place in range(n):
        error += (work.scores[place] - means[work.labels[place]]) ** 2
    for label in range(len(means)):
        overall += counts[label] * means[label] / n
        n_seen, weight = n_seen + (counts[label] > 0), weight - counts[label] ** 2 / n
    variance = max((error + 1) / max(n - n_seen - n_parents + 1, 1), _LEAST_VARIANCE)
    for label in range(len(means)):
        between += counts[label] * (means[label] - overall) ** 2 / variance
    # Each mean is pulled towards the common one, as far as chance could explain their differences.
    spread = max((between - (n_seen - 1)) / max(weight, 1), _LEAST_SPREAD)
    for label in range(len(means)):
        means[label] = overall + (means[label] - overall) * (1 - 1 / (1 + counts[label] * spread))
        plan.doubts[column, label] = 1 / (counts[label] + 0.5)
    return variance


@inner
def _fit_slope(means: Floats, variance: float, rows: Integers, work: Work) -> float:
    """Return the share of the scores' evidence that the labels bear out, and add that to `work.local`.

    Scores that are far from normal, as those of a yes-or-no feature are, would claim too much.
    """
    local, slopes, n, n_classes = work.local, work.slopes, len(rows), len(means)
    lowest, highest = math.inf, -math.inf
    for label in range(n_classes):
        lowest, highest = min(lowest, means[label]), max(highest, means[label])
    for place in range(n):
        top = -math.inf
        for label in range(n_classes):
            local[place, label] = work.odds[rows[place], label]
            slopes[place, label] = -((work.scores[place] - means[label]) ** 2) / (2 * variance)
            top = max(top, slopes[place, label])
        for label in range(n_classes):
            slopes[place, label] -= top
        work.cells[place] = 0
    # Rare classes are remembered for longer, so the rows that have a feature may favour some classes.
    _balance(n, 1, work)
    for label in range(n_classes):
        work.sums[_BALANCE, label] = work.by_cell[0, label]
    share, applied = min(1.0, 8 * variance / max((highest - lowest) ** 2, 1e-12)), 0.0
    for _ in range(4):
        rise, curvature = 1 - share, 1.0
        for place in range(n):
            total = mean = square = 0.0
            for label in range(n_classes):
                slope = slopes[place, label]
                if slope:
                    local[place, label] *= math.exp(max((share - applied) * slope, -30.0))
                total += local[place, label]
                mean += local[place, label] * slope
                square += local[place, label] * slope * slope
            for label in range(n_classes):
                local[place, label] /= total
            rise += slopes[place, work.labels[place]] - mean / total
            curvature += max(square / total - (mean / total) ** 2, 0.0)
        applied, share = share, min(max(share + rise / curvature, share / 2), 2 * share, 1.0)
        if (share - applied) ** 2 * curvature < 1:
            break
    return applied


@inner
def _balance(n: int, n_cells: int, work: Work) -> float:
    """Scale `work.local` in each cell until it expects the classes that came, unless that could be chance.

    The factors are left in `work.by_cell`.
    """
    local, n_classes = work.local, work.local.shape[1]
    factors, seen = work.by_cell[:n_cells], work.by_cell[n_cells : 2 * n_cells]
    due = work.by_cell[2 * n_cells : 3 * n_cells]
    factors[:] = 1.0
    seen[:] = 0.0
    for place in range(n):
        seen[work.cells[place], work.labels[place]] += 1
    trust = 0.0
    for turn in range(6):
        due[:] = 0.0
        for place in range(n):
            cell, total = work.cells[place], 0.0
            for label in range(n_classes):
                total += local[place, label] * factors[cell, label]
            for label in range(n_classes):
                due[cell, label] += local[place, label] / total
        if turn == 0:
            trust = _beyond_chance(seen, due)
            if trust == 0:
                return trust
        for cell in range(n_cells):
            for label in range(n_classes):
                factors[cell, label] = (seen[cell, label] + _CELL_PRIOR) / (due[cell, label] + _CELL_PRIOR)
    for cell in range(n_cells):
        for label in range(n_classes):
            factors[cell, label] **= trust
    for place in range(n):
        total = 0.0
        for label in range(n_classes):
            local[place, label] *= factors[work.cells[place], label]
            total += local[place, label]
        for label in range(n_classes):
            local[place, label] /= total
    return trust


@inner
def _beyond_chance(seen: Floats, due: Floats) -> float:
    """The share of the misfit between two tables of counts that chance does not explain."""
    misfit = freedom = 0.0
    for cell in range(len(seen)):
        total = _total(due[cell])
        for label in range(seen.shape[1] if total else 0):
            count, mean = seen[cell, label], due[cell, label]
            misfit += 2 * (mean - count + (count * math.log(count / max(mean, 1e-9)) if count else 0.0))
            freedom += min(mean, 1.0) * (1 - mean / total)
    return 1 - freedom / misfit if misfit > max(freedom, 1e-6) else 0.0


@inner
def _link(
    plan: Plan, column: int, link: int, n_parents: int, values: Floats, labels: Integers, work: Work
) -> None:
    """Add the parents' part to a feature's means and variance, and enter it in the covariance."""
    feature, covariance = plan.features[column], plan.covariance
    feature["link"], plan.linked[link] = link, column
    for label in range(plan.head["n_classes"]):
        plan.means[column, label] += work.sums[_SHIFT, label]
    for parent in range(n_parents):
        for other in range(link):
            covariance[link, other] += work.weights[parent] * covariance[work.parents[parent], other]
            covariance[other, link] = covariance[link, other]
    for parent in range(n_parents):
        feature["variance"] += work.weights[parent] * covariance[link, work.parents[parent]]
    covariance[link, link] = feature["variance"]
    for row in range(len(values)):
        deviation = 0.0
        if math.isnan(values[row]):
            for parent in range(n_parents):
                deviation += work.weights[parent] * work.deviations[row, work.parents[parent]]
        else:
            deviation = (
                score_of(plan.cuts, plan.scores, feature, values[row]) - plan.means[column, labels[row]]
            )
        work.deviations[row, link] = deviation


@inner
def _fit_cells(plan: Plan, feature: Any, values: Floats, rows: Integers, work: Work) -> None:
    n, first, n_classes = len(rows), feature["first"], plan.head["n_classes"]
    if feature["finds_cuts"]:
        _find_cuts(plan, feature, values, rows, work)
    size = feature["size"]
    for place in range(n):
        work.cells[place] = cell_in(plan.cuts, feature, values[rows[place]]) - first
    _balance(n, size, work)
    seen, due = work.by_cell[size : 2 * size], work.by_cell[2 * size : 3 * size]
    counts = work.sums[_COUNT]
    for cell in range(size):
        share = _total(seen[cell]) / n
        for label in range(n_classes):
            plan.offsets[first + cell, label] = math.log(work.by_cell[cell, label])
            due[cell, label] = share * counts[label]
    trust = _beyond_chance(seen, due)
    for cell in range(size):
        share = _total(seen[cell]) / n
        for label in range(n_classes):
            own = (seen[cell, label] + share) / (counts[label] + 1)
            plan.chances[first + cell, label] = share + trust * (own - share)
    for place in range(n):
        for label in range(n_classes):
            work.odds[rows[place], label] = work.local[place, label] / work.sums[_BALANCE, label] + 1e-9
        total = _total(work.odds[rows[place]])
        for label in range(n_classes):
            work.odds[rows[place], label] /= total


@inner
def _find_cuts(plan: Plan, feature: Any, values: Floats, rows: Integers, work: Work) -> None:
    """Cut, from the left, wherever the labels on the two sides depart from `work.local` beyond chance."""
    n, n_classes, sums = len(rows), plan.head["n_classes"], work.sums
    needed = (n_classes + 1 + 3 * math.sqrt(2 * n_classes - 2)) * n_classes / max(n_classes - 1, 1)
    ends, n_ends, start = work.parents, 1, 0  # a stack of where the stretches to look at end
    ends[0] = n
    while n_ends:
        stop, best, most = ends[n_ends - 1], NONE, needed
        sums[_LEFT:] = 0.0
        for place in range(start, stop):
            for label in range(n_classes):
                chance = work.local[place, label]
                sums[_ALL, label] += (work.labels[place] == label) - chance
                sums[_ALL_WEIGHT, label] += chance * (1 - chance)
        for place in range(start, stop - 1 if feature["size"] + n_ends <= FOUND_CELLS else start):
            for label in range(n_classes):
                chance = work.local[place, label]
                sums[_LEFT, label] += (work.labels[place] == label) - chance
                sums[_LEFT_WEIGHT, label] += chance * (1 - chance)
            if values[rows[place]] < values[rows[place + 1]]:
                gain = 0.0
                for label in range(n_classes):
                    left, weight = sums[_LEFT, label], sums[_LEFT_WEIGHT, label]
                    whole, total = sums[_ALL, label], sums[_ALL_WEIGHT, label]
                    gain += left**2 / (weight + 1) + (whole - left) ** 2 / (total - weight + 1)
                    gain -= whole**2 / (total + 1)
                if gain > most:
                    best, most = place + 1, gain
        if best != NONE:
            ends[n_ends], n_ends = best, n_ends + 1
            continue
        if stop < n:
            cut = _between(values[rows[stop - 1]], values[rows[stop]])
            plan.cuts[feature["first"] + feature["size"] - 1] = cut
            feature["size"] += 1
        start, n_ends = stop, n_ends - 1


@inlined
def _total(numbers: Floats) -> float:
    total = 0.0
    for index in range(len(numbers)):
        total += numbers[index]
    return total
