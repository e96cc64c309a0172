"""A training result or a job in words, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from thalweg.cli.terminal import percent, say
from thalweg.workers.engine.core.partitions import iso_time


def describe_artifact(summary: Mapping[str, Any]) -> str:
    source = f"{summary['embedding']}, scaled by {summary['scaling']}"
    if summary["kind"] == "student":
        return f"a student on {source}, with λ = {summary['lambda']:g} A"
    beside = "beside" if summary["keeps_raw"] else "in place of"
    return f"{source}: the tree gets its {summary['output']} ({summary['width']}) {beside} the raw columns"


def accuracies(summary: Mapping[str, Any]) -> dict[str, float]:
    """On the test rows, the artifact's first."""
    found = {
        "Student" if summary["kind"] == "student" else "Tree with the embedding": summary["test_accuracy"],
        "Teacher": summary.get("teacher_test_accuracy"),
        "Plain tree": summary["plain_tree_test_accuracy"],
    }
    return {name: accuracy for name, accuracy in found.items() if accuracy is not None}


def print_summary(summary: Mapping[str, Any]) -> None:
    order = "after shuffling" if summary["shuffled"] else "in the file's order (see --shuffle)"
    say(
        f"Fitted on {summary['training_rows']:,} rows, chosen on the next {summary['validation_rows']:,}, "
        f"tested on the last {summary['test_rows']:,}, {order}."
    )
    say(f"  {'Embedding':12}{'scaled by':11}{'validation':>10}{'loss':>8}{'complexity':>12}")
    for item in summary["candidates"]:
        scores = f"{percent(item['validation_accuracy']):>10}{item['validation_loss']:8.3f}"
        say(f"  {item['embedding']:12}{item['scaling']:11}{scores}{item['complexity']:12.2f}")
    say(f"Artifact {summary['artifact']} is {describe_artifact(summary)}.")
    say(
        "Test accuracy: "
        + ", ".join(f"{name.lower()} {percent(rate)}" for name, rate in accuracies(summary).items())
    )


def describe_job(job: Mapping[str, Any]) -> str:
    text = f"{job['job']}: {job['state']}"
    if "started_at" in job:
        text += f", started {iso_time(job['started_at'])} on {job['rows']:,} rows"
    if "result" in job:
        ours, plain = (
            percent(job["result"].get(name)) for name in ("test_accuracy", "plain_tree_test_accuracy")
        )
        text += f"; artifact {job.get('artifact')} scored {ours}, the plain tree {plain}"
    return f"{text}; {job['error']}" if "error" in job else text
