"""Separators, titles, headers and rows that do not fit."""

import pytest

from thalweg.workers.tables import Row, TableError

CLEAN = "size,city,price,sold\n3,Köln,1234.5,yes\n4,Bern,,no\n7,Köln,-0.25,yes\n"
FEATURES = [
    {"size": 3.0, "city": "Köln", "price": 1234.5},
    {"size": 4.0, "city": "Bern", "price": None},
    {"size": 7.0, "city": "Köln", "price": -0.25},
]
SEMICOLONS = CLEAN.replace(",", ";")


def prefixed(*starts):
    return "".join(start + line for start, line in zip(starts, CLEAN.splitlines(True), strict=True))


def test_a_clean_file_gives_typed_rows_and_no_warning(read):
    table = read(CLEAN)
    assert table.rows == [
        Row(0, 2, FEATURES[0], "yes"),
        Row(1, 3, FEATURES[1], "no"),
        Row(2, 4, FEATURES[2], "yes"),
    ]
    assert table.types == {"size": "numeric", "city": "categorical", "price": "numeric"}
    assert (table.target, table.warnings) == ("sold", "")


SAVED = {
    "semicolons": (SEMICOLONS, ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "bars": (CLEAN.replace(",", "|"), ""),
    "spaces": (CLEAN.replace(",,", ",NA,").replace(",", "  "), ""),
    "declared separator": ("sep=:\n" + CLEAN.replace(",", ":"), ""),
    "decimal commas": (SEMICOLONS.replace(".", ",").replace("1234", "1.234"), ""),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "no last line end": (CLEAN.rstrip(), ""),
    "blank lines": (CLEAN.replace("\n", "\n \n"), ""),
    "stray spaces": (CLEAN.replace(",", " , ").replace("Bern", '"Bern"'), ""),
    "trailing separators": (CLEAN.replace("\n", ",,\n"), ""),
    "trailing separators below the header": (CLEAN.replace("\n", ",\n").replace("sold,", "sold"), ""),
    "second save": (SEMICOLONS.replace("\n", ";,,,\n"), ""),
    "empty rows": (CLEAN + ",,,\n,,,\n", "skipped: 2, the first on line 5"),
    "title": ("Sales,,,\n\n" + CLEAN, "above line 3 is skipped as a title: 'Sales,,,'"),
    "export details": ("Year,2024\nBy,me,today\n" + CLEAN, "above line 3"),
    "comment with commas": ("# exported on Friday, at noon, by me, for you\n" + CLEAN, "above line 2"),
    "group names": ("House,,Deal,\n" + CLEAN, "above line 2"),
    "row names from R": (prefixed("", '"a",', '"b",', '"c",'), "row names"),
    "index from pandas": (prefixed(",", "0,", "1,", "2,"), "row names"),
    "index saved twice": (prefixed("Unnamed: 0,", "0,", "1,", "2,"), "row names"),
    "empty first column": (prefixed(",", ",", ",", ","), "Column 1 has no name and starts empty"),
}


@pytest.mark.parametrize(("text", "warning"), SAVED.values(), ids=SAVED)
def test_a_file_saved_another_way_gives_the_same_rows(read, text, warning):
    table = read(text)
    assert [row.features for row in table.rows] == FEATURES
    assert table.labels == ["yes", "no", "yes"]
    assert warning in table.warnings if warning else not table.warnings


def test_a_list_inside_a_cell_is_not_taken_for_the_columns(read):
    assert read("tags,kind\nx|1|2|y,a\nx|3|4|y,b\n").column("tags") == ["x|1|2|y", "x|3|4|y"]


def test_the_separator_can_be_given(read):
    assert read(CLEAN.replace(",", "~"), separator="~").column("size") == [3, 4, 7]
    assert read("a,b\tc\nx,y\tz\n", separator="comma").column("a") == ["x"]
    assert read("a,b\tc\nx,y\tz\n", separator="tab").column("a,b") == ["x,y"]


@pytest.mark.parametrize(
    "text",
    ["1.5,2,x\n3,4,y\n", "1,5;2;x\n3,5;4;y\n", "a,p,x\na,p,y\nb,q,x\n", "1,,\n2,3,x\n4,5,y\n6,7,y\n"],
    ids=["numbers", "decimal commas", "text", "sparse first row"],
)
def test_a_file_without_a_header_keeps_its_first_row(read, text):
    table = read(text)
    assert len(table.good) == text.count("\n")
    assert (list(table.types), table.target) == (["column_1", "column_2"], "column_3")
    assert "--header" in table.warnings


def test_columns_may_be_named_by_year(read):
    table = read("2021,2022,2023,kind\n5,1,9,x\n2,2,7,y\n")
    assert table.column("2022") == [1, 2]
    assert "--no-header" in table.warnings


def test_the_header_flag_overrides_the_guess(read):
    assert read("0.5,0.7,kind\n5,1,x\n", header=True).column("0.7") == [1]
    assert read("a,b\nc,d\n", header=False).labels == ["b", "d"]


def test_one_column_beside_its_index(read):
    assert read(",level\n0,1.5\n1,2.5\n", target="none").column("level") == [1.5, 2.5]


def test_repeated_and_absent_names_are_replaced(read):
    table = read("a,a,,a_2,y\n1,2,3,4,x\n5,6,7,8,z\n")
    assert table.good[0].features == {"a": 1, "a_3": 2, "column_3": 3, "a_2": 4}
    assert "Column 2 repeats the name 'a'" in table.warnings
    assert "Column 3 has no name" in table.warnings


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("5,Bern", "expected 4 cells, found 2"),
        ("5,Bern,1,5,no", "expected 4 cells, found 'no' after them"),
        ('5,"Bern,1.5,no', "a quote is not closed"),
        ("size,city,price,sold", "the header is repeated"),
    ],
)
@pytest.mark.parametrize("rows_above", [1, 1500], ids=["in the sample", "after the sample"])
def test_a_bad_row_is_reported_and_the_rows_below_survive(read, line, problem, rows_above):
    above = "size,city,price,sold\n" + "1,Bern,2.5,no\n" * rows_above
    table = read(f'{above}\n{line}\n6,Bern,1,no\n7,"Köln",2,yes\n8,Bern,3,no\n')
    [bad] = table.bad
    assert (bad.number, bad.line, bad.text) == (rows_above, rows_above + 3, line)
    assert problem in bad.problem
    assert table.column("size")[-3:] == [6, 7, 8]
    assert (table.rows[-1].number, table.rows[-1].line) == (rows_above + 3, rows_above + 6)


