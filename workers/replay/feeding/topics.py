"""The two topics that a replayed table seems to come from."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import msgspec

from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay.feeding.row_events import RowEvent

# A feature event's offset is its row number, and so is its label's unless the table is timed.
FEATURES, LABELS = Source("features", "replay.features", "", 0), Source("labels", "replay.labels", "", 0)


class Numbering(NamedTuple):
    """How a table's rows continue an engine's stream."""

    id_prefix: str
    first_row: int

    @classmethod
    def after(cls, engine: Engine) -> "Numbering":
        # A state that was saved from a recording remembers ids of its own, which may be row numbers too.
        prefix = "table-" if any(item.topic_id for item in engine.partitions.all) else ""
        return cls(prefix, engine.partitions.find(FEATURES).next_offset)


def on_the_clock(
    events: Iterator[RowEvent], engine: Engine, warn: Callable[[str], None]
) -> Iterator[RowEvent]:
    """Fit a timed table's events to an engine, whose clock cannot go back and whose offsets must rise."""
    if (first := next(events, None)) is None:
        return
    shift, offsets = max(0, engine.now - first.at), count(first.row)
    if shift and engine.now:
        warn(
            f"The state's clock is at {iso_time(engine.now)}, which is after the table's first row. "
            "So the table is taken to start then, and the earlier labels are known too soon."
        )
    for event in chain([first], events):
        event.at += shift
        if event.label is not None:
            event.row = next(offsets)
        yield event


def send_events(engine: Engine, events: Sequence[RowEvent]) -> Iterator[Outputs]:
    """Either all of the events are ready-made, or none."""
    records = Records(
        sources=[0 if event.label is None else 1 for event in events],
        offsets=[event.row for event in events],
        timestamps=[-1] * len(events),
        clocks=[event.at for event in events],
        keys=[event.key for event in events],
        values=[event.value for event in events],
    )
    ready: list[object] = [event.ready for event in events]
    for _, frame in Framer(engine.settings, [FEATURES, LABELS]).frames(records, now=events[-1].at):
        framed, ready = ready[: len(frame.records)], ready[len(frame.records) :]
        if framed[0] is None:
            yield engine.process(frame)
            continue
        for place in frame.oversized:  # Its dead letter is to carry the value as it was cut.
            framed[place] = msgspec.Raw(frame.records.values[place] or b"")
        yield engine.process(frame, framed)
