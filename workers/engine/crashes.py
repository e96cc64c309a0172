"""Finds the record behind a crash in a kernel, which works on many records at once."""

from collections.abc import Iterable

import msgspec

from thalweg.workers.engine.core.journal import Frame
from thalweg.workers.engine.engine import Engine, EngineCrashError


def pinpoint(engine: Engine, earlier: Iterable[Frame], failed: Frame) -> EngineCrashError | None:
    """Bring a restored engine up to the frame that failed, and feed it that one record by record."""
    try:
        for frame in earlier:
            engine.process(frame)
        for index, clock in enumerate(failed.records.clocks):
            engine.process(msgspec.structs.replace(failed.slice(index, index + 1), now=clock))
    except EngineCrashError as error:
        return error
    return None
