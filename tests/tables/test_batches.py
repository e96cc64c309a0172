"""Batches hold exactly the rows that come one by one."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables.writers import parquet
from thalweg.workers.tables import Table, TableOptions
from thalweg.workers.tables.rows import RowReader


def unpack(batch, types):
    def text(position):
        return None if math.isnan(position) else batch.texts[int(position)]

    def value(cell, kind):
        return text(cell) if kind == "categorical" else None if math.isnan(cell) else cell

    for number, cells, label, time in zip(*(column.tolist() for column in batch[:4]), strict=True):
        yield number, list(map(value, cells, types.values())), text(label), text(time)


@pytest.fixture(scope="module")
def compare(read, tmp_path_factory):
    path = tmp_path_factory.mktemp("batches") / "table"

    def compare(content, **options):
        """Return how many rows the batches had to read one by one."""
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        expected = read(path, **options)
        singly = []
        with Table(path, TableOptions(**options)) as table, pytest.MonkeyPatch.context() as patch:
            one = RowReader.__next__
            patch.setattr(RowReader, "__next__", lambda reader: singly.append(1) or one(reader))
            batches = list(table.batches())
        rows = [row for batch in batches for row in unpack(batch, table.feature_types)]
        # As text, since -0.0 equals 0.0.
        assert list(map(repr, rows)) == [
            repr((row.number, list(row.features.values()), row.label, row.time)) for row in expected.good
        ]
        assert [row for batch in batches for row in batch.bad_rows] == expected.bad
        assert "\n".join(table.warnings) == expected.warnings
        return len(singly)

    return compare


def test_plain_lines_are_read_in_blocks_and_their_numbers_exactly(compare):
    generator = random.Random(0)
    numbers = (generator.uniform(-9, 9) * 10 ** (n % 9) for n in range(25_000))
    lines = (
        f'2024-01-{n % 28 + 1:02},{x:.{n % 19}f},"Köln, {n % 7}",{n % 3}\r\n' for n, x in enumerate(numbers)
    )
    assert compare("at,x,city,y\r\n" + "".join(lines)) < 1100


def test_blocks_go_on_after_bad_rows_in_a_spreadsheets_export(compare):
    lines = [f"{n % 90},5;{'NA' if n % 9 else '1.234'};k{n % 3};;" for n in range(12_000)]
    lines[3000], lines[5000], lines[7000], lines[9000] = "1;2", "x;2;k;;", "1;2;k;9;", '1;"2;k;;'
    assert compare("\n".join(["a;b;y;;", *lines[:9000]])) < 1500
    compare("\n".join(["a;b;y;;", *lines]))


def test_windows_1252_may_first_show_in_a_block(compare):
    assert compare(("x,n,y\n" + "Bern,1,a\n" * 20_000 + "Köln,2,b\n" * 500).encode("cp1252")) < 1100


ODD = [
    "",
    " ",
    "-",
    "-0",
    "5.",
    ",5",
    ".",
    "1.2.3",
    "1,5",
    "1-",
    "+1",
    "1e3",
    "1_0",
    "NA",
    "inf",
    "-200",
    "1.0",
]
ODD += [
    "9007199254740993",
    "18446744073709551617",
    "é",
    "e\u0301",
    "Total",
    "a",
    '"7"',
    '"2,5"',
    '""',
    '"',
    'a"b',
]
ODD += ['"a""b"', '"a"b', ' "a"', '"two\nlines"', "\ufeff1", "\xa0", "１"]
ODD += ["nan", "+nan", "NAN", "1e999", "0x1", "1.234", '" Total"', " a", '"NA"', "1\t"]
lines = st.lists(st.sampled_from(ODD) | st.sampled_from(["1", "2.5"]), min_size=2, max_size=4)


@settings(max_examples=250)
@given(
    rows=st.lists(
        lines | st.sampled_from([["a", "b", "y"], ["1", "k", "p"], ["Total", "1", "1"]]), max_size=12
    ),
    first=st.sampled_from([["1", "k", "p"], ["k", "1", "2"], ["k", "k", "p"]]),
    separator=st.sampled_from(",;\t|"),
    beyond=st.sampled_from([[], [""]]),
    block=st.sampled_from([25, 200]),
    options=st.fixed_dictionaries(
        {}, optional={"decimal": st.sampled_from(".,"), "missing": st.just(("-200",))}
    ),
)
def test_odd_lines_come_out_as_they_do_singly(compare, rows, first, separator, beyond, block, options):
    text = "\n".join(separator.join(row + beyond) for row in [["a", "b", "y"], *[first] * 14, *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thalweg.workers.tables.layout.sample.SAMPLE_ROWS", 2)
        patch.setattr("thalweg.workers.tables.formats.delimited._MAX_LAYOUT_LINES", 10)
        patch.setattr("thalweg.workers.tables.batches._CAREFUL_ROWS", 1)
        patch.setattr("thalweg.workers.tables.text.lines._BLOCK_CHARACTERS", block)
        compare(text, header=True, separator=separator, **options)


def test_parquet_is_read_in_blocks(compare):
    numbers = np.random.default_rng(0).normal(size=9000)
    numbers[[5000, 7000]] = np.inf, np.nan
    columns = {
        "at": pa.array(range(9000), pa.timestamp("s")),
        "x": pa.array(numbers, mask=numbers < -1),
        "single": numbers.astype(np.float32),
        "code": [n % 5 for n in range(9000)],
        "city": pa.array([[None, "a", "b"][n % 3] for n in range(9000)]).dictionary_encode(),
        "empty": [None] * 9000,
        "y": numbers > 0,
    }
    assert compare(parquet(columns, row_group_size=2500), categorical=("code",), missing=("3",)) < 1200


def test_a_parquet_column_of_uuids_is_read_past_the_sample(compare):
    devices = pa.array([bytes([n % 4] * 16) for n in range(1200)], pa.uuid())
    compare(parquet({"device": devices, "y": [n % 3 for n in range(1200)]}))
