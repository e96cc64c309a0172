"""Warns when many labels miss their rows, which would otherwise only be counted."""

import time
from collections import Counter
from collections.abc import Mapping

from thalweg.workers.monitoring.logs import log

# The alerts have the same share.
_HIGH_SHARE = 0.1
_ENOUGH_LABELS, _ENOUGH_REQUESTS = 100, 20
_QUIET_SECONDS = 3600
_CASES = {
    "labels_late": "came after label_wait had ended: check their producer, or lengthen label_wait",
    "labels_unmatched": "found no row within label_wait: check that their ids and keys are those of the rows",
}
_UNANSWERED = (
    "label requests were paid for, and got no label within label_wait, which can bias the scores: "
    "check the reviewers, lower the rate, or lengthen label_wait"
)


class MissedLabels:
    """Both this and `review` take an engine's counters."""

    def __init__(self, name: str, counts: Mapping[str, int]) -> None:
        self._name = name
        self._reviewed = Counter(counts)
        self._requests_reviewed = Counter(counts)
        self._quiet_until: dict[str, float] = {}

    def review(self, counts: Mapping[str, int]) -> None:
        self._review_requests(counts)
        new = Counter(counts) - self._reviewed
        # A default label is learned too, but nobody has sent it.
        joined = max(0, new["labels_learned"] + new["labels_while_frozen"] - new["rows_defaulted"])
        if (labels := joined + sum(new[case] for case in _CASES)) < _ENOUGH_LABELS:
            return
        self._reviewed = Counter(counts)
        for case, text in _CASES.items():
            self._warn_if_many(case, new[case], labels, f"labels {text}")

    def _review_requests(self, counts: Mapping[str, int]) -> None:
        new = Counter(counts) - self._requests_reviewed
        if (ended := new["requests_answered"] + new["requests_unanswered"]) >= _ENOUGH_REQUESTS:
            self._requests_reviewed = Counter(counts)
            self._warn_if_many("requests_unanswered", new["requests_unanswered"], ended, _UNANSWERED)

    def _warn_if_many(self, case: str, count: int, total: int, text: str) -> None:
        if count > _HIGH_SHARE * total and time.monotonic() >= self._quiet_until.get(case, 0):
            self._quiet_until[case] = time.monotonic() + _QUIET_SECONDS
            log.warning("%s: %d of the last %d %s", self._name, count, total, text)
