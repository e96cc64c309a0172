"""From lines to cells: separators and quotes."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from thalweg.models.core.values.written import is_number
from thalweg.workers.tables.terms import Record, TableError

# In the order that settles a tie: commas are the likeliest to be part of a value.
SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
# What a spreadsheet leaves in an empty row or column, even when saved again with another separator.
FILLER = SEPARATORS + " \xa0\n\x1a"
EMPTY_ROW = FILLER + '"'


def named_separator(option: str) -> str:
    """Return the character that `--separator` stands for."""
    separator = _SEPARATOR_NAMES.get(option.lower(), option)
    if len(separator) != 1 or separator in '"\r\n':
        raise TableError(f"--separator {option!r} cannot be used. Give one character, 'tab' or 'space'.")
    return separator


def detect_separator(lines: list[tuple[int, str]]) -> str:
    """Choose the separator that splits all or most lines evenly, then the one that gives most numbers."""
    for candidates in (SEPARATORS, " "):
        scores = {}
        for separator in candidates:
            rows = [cells for _, cells, text, _ in split_records(lines, separator) if text.strip(EMPTY_ROW)]
            split = [cells for cells in rows if len(cells) > 1]
            if len(split) * 2 >= len(rows) > 0:
                width, even = Counter(map(len, split)).most_common(1)[0]
                numbers = sum(is_number(cell) for cells in split if len(cells) == width for cell in cells)
                evenness = (even == len(rows)) + (even * 4 >= len(rows) * 3)
                scores[separator] = (evenness, numbers / (even * width), even)
        # Spaces also occur in a single column of text, so they must split evenly and give numbers.
        if scores and (candidates != " " or all(scores[" "])):
            return max(scores, key=scores.__getitem__)
    return ","


def split_records(lines: Iterable[tuple[int, str]], separator: str) -> Iterator[Record]:
    """Split every line, joining those that a quoted cell spans."""
    unread = iter(lines)
    returned: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take_lines() -> Iterator[str]:
        yield taken[0][1].strip(" \n") + "\n" if separator == " " else taken[0][1]
        while following := (returned.popleft() if returned else next(unread, None)):
            taken.append(following)
            yield following[1]
        taken.append((0, ""))  # the file ended inside the quotes

    while numbered := (returned.popleft() if returned else next(unread, None)):
        number, line = numbered
        if '"' not in line:
            line = line.rstrip("\n")
            yield number, line.split(None if separator == " " else separator) or [line], line, None
            continue
        taken[:] = [numbered]
        cells = None
        with suppress(csv.Error):
            loose = next(csv.reader(take_lines(), delimiter=separator, skipinitialspace=True))
            if len(taken) > 1:
                # A stray quote would swallow the rows below it, so spanning lines takes strict quoting.
                spanned = (text for _, text in taken)
                next(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            cells = loose
        if cells is None:
            returned.extendleft(entry for entry in reversed(taken[1:]) if entry[1])
            yield number, [line], line.rstrip("\n"), "a quote is not closed, or its cell is too long"
        else:
            yield number, cells, "".join(text for _, text in taken).rstrip("\n"), None
