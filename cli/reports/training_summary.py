"""A training result or a job in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from thalweg.cli.terminal import decimal, percent, say, tabulate
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.scoring.evidence import EVIDENCE_NEEDED


def describe_artifact(summary: Mapping[str, Any]) -> str:
    source = f"{summary['embedding']}, scaled by {summary['scaling']}"
    if summary["kind"] == "student":
        return f"a student on {source}, with λ = {summary['lambda']:g} A"
    beside = "beside" if summary["keeps_raw"] else "in place of"
    return f"{source}: the tree gets its {summary['output']} ({summary['width']}) {beside} the raw columns"


def scores_on_test(summary: Mapping[str, Any]) -> list[dict[str, str]]:
    """A row for each model, the artifact's first. The keys are headings."""
    ours = "Student" if summary["kind"] == "student" else "Tree with the embedding"
    scores = {"Log loss": "log_loss"}
    if "test_auc" in summary:
        scores |= {"AUC": "auc", "Average precision": "average_precision"}
    return [
        {"On the test rows": name}
        | {title: decimal(summary.get(f"{prefix}test_{score}")) for title, score in scores.items()}
        | {"Accuracy": percent(summary[f"{prefix}test_accuracy"])}
        for name, prefix in ((ours, ""), ("Teacher", "teacher_"), ("Plain tree", "plain_tree_"))
        if f"{prefix}test_accuracy" in summary
    ]


def describe_verdict(summary: Mapping[str, Any]) -> str:
    verdict = "significantly lower" if summary["significant"] else "not shown to be lower"
    return (
        f"The artifact's log loss is {verdict} than the plain tree's (evidence {summary['evidence']:.3g} of "
        f"{EVIDENCE_NEEDED}). A constant has {decimal(summary['constant_test_log_loss'])}."
    )


def print_summary(summary: Mapping[str, Any]) -> None:
    order = "after shuffling" if summary["shuffled"] else "in the file's order (see --shuffle)"
    say(
        f"Fitted on {summary['training_rows']:,} rows, chosen on the next {summary['validation_rows']:,}, "
        f"tested on the last {summary['test_rows']:,}, {order}."
    )
    say(f"  {'Embedding':12}{'scaled by':11}{'validation':>10}{'log loss':>10}{'complexity':>12}")
    for item in summary["candidates"]:
        scores = f"{percent(item['validation_accuracy']):>10}{item['validation_log_loss']:10.3f}"
        say(f"  {item['embedding']:12}{item['scaling']:11}{scores}{item['complexity']:12.2f}")
    say(f"Artifact {summary['artifact']} is {describe_artifact(summary)}.")
    for line in tabulate(scores_on_test(summary)):
        say(f"  {line}")
    say(describe_verdict(summary))


def describe_job(job: Mapping[str, Any]) -> str:
    text = f"{job['job']}: {job['state']}"
    if "started_at" in job:
        text += f", started {iso_time(job['started_at'])} on {job['rows']:,} rows"
    if "result" in job:
        ours, plain = (
            percent(job["result"].get(name)) for name in ("test_accuracy", "plain_tree_test_accuracy")
        )
        text += f"; artifact {job.get('artifact')} scored {ours}, the plain tree {plain}"
        if "test_log_loss" in job["result"]:  # Older jobs lack it.
            ours, plain = (decimal(job["result"][f"{name}test_log_loss"]) for name in ("", "plain_tree_"))
            text += f", with log losses of {ours} and {plain}"
    return f"{text}; {job['error']}" if "error" in job else text
