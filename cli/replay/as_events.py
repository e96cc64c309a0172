"""Takes a table through the engine as the events that `thalweg produce` would send."""

from collections.abc import Iterator
from itertools import islice

from thalweg.cli.interrupts import uninterrupted
from thalweg.cli.replay.provider import Provider
from thalweg.cli.replay.results import Results
from thalweg.cli.replay.sources import Numbering, send_events
from thalweg.cli.row_events import row_events
from thalweg.workers.engine.engine import Engine
from thalweg.workers.tables import Table

_BATCH_EVENTS = 4096


def replay_events(table: Table, engine: Engine, label_delay: int, results: Results) -> Iterator[None]:
    """Yield after each batch."""
    prefix, first_row = Numbering.after(engine)
    provider = results.provider = Provider(engine) if engine.settings.family == "ufodt" else None
    withheld = provider.cells if provider else None
    events = row_events(table, engine.settings, results.add_bad_row, label_delay, prefix, first_row, withheld)
    while batch := list(islice(events, min(_BATCH_EVENTS, results.step))):
        with uninterrupted():
            for outputs in send_events(engine, batch):
                results.add_outputs(outputs)
            if provider is not None:
                provider.finish_batch(batch)
        yield
