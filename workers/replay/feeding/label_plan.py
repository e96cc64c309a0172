"""Which of a table's labels a pipeline is given, and when."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import LONGEST_DURATION, milliseconds, spell_duration
from thalweg.workers.tables import Row

_CLASSES_NAMED = 5


@dataclass
class LabelPlan:
    delay: int = 0  # in rows, for a table that is not timed
    default: str | None = None  # to send for a row without a label, if the engine's wait would not end
    wait: int = LONGEST_DURATION  # A timed label that takes as long would be refused, so it is not kept.
    longest: int = 0  # of the delays of the labels that were given
    _late: Counter[str] = field(default_factory=Counter)
    _latest: int = 0
    _without_time: int = 0
    _has_forewarned: bool = False

    def timed_label(self, row: Row) -> tuple[str | None, int]:
        """Return a label, if there is one to send, and how long after its row."""
        if row.label is not None and row.label_at is not None:
            if (delay := row.label_at - row.at) < self.wait:
                self.longest = max(self.longest, delay)
                return row.label, delay
            self._late[row.label if row.label in self._late or len(self._late) < 1000 else ""] += 1
            self._latest = max(self._latest, delay)
        elif row.label is not None:
            self._without_time += 1
        # A wait ends before the rows of its time, whereas a label comes after them.
        return self.default, self.wait - 1

    def forewarnings(self, settings: EngineSettings, lag: int | None) -> Iterator[str]:
        """What is known before the first row, if every label takes `lag` milliseconds."""
        if lag is not None and lag >= milliseconds(settings.label_wait):
            self._has_forewarned = True
            yield (
                f'Labels take {spell_duration(lag)}, and rows wait for label_wait = "{settings.label_wait}", '
                f"so all labels come too late, and {_fate(settings)}. Raise label_wait above the delay."
            )

    def warnings(self, settings: EngineSettings) -> Iterator[str]:
        fate = _fate(settings)
        if self._without_time:
            yield f"Labels that have no time never come, and {fate}: {self._without_time:,}."
        if self._late and not self._has_forewarned:
            wait = "3650d" if self.wait == LONGEST_DURATION else f'label_wait = "{settings.label_wait}"'
            by_class = ", ".join(f"{n:,} of {label!r}" for label, n in self._late.most_common(_CLASSES_NAMED))
            by_class = "" if settings.task == "regression" else f" ({by_class})"
            yield (
                f"Labels that take {wait} or longer {fate}: {self._late.total():,}{by_class}. "
                f"That can bias the scores. The slowest took up to {spell_duration(self._latest)}."
            )


def _fate(settings: EngineSettings) -> str:
    if settings.default_label is None:
        return "are neither scored nor learned"
    return "are replaced by default_label"
