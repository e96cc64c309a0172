"""What is particular to JSON Lines, ARFF, Parquet and xlsx."""

import gzip
import io
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from tests.tables.writers import FORMATS, json_lines, parquet, workbook, zstd
from thalweg.workers.tables import TableError


@pytest.mark.parametrize("pack", [gzip.compress, zstd], ids=["gzip", "zstd"])
@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_every_format_is_told_by_its_content_and_may_be_packed(read, write, pack):
    table = read(
        pack(write(["size", "city", "sold"], [(1.234, "Köln", "yes"), (0, None, "no")])), decimal=","
    )
    assert [row[2:4] for row in table.rows] == [
        ({"size": 1.234, "city": "Köln"}, "yes"),
        ({"size": 0, "city": None}, "no"),
    ]


def test_json_fields_may_be_absent_nested_or_in_any_order(read):
    table = read(
        '{"a": 1, "at": {"x": "2.5"}, "y": true}\n{"y": 1.0, "a": NaN, "note": "n"}\n\n{"a": 3, "y": 0}\n'
    )
    assert (table.target, table.labels) == ("y", ["true", "1", "0"])
    assert table.good[0].features == {"a": 1, "at.x": 2.5, "note": None}
    assert (table.column("a"), table.good[-1].line) == ([1, None, 3], 4)


@pytest.mark.parametrize("line", ['{"a": 1,}', "[1]", "// note", '{"a": "\\ud800"}', '{"a":' + "[" * 9999])
def test_a_line_that_is_no_object_is_a_bad_row(read, line):
    table = read(f'{{"a": 1, "y": "p"}}\n{line}\n{{"a": 2, "y": "q"}}\n')
    assert [(row.line, row.text) for row in table.bad] == [(2, line)]
    assert table.column("a") == [1, 2]


def test_a_json_field_that_comes_too_late_is_named(read):
    table = read(json_lines([{"a": 1, "y": "p"}] * 1200 + [{"a": 2, "b": 5, "y": "q"}] * 2))
    assert table.warnings.count("'b' first appears on line 1201") == 1
    assert len(table.good) == 1202


ARFF = """% a comment with a }
@RELATION 'r'
@attribute 'the size' REAL % in metres
@attribute zone{1, NA, 'it\\'s, 100%'}
@attribute day date "dd/MM/yyyy 'at' HH:mm"
@attribute y {no, yes}
@DATA
"""


def test_arff_declarations_settle_types_and_spellings(read):
    rows = "1.5, NA ,'01/02/2024 at 10:30',yes % why\n?,'it\\'s, 100%',?,no,{2}\n{3 yes}\n{}\n"
    table = read(ARFF + rows)
    assert table.types == {"the size": "numeric", "zone": "categorical"}
    assert table.column("zone") == ["NA", "it's, 100%", "1", "1"]
    assert table.column("the size") == [1.5, None, 0, 0]
    assert (table.good[0].time, table.labels) == ("2024-02-01T10:30:00", ["yes", "no", "yes", "no"])
    assert "weights are not used. The first is on line 9" in table.warnings


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("1,1,?", "expected 4 values, found 3"),
        ("1,EU,?,no", "'EU' is not among the values declared for 'zone'"),
        ("big,1,?,no", "'big' is not a number"),
        ("1,'NA,?,no", "a quote is not closed"),
        ("{4 1}", "not a position from 0 to 3"),
        ("{0 1, 3", "expected pairs"),
    ],
)
def test_a_bad_arff_row_costs_only_itself(read, line, problem):
    table = read(f"{ARFF}1,1,?,no\n{line}\n2,1,?,no\n")
    assert [(row.line, problem in row.problem) for row in table.bad] == [(9, True)]
    assert table.column("the size") == [1, 2]


def test_parquet_types_are_kept(read):
    columns = {
        "at": pa.array([1_700_000_000_000_000_001, None], pa.timestamp("ns", "UTC")),
        "zip": pa.array(["007", "NA"]).dictionary_encode(),
        "price": [Decimal("1.25"), None],
        "tags": [["x"], []],
        "opens": [time(9, 30), None],
        "y": [True, False],
    }
    table = read(parquet(columns))
    assert table.good[0][1:5] == (
        1,
        {"zip": "007", "price": 1.25, "opens": 9.5},
        "true",
        "2023-11-14T22:13:20+00:00",
    )
    assert table.good[1].features == {"zip": "NA", "price": None, "opens": None}
    assert "'tags' holds lists or records" in table.warnings


@pytest.mark.parametrize("index", [[7, 3], pd.to_datetime(["2024-01-01", "2024-01-02"])])
def test_the_index_that_pandas_stores_is_neither_label_nor_feature(read, index):
    table = read(pd.DataFrame({"a": [1, 2], "y": ["p", "q"]}, index=index).to_parquet())
    assert (table.target, list(table.types)) == ("y", ["a"])


SHEET = [["Sales"], [], [None, "day", "price", "note", "sold"]]
SHEET += [[None, date(2024, 1, 31), 1.5, "a", True], [None, datetime(2024, 2, 1, 8), "#DIV/0!", "b", False]]
SHEET += [[None, date(2024, 2, 2), 2], [None, date(2024, 2, 3), 3, "c", False]]


def test_a_sheet_is_laid_out_like_a_csv_file(read):
    table = read(workbook(notes=[["Read me"]], data=SHEET))
    assert table.good[0][1:5] == (4, {"price": 1.5, "note": "a"}, "true", "2024-01-31T00:00:00")
    assert table.good[1][2:4] == ({"price": 2, "note": None}, None)
    assert [row.line for row in table.bad] == [5]
    assert "'data' is read. For another, pass --sheet" in table.warnings


def test_a_sheet_can_be_named(read):
    assert read(workbook(big=SHEET, Small=[["a", "y"], [1, "p"]]), sheet="small").labels == ["p"]


def archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr("table.csv", "a,y\n1,p\n")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ARFF, {}, "the table is empty"),
        (ARFF.replace("@DATA", "1,1,?,no"), {}, "line 7.*should be an @attribute"),
        (ARFF.replace("REAL", "relational"), {}, "line 3, the type of 'the size'"),
        ('{"a": 1,}\n', {}, "On line 1, this is not one JSON object"),
        (parquet({"a": [1], "y": [2]})[:-9], {}, "Parquet data is damaged"),
        (parquet({"a": [], "y": []}), {}, "the table is empty"),
        (workbook(data=[]), {}, "the workbook is empty"),
        (workbook(data=SHEET), {"sheet": "x"}, "--sheet 'x' names no sheet; the workbook has 'data'"),
        ("a,y\n1,p\n", {"sheet": "x"}, "--sheet is for xlsx"),
        (archive(), {}, "a zip archive"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(TableError, match=message):
        read(content, **options)
