"""The plots of a replay. Compared configurations go by letters, since their names are users' text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from thalweg.cli.reports.plots import WHOLE_PAGE, Plot, as_svg, new_axes
from thalweg.workers.replay.story import Reading, Story

_POINTS = 300
_WINDOWS_IN_A_STREAM = 30
_LEAST_WINDOW = 50
_BASELINES: dict[str, dict[str, Any]] = {
    "no_change_hits": {"label": "Latest label", "color": "#59636f", "linestyle": "--"},
    "majority_hits": {"label": "Majority class", "color": "#9aa3ad"},
}
_VALUE_BASELINES = {
    "no_change_error": _BASELINES["no_change_hits"],
    "constant_error": _BASELINES["majority_hits"] | {"label": "Constant"},
}
_MARKERS = {"input": ("Input drift", "#c77700", 1.0), "performance": ("Error rate rose", "#c62f3e", 1.05)}
_MOST_GUIDES = 25


def draw_plots(stories: Mapping[str, Story], is_rare: bool) -> Iterator[Plot]:
    """`stories` are by their names in the legend. The baselines and the markers are the first one's."""
    first = next(iter(stories.values()))
    if first.settings.family == "bandit":
        yield _spending(first)
        return
    if scored := {name: story for name, story in stories.items() if story.readings[-1].labelled}:
        losses = {name: story for name, story in scored.items() if story.readings[-1].scored}
        if first.settings.task == "regression":
            yield from _errors_and_coverage(losses)
            return
        if not is_rare:
            yield _accuracy(scored)
        if losses:
            yield _log_loss(losses, marks_drifts=is_rare)
    elif first.markers:
        axes = _along_the_stream(first, "", (WHOLE_PAGE[0], 1.6))
        axes.set_yticks([])
        _mark_drifts(axes, first)
        yield Plot("Drift along the stream", "Each mark is where a change was detected.", as_svg(axes))
    if buying := {name: story for name, story in stories.items() if story.settings.family == "ufodt"}:
        yield _cost(buying)


