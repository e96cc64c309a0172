"""`thalweg record`: saves a pipeline's journal to a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import progress
from thalweg.schemas.config.pipelines import Config
from thalweg.workers.kafka.remote.stored import StoredPipeline
from thalweg.workers.replay.recording import MAGIC, Entry, JournalFrame, ShardStart, write_recording


def record(config: Config, pipeline: str, out: Path) -> dict[str, Any]:
    check_destination(out, "--out", MAGIC)
    stored = StoredPipeline(config, pipeline)
    starts: list[int] = []
    frames = 0

    def counted() -> Iterator[Entry]:
        nonlocal frames
        for entry in stored.recording_entries():
            if isinstance(entry, ShardStart):
                starts.append(entry.offset)
            frames += isinstance(entry, JournalFrame)
            show((len(starts) - 0.5) / config.pipelines[pipeline].shards, f"{frames:,} frames")
            yield entry

    with progress("Recording") as show, replacing(out) as file:
        write_recording(file, counted())
    return {"frames": frames, "bytes": out.stat().st_size, "start_offsets": starts}
