"""Finds the column that a flag names."""

import difflib
import re
import unicodedata

from thalweg.workers.tables.terms import TableError, quote

LABEL_NAMES = ("class", "label", "target")


def find_column(wanted: str, names: list[str], flag: str) -> int:
    """Match a name exactly, else whatever its letter case and spacing."""
    if wanted and wanted in names:
        return names.index(wanted)
    matches = [name for name in names if name and fold(name) == fold(wanted)]
    if len(matches) == 1:
        return names.index(matches[0])
    if matches:
        raise TableError(f"{flag} {wanted!r} fits {' and '.join(map(quote, matches))}. Spell it exactly.")
    folded = {fold(name): name for name in names if name}
    nearest = difflib.get_close_matches(fold(wanted), folded, n=1)
    remedy = f"Did you mean {quote(folded[nearest[0]])}?" if nearest else "Choose one of them."
    raise TableError(f"{flag} {wanted!r} names no column; {list_names(names)}. {remedy}")


def find_columns(wanted: str, names: list[str], flag: str) -> list[int]:
    """Like `find_column`, but the name of an array stands for all its items."""
    items = [n for n, name in enumerate(names) if re.fullmatch(rf"{re.escape(wanted)}\.[0-9]+", name)]
    return items if items and wanted not in names else [find_column(wanted, names, flag)]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def list_names(names: list[str]) -> str:
    shown = [quote(name) for name in names if name]
    if len(shown) > 12:
        shown[8:-3] = ["…"]
    return f"the file has {', '.join(shown) or 'no named column'}"
