"""The two topics that a replayed table seems to come from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay.feeding.row_events import RowEvent

# A feature event's offset is its row number, and so is its label's.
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


def send_events(engine: Engine, events: Sequence[RowEvent]) -> Iterator[Outputs]:
    """Either all of the events are ready-made, or none."""
    records = Records(
        sources=[0 if event.label is None else 1 for event in events],
        offsets=[event.row for event in events],
        timestamps=[-1] * len(events),
        clocks=[0] * len(events),
        keys=[event.key for event in events],
        values=[event.value for event in events],
    )
    ready: list[object] = [event.ready for event in events]
    for _, frame in Framer(engine.settings, [FEATURES, LABELS]).frames(records, now=0):
        framed, ready = ready[: len(frame.records)], ready[len(frame.records) :]
        if framed[0] is None:
            yield engine.process(frame)
            continue
        for place in frame.oversized:  # Its dead letter is to carry the value as it was cut.
            framed[place] = msgspec.Raw(frame.records.values[place] or b"")
        yield engine.process(frame, framed)
