"""Types, values, the flags that name columns, and warnings about columns."""

import pytest

from thalweg.workers.tables import TableError


def table_of(cells, name="x", separator=";"):
    """A column of these cells beside labels that follow no pattern in them."""
    rows = [(name, "y"), *((cell, "aab"[index % 3]) for index, cell in enumerate(cells))]
    return "".join(f"{cell}{separator}{label}\n" for cell, label in rows)


@pytest.mark.parametrize("typo", ["1.2.3", "1_0", "inf", "-Infinity", "1e999", "0x10", "1,5"])
@pytest.mark.parametrize("rows_above", [3, 1500], ids=["in the sample", "after the sample"])
def test_a_typo_makes_a_bad_row_and_leaves_the_type(read, typo, rows_above):
    table = read(table_of(["1.5"] * rows_above + [typo, "2.5"]))
    assert table.types == {"x": "numeric"}
    [bad] = table.bad
    assert bad.line == rows_above + 2
    assert f"in column 'x', '{typo}' is not a" in bad.problem
    assert table.column("x")[-1] == 2.5


def test_a_bad_cell_is_blamed_on_its_own_column(read):
    [bad] = read("a,b,c,y\n1,2,3,p\n1,2,3,q\n1,oops,3,p\n").bad
    assert bad.problem.startswith("in column 'b', 'oops'")


def test_numbers_late_in_a_text_column_stay_text(read):
    assert read(table_of(["red", "blue"] * 600 + ["1.0"]), header=True).column("x")[-1] == "1.0"


def test_huge_numbers_are_kept_even_if_their_sum_overflows(read):
    assert read("a,b,y\n1e308,1e308,p\n").good[0].features == {"a": 1e308, "b": 1e308}


def test_the_sample_grows_until_an_empty_column_shows_its_type(read):
    table = read(table_of([""] * 3000 + ["red", "blue"]))
    assert table.types == {"x": "categorical"}
    assert table.column("x")[-3:] == [None, "red", "blue"]


def test_a_column_that_stays_empty_is_numeric_with_a_warning(read, monkeypatch):
    monkeypatch.setattr("thalweg.workers.tables.layout.sample.MAX_SAMPLE_CELLS", 100)
    text = table_of([""] * 200 + ["2.5", "red"])
    table = read(text, header=True)
    assert "'x' is empty up to line 51" in table.warnings
    assert table.column("x")[-1] == 2.5
    assert "--categorical" in table.bad[0].problem
    assert read(text, header=True, categorical=("x",)).column("x")[-1] == "red"


@pytest.mark.parametrize("marker", ["", " ", "?", "NA", "#N/A", "nan", "NAN", "null", "None", "-"])
def test_missing_numbers(read, marker):
    assert read(table_of(["1", marker, "2"])).column("x") == [1, None, 2]


def test_none_and_a_dash_are_real_categories(read):
    assert read(table_of(["None", "-", "?", "mild", "TRUE"])).column("x") == [
        "None",
        "-",
        None,
        "mild",
        "true",
    ]


@pytest.mark.parametrize("mark", [".", ","])
def test_a_declared_marker_covers_every_spelling_of_its_number(read, mark):
    text = table_of([f"1{mark}5", "-200", f"-200{mark}0", "n.d.", "n.d."])
    assert read(text, missing=("-200", "n.d.")).column("x") == [1.5, None, None, None, None]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "−2,5E-1"], [1234.5, -0.25]),
        (["1'234.5", "+.5"], [1234.5, 0.5]),
        (["$1.50", "-$2", "3 €", "12%"], [1.5, -2, 3, 12]),
    ],
)
def test_number_spellings(read, cells, numbers):
    assert read(table_of(cells)).column("x") == numbers


def test_an_ambiguous_comma_needs_the_decimal_flag(read):
    text = table_of(["7", "1,234"])
    with pytest.raises(TableError, match=r"'1,234' on line 3.*--decimal"):
        read(text)
    assert read(text, decimal=",").column("x") == [7, 1.234]
    assert read(text, decimal=".").column("x") == [7, 1234]
    with pytest.raises(TableError, match="--decimal ';' cannot be used"):
        read(text, decimal=";")


