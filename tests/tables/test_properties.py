"""Whatever is written comes back, and nothing else causes a crash."""

import csv
import io
import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables.writers import FORMATS
from thalweg.models.core.values.reading import as_text
from thalweg.models.core.values.written import spell_number
from thalweg.workers.tables import TableError

numbers = st.floats(allow_nan=False, allow_infinity=False)
# The letters at each end keep spaces from being stripped, and the text from being a missing marker.
texts = st.text('abé ,;|\t"\n', max_size=6).map(lambda text: f"k{text}k")
first_row = st.tuples(st.just(0.5), texts, numbers, texts)
other_rows = st.lists(st.tuples(st.none() | numbers, st.none() | texts, numbers, texts), max_size=12)


@given(
    rows=st.builds(lambda first, others: [first, *others], first_row, other_rows),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_written_table_comes_back_with_no_flags(
    read, rows, separator, decimal, line_end, quoting, encoding
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerow(["a", "b", "c", "y"])
    for row in rows:
        writer.writerow(repr(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in row)

    table = read(text.getvalue().encode(encoding))

    assert not table.bad
    assert [(*row.features.values(), row.label) for row in table.rows] == rows


fragments = st.sampled_from([*',;\t| \n\r"?-$\0\x1c\ufeffé²', "1", "2.5", "1,234", "a", "b", "inf", "Total"])
jumbles = st.lists(st.lists(fragments, max_size=3).map("".join), min_size=3, max_size=3).map(",".join)


@given(
    content=st.lists(jumbles, max_size=8).map("\n".join) | st.binary(max_size=40),
    separator=st.sampled_from([None, ",", "space"]),
    header=st.sampled_from([None, True, False]),
)
def test_any_file_gives_well_formed_rows_or_a_table_error(read, content, separator, header):
    try:
        table = read(content, separator=separator, header=header)
    except TableError:
        return
    assert [row.number for row in table.rows] == list(range(len(table.rows)))
    for row in table.good:
        assert list(row.features) == list(table.types)
        for name, value in row.features.items():
            if value is not None:
                assert math.isfinite(value) if table.types[name] == "numeric" else isinstance(value, str)


# The library that writes workbooks keeps 16 digits.
short_numbers = st.floats(-1e12, 1e12).map(lambda number: round(number, 3))
stored_rows = st.tuples(st.none() | short_numbers, st.none() | texts, short_numbers, texts)


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
@settings(max_examples=25)
@given(rows=st.lists(stored_rows, max_size=8))
def test_a_table_comes_back_from_every_format(read, write, rows):
    rows = [(0.5, "kk", 1.5, "kk"), *rows]
    table = read(write(["a", "b", "c", "y"], rows))
    assert [(*row.features.values(), row.label) for row in table.rows] == rows


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
@settings(max_examples=60)
@given(where=st.integers(0, 10_000), removed=st.sampled_from([0, 1, 3, 10_000]), added=st.binary(max_size=3))
def test_a_damaged_file_gives_rows_or_a_table_error(read, write, where, removed, added):
    content = write(["a", "b", "y"], [(0.5, "k", "p"), (None, "é", "q"), (2.5, "k", "p")])
    where %= len(content)
    with suppress(TableError):
        table = read(content[:where] + added + content[where + removed :])
        assert all(list(row.features) == list(table.types) for row in table.good)


@given(numbers)
def test_numbers_are_spelled_as_the_models_spell_them(number):
    assert spell_number(number) == as_text(number)
