"""What `thalweg model show` prints."""

from typing import Any

from thalweg.cli.reports.labelling_summary import print_requests
from thalweg.cli.reports.scores_summary import print_scores
from thalweg.cli.reports.slots_summary import print_slots
from thalweg.cli.terminal import describe_counters, print_commands, say

_PUT_IN_WORDS = ("nodes", "restructurings", "tree_bytes")


def print_description(found: dict[str, Any]) -> None:
    state = "frozen" if found["frozen"] else "learning"
    say(f"{found['pipeline']}: {found['model']}, version {found['model_version']}, {state}")
    say(f"As of {found['as_of']}")
    nodes = f" with {found['nodes']:,} nodes" if found.get("nodes") else ""
    say(f"Models: {found['models']:,},{nodes} after {found['labels_learned']:,} labels")
    for name in dict.fromkeys(name for item in found.get("serving", ()) for name in item["figures"]):
        if name not in _PUT_IN_WORDS:
            say(f"  {name}: {found[name]:,}")
    _print_vocabulary(found["vocabulary"])
    if "spent" in found:
        say(f"Spent on features: {found['spent']}. Cases waiting for an answer: {found['open_cases']:,}")
    say(f"Rows waiting for a label: {found['pending']:,}")
    if found["labels_held"]:
        say(f"Labels that have come, and wait for earlier rows or for a correction: {found['labels_held']:,}")
    if "labelling" in found:
        print_requests(found)
    print_scores(found)
    say(describe_counters(found["counters"]))
    for item in found["checkpoints"]:
        say(f"Checkpoint {item['name']}: {item['time']}, after {item['labels_learned']:,} labels")
    print_slots(found)
    print_commands(found["commands"])


def _print_vocabulary(found: dict[str, Any]) -> None:
    for kind, odd, word in (("features", "unused_features", "unused"), ("classes", "rare_labels", "rare")):
        if found[kind]:
            say(
                f"{kind.capitalize()}: {found[kind]:,}"
                + f", of which {word}: {len(found[odd]):,}" * bool(found[odd])
            )
    for warning in found["warnings"]:
        say(f"Warning: {warning}")
