"""`thalweg demo`: streams forest cover through a real worker, and scores what comes back from Kafka."""

from collections import Counter, deque
from pathlib import Path
from typing import Any

from thalweg.cli.demo.cluster import MAX_IN_FLIGHT, DemoClient, Say, demo_pipeline
from thalweg.cli.terminal import describe_baselines, describe_drift, percent, progress, warn
from thalweg.schemas.events import DriftEvent
from thalweg.workers.kafka.remote.producing import EventSender
from thalweg.workers.replay.feeding.label_plan import LabelPlan
from thalweg.workers.replay.feeding.row_events import RowEvent, row_events
from thalweg.workers.tables import Table

_DATA = Path(__file__).parents[1] / "data" / "covertype.csv.gz"
_LABEL_DELAY = 100
_ROWS_PER_SECOND = 1500  # slow enough to watch
_REPORT_EVERY_ROWS = 2000


class _Scoreboard:
    """Sends the rows and their labels, and compares the predictions that come back with those."""

    def __init__(self, client: DemoClient, events: list[RowEvent], say: Say) -> None:
        self.hits = self.drifts = 0
        self.labels = [event.label for event in events if event.label is not None]  # Every row has one.
        self._hits_reported = 0
        self._unreported: list[DriftEvent] = []
        self._client = client
        self._say = say

    @property
    def accuracy(self) -> float | None:
        return self.hits / self._client.answered if self._client.answered else None

    def stream(self, events: list[RowEvent]) -> None:
        client, rows = self._client, len(self.labels)
        sender, unsent = EventSender(client.config, client.pipeline), deque(events)
        with progress("Streaming") as show:
            while client.answered < rows:
                for _ in client.due(_ROWS_PER_SECOND, MAX_IN_FLIGHT, rows):
                    sender.send(unsent.popleft())
                    while unsent and unsent[0].label is not None:
                        sender.send(unsent.popleft())
                self._read(0.05)
                show(sender.rows / rows, f"accuracy {percent(self.accuracy)}")
            sender.flush()
            self._read(1.0)  # for a drift event that trails the last prediction

    def _read(self, seconds: float) -> None:
        for event in self._client.read(seconds):
            if isinstance(event, DriftEvent):
                self.drifts += 1
                self._unreported.append(event)
            else:
                self.hits += event.label == self.labels[int(event.id)]
                if self._client.answered % _REPORT_EVERY_ROWS == 0:
                    self._report()

    def _report(self) -> None:
        """Covertype drifts often, so of each kind only the new event of most impact is spelled out."""
        lately, self._hits_reported = (self.hits - self._hits_reported) / _REPORT_EVERY_ROWS, self.hits
        events, self._unreported = [event for event in self._unreported if not event.recurring], []
        scores = f"accuracy {percent(self.accuracy)} (lately {percent(lately)})"
        self._say(f"{self._client.answered:>6,} rows  {scores}  new drift events: {len(events)}")
        weightiest = {event.kind: event for event in sorted(events, key=lambda event: event.impact or 0)}
        for kind, event in sorted(weightiest.items()):
            rows, first = (int(event.detection.id), int(event.onset.id)), (event.summary or "").split(";")[0]
            self._say(" " * 13 + describe_drift(kind, *rows, first, event.impact))


def demo(brokers: str | None, say: Say) -> dict[str, Any]:
    say("Forest cover types from Covertype (Blackard, Dean and Anderson; CC BY 4.0).")
    with demo_pipeline(brokers, "", say, "predictions", "drift") as client, Table(_DATA) as table:
        settings = client.config.pipelines[client.pipeline]
        events = list(row_events(table, settings, lambda row: warn(row.problem), LabelPlan(_LABEL_DELAY)))
        say(f"Labels come {_LABEL_DELAY} rows late.")
        board = _Scoreboard(client, events, say)
        board.stream(events)
    rows, (majority, no_change) = len(board.labels), _baselines(board.labels)
    say(f"Done: {client.answered:,} predictions for {rows:,} rows, and {board.drifts} drift events.")
    say(f"Accuracy {percent(board.accuracy)}. {describe_baselines(majority, no_change)}.")
    return {
        "rows": rows,
        "predictions": client.answered,
        "accuracy": board.accuracy,
        "majority_accuracy": majority,
        "no_change_accuracy": no_change,
        "drift_events": board.drifts,
    }


def _baselines(labels: list[str]) -> tuple[float, float]:
    """Score always answering the commonest label that has come so far, and the latest one."""
    counts: Counter[str] = Counter()
    commonest, majority_hits, no_change_hits = "", 0, 0
    for latest, label in zip(labels, labels[_LABEL_DELAY + 1 :], strict=False):
        counts[latest] += 1
        commonest = max(commonest, latest, key=counts.__getitem__)
        majority_hits += commonest == label
        no_change_hits += latest == label
    return majority_hits / len(labels), no_change_hits / len(labels)
