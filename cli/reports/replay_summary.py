"""A replay's results in words."""

from typing import Any

from thalweg.cli.reports.labelling_summary import print_labels_bought
from thalweg.cli.reports.scores_summary import has_rare_class, print_scores, total_cost, value_figures
from thalweg.cli.reports.slots_summary import print_slots
from thalweg.cli.terminal import decimal, describe_drift, percent, say, say_some, tabulate
from thalweg.workers.replay.endings import spell_ends

_DRIFTS_SHOWN = 10
_FEATURES_SHOWN = 5


def print_summary(result: dict[str, Any]) -> None:
    if "comparison" in result:
        _print_comparison(result["comparison"])
        return
    if "spending" in result:
        print_spending(result["spending"])
        if "estimate" in result:
            _print_estimate(result["estimate"])
    else:
        _print_scores(result)
    if verdict := result.get("verification"):
        _print_verdict(verdict)


def _print_scores(result: dict[str, Any]) -> None:
    say(
        f"{result['rows']:,} rows, {result['labelled']:,} labelled, {result['rejected']:,} rejected; "
        f"{result['features']:,} features; {result['rows_per_second']:,.0f} rows a second"
    )
    print_scores(result)
    if "labelling" in result:
        print_labels_bought(result)
    print_slots(result)
    if "cost" in result:
        _print_purchases(result)
    if result.get("mean_error_cost") is not None:
        _print_error_cost(result)
    _print_drifts(result["drifts"])


def _print_drifts(drifts: list[dict[str, Any]]) -> None:
    """The new ones, by impact. An older recording's events have none, and no summary."""
    new = sorted(
        (drift for drift in drifts if not drift["recurring"]), key=lambda drift: -(drift["impact"] or 0)
    )
    folded = f" ({len(drifts) - len(new):,} recurring, not listed)" if len(new) < len(drifts) else ""
    say(f"Drift events: {len(drifts):,}{folded}")
    lines = []
    for drift in new:
        summary = drift["summary"] or ", ".join(drift["features"][:_FEATURES_SHOWN]) or "more errors"
        summary = f"{summary} {spell_ends(drift['ends'])}".rstrip()
        text = describe_drift(
            drift["kind"], drift["detected_at"], drift["change_point"], summary, drift["impact"]
        )
        lines.append("  " + ": ".join(filter(None, (drift["key"], text))))
    say_some(lines, _DRIFTS_SHOWN)


def _print_purchases(result: dict[str, Any]) -> None:
    bought, cost = result["mean_features_read"], result["mean_cost"]
    say(f"On average a case bought {bought:,.2f} features, at a cost of {cost:,.6g}")
    if everything := result.get("everything"):
        line = f"Buying all {everything['mean_features_read']:,.0f} would cost {everything['mean_cost']:,.6g}"
        if everything["accuracy"] is not None:
            balanced = percent(everything["balanced_accuracy"])
            line += f", for an accuracy of {percent(everything['accuracy'])} (balanced {balanced})"
            line += f" and a log loss of {decimal(everything['log_loss'])}"
        say(line)


def _print_error_cost(result: dict[str, Any]) -> None:
    line = f"Errors cost {result['mean_error_cost']:,.6g} a row"
    if "referred" in result:
        line += f", counting the {percent(result['referred'])} that were referred"
    elif result["unanswered"] > result["labelled"] / 100:
        line += f", leaving out the {result['unanswered']:,} rows that had no decision"
    if "cost" in result:
        line += f"; with the prices that makes {total_cost(result):,.6g}"
    say(line)
    constant = result["constant_error_cost"]
    verdict = ", so it is better" if constant < total_cost(result) else ""
    say(f"  The best constant decision costs {constant:,.6g}{verdict}")