def _accuracy(stories: Mapping[str, Story]) -> Plot:
    name, first = next(iter(stories.items()))
    axes = _along_the_stream(first, "Accuracy")
    window = _window(first.readings[-1].labelled)
    for title, story in stories.items():
        axes.plot(*_moving(story, "hits", "labelled", window), label=title, linewidth=2, zorder=3)
    for field, style in _BASELINES.items():
        axes.plot(*_moving(first, field, "labelled", window), linewidth=1.1, **style)
    axes.set_ylim(max(axes.get_ylim()[0], -0.01), min(axes.get_ylim()[1], 1.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _mark_drifts(axes, first)
    caption = (
        f"Over the latest {window:,} labels, each counted when it came. "
        "A row is predicted before its label is learned, by the model and by both baselines."
    )
    if len(stories) > 1:
        caption += f" The baselines and the marks are those of {name}."
    return Plot("Accuracy along the stream", caption, as_svg(axes))


def _log_loss(stories: Mapping[str, Story], marks_drifts: bool) -> Plot:
    first = next(iter(stories.values()))
    axes, window = _along_the_stream(first, "Log loss"), _window(first.readings[-1].scored)
    for title, story in stories.items():
        axes.plot(*_moving(story, "log_loss", "scored", window), label=title, linewidth=2, zorder=3)
    constant = _moving(first, "constant_log_loss", "scored", window)
    axes.plot(*constant, label="Constant", color="#59636f", linestyle="--", linewidth=1.1)
    axes.set_ylim(bottom=0)
    if marks_drifts:
        _mark_drifts(axes, first)
    caption = (
        f"Over the latest {window:,} labels, each counted when it came. Lower is better. "
        "The constant gives each class its share of the labels so far."
    )
    return Plot("Log loss along the stream", caption, as_svg(axes))


def _errors_and_coverage(stories: Mapping[str, Story]) -> Iterator[Plot]:
    if (first := next(iter(stories.values()), None)) is None:
        return
    axes, window = _along_the_stream(first, "Mean absolute error"), _window(first.readings[-1].scored)
    for title, story in stories.items():
        axes.plot(*_moving(story, "error", "scored", window), label=title, linewidth=2, zorder=3)
    for field, style in _VALUE_BASELINES.items():
        axes.plot(*_moving(first, field, "scored", window), linewidth=1.1, **style)
    axes.set_ylim(bottom=0)
    _mark_drifts(axes, first)
    caption = f"Over the latest {window:,} labels, each counted when it came."
    remark = "Lower is better. The constant is the mean of the labels so far."
    yield Plot("Error along the stream", f"{caption} {remark}", as_svg(axes))
    if bounded := {name: story for name, story in stories.items() if story.readings[-1].intervals >= window}:
        axes = _along_the_stream(first, "Labels inside their interval", (WHOLE_PAGE[0], 2.6))
        for title, story in bounded.items():
            axes.plot(*_moving(story, "covered", "intervals", window), label=title, linewidth=2)
        axes.set_ylim(min(axes.get_ylim()[0], 0.7), 1.005)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        yield Plot("Coverage of the intervals", caption, as_svg(axes))


def _cost(stories: Mapping[str, Story]) -> Plot:
    first = next(iter(stories.values()))
    axes, window = _along_the_stream(first, "Cost of a row"), _window(first.readings[-1].rows)
    for title, story in stories.items():
        axes.plot(*_moving(story, "spent", "rows", window), label=title, linewidth=2)
    axes.set_ylim(bottom=0)
    return Plot("Spend on features", f"The mean over the latest {window:,} rows.", as_svg(axes))


def _spending(story: Story) -> Plot:
    axes = _along_the_stream(story, "Total so far")
    for field in ("spent", "reward"):
        axes.plot(_column(story, "rows"), _column(story, field), label=field.capitalize(), linewidth=2)
    caption = "Regret cannot be known here, because the arms that were not pulled have no outcomes."
    return Plot("Spend and reward", caption, as_svg(axes))


def _along_the_stream(story: Story, up: str, size: tuple[float, float] = WHOLE_PAGE) -> Axes:
    unit = "Decisions" if story.settings.family == "bandit" else "Rows replayed"
    axes = new_axes(unit + ", shard after shard" * (story.engines > 1), up, size)
    axes.set_xlim(0, max(1, story.readings[-1].rows))
    axes.locator_params("x", integer=True)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return axes


def _mark_drifts(axes: Axes, story: Story) -> None:
    above = axes.get_xaxis_transform()
    axes.set_title(" ")  # leaves room for the marks
    for kind, (label, colour, height) in _MARKERS.items():
        if rows := sorted(at for marked, at in story.markers if marked == kind):
            tops = [height + 0.03] * len(rows)
            axes.scatter(rows, tops, 22, colour, marker="v", label=label, transform=above, clip_on=False)
            if len(rows) <= _MOST_GUIDES:
                axes.vlines(rows, 0, height, colour, linewidth=0.7, alpha=0.5, transform=above)


def _window(total: float) -> int:
    return int(max(1, min(total / 4, max(_LEAST_WINDOW, float(f"{total / _WINDOWS_IN_A_STREAM:.1g}")))))


def _moving(
    story: Story, field: str, per: str, window: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return rows, and the growth of one total over that of another in the window that ends there."""
    counts, totals = _column(story, per), _column(story, field)
    ends = np.linspace(min(window, counts[-1]), counts[-1], _POINTS)
    growth = np.interp(ends, counts, totals) - np.interp(ends - window, counts, totals)
    return np.interp(ends, counts, _column(story, "rows")), growth / window


def _column(story: Story, field: str) -> NDArray[np.float64]:
    return np.array(story.readings, np.float64)[:, Reading._fields.index(field)]
