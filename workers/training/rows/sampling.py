"""Reads labelled rows from a table or a recording, in bounded memory."""

import heapq
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from thalweg.models.core.values.reading import InputError
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.config.kinds import PREDICT
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.training import TrainingConfig
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.errors import UsageError
from thalweg.workers.replay import recording
from thalweg.workers.replay.from_recording import ShardReplay, read_header
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.tables import BadRow, Table, TableOptions
from thalweg.workers.tables.columns.advice import distinct_numbers, holds_quantities
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.terms import quote
from thalweg.workers.training.rows.examples import Examples, check_features, encode_example
from thalweg.workers.training.rows.recent import RecentExamples, decode_examples
from thalweg.workers.training.terms import MAX_CELLS

_Sampled = tuple[tuple[bytes, str], int, int]  # a row with its label, and their two times

_STRETCHES = 50  # in a full sample
_ONLY_CLASSES = "embeddings and students are trained on classes, not for a regression"


def read_sample(
    path: Path, options: TableOptions, max_rows: int, shuffle: bool | None, seed: int, reporter: Reporter
) -> tuple[Examples, dict[str, Any]]:
    """Return the sample, and what a job's summary says of the file. None shuffles only sorted labels."""
    warnings = []
    if shuffle and options.is_timed:
        raise UsageError("--shuffle would undo the order in which rows and labels come: leave it out")
    if not recording.is_recording(path):
        with Table(path, options) as table:
            examples, total, rejected = sample_table(table, max_rows, seed, reporter)
        warnings = table.warnings
    elif options == TableOptions():
        examples, total, rejected = _sample_recording(path, max_rows, reporter)
    else:
        raise UsageError("the flags for reading a file are for tables only")
    if shuffle is None and (shuffle := examples.sorted_by_label and not options.is_timed):
        warnings.append("the rows are sorted by label, so they were shuffled; --no-shuffle keeps them")
    if shuffle:
        examples = examples[np.random.default_rng(seed).permutation(len(examples))]
    for warning in warnings:
        reporter.warn(warning)
    return examples, {"labelled": total, "rejected": rejected, "shuffled": shuffle, "warnings": warnings}


def sample_table(table: Table, max_rows: int, seed: int, reporter: Reporter) -> tuple[Examples, int, int]:
    """Return the sample, and the numbers of labelled and of rejected rows in the table.

    A long table gives random stretches, not random rows, as online learners live on what neighbours share.
    """
    if table.roles.target is None:
        raise UsageError("training needs labels: name their column with --target")
    table.warnings += _doubt_quantities(table.roles.target)
    check_features(len(table.feature_types))
    max_rows = min(max_rows, MAX_CELLS // len(table.feature_types))
    length = max(1, max_rows // _STRETCHES)
    space, dice = FeatureSpace(table.feature_types), random.Random(seed)
    total = held = rejected = never = 0

    def encoded_rows() -> Iterator[_Sampled]:
        nonlocal rejected, never
        for row in table:
            try:
                if isinstance(row, BadRow):
                    raise InputError("invalid_event", row.problem)
                if row.label is not None and (row.label_at is not None or not table.is_timed):
                    yield encode_example(space, row.features, row.label), row.at, row.label_at or 0
                else:
                    never += 1
            except InputError as error:
                rejected += 1
                reporter.reject(f"line {row.line}", str(error))

    rows = encoded_rows()
    kept: list[tuple[float, int, list[_Sampled]]] = []
    while stretch := list(islice(rows, length)):
        heapq.heappush(kept, (dice.random(), total, stretch))
        total, held = total + len(stretch), held + len(stretch)
        while held > max_rows:
            held -= len(heapq.heappop(kept)[2])
        reporter.progress(table.fraction_read, total)
    if never and table.is_timed:
        table.warnings.append(
            f"{never:,} rows lack a label or its time, and are left out. If that means no, fill them in."
        )
    kept.sort(key=lambda item: item[1])
    sample = [row for _, _, stretch in kept for row in stretch]
    moments = np.array([row[1:] for row in sample], np.int64) if table.is_timed else None
    return replace(Examples.of(space, [row[0] for row in sample]), moments=moments), total, rejected


def _doubt_quantities(target: Column) -> Iterator[str]:
    numbers = distinct_numbers(target)
    # Many classes are numbered from 0 or 1, and a sample lacks few of them.
    are_codes = all(number.is_integer() and 0 <= number <= 1.1 * len(numbers) for number in numbers)
    if holds_quantities(target) and not are_codes:
        yield (f"the label column {quote(target.name)} looks like a quantity or an id, and {_ONLY_CLASSES}")


def _sample_recording(path: Path, max_rows: int, reporter: Reporter) -> tuple[Examples, int, int]:
    """Replay it to join its labels, and keep the latest rows, as the service would."""
    recent, total, size = RecentExamples(max_rows), 0, path.stat().st_size
    quarantine = read_header(path).quarantine
    shard: ShardReplay | None = None
    parts: dict[str, bytes] = {}
    with path.open("rb") as file:
        for entry in recording.read_recording(file):
            if isinstance(entry, recording.ShardStart):
                shard, parts = None, {}
            elif isinstance(entry, recording.Part):
                parts[entry.name] = entry.data
            elif isinstance(entry, recording.JournalFrame):
                frame = decode_frame(entry.data)
                shard = shard or ShardReplay(parts, frame.settings, quarantine, _with_examples, reporter.warn)
                for example in shard.process(frame).examples:
                    recent.add(msgspec.json.encode(example))
                    total += 1
                reporter.progress(file.tell() / size, total)
    space, labelled, refused = decode_examples([row.value for row in recent.in_order()])
    return Examples.of(space, labelled), total - refused, refused


def _with_examples(settings: EngineSettings) -> EngineSettings:
    if settings.kind is not PREDICT:
        raise UsageError(f'the recording is of model = "{settings.model}", and training needs that of a tree')
    if settings.task == "regression":
        raise UsageError(f"the labels of this recording are quantities, and {_ONLY_CLASSES}")
    return msgspec.structs.replace(settings, training=TrainingConfig())
