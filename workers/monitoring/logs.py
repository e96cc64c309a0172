"""The log of a service, on standard error: a JSON object a line, or plain text on a terminal."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from copy import copy
from datetime import UTC, datetime

import msgspec

from thalweg.workers.errors import SetupError

log = logging.getLogger("thalweg")

_REPORT_SECONDS = 60.0
_QUIET_SECONDS = 30


class _ClientNoise(logging.Filter):
    """While a broker is down, the clients repeat the same few complaints many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._shown_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == log.name:
            return True
        # librdkafka calls the gapless guarantee experimental at every start.
        if record.name == "librdkafka" and record.getMessage().startswith("CONFWARN"):
            return False
        place = (record.name, record.lineno)
        if record.created < self._shown_at.get(place, 0) + _QUIET_SECONDS:
            return False
        self._shown_at[place] = record.created
        return True


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if record.exc_info and record.exc_info[0]:
            entry["exception"] = (
                self.formatException(record.exc_info).encode(errors="backslashreplace").decode()
            )
        return msgspec.json.encode(entry | getattr(record, "fields", {})).decode()


class _PlainText(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = "".join(f" {name}={value}" for name, value in getattr(record, "fields", {}).items())
        return super().formatMessage(record) + fields


def configure_logging() -> None:
    form = os.environ.get("THALWEG_LOG_FORMAT") or ("text" if sys.stderr.isatty() else "json")
    if form not in ("text", "json"):
        raise SetupError(f"THALWEG_LOG_FORMAT is {form!r}: give text or json")
    handler = logging.StreamHandler()
    handler.addFilter(_ClientNoise())
    plain = _PlainText("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(plain if form == "text" else _JsonLines())
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    # Faust narrates its services under the name of the module that subclasses them.
    logging.getLogger("thalweg.workers").setLevel(logging.WARNING)


class Report:
    """Logs an agent's figures now and then."""

    def __init__(self) -> None:
        self._last: dict[str, dict[str, object]] = {}
        self._checked_at = time.monotonic()

    def is_due(self) -> bool:
        due = time.monotonic() >= self._checked_at + _REPORT_SECONDS
        if due:
            self._checked_at = time.monotonic()
        return due

    def write(self, name: str, figures: Mapping[str, object]) -> None:
        """Leave out what is zero, and log nothing if nothing has changed."""
        shown = {figure: copy(value) for figure, value in figures.items() if value}
        if shown and shown != self._last.get(name):
            self._last[name] = shown
            log.info("%s: figures", name, extra={"fields": shown})
