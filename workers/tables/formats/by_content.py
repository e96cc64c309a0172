"""Tells a file's format by its content, and hands it to that format's reader."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from thalweg.workers.tables.formats.arff import read_arff
from thalweg.workers.tables.formats.delimited import read_delimited
from thalweg.workers.tables.formats.json_lines import read_json_lines
from thalweg.workers.tables.terms import Grid, TableError, TableOptions
from thalweg.workers.tables.text.lines import Lines
from thalweg.workers.tables.text.source import STANDARD_INPUT, Source

_UNPACK = "Unpack it first"
_SAVE = "Save the table as CSV, JSON Lines, Parquet, ARFF or xlsx"
_OTHER_BINARY_FORMATS = {
    rb"ARROW1\x00": ("an Arrow file", _SAVE),
    rb"\xd0\xcf\x11\xe0": ("an xls workbook, or one with a password", "Save it as xlsx, with no password"),
    rb"BZh\d1AY": ("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ": ("compressed with xz", _UNPACK),
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": ("compressed twice", _UNPACK),
    rb"%PDF-": ("a PDF document", _SAVE),
    rb"(?s).{257}ustar[\x00 ]": ("a tar archive", _UNPACK),
}
_OTHER_TEXT_FORMATS = {
    r'\s*\[\s*\{\s*["}]': ("one JSON array", "Write one object a line, as `jq -c '.[]'` does"),
    r'\s*\{[ \t]*[\r\n]\s*"': ("JSON spread over lines", "Write one object a line, as `jq -c .` does"),
    r"\s*\[\s*\[|\s*\[[^\[\]\n]*,[^\[\]\n]*\]\s*\n\s*\[": ("JSON with arrays for rows", _SAVE),
    r"(?i)\s*<(\?xml|!doctype|html|table)": ("XML or HTML", _SAVE),
    r"version https://git-lfs": ("a Git LFS pointer, without the data", "Fetch it with `git lfs pull`"),
}
# Comments, kcat's notes or a code fence may come first.
_JSON_LINES = re.compile(r'\s*+(?:(?://|#|%|```)[^\r\n]*+\s*+)*+\{[ \t]*["}]')
_ARFF = re.compile(r"(?i)\s*+(?:%[^\r\n]*+\s*+)*+@(?:relation|attribute)\s")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")


@contextmanager
def open_grid(path: Path, options: TableOptions, warnings: list[str]) -> Iterator[Grid]:
    """Open a table of any format as untyped cells. A `TableError` within gets the file's name."""
    with naming_the_file(path), ExitStack() as opened:
        source = Source(path, opened)
        grid = _read_grid(source, options, warnings)
        yield replace(grid, fraction_read=grid.fraction_read or source.fraction_read)


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise TableError(f"{'standard input' if path == STANDARD_INPUT else path}: {error}") from None


def _read_grid(source: Source, options: TableOptions, warnings: list[str]) -> Grid:
    """The readers of xlsx and Parquet are imported when needed, since their libraries are slow to load."""
    if source.head.startswith(b"PK\x03\x04"):
        from thalweg.workers.tables.formats.workbook import read_workbook

        return read_workbook(source, options, warnings)
    if options.sheet is not None:
        raise TableError("--sheet is for xlsx workbooks, and this is none. Leave the flag out.")
    if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", source.head):
        from thalweg.workers.tables.formats.parquet import read_parquet

        return read_parquet(source, warnings)
    lines = Lines(source, options.encoding, warnings)
    _refuse_other_formats(source.head, lines.start)
    if _JSON_LINES.match(lines.start):
        return read_json_lines(source, lines, options, warnings)
    if _ARFF.match(lines.start):
        return read_arff(lines, warnings)
    return read_delimited(lines, options, warnings)


def _refuse_other_formats(head: bytes, start: str) -> None:
    found = [words for pattern, words in _OTHER_BINARY_FORMATS.items() if re.match(pattern, head)]
    found += [words for pattern, words in _OTHER_TEXT_FORMATS.items() if re.match(pattern, start)]
    if len(_CONTROL_CHARACTER.findall(start)) > len(start) / 100:
        found.append(("binary, or text that needs another --encoding", _SAVE))
    if found:
        raise TableError("this is {}. {}.".format(*found[0]))
