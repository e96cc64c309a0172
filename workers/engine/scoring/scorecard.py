"""The scores of one or more shards, as they are reported: overall, recent and by segment."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from thalweg.schemas.config.settings import TaskName
from thalweg.workers.engine.scoring.sheet import Sheet

MAX_SEGMENT_VALUES = 50
OTHER, MISSING = "(other)", "(missing)"


def positive_class(named: str | None, labels: Counter[str]) -> str | None:
    """The class that was named, or else the rarer of two."""
    if named is not None or len(labels) != 2:
        return named
    return min(sorted(labels, reverse=True), key=labels.__getitem__)


@dataclass
class Scorecard:
    named_positive: str | None = None
    labels: Counter[str] = field(default_factory=Counter)  # all that the models know of, scored or not
    overall: Sheet = field(default_factory=Sheet)
    recent: Sheet = field(default_factory=Sheet)
    segments: dict[str, dict[str, Sheet]] = field(default_factory=dict)  # by feature, then by value
    task: TaskName = "classification"

    @property
    def positive(self) -> str | None:
        return positive_class(self.named_positive, self.labels)

    def add(self, other: "Scorecard") -> None:
        self.named_positive, self.task = other.named_positive, other.task
        self.labels.update(other.labels)
        self.overall.add(other.overall)
        self.recent.add(other.recent)
        for feature, sheets in other.segments.items():
            mine = self.segments.setdefault(feature, {})
            for value, sheet in sheets.items():
                segment_for(value, mine).add(sheet)

    def subtract(self, earlier: "Scorecard") -> None:
        """`earlier` is of the same shard."""
        self.overall.add(earlier.overall, -1)
        if self.recent.count > self.overall.count:
            self.recent = self.overall
        for feature, sheets in self.segments.items():
            for value, sheet in earlier.segments.get(feature, {}).items():
                sheets[value].add(sheet, -1)

    def summary(self) -> dict[str, Any]:
        def of(sheet: Sheet) -> dict[str, Any]:
            if self.task == "regression":  # The scores of probabilities keep their keys, and are null.
                return Sheet().summary(None, is_binary=False) | {
                    "count": sheet.count,
                    **sheet.values.summary(),
                }
            return sheet.summary(self.positive, is_binary=len(self.labels) <= 2)

        overall = of(self.overall)
        return {
            "task": self.task,
            "scored": overall.pop("count"),
            "positive_label": self.positive,
            **overall,
            "recent": of(self.recent),
            "segments": {
                feature: {
                    value: of(sheet)
                    for value, sheet in sorted(sheets.items(), key=lambda item: (-item[1].count, item[0]))
                    if sheet.count
                }
                for feature, sheets in self.segments.items()
            },
        }


def segment_for(value: str, sheets: dict[str, Sheet]) -> Sheet:
    """The first values get a sheet each, and the rest share one."""
    if value not in sheets:
        if value != MISSING and len(sheets.keys() - {OTHER, MISSING}) >= MAX_SEGMENT_VALUES:
            value = OTHER
        sheets.setdefault(value, Sheet())
    return sheets[value]
