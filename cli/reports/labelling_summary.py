"""The labels that a pipeline has asked for, in words."""

from collections.abc import Mapping
from typing import Any

from thalweg.cli.reports.scores_summary import has_rare_class, total_cost
from thalweg.cli.terminal import decimal, percent, quantity, say


def print_requests(found: Mapping[str, Any]) -> None:
    """For `thalweg model show`."""
    about, counts = found["labelling"], found["counters"]
    say(
        f"Labels asked for: {found['labels_bought']:,}, of which {counts['requests_answered']:,} came, "
        f"and {counts['requests_unanswered']:,} did not come in time"
    )
    if about["budget"] is not None:
        say(f"Budget for labels: {about['budget']}, of which {about['spent']} is spent")
    say("The scores are weighted to stand for all rows, and so are their counts")


def print_labels_bought(result: Mapping[str, Any]) -> None:
    about, bought = result["labelling"], result["labels_bought"]
    spent = "" if about["spent"] is None else f", for {about['spent']}"
    how = "at random" if about["policy"] == "random" else "mostly where the model was unsure"
    say(f"Labels bought: {bought:,} ({percent(bought / (result['rows'] or 1))} of the rows){spent}, {how}")
    if (live := _headline(about["live_scores"])) is not None:
        say(f"  From those alone, weighted, a worker would show {live}")
    if (rival := about.get("with_random_labels")) and (headline := _headline(rival)):
        say(f"  With {rival['labels_bought']:,} random labels, the model has {headline}")
        if has_rare_class(rival):
            say(f"  With those, its average precision is {decimal(rival['average_precision'])}")
        if rival.get("mean_error_cost") is not None:
            say(f"  With those, a row costs {total_cost(rival):,.6g}")
        say("  Luck can turn one run's verdict, so compare the two under several values of --seed")


def _headline(scores: Mapping[str, Any]) -> str | None:
    if scores.get("mae") is not None:
        return f"a mean absolute error of {quantity(scores['mae'])}"
    if scores["accuracy"] is None:
        return None
    return f"an accuracy of {percent(scores['accuracy'])} (balanced {percent(scores['balanced_accuracy'])})"
