"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from thalweg.workers.errors import UsageError

HTML_MAGIC = b"<!DOCTYPE html>"


def check_destination(path: Path, flag: str, magic: bytes = b"") -> None:
    """Refuse before the work what would fail after it, or replace a file that does not start with `magic`."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise UsageError(f"{flag} {path}: give a plain file in a folder that exists")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(magic)) not in (magic, b""):
                raise UsageError(f"{flag} {path} would overwrite a file of another kind: give another name")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
