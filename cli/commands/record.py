"""`thalweg record`: saves a pipeline's journal to a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from thalweg.cli import options
from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import print_json, progress, say


def record(
    target: options.Target,
    out: Annotated[Path, Option(metavar="RECORDING", help="The file to write.", show_default=False)],
    as_json: options.Json = False,
) -> None:
    """Save a pipeline's journal, with the snapshot that it starts from, for `thalweg replay`."""
    from thalweg.workers.engine.core.machine import this_machine
    from thalweg.workers.kafka.remote.stored import StoredPipeline
    from thalweg.workers.replay.recording import (
        MAGIC,
        Entry,
        Header,
        JournalFrame,
        ShardStart,
        write_recording,
    )

    config, name = target.load()
    check_destination(out, "--out", MAGIC)
    stored = StoredPipeline(config, name)
    starts: list[int] = []
    frames = 0

    def counted() -> Iterator[Entry]:
        nonlocal frames
        for entry in stored.recording_entries():
            if isinstance(entry, Header):
                entry.cpu, entry.c_library = this_machine().cpu, this_machine().c_library
            elif isinstance(entry, ShardStart):
                starts.append(entry.offset)
            frames += isinstance(entry, JournalFrame)
            show((len(starts) - 0.5) / config.pipelines[name].shards, f"{frames:,} frames")
            yield entry

    with progress("Recording") as show, replacing(out) as file:
        write_recording(file, counted())
    size = out.stat().st_size
    if as_json:
        print_json({"frames": frames, "bytes": size, "start_offsets": starts})
    else:
        start = "a snapshot" if any(starts) else "the pipeline's beginning"
        say(f"Recorded {frames:,} frames from {start}: {size:,} bytes in {out}")
