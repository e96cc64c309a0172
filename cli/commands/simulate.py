"""`thalweg simulate`: a bandit against simulated arms."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import HTML_MAGIC, check_destination, replacing
from thalweg.cli.terminal import print_json, progress, say, say_some, warn
from thalweg.schemas.money import MILLIONTHS, MoneyError, read_exact_money
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import TableOptions

_ARMS_SHOWN = 10
_SMALLER_BUDGETS = 6
_FILE_HELP = "Columns arm, reward (a chance) and cost; perhaps segment, and start (a count of decisions)."
_POLICY_HELP = (
    "omega-star-ucb, omega-ucb, thompson, or a baseline of the paper: bts, m-ucb, c-ucb, i-ucb, budget-ucb, "
    "ucb-sc-plus, ucb-b2, b-greedy."
)
_COSTS_HELP = (
    "Whether a cost is what a pull costs, or the chance that it costs 1. Default: chances for three columns "
    "with costs of at most 1, and otherwise real."
)


@options.file_flags("separator", "encoding", "sheet")
def simulate(
    file: Annotated[Path, Argument(metavar="ARMS.csv", help=_FILE_HELP)],
    budget: Annotated[str, Option(metavar="B", help="What each run may spend.")],
    policy: Annotated[str, Option(metavar="P", help=_POLICY_HELP)] = "omega-star-ucb",
    published: Annotated[
        bool, Option("--published", help="Run an ω policy as published, not as a new pipeline does.")
    ] = False,
    costs: Annotated[Literal["real", "chances"] | None, Option(help=_COSTS_HELP)] = None,
    reward_delay: Annotated[
        int, Option(min=0, max=10**7, metavar="N", help="The median delay of a reward, in decisions.")
    ] = 0,
    runs: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="Runs to average over.")] = 100,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="S", help="The random seed.")] = 0,
    rho: Annotated[
        float | None, Option(metavar="R", help="How much the ω policies explore. Default: 0.25.")
    ] = None,
    report: options.Report = None,
    as_json: options.Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Try a budgeted bandit on simulated arms, and report its regret."""
    from thalweg.workers.lists.arms import read_arms
    from thalweg.workers.replay.budgets.simulating import Experiment

    try:
        amount = read_exact_money(budget, "--budget") / MILLIONTHS
    except MoneyError as error:
        raise UsageError(str(error)) from None
    if report is not None:
        check_destination(report, "--report", HTML_MAGIC)
    warnings: list[str] = []
    rows = read_arms(file, reading, warnings)
    experiment = Experiment(rows, policy, published, costs, reward_delay, rho, warnings)
    experiment.check_size(amount, runs)
    warn(*warnings)

    def run(amount: float, seed: int) -> tuple[dict[str, Any], list[float]]:
        with progress("Simulating") as show:
            return experiment.run(amount, runs, seed, show)

    result, regrets = run(amount, seed)
    (print_json if as_json else _print_summary)(result)
    if report is not None:
        from thalweg.cli.reports.simulation_page import render_simulation

        # Halving keeps these runs, together, shorter than the first.
        halves = (amount / 2**n for n in range(1, _SMALLER_BUDGETS + 1))
        smaller = [less for less in halves if less >= experiment.least_budget]
        by_budget = {less: run(less, seed + n)[1] for n, less in enumerate(smaller, 1)}
        with replacing(report) as page:
            page.write(render_simulation(file.name, result, rows, by_budget | {amount: regrets}))


def _print_summary(result: Mapping[str, Any]) -> None:
    error = result["regret_standard_error"]
    policy = result["policy"] + (", as published," if result["published"] else "")
    say(f"{policy} on simulated arms; runs: {result['runs']:,}; budget: {result['budget']:,.12g}")
    say(
        f"Regret: mean {result['regret']:,.1f}{'' if error is None else f' ± {error:,.1f}'}, "
        f"median {result['median_regret']:,.1f}, worst {result['max_regret']:,.1f}"
    )
    say(
        f"A run earned {result['reward']:,.1f} in {result['decisions']:,.0f} decisions on average, "
        f"and spent at most {result['max_spent']:,.10g}"
    )
    # With segments, no one arm need be the best, nor deserve the most pulls.
    best = f"the largest part of it from {result['best_arm']}"
    say(f"Knowing the means would have earned {result['oracle_reward']:,.1f}, {best}")
    say("Share of the pulls:")
    ranked = sorted(result["pulls"].items(), key=lambda item: -item[1])
    say_some([f"{pulls / (result['decisions'] or 1):8.1%}  {arm}" for arm, pulls in ranked], _ARMS_SHOWN)
