"""Lengthens the waits while the labels, answers or outcomes that they are for could not have arrived.

The clock itself goes on, so that rows are still answered and windows keep their meaning.
"""

from collections import deque
from collections.abc import Mapping

from thalweg.workers.engine.core.journal import Frame, Slack
from thalweg.workers.kafka.group.stage import Run
from thalweg.workers.kafka.sequencer.timestamps import in_milliseconds
from thalweg.workers.monitoring.logs import log

_SECOND = 1000
_SHORTEST_ABSENCE = 2 * _SECOND
# Producers find a broker again later than this worker may: they back off, or wait for TCP to retry.
_RECONNECTION = 30 * _SECOND
# The learners' progress takes up to three steps of a second to get here.
_USUAL_LEARNER_LAG = 4 * _SECOND
# Producers give up on a record within minutes. A longer silence is a quiet topic, and an older stamp wrong.
_LONGEST_STALL = 600 * _SECOND
_STEADY_ARRIVALS = 10
_UNUSUAL_GAPS = 20  # Random arrivals leave a gap of so many times their recent mean once in 40,000.
_WORTH_A_WARNING = 10 * _SECOND


class _Wait:
    """Its slack is the longest delay of late, and then falls gradually, lest all rows expire at once."""

    def __init__(self, name: str, wait: int, inherited: Slack | None) -> None:
        self.name = name
        self.length = 0 if inherited is None else inherited.length
        self.latest_arrival = self._fetches = 0
        # Times at least a second apart, each with how many fetches had brought records by then.
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=_STEADY_ARRIVALS)
        self._wait = wait
        self._delays = deque([] if inherited is None else [inherited])  # each shorter than the one before

    def note_delay(self, length: int, wall: int) -> bool:
        """Return whether this makes the slack worth a warning."""
        length -= length % _SECOND
        if length <= 0:
            return False
        while self._delays and self._delays[-1].length <= length:
            self._delays.pop()
        # It lasts until the waits that it touched are over, unless it is a small part of a long wait.
        hold = _RECONNECTION + min(self._wait, max(_LONGEST_STALL, 10 * length))
        self._delays.append(Slack(length, wall + hold))
        before, self.length = self.length, max(self.length, length)
        return before < _WORTH_A_WARNING <= length

    def slack(self, wall: int, elapsed: int) -> Slack:
        while self._delays and self._delays[0].until <= wall:
            self._delays.popleft()
        longest = self._delays[0] if self._delays else Slack(0, 0)
        self.length = max(longest.length, self.length - elapsed * max(1, self.length // _LONGEST_STALL))
        return longest if self.length == longest.length else Slack(self.length, 0)

    def note_arrival(self, wall: int) -> None:
        self.latest_arrival, self._fetches = wall, self._fetches + 1
        if not self._arrivals or wall >= self._arrivals[-1][0] + _SECOND:
            self._arrivals.append((wall, self._fetches))

    def is_stall(self, silence: int) -> bool:
        """Whether records came so often that this silence suggests a producer in trouble."""
        if len(self._arrivals) < _STEADY_ARRIVALS:
            return False
        since, fetches = self._arrivals[0]
        usual_gap = (self.latest_arrival - since) / (self._fetches - fetches)
        return _UNUSUAL_GAPS * usual_gap <= silence < _LONGEST_STALL


class SlackKeeper:
    """`waits` has each wait's name and length, by role. `last` is the journal's last frame, if any."""

    def __init__(
        self, pipeline: str, waits: Mapping[str, tuple[str, int]], roles: list[str], last: Frame | None
    ) -> None:
        self._pipeline = pipeline
        self._roles = roles
        inherited = {} if last is None else last.slack
        self._waits = {
            # A reply needs its wait once its question is out. A label does not depend on us.
            role: _Wait(
                name, min(length, _LONGEST_STALL) if role == "labels" else length, inherited.get(role)
            )
            for role, (name, length) in waits.items()
        }
        self.heard_at = 0 if last is None else last.heard_at  # for all the inputs
        self.current = dict(inherited)
        self._missed = self._returned_at = self._updated_at = self._row_at = 0
        self._complete_at = [0] * len(roles)  # when each source last had nothing unread
        self._moving_at = [0] * len(roles)

    def note_fetch(self, runs: list[Run], paused: list[int], published_up_to: int, wall: int) -> None:
        heard = (run.heard_at for source, run in enumerate(runs) if source not in paused)
        self._note_contact(min(heard, default=wall), wall)
        self._note_learners(published_up_to, wall)
        for source, (role, run) in enumerate(zip(self._roles, runs, strict=True)):
            if role in self._waits:
                self._note_feedback(source, self._waits[role], run, wall)
            elif role != "control" and run.records.values:
                self._row_at = wall
        for role, wait in self._waits.items():
            # A provider's silence is what answer_wait is for.
            if role != "answers" and (silence := self._row_at - wait.latest_arrival) >= _SECOND:
                self._note_silence(wait, silence, wall)
        elapsed, self._updated_at = min(max(wall - self._updated_at, 0), _SECOND), wall
        slacks = {role: wait.slack(wall, elapsed) for role, wait in self._waits.items()}
        self.current = {role: slack for role, slack in slacks.items() if slack.length}

    def _note_learners(self, published_up_to: int, wall: int) -> None:
        """Nobody can react to an output that has not been published. No news counts as no progress."""
        if (lag := self.heard_at - published_up_to) > _USUAL_LEARNER_LAG:
            for wait in self._waits.values():
                self._delay(wait, lag, wall, "the outputs are published late")

    def _note_contact(self, heard_at: int, wall: int) -> None:
        gap = heard_at - self.heard_at if self.heard_at else 0
        self.heard_at = max(self.heard_at, heard_at)
        if gap > _SHORTEST_ABSENCE:
            # Absences add up until producers have had the time to deliver between them.
            is_repeated = heard_at - gap < self._returned_at + _RECONNECTION
            self._missed, self._returned_at = self._missed * is_repeated + gap - _SECOND, heard_at
            length = self._missed + min(2 * self._missed, _RECONNECTION)
            for wait in self._waits.values():
                self._delay(wait, length, wall, f"its inputs were not read for {gap // _SECOND} s")

    def _note_feedback(self, source: int, wait: _Wait, run: Run, wall: int) -> None:
        if run.records.values:
            wait.note_arrival(wall)
            # These were not in the topic then, whatever their timestamps say.
            lags = self._complete_at[source] - in_milliseconds(run.records.timestamps)
            lag = int(lags[lags < wait.length + _LONGEST_STALL].max(initial=0))
            self._delay(wait, lag, wall, "a producer delivers long after its timestamps")
        if run.caught_up_at:
            self._complete_at[source] = run.caught_up_at
        if run.caught_up_at != 0 or run.records.values or not self._moving_at[source]:
            self._moving_at[source] = wall
        else:
            self._delay(wait, wall - self._moving_at[source], wall, "a transaction is open")

    def _note_silence(self, wait: _Wait, silence: int, wall: int) -> None:
        if self._row_at == wall and wait.is_stall(silence):
            self._delay(wait, silence, wall, "a steady producer has fallen silent")

    def _delay(self, wait: _Wait, length: int, wall: int, cause: str) -> None:
        if wait.note_delay(length, wall):
            log.warning("%s: %s is longer for a while, because %s", self._pipeline, wait.name, cause)
