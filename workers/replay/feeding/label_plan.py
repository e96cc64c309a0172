"""Which of a table's labels a pipeline is given, and when."""

from dataclasses import dataclass

from thalweg.schemas.section import LONGEST_DURATION
from thalweg.workers.tables import Row


@dataclass
class LabelPlan:
    delay: int = 0  # in rows, for a table that is not timed
    default: str | None = (
        None  # what to send for a row without a label, where no wait of the engine would end
    )
    wait: int = LONGEST_DURATION  # A timed label that takes as long would be refused, so it is not kept.
    longest: int = 0  # of the delays of the labels that were given
    late: int = 0

    def timed_label(self, row: Row) -> tuple[str | None, int]:
        """Return a label, if there is one to send, and how long after its row."""
        if row.label is not None and row.label_at is not None:
            if (delay := row.label_at - row.at) < self.wait:
                self.longest = max(self.longest, delay)
                return row.label, delay
            self.late += 1
        # A wait ends before the rows of its time, whereas a label comes after them.
        return self.default, self.wait - 1


def describe_late(count: int, label_wait: str) -> str:
    return f'Labels that come after label_wait = "{label_wait}" are neither scored nor learned: {count:,}.'
