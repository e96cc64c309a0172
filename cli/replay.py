"""`thalweg replay`: runs a table through the engine, with no broker."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from thalweg.cli.row_events import RowEvent, row_events
from thalweg.cli.tables import BadRow, Table
from thalweg.cli.terminal import (
    Rejections,
    UsageError,
    describe_baselines,
    describe_drift,
    percent,
    progress,
    say,
    warn,
)
from thalweg.schemas.config import EngineSettings
from thalweg.schemas.events import DriftEvent
from thalweg.workers.engine.engine import Engine, Outputs
from thalweg.workers.engine.framing import Framer
from thalweg.workers.engine.journal import Identity, Records, Source
from thalweg.workers.engine.warm_up import prepare_kernels

# A feature event's offset is its row number, and so is its label's.
_SOURCES = [Source("features", "replay.features", "", 0), Source("labels", "replay.labels", "", 0)]
_BATCH_EVENTS = 4096
_DRIFTS_SHOWN = 10

_encode_lines = msgspec.json.Encoder().encode_lines


class _OutputFiles(ExitStack):
    """A JSON Lines file for each output topic, and one for the rows that the reader refused."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        self._files = {}
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            for name in ("predictions", "drift", "dead-letters", "bad-rows"):
                self._files[name] = self.enter_context((folder / f"{name}.jsonl").open("wb"))

    def write(self, name: str, events: list[Any]) -> None:
        if self._files:
            self._files[name].write(_encode_lines(events))


def start_engine(settings: EngineSettings, loaded: Engine | None) -> Engine:
    # Keys are independent, so one shard serves for all. A table's ids never repeat, so none need be kept.
    settings = msgspec.structs.replace(settings, shards=1, max_remembered_ids=1)
    if loaded is None:
        return Engine(settings)
    if differences := Identity.of(loaded.settings).differences(Identity.of(settings)):
        raise UsageError(f"the state was saved with {differences}: keep that, or leave out --load-state")
    loaded.process(Framer(settings, []).settings_frame())
    return loaded


def replay(table: Table, engine: Engine, label_delay: int, out: Path | None) -> dict[str, Any]:
    """A table has no time, so the clock stands still and no wait for a label ends."""
    rejections = Rejections()
    drifts: list[dict[str, Any]] = []
    framer = Framer(engine.settings, _SOURCES)
    rows_before = engine.counters.rows

    def on_bad_row(row: BadRow) -> None:
        rejections.add_bad_row(row)
        files.write("bad-rows", [row._asdict()])

    def take(outputs: Outputs) -> None:
        files.write("predictions", outputs.predictions)
        files.write("drift", outputs.drifts)
        files.write("dead-letters", outputs.dead_letters)
        drifts.extend(map(_summarise_drift, outputs.drifts))
        for letter in outputs.dead_letters:
            rejections.add(f"row {letter.offset}", letter.message)
        for warning in outputs.warnings:
            warn(warning)

    first_row = engine.partitions.find(_SOURCES[0]).next_offset
    events = row_events(table, engine.settings, on_bad_row, label_delay, first_row=first_row)
    with _OutputFiles(out) as files, progress("Replaying") as show:
        show(0, "loading kernels; the first run compiles them")
        prepare_kernels()
        started = time.perf_counter()
        for records in _batches(events):
            for _, frame in framer.frames(records, now=0):
                take(engine.process(frame))
            show(table.fraction_read, f"{engine.counters.rows - rows_before:,} rows")
        seconds = time.perf_counter() - started
    rejections.summarise()
    scores = engine.scores()
    features = len(table.feature_types)
    return {
        "rows": engine.counters.rows,
        "rejected": rejections.count,
        "features": features,
        "labelled": scores.labelled,
        **scores.rates(),
        "rows_per_second": (engine.counters.rows - rows_before) / seconds,
        # A tree is given every feature, and without a price list each costs 1.
        "mean_features_read": float(features),
        "mean_cost": float(features),
        "models": len(engine.models),
        "drifts": drifts,
    }


def print_summary(result: dict[str, Any]) -> None:
    say(
        f"{result['rows']:,} rows, {result['labelled']:,} labelled, {result['rejected']:,} rejected; "
        f"{result['features']:,} features; {result['rows_per_second']:,.0f} rows a second"
    )
    if result["labelled"]:
        kappa = "n/a" if result["kappa"] is None else f"{result['kappa']:.3f}"
        balanced = percent(result["balanced_accuracy"])
        say(f"Accuracy {percent(result['accuracy'])} (balanced {balanced}, kappa {kappa})")
        say(describe_baselines(result["majority_accuracy"], result["no_change_accuracy"]))
    drifts = result["drifts"]
    say(f"Drift events: {len(drifts):,}")
    for drift in drifts[:_DRIFTS_SHOWN]:
        details = {name: value for name, value in drift.items() if name != "key"}
        say("  " + ("" if drift["key"] is None else f"{drift['key']}: ") + describe_drift(**details))
    if len(drifts) > _DRIFTS_SHOWN:
        say(f"  and {len(drifts) - _DRIFTS_SHOWN:,} more; --json lists them all")


def _batches(events: Iterator[RowEvent]) -> Iterator[Records]:
    while batch := list(islice(events, _BATCH_EVENTS)):
        rows, labels, keys, values = map(list, zip(*batch, strict=True))
        sources = [int(label is not None) for label in labels]
        yield Records(sources, rows, [-1] * len(batch), [0] * len(batch), keys, values)


def _summarise_drift(event: DriftEvent) -> dict[str, Any]:
    return {
        "kind": event.kind,
        "key": event.key,
        "detected_at": event.detection.offset,
        "change_point": event.onset.offset,
        "features": [feature.name for feature in event.features],
        "severity": event.severity,
    }
