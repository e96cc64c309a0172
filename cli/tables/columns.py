"""Each column's role and type, from the flags and a sample."""

import difflib
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from thalweg.cli.tables.cells import Notation, detect_decimal, is_number
from thalweg.cli.tables.terms import Grid, TableError, TableOptions, quote

# The share of a numeric column's sample that may be typos.
_TYPO_SHARE = 0.05


@dataclass
class Column:
    """A column and its sampled cells, stripped."""

    name: str
    index: int
    cells: list[str]
    lines: list[int]
    notation: Notation
    declared_categorical: bool

    @cached_property
    def present(self) -> list[str]:
        """The cells that hold a value."""
        absent = set(filter(self.notation.is_missing_number, set(self.cells)))
        return [cell for cell in self.cells if cell not in absent]

    @cached_property
    def words(self) -> list[str]:
        """The values that are not numbers."""
        words = {cell for cell in set(self.present) if self.notation.parse(cell) is None}
        return [cell for cell in self.present if cell in words]

    @cached_property
    def holds_numbers(self) -> bool:
        """True if the values are numbers but for a few typos, or there is no value to go by."""
        if not self.present:
            return all(self.notation.category(cell) is None for cell in self.cells)
        words, values = len(self.words), len(self.present)
        return words <= max(1, _TYPO_SHARE * values) and words * 2 < values

    @property
    def numeric(self) -> bool:
        return self.holds_numbers and not self.declared_categorical

    def show(self, cell: str) -> str:
        """Name a sampled value and its place."""
        return f"{quote(cell)} on line {self.lines[self.cells.index(cell)]}"


def choose_columns(
    grid: Grid, options: TableOptions, warnings: list[str]
) -> tuple[list[Column], Column | None]:
    """Return the features and the target."""
    ignored = {_find(name, grid.names, "--ignore") for name in options.ignore}
    categorical = {_find(name, grid.names, "--categorical") for name in options.categorical}
    kept = [index for index, name in enumerate(grid.names) if name and index not in ignored]
    target = _find_target(options.target, grid.names, kept)
    if not set(kept) - {target}:
        raise TableError(
            f"no column is left as a feature; {_list_names(grid.names)}. "
            "Check --separator and --ignore, or pass --target none."
        )

    sample = [(line, cells) for line, cells, _, problem in grid.sample if problem is None]
    if not sample:
        line, _, _, problem = grid.sample[0]
        raise TableError(
            f"none of the first rows is usable. On line {line}, {problem}. Check --separator and the header."
        )
    lines = [line for line, _ in sample]
    texts = {index: [cells[index].strip() for _, cells in sample] for index in kept}
    decimal = options.decimal
    if decimal is None:
        # Only columns of numbers have a say: elsewhere "1,2" may be a list.
        distinct = (dict(zip(texts[i][::-1], lines[::-1], strict=True)) for i in kept if i not in categorical)
        voters = (column for column in distinct if sum(map(is_number, column)) * 2 >= len(column))
        values = (value for column in voters for value in reversed(column.items()))
        decimal = detect_decimal(values, grid.separator, warnings)
    notation = Notation(decimal, options.missing)
    columns = {i: Column(grid.names[i], i, texts[i], lines, notation, i in categorical) for i in kept}
    return [columns[i] for i in kept if i != target], None if target is None else columns[target]


def _find_target(wanted: str | None, names: list[str], kept: list[int]) -> int | None:
    if wanted is None:
        return kept[-1] if kept else None
    if wanted == "none" or (wanted.lower() == "none" and wanted not in names):
        return None
    target = _find(wanted, names, "--target")
    if target not in kept:
        raise TableError(f"{quote(names[target])} is given to both --target and --ignore. Drop one of them.")
    return target


def _find(wanted: str, names: list[str], flag: str) -> int:
    """Match a name exactly, else whatever its letter case and spacing."""
    if wanted and wanted in names:
        return names.index(wanted)
    matches = [name for name in names if name and _fold(name) == _fold(wanted)]
    if len(matches) == 1:
        return names.index(matches[0])
    if matches:
        raise TableError(f"{flag} {wanted!r} fits {' and '.join(map(quote, matches))}. Spell it exactly.")
    folded = {_fold(name): name for name in names if name}
    nearest = difflib.get_close_matches(_fold(wanted), folded, n=1)
    remedy = f"Did you mean {quote(folded[nearest[0]])}?" if nearest else "Choose one of them."
    raise TableError(f"{flag} {wanted!r} names no column; {_list_names(names)}. {remedy}")


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def _list_names(names: list[str]) -> str:
    shown = [quote(name) for name in names if name]
    if len(shown) > 12:
        shown[8:-3] = ["…"]
    return f"the file has {', '.join(shown) or 'no named column'}"
