"""Logs an agent's figures now and then."""

import logging
import time
from collections.abc import Mapping

import msgspec

log = logging.getLogger("thalweg")

_EVERY_SECONDS = 60.0


class Report:
    def __init__(self) -> None:
        self._last: dict[str, bytes] = {}
        self._checked_at = time.monotonic()

    def is_due(self) -> bool:
        due = time.monotonic() >= self._checked_at + _EVERY_SECONDS
        if due:
            self._checked_at = time.monotonic()
        return due

    def write(self, name: str, figures: Mapping[str, object]) -> None:
        """Leave out what is zero, and log nothing if nothing has changed."""
        line = msgspec.json.encode({figure: value for figure, value in figures.items() if value})
        if line not in (b"{}", self._last.get(name)):
            self._last[name] = line
            log.info("%s: %s", name, line.decode())
