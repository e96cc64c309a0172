"""Logs an agent's figures now and then."""

import logging
import time
from collections.abc import Mapping
from copy import copy

log = logging.getLogger("thalweg")

_EVERY_SECONDS = 60.0


class Report:
    def __init__(self) -> None:
        self._last: dict[str, dict[str, object]] = {}
        self._checked_at = time.monotonic()

    def is_due(self) -> bool:
        due = time.monotonic() >= self._checked_at + _EVERY_SECONDS
        if due:
            self._checked_at = time.monotonic()
        return due

    def write(self, name: str, figures: Mapping[str, object]) -> None:
        """Leave out what is zero, and log nothing if nothing has changed."""
        shown = {figure: copy(value) for figure, value in figures.items() if value}
        if shown and shown != self._last.get(name):
            self._last[name] = shown
            log.info("%s: figures", name, extra={"fields": shown})
