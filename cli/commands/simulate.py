"""`thalweg simulate`: a bandit against simulated arms."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import HTML_MAGIC, check_destination, replacing
from thalweg.cli.terminal import print_json, progress, say, say_some, warn
from thalweg.schemas.money import MILLIONTHS, MoneyError, read_exact_money
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.arms import read_arms
from thalweg.workers.tables import TableOptions

_MAX_INDICES = 10**11
_ARMS_SHOWN = 10
_SMALLER_BUDGETS = 6
_POLICY_HELP = (
    "omega-star-ucb, omega-ucb, or a baseline: bts, m-ucb, c-ucb, i-ucb, budget-ucb, ucb-sc-plus, ucb-b2, "
    "b-greedy."
)


@options.file_flags("separator", "encoding", "sheet")
def simulate(
    file: Annotated[
        Path, Argument(metavar="ARMS.csv", help="Columns arm, reward and cost: Bernoulli means from 0 to 1.")
    ],
    budget: Annotated[str, Option(metavar="B", help="What each run may spend. A pull costs 0 or 1.")],
    policy: Annotated[str, Option(metavar="P", help=_POLICY_HELP)] = "omega-star-ucb",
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
    try:
        amount = read_exact_money(budget, "--budget") / MILLIONTHS
    except MoneyError as error:
        raise UsageError(str(error)) from None
    if amount < 1:
        raise UsageError(f"--budget is {budget}, but one pull can cost 1: give at least that")
    if report is not None:
        check_destination(report, "--report", HTML_MAGIC)
    warnings: list[str] = []
    arms = read_arms(file, reading, warnings)
    warn(*warnings)
    _check_size(arms, amount, runs)
    result, regrets = _run(arms, amount, policy, runs, seed, rho)
    (print_json if as_json else _print_summary)(result)
    if report is not None:
        from thalweg.cli.reports.simulation_page import render_simulation

        # Halving keeps these runs, together, shorter than the first.
        smaller = [amount / 2**n for n in range(1, _SMALLER_BUDGETS + 1) if amount >= 2**n]
        by_budget = {
            less: _run(arms, less, policy, runs, seed + n, rho)[1] for n, less in enumerate(smaller, 1)
        }
        with replacing(report) as page:
            page.write(render_simulation(file.name, result, arms, by_budget | {amount: regrets}))


def _check_size(arms: Mapping[str, tuple[float, float]], budget: float, runs: int) -> None:
    cheapest = min(arms, key=lambda arm: arms[arm][1])
    decisions = runs * budget / arms[cheapest][1]
    if decisions * len(arms) > _MAX_INDICES:
        raise UsageError(
            f"at the cost of arm {cheapest!r} this could take {decisions:.1e} decisions, and the limit for "
            f"{len(arms):,} arms is {_MAX_INDICES / len(arms):.1e}: lower --budget or --runs"
        )


def _run(
    arms: Mapping[str, tuple[float, float]],
    budget: float,
    policy: str,
    runs: int,
    seed: int,
    rho: float | None,
) -> tuple[dict[str, Any], list[float]]:
    """Return the summary, and each run's regret."""
    import numpy as np

    from thalweg.models.bandits import simulation
    from thalweg.models.bandits.settings import BanditSettings

    if policy not in simulation.POLICIES:
        raise UsageError(f"--policy cannot be {policy!r}: {suggest(policy, simulation.POLICIES)}")
    if rho is not None and policy not in simulation.OMEGA_POLICIES:
        raise UsageError(
            f"{policy} has no --rho: drop it, or choose {' or '.join(simulation.OMEGA_POLICIES)}"
        )
    try:
        settings = BanditSettings() if rho is None else BanditSettings(rho=rho)
    except ValueError as error:
        raise UsageError(f"--{error}") from None

    world = simulation.SimulatedArms.bernoulli(*zip(*arms.values(), strict=True))
    rng = np.random.default_rng(seed)
    pulls = np.zeros(len(arms))
    totals: list[tuple[float, float, float]] = []

    def report(spent: float) -> None:
        show((len(totals) + spent / budget) / runs)

    with progress("Simulating") as show:
        for _ in range(runs):
            run = simulation.simulate(world, policy, budget, rng, settings, report)
            pulls += run.pulls
            totals.append((run.regret, run.reward, run.spent))
    regrets, rewards, spent = np.array(totals).T
    return {
        "policy": policy,
        "budget": budget,
        "runs": runs,
        "regret": float(regrets.mean()),
        "regret_standard_error": float(regrets.std(ddof=1) / runs**0.5) if runs > 1 else None,
        "median_regret": float(np.median(regrets)),
        "max_regret": float(regrets.max()),
        "reward": float(rewards.mean()),
        "max_spent": float(spent.max()),
        "decisions": float(pulls.sum() / runs),
        "best_arm": list(arms)[int(world.regrets.argmin())],
        "pulls": dict(zip(arms, (pulls / runs).tolist(), strict=True)),
    }, regrets.tolist()


def _print_summary(result: Mapping[str, Any]) -> None:
    error = result["regret_standard_error"]
    say(f"{result['policy']} on simulated arms; runs: {result['runs']:,}; budget: {result['budget']:,.12g}")
    say(
        f"Regret: mean {result['regret']:,.1f}{'' if error is None else f' ± {error:,.1f}'}, "
        f"median {result['median_regret']:,.1f}, worst {result['max_regret']:,.1f}"
    )
    say(
        f"A run earned {result['reward']:,.1f} in {result['decisions']:,.0f} decisions on average, "
        f"and spent at most {result['max_spent']:,.0f}"
    )
    say(f"The best arm is {result['best_arm']}. Share of the pulls:")
    ranked = sorted(result["pulls"].items(), key=lambda item: -item[1])
    say_some([f"{pulls / result['decisions']:8.1%}  {arm}" for arm, pulls in ranked], _ARMS_SHOWN)
