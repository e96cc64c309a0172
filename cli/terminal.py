"""What the commands show: results on standard output, and everything else on standard error."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from thalweg.workers.replay.reporter import Reporter

INTERRUPTED_STATUS = 128 + signal.SIGINT
_REJECTIONS_SHOWN = 10


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def warn(*lines: str) -> None:
    for line in lines:
        print(f"thalweg: {printable(line)}", file=sys.stderr, flush=True)


def say_some(lines: Sequence[str], most: int) -> None:
    for line in lines[:most]:
        say(line)
    if len(lines) > most:
        say(f"  and {len(lines) - most:,} more, which --json lists")


def print_outcome(result: Mapping[str, Any], as_json: bool) -> None:
    """Of a command that was sent to a live pipeline."""
    warn(*result.get("warnings", ()))
    if as_json:
        print_json(result)
    else:
        command = " ".join(filter(None, (result["command"], result["name"])))
        say(f"{result['pipeline']}: {command} applied at {result['time']}")


def print_json(result: Mapping[str, Any]) -> None:
    print_utf8(msgspec.json.encode(result).decode() + "\n")


def print_utf8(text: str) -> None:
    """For output that a program will read, whatever the locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def decimal(score: float | None) -> str:
    """A rare class has small losses, which need more digits."""
    return "n/a" if score is None else f"{score:.{4 if 0 < score < 0.1 else 3}f}"


def quantity(value: float | None) -> str:
    """For a number of any scale."""
    if value is None:
        return "n/a"
    return format(value, ",.0f" if 1000 <= abs(value) < 1e12 else ".4g")


def tabulate(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The rows' keys are the headings. The first column is aligned left, and the others right."""
    lines = [list(row) for row in rows[:1]] + [list(row.values()) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in lines]


def describe_baselines(majority: float, no_change: float) -> str:
    return f"Baselines: majority class {percent(majority)}, latest label {percent(no_change)}"


def describe_counters(counters: Mapping[str, Any]) -> str:
    """Name those that are not zero. The entry `dead_letters` holds counts by reason."""
    flat = dict(counters)
    flat |= {f"dead letters ({reason})": count for reason, count in flat.pop("dead_letters").items()}
    return "Counters: " + (", ".join(f"{name} {n:,}" for name, n in flat.items() if n) or "all zero")


def print_commands(commands: list[dict[str, Any]]) -> None:
    for item in commands:
        outcome = "" if item["error"] is None else f" (refused: {item['error']})"
        say(f"Command at {item['time']}: {item['command']} {item['name'] or ''}".rstrip() + outcome)


def describe_drift(kind: str, detected_at: int, change_point: int, summary: str, impact: float | None) -> str:
    weight = "" if impact is None else f", impact {impact:.2f}"
    return f"{kind} drift at row {detected_at:,}, since row {change_point:,}{weight}: {summary}"


@contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Yield a function of the fraction done (0 if unknown) and a note. It shows nothing off a terminal."""
    if not sys.stderr.isatty():
        yield lambda fraction, note="": None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    note_column = TextColumn("{task.description}", markup=False)
    columns = (TextColumn(title), BarColumn(), note_column, TimeRemainingColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda fraction, note="": bar.update(
            task, total=1 if fraction else None, completed=fraction, description=printable(note)
        )


@contextmanager
def reporting(title: str) -> Iterator[Reporter]:
    """It shows progress by rows, and the first few rows that could not be used."""
    started, rejected = time.perf_counter(), 0

    def reject(place: str, problem: str) -> None:
        nonlocal rejected
        rejected += 1
        if rejected <= _REJECTIONS_SHOWN:
            warn(f"rejected {place}: {problem}")

    def show_rows(fraction: float, rows: int) -> None:
        show(fraction, f"{rows:,} rows, {rows / (time.perf_counter() - started):,.0f} a second")

    with progress(title) as show:
        yield Reporter(warn, reject, show_rows)
    if rejected > _REJECTIONS_SHOWN:
        warn(f"{rejected:,} rows were rejected in all; `thalweg replay --out DIR` lists every one")
