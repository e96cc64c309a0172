"""Collects what one replay puts out, and sums it up."""

import os
import stat
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from thalweg.schemas.config.kinds import ACQUIRE
from thalweg.schemas.config.settings import output_uses
from thalweg.schemas.events import DeadLetter, DriftEvent
from thalweg.schemas.money import MILLIONTHS, read_money, write_money
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.error_costs import error_bill
from thalweg.workers.replay.asking.labels_bought import LabelsBought
from thalweg.workers.replay.asking.reviewer import Reviewer
from thalweg.workers.replay.budgets.spending import SpendingSummary
from thalweg.workers.replay.endings import Endings
from thalweg.workers.replay.feeding.provider import Provider
from thalweg.workers.replay.feeding.topics import FEATURES, LABELS
from thalweg.workers.replay.interrupts import uninterrupted
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.true_labels import TrueLabels
from thalweg.workers.tables import BadRow, Table
from thalweg.workers.tables.text.source import STANDARD_INPUT

_encode_lines = msgspec.json.Encoder().encode_lines
_PREDICTIONS = ("predictions", "challenger_predictions")


class Results(ExitStack):
    """With a folder, it writes a JSON Lines file for each output topic, and one for unreadable rows.

    A table's predictions gain their times and true labels. A recording's stay as they were published, and
    those facts get a file of their own.

    Ctrl-C ends its block quietly, and the summary then says so.
    """

    def __init__(
        self, reporter: Reporter, folder: Path | None, story: Story | None = None, table: Table | None = None
    ) -> None:
        super().__init__()
        self.push(self._note_interruption)
        self._story = story
        self._spending: SpendingSummary | None = None
        self.interrupted = False
        self.provider: Provider | None = None
        self.reviewer: Reviewer | None = None
        self._labels = LabelsBought()
        self.rows = 0
        self.scores, self._scores_before = Scores(), Scores()
        self._card, self._card_before = Scorecard(), Scorecard()
        self._engine: Engine | None = None
        self._is_table = table is not None
        self._labels_go_by_row = table is None or not table.is_timed
        self._true_labels: TrueLabels | None = None
        self._features: set[str] = set()
        self._models = 0
        self._slots: dict[str, list[dict[str, Any]]] = {}
        self._cases = self._reads = self._cost = 0  # of a pipeline that buys features; money in millionths
        self._drifts: list[dict[str, Any]] = []
        self._endings = Endings()
        self._rejected = 0
        self.reporter = reporter
        self._started = time.perf_counter()
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        if folder is not None and table is not None:
            self._true_labels = TrueLabels(self.enter_context(tempfile.TemporaryFile(dir=folder)))  # noqa: SIM115
            self.callback(self._fill_in_labels, self._true_labels, folder)  # once the files are closed

    @property
    def step(self) -> int:
        """The most rows to take before the next `add_outputs`. A report follows the stream closely."""
        return sys.maxsize if self._story is None else self._story.step

    def begin_engine(self, engine: Engine, counting_its_past: bool = True) -> None:
        self._engine = engine
        engine.context.wants_labels = self._folder is not None or self.reviewer is not None
        self._labels.begin(engine)
        if self.reviewer is not None:  # A loaded state's earlier rows were not scored on all their labels.
            self.rows -= engine.counters.rows
        elif not counting_its_past:
            self.rows -= engine.counters.rows
            self._scores_before, self._card_before = engine.scores(), engine.scorecard()
        for use in _uses(engine):
            self._write(use, [])
        if isinstance(engine.program, BudgetProgram):
            self._spending = self._spending or SpendingSummary()
            self._spending.begin(engine.program)
        if self._story is not None:
            self._story.begin(engine, self.reviewer.scores if self.reviewer else None)

    def add_bad_row(self, row: BadRow) -> None:
        self.reject(f"line {row.line}", row.problem)
        self._write("bad_rows", [row._asdict()])

    def add_outputs(self, outputs: Outputs) -> None:
        if self._true_labels is not None:
            self._true_labels.take(outputs)
        elif outputs.labelled and self._engine is not None:
            self._write("labels", _describe_labels(outputs, self._engine))
        for use, events in outputs.by_use():
            self._write(use, events)
        if self._story is not None:
            self._story.add(outputs)
        if outputs.predictions and outputs.predictions[0].read is not None:
            self._cases += len(outputs.predictions)
            self._reads += sum(len(event.read or ()) for event in outputs.predictions)
            self._cost += sum(read_money(event.cost) for event in outputs.predictions)
        self._drifts += (_summarise_drift(it) | {"ends": self._endings.add(it)} for it in outputs.drifts)
        for letter in outputs.dead_letters:
            self.reject(_place_of(letter, self._labels_go_by_row), letter.message)
        for warning in outputs.warnings:
            self.reporter.warn(warning)

    def add_engine(self, engine: Engine, shard: int = 0) -> None:
        """Count an engine that has finished."""
        scorer = engine if self.reviewer is None else self.reviewer.scores
        scores = scorer.scores()
        scores.subtract(self._scores_before)
        self.scores.add(scores)
        self._labels.finish(engine)
        card = scorer.scorecard()
        card.subtract(self._card_before)
        self._card.add(card)
        if isinstance(engine.program, LabelledProgram):
            for doubt in engine.program.take_doubts(labels_are_over=self._is_table and not self.interrupted):
                self.reporter.warn(doubt)
        self.rows += engine.counters.rows
        self._models += len(engine.models)
        self._features.update(name for model in engine.models.values() for name in model.features.names)
        self._features.update(engine.settings.costs)
        for role, entries in engine.program.slots(list(engine.models.values())).items():
            self._slots.setdefault(role, []).extend({"shard": shard, **entry} for entry in entries)
        if self._spending is not None and isinstance(engine.program, BudgetProgram):
            self._spending.finish(engine.program)
        if self._story is not None:
            self._story.finish(engine, scores, card)

    def summary(self, rows_now: int, features: int | None = None) -> dict[str, Any]:
        features = len(self._features) if features is None else features
        return {
            "rows": self.rows,
            "rejected": self._rejected,
            "features": features,
            "labelled": self.scores.labelled,
            "unanswered": self.scores.unanswered,
            **self.scores.rates(),
            **self._card.summary(),
            "rows_per_second": rows_now / (time.perf_counter() - self._started),
            **self._purchases(features),
            **(error_bill(self.scores, self._engine.settings) if self._engine else {}),
            **self._labels.summary(),
            "models": self._models,
            **self._slots,
            "drifts": self._drifts,
            "interrupted": self.interrupted,
            **({} if self._spending is None else {"spending": self._spending.result()}),
        }

    def _purchases(self, features: int) -> dict[str, Any]:
        if not self._cases:
            # A tree is given every feature, and without a price list each costs 1.
            return {"mean_features_read": float(features), "mean_cost": float(features)}
        return {
            "mean_features_read": self._reads / self._cases,
            "mean_cost": self._cost / (self._cases * MILLIONTHS),
            "cost": write_money(self._cost),
            **({} if self.provider is None else {"everything": self.provider.everything()}),
        }

    def reject(self, place: str, problem: str) -> None:
        self._rejected += 1
        self.reporter.reject(place, problem)

    def _note_interruption(self, kind: type[BaseException] | None, *_: object) -> bool:
        self.interrupted = kind is KeyboardInterrupt
        return self.interrupted

    def _write(self, use: str, events: list[Any]) -> None:
        if self._folder is None:
            return
        if use not in self._files:
            self._files[use] = self.enter_context(_file_for(use, self._folder).open("wb"))
        encode = self._true_labels.lines if self._true_labels and use in _PREDICTIONS else _encode_lines
        self._files[use].write(encode(events))

    def _fill_in_labels(self, labels: TrueLabels, folder: Path) -> None:
        with uninterrupted():
            for use in self._files.keys() & _PREDICTIONS:
                labels.fill_in(_file_for(use, folder))


