"""The report of a replay, or of several that are compared."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from thalweg.cli.reports.page import render_page
from thalweg.cli.reports.replay_plots import draw_plots
from thalweg.cli.reports.score_plots import draw_score_plots, legend_titles, operating_points
from thalweg.cli.reports.scores_summary import has_rare_class, is_worse_than_mean
from thalweg.models.trees.export import Node
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.scoring.sheet import natural_order
from thalweg.workers.replay.story import Story

_CLASSES_SHOWN = 12
_NODES_SHOWN = 300
_BRANCHES_SHOWN = 8


class Run(NamedTuple):
    title: str
    summary: Mapping[str, Any]
    story: Story


class Confusion(NamedTuple):
    """Counts by true class and then by prediction. After the classes may come the others, then no answer."""

    classes: list[str]
    others: int
    counts: list[list[int]]


class Branch(NamedTuple):
    node: Node
    weight: float
    share: float  # of the weight, for the node's label
    children: int
    below: list["Branch"]  # the children that are shown


def render_replay(source: str, runs: Sequence[Run], warnings: Sequence[str]) -> bytes:
    letters = [ascii_uppercase[n] if n < len(ascii_uppercase) else str(n + 1) for n in range(len(runs))]
    names = letters if len(runs) > 1 else [runs[0].story.settings.model]
    stories = {name: run.story for name, run in zip(names, runs, strict=True)}
    is_rare = any(has_rare_class(run.summary) for run in runs)
    return render_page(
        "replay.html",
        source=source,
        runs=dict(zip(names, runs, strict=True)),
        warnings=warnings,
        is_rare=is_rare,
        is_regression=runs[0].summary["task"] == "regression",
        is_worse_than_mean=is_worse_than_mean,
        plots=draw_plots(stories, is_rare),
        score_plots=draw_score_plots({name: story.card for name, story in stories.items()}, is_rare),
        operating_points=operating_points,
        legend_titles=legend_titles,
        confusion=confusion,
        branches=branches,
    )


def confusion(scores: Scores) -> Confusion:
    """Name the commonest classes, and put the others together."""
    sizes: Counter[str] = Counter()
    for (true, predicted), count in scores.confusion.items():
        sizes[true] += count
        sizes[predicted or true] += 0
    classes = sorted((name for name, _ in sizes.most_common(_CLASSES_SHOWN)), key=natural_order)
    places: dict[str | None, int] = {name: place for place, name in enumerate(classes)}
    size = len(classes) + (len(sizes) > len(classes))
    places[None] = size
    counts = [[0] * (size + 1) for _ in range(size)]
    for (true, predicted), count in scores.confusion.items():
        counts[places.get(true, size - 1)][places.get(predicted, size - 1)] += count
    return Confusion(classes, len(sizes) - len(classes), counts)


def branches(nodes: Sequence[Node]) -> Branch:
    """Return the root, with its heaviest branches opened as far as the limits allow."""
    children: dict[int | None, list[int]] = {}
    for place, node in enumerate(nodes):
        children.setdefault(node.parent, []).append(place)
    weights = [sum(node.class_weights.values()) for node in nodes]

    def branch(place: int) -> Branch:
        share = max(nodes[place].class_weights.values()) / weights[place] if weights[place] else 0
        return Branch(nodes[place], weights[place], share, len(children.get(place, ())), [])

    root = branch(0)
    shown, unopened = 1, [(-root.weight, 0, root)]
    while unopened and shown + _BRANCHES_SHOWN <= _NODES_SHOWN:
        _, place, parent = heapq.heappop(unopened)
        for child in sorted(heapq.nlargest(_BRANCHES_SHOWN, children.get(place, ()), weights.__getitem__)):
            parent.below.append(branch(child))
            heapq.heappush(unopened, (-weights[child], child, parent.below[-1]))
            shown += 1
    return root
