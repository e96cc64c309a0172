"""Collects what one replay puts out, and sums it up."""

import os
import stat
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from thalweg.schemas.config.settings import output_uses
from thalweg.schemas.events import DeadLetter, DriftEvent
from thalweg.schemas.money import MILLIONTHS, read_money, write_money
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.feeding.provider import Provider
from thalweg.workers.replay.feeding.topics import FEATURES, LABELS
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.spending import SpendingSummary
from thalweg.workers.replay.story import Story
from thalweg.workers.tables import BadRow
from thalweg.workers.tables.text.source import STANDARD_INPUT

_encode_lines = msgspec.json.Encoder().encode_lines


class Results(ExitStack):
    """With a folder, it writes a JSON Lines file for each output topic, and one for unreadable rows.

    Ctrl-C ends its block quietly, and the summary then says so.
    """

    def __init__(self, reporter: Reporter, folder: Path | None, story: Story | None = None) -> None:
        super().__init__()
        self.push(self._note_interruption)
        self._story = story
        self._spending: SpendingSummary | None = None
        self.interrupted = False
        self.provider: Provider | None = None
        self.rows = 0
        self.scores, self._scores_before = Scores(), Scores()
        self._features: set[str] = set()
        self._models = 0
        self._slots: dict[str, list[dict[str, Any]]] = {}
        self._cases = self._reads = self._cost = 0  # of a pipeline that buys features; money in millionths
        self._drifts: list[dict[str, Any]] = []
        self._rejected = 0
        self.reporter = reporter
        self._started = time.perf_counter()
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def step(self) -> int:
        """The most rows to take before the next `add_outputs`. A report follows the stream closely."""
        return sys.maxsize if self._story is None else self._story.step

    def begin_engine(self, engine: Engine, counting_its_past: bool = True) -> None:
        if not counting_its_past:
            self.rows -= engine.counters.rows
            self._scores_before = engine.scores()
        for use in _uses(engine):
            self._write(use, [])
        if isinstance(engine.program, BudgetProgram):
            self._spending = self._spending or SpendingSummary()
            self._spending.begin(engine.program)
        if self._story is not None:
            self._story.begin(engine)

    def add_bad_row(self, row: BadRow) -> None:
        self._reject(f"line {row.line}", row.problem)
        self._write("bad_rows", [row._asdict()])

    def add_outputs(self, outputs: Outputs) -> None:
        for use, events in outputs.by_use():
            self._write(use, events)
        if self._story is not None:
            self._story.add(outputs)
        if outputs.predictions and outputs.predictions[0].read is not None:
            self._cases += len(outputs.predictions)
            self._reads += sum(len(event.read or ()) for event in outputs.predictions)
            self._cost += sum(read_money(event.cost) for event in outputs.predictions)
        self._drifts += map(_summarise_drift, outputs.drifts)
        for letter in outputs.dead_letters:
            self._reject(_place_of(letter), letter.message)
        for warning in outputs.warnings:
            self.reporter.warn(warning)

    def add_engine(self, engine: Engine, shard: int = 0) -> None:
        """Count an engine that has finished."""
        scores = engine.scores()
        scores.subtract(self._scores_before)
        self.scores.add(scores)
        self.rows += engine.counters.rows
        self._models += len(engine.models)
        self._features.update(name for model in engine.models.values() for name in model.features.names)
        self._features.update(engine.settings.costs)
        for role, entries in engine.program.slots(list(engine.models.values())).items():
            self._slots.setdefault(role, []).extend({"shard": shard, **entry} for entry in entries)
        if self._spending is not None and isinstance(engine.program, BudgetProgram):
            self._spending.finish(engine.program)
        if self._story is not None:
            self._story.finish(engine, scores)

    def summary(self, rows_now: int, features: int | None = None) -> dict[str, Any]:
        features = len(self._features) if features is None else features
        return {
            "rows": self.rows,
            "rejected": self._rejected,
            "features": features,
            "labelled": self.scores.labelled,
            **self.scores.rates(),
            "rows_per_second": rows_now / (time.perf_counter() - self._started),
            **self._purchases(features),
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

    def _reject(self, place: str, problem: str) -> None:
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
        self._files[use].write(_encode_lines(events))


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


def _place_of(letter: DeadLetter) -> str:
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
    }
