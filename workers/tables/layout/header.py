"""Where a table starts, and what its columns are called."""

import re
from collections import Counter
from itertools import count, pairwise, zip_longest
from statistics import median_low

from thalweg.models.core.values.written import STORED_POINT, is_absent, is_number
from thalweg.workers.tables.layout.records import FILLER
from thalweg.workers.tables.terms import Record, TableError, TableOptions, quote

Cells = list[str]


def find_start(records: list[Record], options: TableOptions, warnings: list[str]) -> tuple[int, bool]:
    """Return how many title rows come first, and whether a header follows them."""
    rows = [[cell.strip(FILLER) for cell in cells] for _, cells, _, _ in records]
    start, has_header = _locate(rows, options)
    line = records[start][0]
    if start:
        warnings.append(f"The text above line {line} is skipped as a title: {quote(records[0][2])}.")
    if options.header is None and not has_header:
        warnings.append(
            f"Line {line} looks like data, so columns are called column_1, column_2 and so on. "
            "If it holds their names, pass --header."
        )
    elif options.header is None and (any(map(is_number, rows[start])) or _recurring(rows, start)):
        warnings.append(f"Line {line} is read as the header. If it is data, pass --no-header.")
    return start, has_header


def _locate(rows: list[Cells], options: TableOptions) -> tuple[int, bool]:
    def is_word(cell: str) -> bool:
        return not (is_number(cell) or is_absent(cell) or cell in options.missing)

    columns = zip_longest(*rows[1:], fillvalue="")
    numeric = [0 < sum(map(is_number, cells)) >= sum(map(is_word, cells)) for cells in columns]
    filled = [sum(map(bool, row)) for row in rows]
    usual = median_low(filled[len(rows) // 2 :])
    # A title fills at most half as many cells as a row of the table does. A blank corner counts as filled.
    wide = [index for index, row in enumerate(rows) if (filled[index] + (not row[0])) * 2 > usual] or [0]

    # Of the rows above the first full row of data, the header has the most words over columns of numbers.
    scores = {}
    for index in wide:
        words = sum(is_word(cell) for cell, wanted in zip(rows[index], numeric, strict=False) if wanted)
        if words and _recurring(rows, index) * 2 <= filled[index]:
            is_comment = rows[index][0].startswith("# ")
            scores[index] = (words, not is_comment, filled[index])
        elif filled[index] >= usual:
            break
    start = max(scores, key=scores.__getitem__, default=wide[0])
    if options.header or (options.header is None and (scores or _is_header(rows, start))):
        return start, True
    # With no header to mark the start, a sparse row may be data: only lone words are titles.
    return next((i for i in range(start) if filled[i] > 1 or not is_word(rows[i][0])), start), False


def _is_header(rows: list[Cells], index: int) -> bool:
    """Judge a first row that has no word over a column of numbers."""
    if any(map(is_number, rows[index])):
        return _counts_up(rows[index]) and not any(map(_counts_up, rows[index + 1 :]))
    return _recurring(rows, index) * 2 <= len(rows[index])


def _recurring(rows: list[Cells], index: int) -> int:
    """Count the row's cells that come back in their own columns, which names seldom do."""
    columns = zip_longest(*(row for row in rows[index + 1 :] if row != rows[index]))
    return sum(cell in column for cell, column in zip(rows[index], columns, strict=False) if cell)


def _counts_up(row: Cells) -> bool:
    """Columns named by position or by year: 0, 1, 2 or 2019, 2020, 2021."""
    numbers = [cell for cell in row if is_number(cell)]
    whole = all(re.fullmatch(r"\d{1,4}", cell) for cell in numbers)
    return whole and len(numbers) >= 3 and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))


def name_columns(header: Cells | None, rows: list[Cells], warnings: list[str]) -> list[str]:
    """Return a distinct name for each column up to the table's last, or "" for one to leave out."""
    usual_length = Counter(map(len, rows)).most_common(1)[0][0]
    columns = [[cell.strip(FILLER) for cell in cells] for cells in zip_longest(*rows, fillvalue="")]
    filled = [sum(map(bool, cells)) for cells in columns[:usual_length]]
    # A few stray cells to the right of the header do not make a column.
    least = 1 if header is None else len(rows) / 2
    width = max((place for place, cells in enumerate(filled, 1) if cells >= least), default=1)
    if header is None:
        return [f"column_{place}" for place in range(1, width + 1)]

    names = _fit_header(header, width, columns[0])
    unused = {index: "starts empty" for index in range(len(names)) if not any(filled[index : index + 1])}
    if _are_row_names(columns[0]):
        unused.setdefault(0, "holds row names")
    return distinct_names(names, warnings, unused)


def distinct_names(names: list[str], warnings: list[str], unused: dict[int, str] | None = None) -> list[str]:
    """Rename repeats and name the nameless, except those for which `unused` has a reason."""
    names, taken, seen = names.copy(), set(names), {""}
    for index, name in enumerate(names):
        if name not in seen:
            seen.add(name)
            continue
        if name:
            names[index] = _free_name(name, taken)
            outcome = f"repeats the name {quote(name)}, so it is called {quote(names[index])}"
        elif unused and index in unused:
            outcome = f"has no name and {unused[index]}, so it is left out"
        else:
            names[index] = _free_name(f"column_{index + 1}", taken)
            outcome = f"has no name, so it is called {quote(names[index])}"
        warnings.append(f"Column {index + 1} {outcome}.")
    return names


def _fit_header(header: Cells, width: int, first_column: Cells) -> list[str]:
    """Line the names up with the rows. Above row names, R writes no cell and pandas may write a stand-in."""
    names = [" ".join(cell.strip(FILLER).replace(STORED_POINT, ".").split()) for cell in header]
    if names[0] == "Unnamed: 0":
        names[0] = ""
    if width == len(names) + 1 > 2 and _are_row_names(first_column):
        names.insert(0, "")
    if width > len(names):
        raise TableError(
            f"the rows have {width} cells, but the header that starts with {quote(names[0])} has "
            f"{len(names)}. Name every column, or set --separator or --no-header."
        )
    while len(names) > width and not names[-1]:
        names.pop()
    return names


def _are_row_names(column: Cells) -> bool:
    """Row names are words or whole numbers, and hardly ever repeat."""
    measured = any(is_number(cell) and not cell.isdigit() for cell in column)
    return not measured and len(set(column)) >= len(column) * 0.9


def _free_name(name: str, taken: set[str]) -> str:
    if name in taken:
        name = next(numbered for n in count(2) if (numbered := f"{name}_{n}") not in taken)
    taken.add(name)
    return name
