"""Warnings about columns that can be read, but perhaps not as the user meant."""

import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import pairwise

from thalweg.models.core.values.looks import spelled_alike
from thalweg.models.core.values.written import SYMBOLS, is_number
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.names import LABEL_NAMES
from thalweg.workers.tables.terms import TableOptions, quote

# In fewer rows, values rise or match the label by chance.
_MIN_ROWS = 20
_MANY_CLASSES = 100
_FEW_GRADES = 10  # such as stars in halves
_ID_OR_TIME_NAME = re.compile(r"(?i:(^|[\W_])(id|index|date|time|datetime|timestamp|ts))$|[a-z]I[Dd]$")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/. :])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}(?!\.?\d)|\d\d?:\d\d")
_NUMBER_WITH_UNIT = re.compile(r"[-+(]?\d[\d.,]*\s?[^\d\s]{1,6}")


def advise(
    features: list[Column], target: Column | None, options: TableOptions, is_regression: bool = False
) -> Iterator[str]:
    """Yield at most one warning for each feature, and those about the labels."""
    for column in features:
        doubt = _doubt_use(column, target) or _doubt_type(column)
        if not (doubt or (column.numeric and column.holds_numbers)):
            doubt = _doubt_categories(column)
        if doubt:
            yield f"Column {quote(column.name)} {doubt}"
    if target is None:
        return
    if is_regression and target.present:
        doubt = _doubt_type(target) if target.numeric else None
    else:
        doubt = _doubt_labels(target) or _doubt_categories(target) or _doubt_spellings(target)
    if doubt:
        yield f"The label column {quote(target.name)} {doubt}"
    if options.target is None and not target.as_event and target.name.lower() not in LABEL_NAMES:
        taken = f"Labels are taken from the last column, {quote(target.name)}"
        likelier = [column.name for column in features if column.name.lower() in LABEL_NAMES]
        if likelier:
            yield f"{taken}. If they are in {quote(likelier[0])}, name it with --target."
        elif len(set(target.present)) == 1 < len(target.present):
            yield f"{taken}, which has one value up to line {target.lines[-1]}. To change it, pass --target."


def doubt_quoted(features: list[Column], quoted: Container[int], declared: Container[str]) -> Iterator[str]:
    """The lines of a JSON table may well be a topic's records, of which a worker would make less."""
    names = [it.name for it in features if it.index in quoted and it.numeric and it.name not in declared]
    if names:
        more = f" and {len(names) - 1:,} more" * (len(names) > 1)
        yield (
            f"The text in {quote(names[0])}{more} is read as numbers here, but a worker that is sent these "
            'lines takes it for categories. Declare it "numeric" in feature_types, as `thalweg init` does.'
        )


def _doubt_use(column: Column, target: Column | None) -> str | None:
    if column.declared_categorical or (column.as_event and not column.numeric):
        return None
    if target is not None and copies(column, target):
        return "looks like a copy of the label, which would inflate accuracy. Leave it out with --ignore."
    if column.calendar is not None and column.numeric:
        unit = "days since 1970" if column.calendar.has_dates else "hours since midnight"
        return f"is read as {unit}. To change that, use --ignore, --time, --label-time or --categorical."
    if is_id_or_time(column):
        return "looks like an id or a timestamp, which seldom helps. Name it with --id, --time or --ignore."
    return None


def copies(column: Column, target: Column) -> bool:
    """Each value goes with one label and each label with one value, and there are several of both."""
    rows, labels = len(target.cells), len(set(target.cells))
    if rows < _MIN_ROWS or not 1 < labels <= rows / 2:
        return False
    return len(set(column.cells)) == labels == len(set(zip(column.cells, target.cells, strict=True)))


def holds_quantities(target: Column) -> bool:
    """Whether the labels look like measurements, and not like the numbers of classes."""
    numbers = distinct_numbers(target)
    if len(numbers) <= _FEW_GRADES:
        return False
    return _has_many_values(target) or not all(number.is_integer() for number in numbers)


