"""Plays the reviewer for a pipeline that asks for labels, from the labels of the table."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from thalweg.models.core.values.reading import InputError
from thalweg.schemas.events import FeatureEvent, LabelEvent
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay.asking.full_scores import FullScores
from thalweg.workers.replay.feeding.row_events import RowEvent
from thalweg.workers.replay.feeding.topics import send_events


class Reviewer:
    """A label that was asked for comes when it would have come anyway. The others only reach the scores."""

    def __init__(self, engine: Engine, reject: Callable[[str, str], None]) -> None:
        self.scores = FullScores(engine)
        self._engine, self._reject = engine, reject
        self._rows_of_labels: deque[int] = deque()
        self._asked: set[int] = set()
        engine.context.wants_predictions = True

    def noting_rows(self, events: Iterator[RowEvent]) -> Iterator[RowEvent]:
        """Take labels out of their rows' events, and note whose they are before they are numbered anew."""
        for event in events:
            if isinstance(event.ready, FeatureEvent) and event.ready.label is not None:
                label, event.ready.label = LabelEvent(id=event.ready.id, label=event.ready.label), None
                yield event
                event = replace(event, label=str(label.label), ready=label)
            if event.label is not None:
                self._rows_of_labels.append(event.row)
            yield event

    def send(self, events: Sequence[RowEvent]) -> Iterator[Outputs]:
        """A frame ends before a label of one of its own rows, since the engine has yet to ask for that."""
        piece: list[tuple[int, RowEvent]] = []
        rows: set[int] = set()
        for event in events:
            number = event.row if event.label is None else self._rows_of_labels.popleft()
            if event.label is None:
                rows.add(number)
            elif number in rows:
                yield from self._send_piece(piece)
                piece, rows = [], set()
            piece.append((number, event))
        yield from self._send_piece(piece)
        self._engine.labelled_program.join.drop_all_unasked()

    def _send_piece(self, piece: list[tuple[int, RowEvent]]) -> Iterator[Outputs]:
        given = [event for number, event in piece if event.label is None or number in self._asked]
        results = list(send_events(self._engine, given)) if given else []
        answered = {row.origin.offset: row for outputs in results for row in outputs.answered}
        predictions = {int(it.event_id.rpartition("-")[2]): it for part in results for it in part.predictions}
        labelled = []
        for number, event in piece:
            if event.label is None:
                if number in predictions:
                    self.scores.add_row(answered[number], predictions[number])
                continue
            try:
                labelled += self.scores.add_label(number, event.label)
            except InputError as refusal:
                if number not in self._asked:  # or else the engine has refused it
                    self._reject(f"row {number}", str(refusal))
            self._asked.discard(number)
        self._asked.update(number for number, row in answered.items() if row.is_asked)
        results = results or [Outputs()]
        results[-1].labelled += labelled
        yield from results