def test_a_quote_left_open_until_the_end_costs_one_row(read):
    table = read(CLEAN + '8,"Bern,1,no\n9,Bern,2,no')
    assert [row.line for row in table.bad] == [5]
    assert table.column("size") == [3, 4, 7, 9]


def test_a_quoted_cell_may_span_lines(read):
    table = read('n,note,y\n1,"two\n\nparts, ""quoted""",a\n2,plain,b\n')
    assert table.column("note") == ['two\n\nparts, "quoted"', "plain"]
    assert [row.line for row in table.rows] == [2, 5]


def test_a_last_row_of_totals_is_not_data_but_a_category_called_total_is(read):
    assert [row.problem for row in read("plan,n,y\nBasic,1,a\nPlus,2,b\nTotal,3,\n").bad] == [
        "this looks like a row of totals"
    ]
    assert read("plan,n,y\nTotal,1,a\nPlus,2,b\nTotal,3,a\n").column("n") == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,y\n", {}, "no row follows the header on line 1.*--no-header"),
        ("a,b,y\n1,5,2,5,x\n1,5,3,5,z\n", {}, "rows have 5 cells.*has 3.*--separator"),
        ("a,b,y\n1,2\n3,4\n", {}, "line 2, expected 3 cells.*--separator"),
        ("a~y\nb~x\n", {}, "no column is left.*'a~y'.*--separator"),
        (CLEAN, {"separator": "::"}, "--separator '::' cannot be used"),
    ],
)
def test_a_layout_that_cannot_be_read_names_its_flag(read, text, options, message):
    with pytest.raises(TableError, match=message):
        read(text, **options)
