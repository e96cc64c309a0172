"""What a report shows of how well the probabilities rank rows, and of whether they can be believed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from thalweg.cli.reports.plots import Plot, as_svg, new_axes
from thalweg.workers.engine.scoring.curves import Curve
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.engine.scoring.sheet import natural_order

_FLAG_RATES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_EVEN_EDGES = np.linspace(0.1, 0.9, 9)
_RARE_EDGES = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75])
_LEAST_ROWS = 20  # behind a point
_MOST_CLASSES = 12
_GUIDE = {"color": "#9aa3ad", "linestyle": "--", "linewidth": 1.1}


class OperatingPoint(NamedTuple):
    threshold: float
    flag_rate: float
    precision: float
    recall: float


def operating_points(card: Scorecard) -> list[OperatingPoint]:
    """For each of some usual flag rates, the highest threshold that reaches it."""
    if card.positive is None or (curve := card.overall.curve(card.positive)) is None:
        return []
    points = np.column_stack(curve.operating_points())
    return [OperatingPoint(*point) for point in points[np.unique(points[:, 1].searchsorted(_FLAG_RATES))]]


def legend_titles(card: Scorecard) -> dict[str, str]:
    """Without a positive class, the commonest have a curve each. Only plain names may go into a plot."""
    drawn = [name for name, _ in card.labels.most_common() if _has_positives(card.overall.curve(name))]
    names = [] if card.positive else sorted(drawn[:_MOST_CLASSES], key=natural_order)
    are_plain = all(name.isascii() and name.isalnum() and len(name) < 16 for name in names)
    return {name: name if are_plain else f"#{number}" for number, name in enumerate(names, 1)}


def draw_score_plots(cards: Mapping[str, Scorecard], is_rare: bool) -> Iterator[Plot]:
    """`cards` are by their names in the legend."""
    first = next(iter(cards.values()))
    curves = {name: curve for name, card in cards.items() if (curve := card.overall.curve(card.positive))}
    if first.positive is None:
        titles = legend_titles(first)
        by_class = {title: curve for name, title in titles.items() if (curve := first.overall.curve(name))}
        caption = "Each class against all the others" + f", for {next(iter(cards))}" * (len(cards) > 1)
        caption += ". The table of classes has their numbers." if "#1" in by_class else "."
        if by_class:
            yield _precision_recall(by_class, caption, None)
    elif ranked := {name: curve for name, curve in curves.items() if _has_positives(curve)}:
        negatives, positives = next(iter(ranked.values()))
        rate = positives.sum() / (positives.sum() + negatives.sum())
        yield _precision_recall(
            ranked, "Each point is a threshold on the positive class's probability.", rate
        )
    if curves:
        subject = "the likeliest class" if first.positive is None else "the positive class"
        yield _reliability(curves, subject, is_rare)


def _has_positives(curve: Curve | None) -> bool:
    return curve is not None and bool(curve.positives.any())


def _precision_recall(curves: Mapping[str, Curve], caption: str, rate: float | None) -> Plot:
    axes, highest = new_axes("Recall", "Precision", (5.6, 4)), rate or 0
    for number, (name, curve) in enumerate(curves.items()):
        _, _, precisions, recalls = curve.operating_points()
        style = "-" if number < 10 else ":"  # There are ten colours.
        axes.step([0, *recalls], [precisions[0], *precisions], style, where="pre", label=name, linewidth=1.6)
        highest = max(highest, precisions[recalls >= 0.02].max())  # The first few rows say little.
    if rate is not None:
        axes.axhline(rate, label="Flagging at random", **_GUIDE)  # type: ignore[arg-type]
    axes.set(xlim=(0, 1), ylim=(0, min(1.02, 1.5 * highest)))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return Plot("Precision and recall", caption, as_svg(axes))


def _reliability(curves: Mapping[str, Curve], subject: str, is_rare: bool) -> Plot:
    axes = new_axes(f"Probability given to {subject}", "How often it was that class", (5.6, 4))
    least = _RARE_EDGES[0] / 2 if is_rare else 0
    for name, curve in curves.items():
        rows, promised, happened = curve.reliability(_RARE_EDGES if is_rare else _EVEN_EDGES)
        kept = rows >= min(_LEAST_ROWS, rows.max())
        points = np.maximum(promised[kept], least), np.maximum(happened[kept], least)
        (line,) = axes.plot(*points, label=name, linewidth=1.2)
        axes.scatter(
            *points, 12 + 300 * rows[kept] / rows.sum(), color=line.get_color(), clip_on=False, zorder=3
        )
    axes.plot([least, 1], [least, 1], label="Calibrated", **_GUIDE)  # type: ignore[arg-type]
    scale = "log" if is_rare else "linear"
    axes.set(xscale=scale, yscale=scale, xlim=(least, 1), ylim=(least, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axis.set_minor_formatter(NullFormatter())
    caption = (
        "Below the diagonal the model promised too much, and above it too little. A dot grows with its rows"
        + f"; one at the edge stands for {least:.2%} or less" * is_rare
    )
    return Plot("Reliability", f"{caption}.", as_svg(axes))
