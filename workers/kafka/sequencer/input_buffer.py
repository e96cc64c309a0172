"""The records of one input partition that are fetched but not yet in the journal, with plausible times."""

import numpy as np

from thalweg.schemas.wire.headers import Headers
from thalweg.workers.kafka.group.stage import Run
from thalweg.workers.kafka.sequencer.timestamps import (
    TOLERANCE_MS,
    Integers,
    in_milliseconds,
    plausible_times,
)

# The rows of a buffer's table. TIME is the timestamp once it has been made plausible.
OFFSET, TIMESTAMP, TIME, FETCHED, SIZE, RUN, NUMBER = range(7)

_FULL_RECORDS = 20_000
_FULL_BYTES = 4_000_000
_UNCHECKED_RECORDS = 256


class InputBuffer:
    """Of feedback, `lead` is how fast its producer's clock is known to be. It is None for other inputs."""

    def __init__(self, position: int, lead: int | None) -> None:
        self.position = position
        self.caught_up_at: int | None = None
        self.table: Integers = np.empty((7, 0), np.int64)
        self.keys: list[bytes | None] = []
        self.values: list[bytes | None] = []
        self.headers: list[Headers | None] = []  # It ends with the last fetch that had any.
        # How many records have enough after them for their times to be trusted.
        self.checked = 0
        self.doubted = 0  # how many were released at a time far from their timestamp
        self._lead = lead
        self._released_time = 0

    def add(self, run: Run, wall: int) -> None:
        self.position, self.caught_up_at = run.position, run.caught_up_at
        records = run.records
        if not records.values:
            return
        table = np.empty((7, len(records.values)), np.int64)
        table[OFFSET], table[TIMESTAMP], table[RUN], table[NUMBER] = records[:4]
        table[FETCHED] = wall
        table[SIZE] = sum(map(len, filter(None, records.values))) // len(records.values)
        self.table = np.concatenate((self.table, table), axis=1) if self.values else table
        stamps = in_milliseconds(self.table[TIMESTAMP]) - (self._lead or 0)
        times = plausible_times(stamps, self._released_time, wall)
        # Feedback of unknown age goes first, since it can wait for its row, and the row might not.
        self.table[TIME] = times if times[0] or self._lead is not None else wall
        if records.headers:
            self.headers = [*self.all_headers(), *records.headers]
        self.keys += records.keys
        self.values += records.values
        self.checked = len(self.values) - min(_UNCHECKED_RECORDS, len(self.values) // 4)

    def drop(self, count: int) -> None:
        if count:
            self._released_time = int(self.table[TIME, count - 1])
            errors = self.table[TIME, :count] - self.table[TIMESTAMP, :count]
            self.doubted += int(np.count_nonzero(abs(errors) > TOLERANCE_MS))
            if self._lead and not self.lags and count == len(self.values):
                self._lead = 0  # Past the backlog, a time in the future is plain to see.
            self.table = self.table[:, count:]
            self.checked -= count
            del self.keys[:count], self.values[:count], self.headers[:count]

    def all_headers(self) -> list[Headers | None]:
        return self.headers + [None] * (len(self.values) - len(self.headers))

    @property
    def lags(self) -> bool:
        return self.caught_up_at is None

    @property
    def is_awaited(self) -> bool:
        """Whether nothing can be released until more has been fetched here."""
        return self.lags and self.checked <= 0

    @property
    def is_full(self) -> bool:
        if self.is_awaited or not self.values:
            return False
        return len(self.values) >= _FULL_RECORDS or bool(self.table[SIZE].sum() >= _FULL_BYTES)

    @property
    def oldest_unread_time(self) -> int:
        if self.values and not self.is_awaited:
            return int(self.table[TIME, 0])
        return self.caught_up_at or self._released_time
