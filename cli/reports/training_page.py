"""A training result as one HTML page."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thalweg.cli.reports.page import render_page
from thalweg.cli.reports.training_plots import draw_plots
from thalweg.cli.reports.training_summary import accuracies, describe_artifact
from thalweg.workers.training.fitting.result import Result


def render_report(result: Result, summary: Mapping[str, Any], source: str) -> bytes:
    headline = accuracies(summary)
    return render_page(
        "training.html",
        source=source,
        summary=summary,
        description=describe_artifact(summary),
        accuracies=headline,
        plots=draw_plots(result, list(headline)),
        classes=_by_class(result),
        features=result.artifact.features.names,
    )


def _by_class(result: Result) -> list[tuple[str, int, int, float | None, float | None]]:
    """Each class's training and test rows, and its recall by the artifact and by the plain tree."""
    training, _, test = result.split
    found = []
    for number, name in enumerate(test.classes):
        rows = test.labels == number
        ours, plain = (
            float(score.hits[rows].mean()) if rows.any() else None
            for score in (result.outcome.test, result.plain_tree_test)
        )
        found.append((name, int(np.sum(training.labels == number)), int(rows.sum()), ours, plain))
    return found
