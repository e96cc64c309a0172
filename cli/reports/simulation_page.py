"""The report of `thalweg simulate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import StrMethodFormatter

from thalweg.cli.reports.page import render_page
from thalweg.cli.reports.plots import Plot, as_svg, new_axes
from thalweg.models.bandits.campaign.simulation import ArmRow

_ARMS_SHOWN = 50


def render_simulation(
    source: str,
    summary: Mapping[str, Any],
    rows: Sequence[ArmRow],
    regrets: Mapping[float, Sequence[float]],
) -> bytes:
    """`regrets` are those of each run, by budget."""
    pulls = summary["pulls"]
    shown = sorted(rows, key=lambda row: (row.arm != summary["best_arm"], -pulls[row.arm], row.arm))[
        :_ARMS_SHOWN
    ]
    plots = [_growth(regrets), _spread(regrets[summary["budget"]])]
    return render_page("simulation.html", source=source, summary=summary, rows=rows, shown=shown, plots=plots)


def _growth(regrets: Mapping[float, Sequence[float]]) -> Plot:
    axes, budgets = new_axes("Budget spent", "Regret"), sorted(regrets)
    runs = np.array([regrets[budget] for budget in budgets])
    axes.semilogx(budgets, runs.mean(axis=1), marker="o", label="Mean")
    axes.fill_between(budgets, *np.percentile(runs, [10, 90], axis=1), alpha=0.2, label="80% of the runs")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_ylim(bottom=0)
    caption = "Each budget has runs of its own. A straight line here is logarithmic growth."
    return Plot("Regret as the budget grows", caption, as_svg(axes))


def _spread(regrets: Sequence[float]) -> Plot:
    axes = new_axes("Regret", "Runs")
    axes.hist(regrets, bins=20)
    axes.locator_params("y", integer=True)
    return Plot("Regret of each run", "With the whole budget.", as_svg(axes))
