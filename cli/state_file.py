"""The files of `replay --save-state` and `--load-state`."""

import os
from pathlib import Path

from thalweg.cli.terminal import UsageError
from thalweg.models.state import StateError
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.saving import pack_parts, unpack_parts


def load_state(path: Path) -> Engine:
    try:
        return Engine.restore(unpack_parts(path.read_bytes()))
    except StateError as error:
        raise UsageError(f"{path}: {error}") from None


def check_destination(path: Path) -> None:
    """Refuse before the replay what would fail after it."""
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"--save-state {path}: give a file in a folder that exists")


def save_state(engine: Engine, path: Path) -> None:
    """Replace the file in one step, since it may be the one that was loaded."""
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            file.write(pack_parts(engine.save(everything=True)))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
