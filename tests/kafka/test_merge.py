import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thalweg.workers.kafka.group.stage import NOTHING_FETCHED, Fetched, Run
from thalweg.workers.kafka.sequencer.merge import GAP_WAIT_MS, Merger

WALL = 1_800_000_000_000
HOUR = 3_600_000


def run(times, start=0, numbers=None, lagging=False, runs=None):
    count = len(times)
    order = (runs or [7] * count, numbers[:count]) if numbers else ([0] * count, [0] * count)
    columns = np.array([range(start, start + count), times, *order], np.int64)
    records = Fetched(*columns, [None] * count, [b"v"] * count)
    return Run(records, start + len(times), None if lagging else WALL)


def merge(*runs, merger=None, wall=WALL):
    merger = merger or Merger([0] * len(runs), {1: 0})
    for source, item in enumerate(runs):
        merger.add(source, item, WALL)
    return merger, merger.release(wall)


def order(records):
    return list(zip(records.sources, records.offsets, strict=True))


def test_records_go_by_time_and_the_first_source_wins_a_tie():
    merger, records = merge(run([10, 30]), run([10, 20]))
    assert order(records) == [(0, 0), (1, 0), (1, 1), (0, 1)]
    assert (records.clocks, merger.now) == ([10, 10, 20, 30], WALL)


def test_only_a_lagging_partition_holds_records_and_the_clock():
    merger, records = merge(run([10, 20], lagging=True), run([15, 25]))
    assert (order(records), merger.now, merger.released_up_to()) == ([(0, 0), (1, 0), (0, 1)], 20, [2, 1])
    assert merger.release(WALL).offsets == []
    _, records = merge(run([22], start=2), run([], start=2), merger=merger)
    assert order(records) == [(0, 2), (1, 1)]


def test_the_clock_stops_at_what_was_last_known():
    merger, _ = merge(run([]), run([]), wall=WALL + HOUR)
    assert merger.now == WALL


def test_a_wrong_timestamp_moves_neither_the_order_nor_the_clock():
    start = WALL - 10 * HOUR
    for wrong in (WALL + 1000 * HOUR, WALL - HOUR, 5, -1):
        features = [start, wrong, start + 20, start + 30, start + 40]
        _, records = merge(run(features), run([start + 35]))
        assert order(records) == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (0, 4)]
        assert max(records.clocks) == start + 40
        assert records.timestamps[1] == wrong


def test_a_stretch_of_wrong_timestamps_at_the_end_of_a_fetch_does_no_harm_either():
    times = [WALL - 48 * HOUR + 100_000 * n for n in range(1000)]
    wrong = [WALL if 480 <= n < 520 else time for n, time in enumerate(times)]
    merger, first = merge(run(wrong[:500], lagging=True), run([time + 1000 for time in times]))
    _, second = merge(run(wrong[500:], start=500), run([], start=1000), merger=merger)
    places = {record: place for place, record in enumerate(order(first) + order(second))}
    assert all(places[0, n] < places[1, n] for n in range(1000))
    assert (first.clocks + second.clocks)[places[0, 600]] == times[600]


def test_an_open_transaction_stops_the_idle_clock_but_holds_no_record():
    merger, records = merge(run([10]), Run(NOTHING_FETCHED, 0, caught_up_at=0))
    assert (order(records), merger.now) == ([(0, 0)], 10)


def test_two_producers_that_share_partitions_wait_for_nothing():
    features = run([WALL] * 4, numbers=[0, 2, 0, 2], runs=[1, 1, 2, 2])
    merger, records = merge(features, run([WALL] * 4, numbers=[1, 3, 1, 3], runs=[2, 2, 1, 1]))
    assert (len(records), merger.gaps_skipped) == (8, 0)


def test_send_numbers_order_records_of_one_millisecond():
    _, records = merge(run([WALL] * 2, numbers=[0, 3]), run([WALL] * 2, numbers=[1, 2]))
    assert order(records) == [(0, 0), (1, 0), (1, 1), (0, 1)]


def test_a_gap_in_the_send_numbers_is_waited_for_but_not_for_ever():
    merger, records = merge(run([WALL] * 3, numbers=[0, 2, 4]), run([]))
    assert order(records) == [(0, 0)]
    _, records = merge(run([], start=3), run([WALL], numbers=[1]), merger=merger)
    assert order(records) == [(1, 0), (0, 1)]
    assert order(merger.release(WALL + GAP_WAIT_MS - 1)) == []
    assert order(merger.release(WALL + GAP_WAIT_MS)) == [(0, 2)]
    assert merger.gaps_skipped == 1


def test_an_old_gap_is_not_waited_for():
    _, records = merge(run([WALL - HOUR] * 2, numbers=[5, 9]))
    assert len(records) == 2


def test_a_partition_that_runs_ahead_is_reported_full():
    merger, _ = merge(run([10] * 20_000), run([], lagging=True))
    assert merger.full_sources() == [0]


TIMES = st.lists(st.sampled_from([-1, 0, 5, WALL - HOUR, WALL - 1, WALL, WALL + 1, 2**63 - 1]), max_size=6)
FETCH = st.tuples(
    TIMES, st.none() | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=6, max_size=6), st.booleans()
)


@given(st.lists(st.tuples(FETCH, FETCH, FETCH), max_size=5))
def test_whatever_comes_each_partition_keeps_its_order_and_the_clock_never_goes_back(fetches):
    merger, ends, released, clocks = Merger([0] * 3, {1: 0}), [0] * 3, [], []
    for fetch in [*fetches, [([], None, False)] * 3]:
        runs = [
            run(times, end, numbers, lagging)
            for end, (times, numbers, lagging) in zip(ends, fetch, strict=True)
        ]
        ends = [item.position for item in runs]
        _, records = merge(*runs, merger=merger)
        released += order(records)
        clocks += [*records.clocks, merger.now]
    released += order(merger.release(WALL + GAP_WAIT_MS))

    for source, end in enumerate(ends):
        assert [offset for found, offset in released if found == source] == list(range(end))
    assert clocks == sorted(clocks)
    assert clocks[-1] <= WALL


def test_headers_stay_with_their_records_when_only_some_fetches_have_any():
    merger, marked = Merger([0, 0], {1: 0}), run([30, 50], start=1)
    marked = marked._replace(records=marked.records._replace(headers=[{"h": b"1"}, None]))
    for source, item in [(0, run([10])), (0, marked), (0, run([60], start=3)), (1, run([20, 40]))]:
        merger.add(source, item, WALL)
    assert merger.release(WALL).headers == [None, None, {"h": b"1"}, None, None, None]
    assert merge(run([70], start=4), merger=merger)[1].headers == []
