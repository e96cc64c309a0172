"""What a check reports."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from thalweg.workers.errors import RemediableError

Check = Literal[
    "connection",
    "rights",
    "topics",
    "compaction",
    "retention",
    "message_size",
    "replication",
    "state",
    "records",
]


class Finding(NamedTuple):
    level: Literal["error", "warning", "note"]
    check: Check
    topic: str | None
    problem: str
    remedy: str


def refuse_errors(findings: Iterable[Finding]) -> None:
    if errors := [finding for finding in findings if finding.level == "error"]:
        more = f". `thalweg check` lists {len(errors) - 1} more" if len(errors) > 1 else ""
        raise RemediableError(errors[0].problem, errors[0].remedy + more)