def refuse_overwriting(table: Path, folder: Path, engine: Engine) -> None:
    source = os.fstat(sys.stdin.fileno()) if table == STANDARD_INPUT else table.stat()
    for path in filter(Path.is_file, (_file_for(use, folder) for use in _uses(engine))):
        target = path.stat()
        if os.path.samestat(source, target):
            name = path if table == STANDARD_INPUT else table
            raise UsageError(
                f"--out {folder} would overwrite {name}, which is being read: give another folder"
            )
        # A pipe does not tell which file feeds it, and replacing that file at the end would lose it too.
        if target.st_size and not stat.S_ISREG(source.st_mode):
            raise UsageError(
                f"--out {folder} would overwrite {path}, which the pipe may be reading: "
                "give another folder, or remove the file"
            )


def _uses(engine: Engine) -> tuple[str, ...]:
    return *output_uses(engine.settings), "bad_rows"


def _file_for(use: str, folder: Path) -> Path:
    return folder / f"{use.replace('_', '-')}.jsonl"


def _describe_labels(outputs: Outputs, engine: Engine) -> list[dict[str, str | float | None]]:
    series, partitions = "case" if engine.settings.kind is ACQUIRE else "prediction", engine.partitions
    return [
        {
            "event_id": partitions.event_id(series, row.origin),
            "id": row.origin.id,
            "key": row.key,
            "time": partitions.position(row.origin).time,
            "true_label": label,
        }
        for row, label in outputs.labelled
    ]


def _place_of(letter: DeadLetter, labels_go_by_row: bool) -> str:
    if letter.topic == LABELS.topic and not labels_go_by_row:
        return f"the label of {letter.id}"
    if letter.topic in (FEATURES.topic, LABELS.topic):
        return f"row {letter.offset}"
    return f"{letter.topic}:{letter.partition}:{letter.offset}"


def _summarise_drift(event: DriftEvent) -> dict[str, Any]:
    return {
        "kind": event.kind,
        "key": event.key,
        "detected_at": event.detection.offset,
        "change_point": event.onset.offset,
        "features": [feature.name for feature in event.features],
        "severity": event.severity,
        "changes": [feature.change for feature in event.features],
        "summary": event.summary,
        "recurring": bool(event.recurring),
        "impact": event.impact,
        "ended": event.ended,
    }
