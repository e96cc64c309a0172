"""The two topics that a replayed table seems to come from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    """With no events, it only collects what the engine has to put out."""
    framer = Framer(engine.settings, [FEATURES, LABELS])
    if not events:
        yield engine.process(framer.idle_frame(now=0))
        return
    rows, labels, keys, values = map(list, zip(*events, strict=True))
    sources = [int(label is not None) for label in labels]
    for _, frame in framer.frames(
        Records(sources, rows, [-1] * len(rows), [0] * len(rows), keys, values), now=0
    ):
        yield engine.process(frame)
