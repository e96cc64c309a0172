"""What the watch reports."""

from typing import Literal, NamedTuple

from thalweg.models.core.compiled import Floats

ChangeKind = Literal["level", "spread", "stuck", "missing", "range", "category", "relation"]
MOST_NAMED = 250  # An event must fit in one Kafka record.


class Share(NamedTuple):
    code: int
    before: float
    after: float


class Change(NamedTuple):
    """What happened to one column. `before` and `after` are the figures that show it.

    They are means for `level`, and mean steps from row to row for `spread` and `stuck`. They are shares of
    the rows for `missing`, `range` and `category`. For `relation` they are correlations with `partner`, or
    without one the distances from the usual relations.
    """

    column: int
    kind: ChangeKind
    before: float
    after: float
    severity: float
    score: float = 0.0
    mean_before: float | None = None
    mean_after: float | None = None
    value: float | None = None  # that it is stuck at, or the one value that is out of range
    factor: float | None = None  # if it looks like a change of unit
    partner: int | None = None  # in a relation; for a missing column, one that appeared as it went
    shares: tuple[Share, ...] = ()

    def follows_from(self, kind: ChangeKind) -> bool:
        """Whether an event of that kind about the same rows has said as much."""
        return self.kind == kind or self.kind not in ("missing", "stuck")


class Notice(NamedTuple):
    """Rows are numbered as in ABCD's alarms. `changes` has the new ones first, and then the strongest."""

    detected_at: int
    change_point: int
    changes: list[Change]
    recurring: bool
    rows_before: Floats  # samples of both sides, to find the impact from
    rows_after: Floats
    localised: bool = True
    ended: bool = False  # the columns are as they were before a fault

    @property
    def severity(self) -> float:
        return max(change.severity for change in self.changes)
