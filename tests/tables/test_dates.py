"""Dates, and the columns that give a row its time, id and key."""

from datetime import datetime, timedelta

import pytest

from thalweg.workers.tables import TableError

MOMENTS = [datetime(2024, 1, 11, 0, 30) + timedelta(days=n, hours=5 * n) for n in range(4)]


def table_of(cells):
    return "at;n;y\n" + "".join(f"{cell};{n * n % 5};k\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d/%m/%Y %H.%M.%S",
        "%d.%m.%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y, %H:%M",
        "%a, %d %b %Y %H:%M:%S",
    ],
)
def test_the_first_column_of_dates_is_the_time_or_else_a_number(read, spelling):
    text = table_of(moment.strftime(spelling) for moment in MOMENTS)
    table = read(text)
    assert ([row.time for row in table.rows], list(table.types)) == (
        [*map(datetime.isoformat, MOMENTS)],
        ["n"],
    )
    days = [(moment - datetime(1970, 1, 1)) / timedelta(days=1) for moment in MOMENTS]
    assert read(text, time="none").column("at") == days


def test_a_zone_is_applied(read):
    cells = ["1970-01-02T06:00+06:00", "2 Jan 1970 00:00 GMT", "1970/01/01 19:00 -0500"]
    assert read(table_of(cells), time="none").column("at") == [1, 1, 1]


def test_an_order_in_doubt_is_not_guessed(read):
    text = table_of(["01/02/2024", "01/03/2024"])
    table = read(text)
    assert table.good[0].time == read(text, time="none").column("at")[0] == "01/02/2024"
    assert "'01/02/2024' on line 2 may have its day or its month first" in table.warnings
    assert read(text, date_order="dmy").good[0].time == "2024-02-01T00:00:00"
    assert read(text, date_order="mdy").good[0].time == "2024-01-02T00:00:00"


def test_the_order_does_not_flip_after_the_sample(read):
    text = table_of(["13/01/2024"] * 1200 + ["01/13/2024"])
    assert "not a date with the day first" in read(text, time="none").bad[0].problem
    assert read(text).good[-1].time == "01/13/2024"


def test_times_of_day_are_hours(read):
    assert read(table_of(["0:30", "12:15 am", "6:00 PM", "?"])).column("at") == [0.5, 0.25, 18, None]


@pytest.mark.parametrize("cells", [["1.2.10", "1.13.11"], ["2024-13-45", "2024-14-01"], ["May", "June"]])
def test_what_only_resembles_a_date_is_a_category(read, cells):
    assert read(table_of(cells)).column("at") == cells


def test_dates_can_be_declared_categories(read):
    assert read(table_of(["2024-01-31"]), categorical=("at",)).column("at") == ["2024-01-31"]


ORDERS = "size,sold,Order,Shop,Stamp\n1,yes,7.0,a,1700000000\n2,no,,b,\n3,no,9,?,\n"


def test_flags_take_the_time_the_id_and_the_key_out_of_the_features(read):
    table = read(ORDERS, id="order", key="shop", time="stamp")
    assert table.good[0][2:7] == ({"size": 1}, "yes", "1700000000", "7", "a")
    assert [row.problem for row in table.bad] == ["its id is missing", "its key is missing"]


@pytest.mark.parametrize("other", [{"target": "order"}, {"ignore": ("order",)}])
def test_an_id_cannot_also_be_the_label_or_ignored(read, other):
    with pytest.raises(TableError, match=f"both --id and --{next(iter(other))}"):
        read(ORDERS, id="order", **other)
