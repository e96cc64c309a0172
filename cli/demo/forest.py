"""`thalweg demo`: streams forest cover through a real worker, and scores what comes back from Kafka."""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from thalweg.cli.demo.cluster import MAX_IN_FLIGHT, DemoClient, Say, demo_worker
from thalweg.cli.terminal import describe_baselines, describe_drift, percent, progress, warn
from thalweg.schemas.events import DriftEvent, Prediction
from thalweg.workers.kafka.remote.producing import EventSender
from thalweg.workers.replay.feeding.row_events import RowEvent, row_events
from thalweg.workers.tables import open_table

_DATA = Path(__file__).parents[1] / "data" / "covertype.csv.gz"
_LABEL_DELAY = 100
_ROWS_PER_SECOND = 1500  # slow enough to watch
_REPORT_EVERY_ROWS = 2000


class _Scoreboard:
    """Compares the predictions that come back with the labels sent."""

    def __init__(self, client: DemoClient, events: list[RowEvent], say: Say) -> None:
        self.hits = 0
        self.answered: set[str] = set()
        self.drifts: dict[str, DriftEvent] = {}
        self._truth = {str(event.row): event.label for event in events if event.label is not None}
        self._hits_reported = 0
        self._unreported: list[DriftEvent] = []
        self._client = client
        self._say = say

    @property
    def accuracy(self) -> float | None:
        return self.hits / len(self.answered) if self.answered else None

    def read(self, seconds: float) -> None:
        for use, value in self._client.read(seconds):
            if use == "drift":
                self._note_drift(msgspec.json.decode(value, type=DriftEvent))
            else:
                self._score(msgspec.json.decode(value, type=Prediction))

    def _score(self, prediction: Prediction) -> None:
        if prediction.id in self.answered:
            return
        self.answered.add(prediction.id)
        self.hits += prediction.label == self._truth[prediction.id]
        if len(self.answered) % _REPORT_EVERY_ROWS == 0:
            self._report()

    def _note_drift(self, event: DriftEvent) -> None:
        if self.drifts.setdefault(event.event_id, event) is event:
            self._unreported.append(event)

    def _report(self) -> None:
        """Covertype drifts every few hundred rows, so only the severest event of each kind is spelled out."""
        lately, self._hits_reported = (self.hits - self._hits_reported) / _REPORT_EVERY_ROWS, self.hits
        events, self._unreported = self._unreported, []
        scores = f"accuracy {percent(self.accuracy)} (lately {percent(lately)})"
        self._say(f"{len(self.answered):>6,} rows  {scores}  new drift events: {len(events)}")
        severest = {event.kind: event for event in sorted(events, key=lambda event: event.severity)}
        for kind, event in sorted(severest.items()):
            features = [feature.name for feature in event.features]
            rows = int(event.detection.id), int(event.onset.id)
            self._say(" " * 13 + describe_drift(kind, *rows, features, event.severity))


def demo(brokers: str | None, say: Say) -> dict[str, Any]:
    say("Forest cover types from Covertype (Blackard, Dean and Anderson; CC BY 4.0).")
    with demo_worker(brokers, "", say) as worker, open_table(_DATA) as table:
        settings = worker.config.pipelines[worker.pipeline]
        events = list(row_events(table, settings, lambda row: warn(row.problem), _LABEL_DELAY))
        say(f"Labels come {_LABEL_DELAY} rows late.")
        with closing(DemoClient(worker, "predictions", "drift")) as client:
            board = _Scoreboard(client, events, say)
            rows = _stream(events, EventSender(worker.config, worker.pipeline), board)
    majority, no_change = _baselines(events)
    say(f"Done: {len(board.answered):,} predictions for {rows:,} rows, and {len(board.drifts)} drift events.")
    say(f"Accuracy {percent(board.accuracy)}. {describe_baselines(majority, no_change)}.")
    return {
        "rows": rows,
        "predictions": len(board.answered),
        "accuracy": board.accuracy,
        "majority_accuracy": majority,
        "no_change_accuracy": no_change,
        "drift_events": len(board.drifts),
    }


def _stream(events: list[RowEvent], sender: EventSender, board: _Scoreboard) -> int:
    with progress("Streaming") as show:
        started = time.monotonic()
        for sent, event in enumerate(events):
            sender.send(event)
            while not board.answered:  # The worker is still joining its group.
                board.read(0.1)
                started = time.monotonic()
            while (
                sender.rows - len(board.answered) >= MAX_IN_FLIGHT
                or time.monotonic() < started + sender.rows / _ROWS_PER_SECOND
            ):
                board.read(0.05)
                show(sent / len(events), f"accuracy {percent(board.accuracy)}")
        sender.flush()
        while len(board.answered) < sender.rows:
            board.read(0.1)
        board.read(1.0)  # for a drift event that trails the last prediction
    return sender.rows


def _baselines(events: list[RowEvent]) -> tuple[float, float]:
    """Score always answering the commonest label so far, and the latest one."""
    counts: Counter[str | None] = Counter()
    commonest = latest = None
    answers: dict[int, tuple[str | None, str | None]] = {}
    majority_hits = no_change_hits = 0
    for event in events:
        if event.label is None:
            answers[event.row] = commonest, latest
            continue
        majority_hits += answers[event.row][0] == event.label
        no_change_hits += answers[event.row][1] == event.label
        latest = event.label
        counts[latest] += 1
        if counts[latest] > counts[commonest]:
            commonest = latest
    return majority_hits / len(answers), no_change_hits / len(answers)
