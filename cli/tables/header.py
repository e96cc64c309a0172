"""Where a table starts, and what its columns are called."""

import re
from collections import Counter
from itertools import count, pairwise, zip_longest
from statistics import median_low

from thalweg.cli.tables.cells import is_absent, is_number
from thalweg.cli.tables.records import FILLER
from thalweg.cli.tables.terms import TableError, TableOptions, quote

Cells = list[str]


def find_start(rows: list[Cells], options: TableOptions) -> tuple[int, bool]:
    """Return how many title rows come first, and whether a header follows them."""
    rows = [[cell.strip(FILLER) for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    usual = median_low(filled[len(rows) // 2 :])
    numeric = [
        0 < sum(map(is_number, column)) >= sum(_is_word(cell, options) for cell in column)
        for column in zip_longest(*rows[1:], fillvalue="")
    ]

    def has_word_over_numbers(row: Cells) -> bool:
        return any(
            holds_numbers and _is_word(cell, options)
            for holds_numbers, cell in zip(numeric, row, strict=False)
        )

    # A title fills at most half as many cells as a row of the table does.
    wide = [index for index in range(len(rows)) if filled[index] * 2 > usual] or [0]
    data = next((i for i in wide if filled[i] >= usual and not has_word_over_numbers(rows[i])), len(rows))
    headers = [index for index in wide if index < data and has_word_over_numbers(rows[index])]
    start = max(headers, key=filled.__getitem__) if headers else wide[0]
    has_header = options.header
    if has_header is None:
        has_header = bool(headers) or _is_header(rows[start], rows[start + 1 :])
    if has_header:
        return start, True
    # With no header to mark the start, a sparse row may be data: only lone words are titles.
    titles = (filled[index] == 1 and _is_word(rows[index][0], options) for index in range(start))
    return next((index for index, is_title in enumerate(titles) if not is_title), start), False


def name_columns(header: Cells | None, rows: list[Cells], warnings: list[str]) -> list[str]:
    """Return a distinct name for each column up to the last that is used, or "" for one to leave out."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = [[cell.strip(FILLER) for cell in column] for column in zip_longest(*rows, fillvalue="")]
    # A few stray cells to the right of the table do not make a column.
    least = 1 if header is None else len(rows) / 2
    used = [index < width and sum(map(bool, column)) >= least for index, column in enumerate(columns)]
    names = [" ".join(cell.strip(FILLER).split()) for cell in header or ()]
    if header is not None:
        names = _align(names, used, columns[0])
    names += [""] * (len(used) - len(names))
    taken = set(names)
    for index, name in enumerate(names):
        if not name and index < len(used) and used[index]:
            if header is not None and index == 0 and _are_row_names(columns[0]):
                warnings.append("The first column has no name and holds row names, so it is left out.")
                continue
            names[index] = _free_name(f"column_{index + 1}", taken)
            if header is not None:
                warnings.append(f"Column {index + 1} has no name, so it is called {names[index]!r}.")
    _rename_repeats(names, taken, warnings)
    while names and not names[-1]:
        names.pop()
    return names


def _align(names: list[str], used: list[bool], first_column: Cells) -> list[str]:
    """Fit the header to the rows. R writes no name above its row names, and pandas a stand-in."""
    width = max((index + 1 for index, is_used in enumerate(used) if is_used), default=0)
    if names[0] == "Unnamed: 0":
        names[0] = ""
    if width <= len(names):
        return names
    if width == len(names) + 1 > 2 and _are_row_names(first_column):
        return ["", *names]
    raise TableError(
        f"the header has {len(names)} names, from {quote(names[0])}, but the rows have {width} cells. "
        "Name every column, or set --separator or --no-header."
    )


def _rename_repeats(names: list[str], taken: set[str], warnings: list[str]) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name and name in seen:
            names[index] = _free_name(name, taken)
            warnings.append(
                f"Column {index + 1} repeats the name {quote(name)}, so it is called {quote(names[index])}."
            )
        seen.add(name)


def _free_name(name: str, taken: set[str]) -> str:
    if name in taken:
        name = next(numbered for n in count(2) if (numbered := f"{name}_{n}") not in taken)
    taken.add(name)
    return name


def _is_word(cell: str, options: TableOptions) -> bool:
    return not (is_number(cell) or is_absent(cell) or cell in options.missing)


def _is_header(row: Cells, below: list[Cells]) -> bool:
    """Judge a first row that has no word above a column of numbers."""
    if any(map(is_number, row)):
        return _counts_up(row) and not any(map(_counts_up, below))
    # Names do not come back as values of their own columns.
    others = [other for other in below if other != row]
    recurring = sum(cell in column for cell, column in zip(row, zip_longest(*others), strict=False) if cell)
    return recurring * 2 <= len(row)


def _counts_up(row: Cells) -> bool:
    """Columns named by position or by year: 0, 1, 2 or 2019, 2020, 2021."""
    numbers = [cell for cell in row if is_number(cell)]
    whole = all(re.fullmatch(r"\d{1,4}", cell) for cell in numbers)
    return whole and len(numbers) >= 3 and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))


def _are_row_names(column: Cells) -> bool:
    """Row names are words or whole numbers, and hardly ever repeat."""
    measured = any(is_number(cell) and not cell.isdigit() for cell in column)
    return not measured and len(set(column)) >= len(column) * 0.9
