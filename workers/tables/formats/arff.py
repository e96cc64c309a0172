"""Weka's ARFF, dense and sparse. The libraries for it refuse dates or sparse rows, or stop at a bad row."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from thalweg.models.core.values.written import STORED_POINT
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import take_sample
from thalweg.workers.tables.terms import FeatureType, Grid, Record, TableError, quote
from thalweg.workers.tables.text.lines import Lines

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)")
# A value, a brace, a comment or a quote that is not closed. Commas and spaces only separate, as in Weka.
_TOKEN = re.compile(rf"""{_QUOTED}|[^\s,{{}}%'"][^\s,{{}}%]*|%.*|[{{}}'"]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
_JAVA_DATE_FIELDS |= {"d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p", "mm": "%M"}
_JAVA_DATE_FIELDS |= {"ss": "%S", "SSS": "%f", "Z": "%z", "X": "%z", "XXX": "%z", "EEE": "%a"}


class _Attribute(NamedTuple):
    name: str
    kind: FeatureType | None  # None for a date, which may be read as either
    zero: str = ""  # the cell that a sparse row leaves out
    values: frozenset[str] = frozenset()
    date_format: str = ""

    def cell(self, token: str) -> str:
        if token == "?":
            return ""
        text = _unquoted(token)
        if self.kind == "numeric":
            return text.replace(".", STORED_POINT)
        if self.values and text not in self.values:
            raise ValueError(f"{quote(text)} is not among the values declared for {quote(self.name)}")
        if self.date_format:
            try:
                return datetime.strptime(text, self.date_format).isoformat()
            except (ValueError, re.error):
                pass  # It may still be a date in a common spelling.
        return text


def read_arff(lines: Lines, warnings: list[str]) -> Grid:
    attributes = _read_header(lines)
    records = _records(lines, attributes, warnings)
    names = distinct_names([attribute.name for attribute in attributes], warnings)
    types = {index: attribute.kind for index, attribute in enumerate(attributes) if attribute.kind}
    return Grid(names, take_sample(records), records, types=types, lists_categories=True)


def _read_header(lines: Lines) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        line = line.strip()
        if attributes and line.lower().startswith("@data"):
            return attributes
        if declared := _ATTRIBUTE.fullmatch(line):
            attributes.append(_attribute(_unquoted(declared[1]), _tokens(declared[2]), number))
        elif line and not line.lower().startswith(("%", "@relation")):
            raise TableError(f"line {number}, {quote(line)}, should be an @attribute. Correct that line.")
    raise TableError("this ARFF file has no @data line. Check that it is whole.")


def _attribute(name: str, tokens: list[str], line: int) -> _Attribute:
    kind = tokens[0].lower() if tokens else ""
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "numeric", "0")
    if kind == "string":
        return _Attribute(name, "categorical")
    if kind == "date":
        return _Attribute(name, None, date_format=_date_format(_unquoted(" ".join(tokens[1:]))))
    if kind == "{" and tokens[-1] == "}" and len(tokens) > 2:
        values = list(map(_unquoted, tokens[1:-1]))
        return _Attribute(name, "categorical", values[0], frozenset(values))
    raise TableError(
        f"on line {line}, the type of {quote(name)} cannot be read. "
        "Use numeric, string, date or a list such as {a, b}."
    )


def _date_format(java: str) -> str:
    return re.sub(
        r"'([^']*)'|([A-Za-z])\2*", lambda field: field[1] or _JAVA_DATE_FIELDS.get(field[0], field[0]), java
    )


def _records(lines: Lines, attributes: list[_Attribute], warnings: list[str]) -> Iterator[Record]:
    zeros = [attribute.zero for attribute in attributes]
    weighted = False
    for number, line in lines:
        text, tokens = line.rstrip("\n"), _tokens(line)
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            del tokens[-3:]
            if not weighted:
                weighted = True
                warnings.append(f"Rows' weights are not used. The first is on line {number}.")
        if not tokens:
            continue
        try:
            if "'" in tokens or '"' in tokens:
                raise ValueError("a quote is not closed")
            cells = _sparse(tokens, attributes, zeros) if tokens[0] == "{" else _dense(tokens, attributes)
        except ValueError as error:
            yield number, [], text, str(error)
        else:
            yield number, cells, text, None


def _dense(tokens: list[str], attributes: list[_Attribute]) -> list[str]:
    if len(tokens) != len(attributes):
        raise ValueError(f"expected {len(attributes)} values, found {len(tokens)}")
    return list(map(_Attribute.cell, attributes, tokens))


def _sparse(tokens: list[str], attributes: list[_Attribute], zeros: list[str]) -> list[str]:
    if tokens[-1] != "}" or len(tokens) % 2:
        raise ValueError("expected pairs of a position and a value between { and }")
    cells = zeros.copy()
    for position, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not position.isdecimal() or int(position) >= len(cells):
            raise ValueError(f"{quote(position)} is not a position from 0 to {len(cells) - 1}")
        cells[int(position)] = attributes[int(position)].cell(token)
    return cells


def _tokens(text: str) -> list[str]:
    tokens = _TOKEN.findall(text)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _unquoted(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