def _print_verdict(verdict: dict[str, Any]) -> None:
    counts = (
        f"{verdict[name]:,} {name}" for name in ("matched", "repeats", "missing", "different", "unexpected")
    )
    say(f"Verification {'passed' if verdict['passed'] else 'FAILED'}: {', '.join(counts)}")
    if verdict["not_yet_published"]:
        say(f"  {verdict['not_yet_published']:,} outputs were not yet published, and so were not compared")
    for example in verdict["examples"]:
        say(f"  {example}")


def _print_estimate(estimate: dict[str, Any]) -> None:
    reward, cost = _with_interval(estimate, "reward"), _with_interval(estimate, "cost")
    say(f"That is as recorded. The other settings would have earned {reward} for {cost}")
    say(
        f"The intervals are of 95%, and the effective sample size is {estimate['effective_sample_size']:,.0f}"
    )


def _with_interval(estimate: dict[str, Any], name: str) -> str:
    return "{:,.5g} ({:,.5g} to {:,.5g})".format(estimate[name], *estimate[f"{name}_interval"])


def _compare_budgets(result: dict[str, Any]) -> dict[str, str]:
    if estimate := result.get("estimate"):
        row = {name: _with_interval(estimate, name) for name in ("reward", "cost")}
        return row | {"effective sample size": f"{estimate['effective_sample_size']:,.0f}"}
    spending = result["spending"]
    return {"reward": f"{spending['reward']:,.5g}", "cost": spending["spent"], "effective sample size": ""}


def _print_comparison(results: list[dict[str, Any]]) -> None:
    buys, is_rare = any("cost" in result for result in results), any(map(has_rare_class, results))
    rows = []
    for result in results:
        if "spending" in result:
            rows.append({"": result["name"]} | _compare_budgets(result))
            continue
        row = {"": result["name"], "labelled": f"{result['labelled']:,}"}
        loss = {"log loss": decimal(result["log_loss"]), "constant": decimal(result["constant_log_loss"])}
        if result["task"] == "regression":
            row |= value_figures(result)
        elif is_rare:
            of_class = result["classes"].get(result["positive_label"], {})
            row |= {"AUC": decimal(result["auc"]), "average precision": decimal(result["average_precision"])}
            row |= loss | {"flagged": percent(result["flag_rate"])}
            row |= {name: percent(of_class.get(name)) for name in ("precision", "recall")}
        else:
            row |= {"accuracy": percent(result["accuracy"]), "balanced": percent(result["balanced_accuracy"])}
            row |= {"kappa": decimal(result["kappa"]), "majority": percent(result["majority_accuracy"])}
            row |= {"latest label": percent(result["no_change_accuracy"])} | loss
        if any("labels_bought" in other for other in results):
            row["labels bought"] = f"{result.get('labels_bought', result['labelled']):,}"
        row["drifts"] = f"{len(result['drifts']):,}"
        row |= {"mean cost": f"{result['mean_cost']:,.6g}"} if buys else {}
        if any(other.get("mean_error_cost") is not None for other in results):
            has_cost = result.get("mean_error_cost") is not None
            row["with errors" if buys else "error cost"] = f"{total_cost(result):,.6g}" if has_cost else ""
        if any("referred" in other for other in results):
            row["referred"] = percent(result.get("referred", 0))
        rows.append(row)
    for line in tabulate(rows):
        say(line)


def print_spending(spending: dict[str, Any]) -> None:
    counts = spending["counters"]
    ineligible = f", {counts['none_eligible']:,} without an eligible arm" if counts["none_eligible"] else ""
    say(
        f"{spending['decisions']:,} decisions: {counts['granted']:,} granted, "
        f"{counts['told_to_wait']:,} told to wait, "
        f"{counts['exhausted']:,} exhausted{ineligible}; "
        f"{counts['overcharges']:,} overcharged"
    )
    say(f"Spent {spending['spent']} for a reward of {spending['reward']:,.6g}")
    say(f"At the end, {spending['reserved']} is reserved and {spending['left']} is left")
