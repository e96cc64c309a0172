"""A replay's results in words."""

from typing import Any

from thalweg.cli.reports.slots_summary import print_slots
from thalweg.cli.terminal import describe_baselines, describe_drift, percent, say, say_some

_DRIFTS_SHOWN = 10


def print_summary(result: dict[str, Any]) -> None:
    if "comparison" in result:
        _print_comparison(result["comparison"])
        return
    if "spending" in result:
        print_spending(result["spending"])
    else:
        _print_scores(result)
    if verdict := result.get("verification"):
        _print_verdict(verdict)


def _print_scores(result: dict[str, Any]) -> None:
    say(
        f"{result['rows']:,} rows, {result['labelled']:,} labelled, {result['rejected']:,} rejected; "
        f"{result['features']:,} features; {result['rows_per_second']:,.0f} rows a second"
    )
    if result["labelled"]:
        balanced = percent(result["balanced_accuracy"])
        say(f"Accuracy {percent(result['accuracy'])} (balanced {balanced}, kappa {_kappa(result)})")
        say(describe_baselines(result["majority_accuracy"], result["no_change_accuracy"]))
    print_slots(result)
    if "cost" in result:
        _print_purchases(result)
    drifts = result["drifts"]
    say(f"Drift events: {len(drifts):,}")
    say_some([f"  {describe_drift(**drift)}" for drift in drifts], _DRIFTS_SHOWN)


def _print_purchases(result: dict[str, Any]) -> None:
    say(f"On average {result['mean_features_read']:,.2f} features read, for {result['mean_cost']:,.6g}")
    if everything := result.get("everything"):
        line = f"Buying all {everything['mean_features_read']:,.0f} would cost {everything['mean_cost']:,.6g}"
        if everything["accuracy"] is not None:
            balanced = percent(everything["balanced_accuracy"])
            line += f", for an accuracy of {percent(everything['accuracy'])} (balanced {balanced})"
        say(line)


def _print_verdict(verdict: dict[str, Any]) -> None:
    counts = (
        f"{verdict[name]:,} {name}" for name in ("matched", "repeats", "missing", "different", "unexpected")
    )
    say(f"Verification {'passed' if verdict['passed'] else 'FAILED'}: {', '.join(counts)}")
    if verdict["not_yet_published"]:
        say(f"  {verdict['not_yet_published']:,} outputs were not yet published, and so were not compared")
    for example in verdict["examples"]:
        say(f"  {example}")


def _print_comparison(results: list[dict[str, Any]]) -> None:
    costs = any("cost" in result for result in results)
    rows = [["", "labelled", "accuracy", "balanced", "kappa", "majority", "latest label", "drifts"]]
    rows[0] += ["mean cost"] if costs else []
    for result in results:
        rates = [percent(result[f"{kind}accuracy"]) for kind in ("", "balanced_", "majority_", "no_change_")]
        counts = f"{result['labelled']:,}", f"{len(result['drifts']):,}"
        rows.append([result["name"], counts[0], *rates[:2], _kappa(result), *rates[2:], counts[1]])
        rows[-1] += [f"{result['mean_cost']:,.6g}"] if costs else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))


def _kappa(result: dict[str, Any]) -> str:
    return "n/a" if result["kappa"] is None else f"{result['kappa']:.3f}"


def print_spending(spending: dict[str, Any]) -> None:
    counts = spending["counters"]
    say(
        f"{spending['decisions']:,} decisions: {counts['granted']:,} granted, "
        f"{counts['told_to_wait']:,} told to wait, "
        f"{counts['exhausted']:,} exhausted; {counts['overcharges']:,} overcharged"
    )
    say(f"Spent {spending['spent']} for a reward of {spending['reward']:,.6g}")
    say(f"At the end, {spending['reserved']} is reserved and {spending['left']} is left")