def distinct_numbers(target: Column) -> set[float]:
    """There are none unless the column is one of numbers."""
    # The labels of events are typed as categories, whatever they hold.
    are_numbers = target.holds_numbers if target.as_event else target.numeric
    if not are_numbers or target.declared_categorical or target.calendar is not None:
        return set()
    return {number for number in map(target.notation.parse, set(target.present)) if number is not None}


def is_id_or_time(column: Column) -> bool:
    values = column.present
    enough = len(values) >= _MIN_ROWS
    distinct = len(set(values))
    if not column.numeric:
        dated = bool(values) and all(map(_DATE_OR_TIME.match, values))
        return dated or (enough and distinct == len(values) and not _has_units(column))
    named = bool(_ID_OR_TIME_NAME.search(column.name))
    if not enough or distinct == 1 or not (named or distinct == len(values)):
        return False
    numbers = [number for number in map(column.notation.parse, values) if number is not None]
    return (named and distinct == len(values)) or all(a <= b for a, b in pairwise(numbers))


def _doubt_type(column: Column) -> str | None:
    values, words = column.present, column.words
    if column.declared_categorical or column.stated_type:
        return None
    if column.numeric and not values:
        return (
            f"is empty up to line {column.lines[-1]}, so it is read as numbers. "
            "If it holds text, name it with --categorical."
        )
    if column.numeric:
        marked = next((value for value in values if value.strip(SYMBOLS) != value and is_number(value)), None)
        return None if marked is None else f"is read without its symbols, as in {column.show(marked)}."
    if _has_units(column):
        return (
            f"is read as categories, because of {column.show(words[0])}. "
            "If it holds quantities, remove their units or set --decimal."
        )
    if 0 < len(words) <= len(values) / 2:
        return (
            f"mixes numbers with text, first {column.show(words[0])}, so it is read as categories. "
            "Check that line for shifted cells, or settle it with --missing or --categorical."
        )
    return None


def _has_units(column: Column) -> bool:
    words = set(column.words)
    return bool(words) and all(is_number(word) or _NUMBER_WITH_UNIT.fullmatch(word) for word in words)


def _doubt_labels(target: Column) -> str | None:
    values = target.present
    distinct = len(set(values))
    if not values:
        doubt = f"is empty up to line {target.lines[-1]}"
    elif _has_many_values(target) or holds_quantities(target):
        doubt = f"has {distinct:,} different values in {len(target.cells):,} rows, and each becomes a class"
        if holds_quantities(target):
            doubt += '. To predict a number, pass --task regression, or set task = "regression"'
    else:
        return None
    return f"{doubt}. To use another column, name it with --target, or pass --target none."


def _doubt_spellings(target: Column) -> str | None:
    """For the formats that keep their text as it is."""
    pair = spelled_alike(filter(None, map(target.read_text, dict.fromkeys(target.unstripped))))
    return pair and f"has both {quote(pair[0])} and {quote(pair[1])}, which count as different classes."


def _has_many_values(target: Column) -> bool:
    distinct = len(set(target.present))
    return distinct > _MANY_CLASSES or _MIN_ROWS <= distinct > len(target.present) / 2


def _doubt_categories(column: Column) -> str | None:
    if column.stated_type:
        return None
    spellings: dict[str, str] = {}
    if column.holds_numbers:
        # 1 and 1.0 are surely one code, but 1.1 and 1.10 may be two.
        for cell in dict.fromkeys(column.present):
            code = column.notation.code(cell)
            if code is not None and "." in code and (first := spellings.setdefault(code, cell)) != cell:
                return (
                    f"has both {quote(first)} and {column.show(cell)}, which count as one value. "
                    "If they differ, put a letter before each value."
                )
        return None
    for cell in dict.fromkeys(column.cells):
        if (category := column.notation.category(cell)) is not None:
            folded = unicodedata.normalize("NFKC", category).casefold().rstrip(".")
            if (first := spellings.setdefault(folded, category)) != category:
                return f"has both {quote(first)} and {column.show(cell)}, which count as different values."
    if "NA" in column.cells:
        return f"has {column.show('NA')}, which is read as missing. If it is a category, rename it."
    return None
