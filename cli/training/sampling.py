"""Reads labelled rows from a table or a recording, in bounded memory."""

import heapq
import random
from itertools import count, islice
from pathlib import Path

import msgspec

from thalweg.cli.terminal import Rejections
from thalweg.models.core.state import StateError
from thalweg.models.core.vocabulary import MAX_LABEL_LENGTH, FeatureSpace, InputError
from thalweg.schemas.config.pipelines import EngineSettings
from thalweg.schemas.training import TrainingConfig
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.preparation import prepare_kernels
from thalweg.workers.errors import UsageError
from thalweg.workers.replay import recording
from thalweg.workers.tables import BadRow, Row, Table
from thalweg.workers.training.examples import Examples, check_features
from thalweg.workers.training.recent import RecentExamples, decode_examples
from thalweg.workers.training.terms import MAX_CELLS, Progress

_STRETCHES = 50  # in a full sample


def sample_table(
    table: Table, max_rows: int, seed: int, rejections: Rejections, progress: Progress
) -> tuple[Examples, int]:
    """Return the sample, and the number of labelled rows in the table.

    A long table gives random stretches, not random rows, as online learners live on what neighbours share.
    """
    if table.target is None:
        raise UsageError("training needs labels: name their column with --target")
    check_features(len(table.feature_types))
    max_rows = min(max_rows, MAX_CELLS // len(table.feature_types))
    length = max(1, max_rows // _STRETCHES)
    space, dice = FeatureSpace(table.feature_types), random.Random(seed)
    rows = (found for row in table if (found := _encode(row, space, rejections)))
    kept: list[tuple[float, int, list[tuple[bytes, str]]]] = []
    total = held = 0
    for index in count():
        if not (stretch := list(islice(rows, length))):
            break
        heapq.heappush(kept, (dice.random(), index, stretch))
        total, held = total + len(stretch), held + len(stretch)
        while held > max_rows:
            held -= len(heapq.heappop(kept)[2])
        progress(table.fraction_read, f"{total:,} rows")
    kept.sort(key=lambda item: item[1])
    return Examples.of(space, [row for _, _, stretch in kept for row in stretch]), total


def _encode(row: Row | BadRow, space: FeatureSpace, rejections: Rejections) -> tuple[bytes, str] | None:
    if isinstance(row, BadRow):
        rejections.add_bad_row(row)
    elif row.label is not None and len(row.label) > MAX_LABEL_LENGTH:
        rejections.add(f"line {row.line}", f"its label passes {MAX_LABEL_LENGTH} characters")
    elif row.label is not None:
        try:
            return space.encode(row.features), row.label
        except InputError as error:
            rejections.add(f"line {row.line}", str(error))
    return None


def sample_recording(
    path: Path, max_rows: int, rejections: Rejections, progress: Progress
) -> tuple[Examples, int]:
    """Replay it to join its labels. Return the latest rows, as the service would keep them, and the total."""
    recent, total, size = RecentExamples(max_rows), 0, path.stat().st_size
    engine: Engine | None = None
    parts: dict[str, bytes] = {}
    quarantine: list[str] = []
    with path.open("rb") as file:
        for entry in recording.read_recording(file):
            if isinstance(entry, recording.Header):
                quarantine = entry.quarantine
            elif isinstance(entry, recording.ShardStart):
                engine, parts = None, {}
            elif isinstance(entry, recording.Part):
                parts[entry.name] = entry.data
            elif isinstance(entry, recording.JournalFrame):
                frame = decode_frame(entry.data)
                frame.settings = frame.settings and _with_examples(frame.settings)
                engine = engine or _start(parts, frame.settings, quarantine)
                for example in engine.process(frame).examples:
                    recent.add(msgspec.json.encode(example))
                    total += 1
                progress(file.tell() / size, f"{total:,} rows")
    space, labelled, refused = decode_examples([row.value for row in recent.in_order()])
    rejections.count += refused
    return Examples.of(space, labelled), total - refused


def _start(parts: dict[str, bytes], first: EngineSettings | None, quarantine: list[str]) -> Engine:
    if parts:
        engine = Engine.restore(parts, quarantine)
        engine.process(Framer(_with_examples(engine.settings), []).settings_frame())
    elif first is not None:
        engine = Engine(first, quarantine)
    else:
        raise StateError("a shard begins with neither a snapshot nor its settings")
    prepare_kernels(engine.settings)
    return engine


def _with_examples(settings: EngineSettings) -> EngineSettings:
    if settings.family != "tree":
        raise UsageError(f'the recording is of model = "{settings.model}", and training needs that of a tree')
    return msgspec.structs.replace(settings, training=TrainingConfig())