def test_an_ambiguous_comma_after_the_sample_is_not_guessed(read):
    [bad] = read(table_of(["7"] * 1500 + ["1,234"])).bad
    assert "--decimal" in bad.problem


def test_numeric_labels_and_categories_have_one_spelling(read):
    cells = ["1.0", "1", "2.50", "-0.0", "007", "12345678901234567891", "?"]
    table = read("x,y\n" + "".join(f"{cell},{cell}\n" for cell in cells), categorical=("X",))
    assert table.labels == table.column("x") == ["1", "1", "2.5", "0", "007", "12345678901234567891", None]


HOUSES = "Id,Floor Area,Sold,Rooms\n1,50,yes,2\n2,70,no,3\n"


def test_flags_name_columns_in_any_letter_case(read):
    table = read(HOUSES, target="SOLD", ignore=("id",), categorical=("floor_area",))
    assert table.target == "Sold"
    assert table.good[0][2:4] == ({"Floor Area": "50", "Rooms": 2}, "yes")


def test_the_default_target_is_the_last_column_not_ignored(read):
    assert read(HOUSES, ignore=("Rooms",)).target == "Sold"


def test_no_target(read):
    table = read(HOUSES, target="none")
    assert (table.target, table.labels, len(table.types)) == (None, [None, None], 4)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HOUSES, {"target": "soled"}, "--target 'soled' names no column.*Did you mean 'Sold'"),
        (HOUSES, {"ignore": ("zzz",)}, "--ignore 'zzz' names no column.*'Floor Area'"),
        (HOUSES, {"target": "Sold", "ignore": ("sold",)}, "both --target and --ignore"),
        ("ab,AB,y\n1,2,3\n", {"categorical": ("Ab",)}, "fits 'ab' and 'AB'"),
    ],
)
def test_a_wrong_column_flag_is_refused(read, text, options, message):
    with pytest.raises(TableError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("name", "cells", "warning"),
    [
        ("x", range(100, 130), "an id or a timestamp"),
        ("userId", [n * 7 % 31 for n in range(30)], "an id or a timestamp"),
        ("x", [f"u{n}" for n in range(30)], "an id or a timestamp"),
        ("x", [0, 0, 1] * 10, "a copy of the label"),
        ("x", [1, 2, 3, 4, "M", "F"], "mixes numbers with text, first 'M' on line 6"),
        ("x", ["5 kg", "7 kg"], "because of '5 kg' on line 2"),
        ("x", ["$5", "$7"], "without its symbols"),
        ("x", ["red", "Red"], "both 'red' and 'Red' on line 3"),
        ("x", ["EU", "NA"], "'NA' on line 3, which is read as missing"),
        ("x", ["1.234", "2.345"], "may mark decimals or thousands"),
        ("class", [1, 2], "If they are in 'class', name it with --target"),
    ],
)
def test_warnings_about_features(read, name, cells, warning):
    assert warning in read(table_of(cells, name)).warnings


def test_distinct_measurements_are_not_taken_for_an_id(read):
    assert read(table_of([n * 7 % 31 for n in range(30)])).warnings == ""


def test_warnings_about_labels(read):
    assert "has 30 different values" in read(table_of(range(30)), target="x").warnings
    assert "label column 'x' is empty" in read(table_of([""] * 5), target="x", header=True).warnings
    assert "'note', which has one value" in read("x,y,note\n1,a,ok\n2,b,ok\n").warnings


def test_codes_that_are_one_number_cause_a_warning_unless_it_is_whole(read):
    text = table_of(["250.1", "250.10", "7"])
    for options in ({"target": "x"}, {"categorical": ("x",)}):
        assert "both '250.1' and '250.10' on line 3, which count as one" in read(text, **options).warnings
    assert read(text).warnings == read(table_of(["1", "1.0"]), target="x").warnings == ""
