"""A training result as one HTML page, with its plots."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from thalweg.cli.reports.page import render_page
from thalweg.cli.reports.plots import Plot, as_svg, new_axes
from thalweg.cli.reports.training_summary import describe_artifact, describe_verdict, scores_on_test
from thalweg.workers.training.fitting.result import Result

_CURVE_POINTS = 200


def render_report(result: Result, summary: Mapping[str, Any], source: str) -> bytes:
    headline = scores_on_test(summary)
    return render_page(
        "training.html",
        source=source,
        summary=summary,
        description=describe_artifact(summary),
        headline=headline,
        verdict=describe_verdict(summary),
        plots=_plots(result, [next(iter(row.values())) for row in headline]),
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


def _plots(result: Result, names: list[str]) -> Iterator[Plot]:
    """`names` are those of the artifact, the teacher if there is one, and the plain tree."""
    yield _log_loss(result, names)
    if result.outcome.students:
        yield _students(result)
    yield _projections(result)
    yield _predicted_error(result)


def _log_loss(result: Result, names: list[str]) -> Plot:
    axes = new_axes("Test row", "Log loss")
    scores = [result.outcome.test, result.outcome.teacher_test, result.plain_tree_test]
    window = max(1, len(result.split.test) // 5)
    for name, score in zip(names, filter(None, scores), strict=True):
        sums = np.concatenate([[0], np.cumsum(score.losses)])
        ends = np.unique(np.linspace(window, len(score.hits), _CURVE_POINTS).astype(int))
        axes.plot(ends, (sums[ends] - sums[ends - window]) / window, label=name)
    caption = (
        f"Over the latest {window:,} rows. A tree predicts each row, and learns it when its label comes."
    )
    return Plot("Log loss along the test rows", caption, as_svg(axes))


def _students(result: Result) -> Plot:
    axes = new_axes("Step", "Squared error")
    for student in result.outcome.students:
        if result.outcome.student and student.noise == result.outcome.student.noise:
            steps, training, validation = np.array(student.checks).T
            (line,) = axes.plot(steps, validation, label=f"λ = {student.strength:g} A")
            axes.plot(steps, training, color=line.get_color(), linestyle=":")
    caption = (
        "Solid on the validation rows, dotted on the training rows. A higher λ stays nearer the teacher."
    )
    return Plot("The students as they learned", caption, as_svg(axes))


def _projections(result: Result) -> Plot:
    axes = new_axes("Eigenvectors of H∞, the largest eigenvalue first", "Share of the labels")
    for method, spectrum in result.spectra.items():
        axes.semilogx(np.arange(len(spectrum.projections)) + 1, np.cumsum(spectrum.projections), label=method)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return Plot(
        "Label projections", "The sooner a curve rises, the faster a wide network trains.", as_svg(axes)
    )


def _predicted_error(result: Result) -> Plot:
    axes = new_axes("Steps of gradient descent", "Mean squared error")
    steps = np.unique(np.geomspace(1, 10_000, _CURVE_POINTS).astype(int))
    for method, spectrum in result.spectra.items():
        axes.semilogx(steps, [spectrum.predicted_error(n, spectrum.safe_step) for n in steps], label=method)
    caption = "What H∞ predicts for an infinitely wide network. A real one is usually slower."
    return Plot("Predicted training error", caption, as_svg(axes))
