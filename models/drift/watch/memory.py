"""What has been reported, so that nothing is said twice, and a habit is told from a fault."""

import msgspec

from thalweg.models.drift.watch.changes import Change, ChangeKind
from thalweg.models.drift.watch.diagnosis import NEAR
from thalweg.models.drift.watch.layout import BLOCK, UNIT

_HABITS_OF_A_COLUMN = 12
_RELATIONS_KEPT = 256
_PLAINLY_OFTEN = 4
_SAME_FACTOR = 0.25  # between their logarithms
# After a change in many columns, the rest of them have this many rows to show it without a second event.
_AFTERMATH = 8 * BLOCK


def _tolerance(growth: float) -> float:
    """A large factor is found from few rows, and so only roughly."""
    return max(_SAME_FACTOR, abs(growth) / 4)


class Habit(msgspec.Struct, array_like=True):
    """One kind of fault of one column. `mark` tells it from others of its channel."""

    channel: int
    mark: float
    times: int
    onset: int
    interval: int = 0  # between the last two onsets
    longest: int = 0


class Told(msgspec.Struct, array_like=True):
    row: int
    kind: ChangeKind
    was_new: bool
    times: int


class Memory(msgspec.Struct):
    told: dict[int, Told] = {}  # the latest event that named each column
    habits: dict[int, list[Habit]] = {}
    correlations: list[tuple[int, int, float]] = []
    distances: dict[int, float] = {}  # by the column most to blame, the furthest that rows have been
    regimes: int = 0  # how many have been noted in the columns' records
    returns: int = 0  # of ABCD's alarms, those that were recurring
    rescaled: dict[int, int] = {}  # the onsets of changes of unit that the columns' own channels may miss
    upheaval: int = -_AFTERMATH  # the row of the latest new event that named many columns

    def tell(self, change: Change, row: int, is_new: bool) -> None:
        self.told[change.column] = Told(row, change.kind, is_new, self.times_told(change.column) + 1)

    def times_told(self, column: int) -> int:
        return self.told[column].times if column in self.told else 0

    def is_restless(self, column: int) -> bool:
        return self.times_told(column) >= _PLAINLY_OFTEN

    @property
    def is_cyclic(self) -> bool:
        """Whether the stream keeps coming back to known states, so that a vague alarm is likely one more."""
        return self.returns >= 2 * _PLAINLY_OFTEN

    def has_told(self, change: Change, onset: int, is_new: bool) -> bool:
        """Whether an event since `onset` has said as much."""
        told = self.told.get(change.column)
        if told is None or told.row < onset or (is_new and not told.was_new):
            return False
        return change.follows_from(told.kind)

    def has_told_missing(self, since: int) -> bool:
        return any(told.kind == "missing" and told.row >= since for told in self.told.values())

    def is_aftermath(self, row: int) -> bool:
        return row < self.upheaval + _AFTERMATH

    def find_habit(self, column: int, channel: int, mark: float, tolerance: float) -> Habit | None:
        alike = (
            habit
            for habit in self.habits.get(column, ())
            if habit.channel == channel and abs(habit.mark - mark) <= tolerance
        )
        return next(alike, None)

    def count_fault(
        self, column: int, channel: int, mark: float, tolerance: float, onset: int
    ) -> tuple[Habit, bool]:
        """A fault is plainly a habit when it comes a third time on schedule, or else a fifth time."""
        habits = self.habits.setdefault(column, [])
        habit = self.find_habit(column, channel, mark, tolerance)
        if habit is None:
            habits.append(Habit(channel, mark, 1, onset))
            if len(habits) > _HABITS_OF_A_COLUMN:
                habits.remove(min(habits[:-1], key=lambda habit: (habit.times, habit.onset)))
            return habits[-1], False
        interval = onset - habit.onset
        is_punctual = habit.times >= 2 and abs(interval - habit.interval) <= max(interval / 10, BLOCK)
        habit.times = max(habit.times + 1, is_punctual * (_PLAINLY_OFTEN + 1))
        habit.onset, habit.interval = onset, interval
        return habit, habit.times > _PLAINLY_OFTEN

    def is_new_shift(self, column: int, channel: int, before: float, after: float) -> bool:
        """A level or a spread is no fault, so it is known from its second time on."""
        near = NEAR * abs(after - before)
        self.count_fault(column, channel, before, near, 0)
        return self.count_fault(column, channel, after, near, 0)[0].times == 1

    def is_new_unit(self, column: int, growth: float, onset: int) -> bool:
        """A fault, unless it is a habit or undoes an earlier one. `growth` is the factor's logarithm."""
        habit, is_habit = self.count_fault(column, UNIT, growth, _tolerance(growth), onset)
        inverse = self.find_habit(column, UNIT, -growth, _tolerance(growth))
        return not is_habit and (inverse is None or inverse.times < habit.times)

    def has_had_unit(self, column: int, least: float) -> bool:
        return any(it.channel == UNIT and abs(it.mark) > least for it in self.habits.get(column, ()))

    def has_unit(self, column: int, growth: float, onset: int) -> bool:
        """Whether another test has found this very change of unit."""
        habit = self.find_habit(column, UNIT, growth, _tolerance(growth))
        return habit is not None and abs(onset - habit.onset) <= 2 * BLOCK

    def is_new_correlation(self, first: int, second: int, before: float, after: float) -> bool:
        pair = min(first, second), max(first, second)
        seen = [found for *columns, found in self.correlations if tuple(columns) == pair]
        near = NEAR * abs(after - before)
        for figure in (before, after):
            if all(abs(figure - found) > near / 2 for found in seen):
                self.correlations.append((*pair, figure))
        del self.correlations[:-_RELATIONS_KEPT]
        return all(abs(after - found) > near for found in seen)

    def is_new_distance(self, blamed: list[int], distance: float) -> bool:
        is_new = distance > 2 * self.distances.get(blamed[0], 0.0)
        for column in blamed:
            self.distances[column] = max(distance, self.distances.get(column, 0.0))
        return is_new
