"""What the watch around ABCD reports, what it keeps quiet about, and what it remembers."""

import numpy as np
import pytest

from tests.models.drift import faults
from tests.models.drift.faults import Stream, new_watch, notices, recorded
from tests.models.drift.streams import DIGIT_CHANGES, digits, match, noise
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.watch.layout import FORWARD, IDENTIFIER
from thalweg.models.drift.watch.watch import InputWatch

pytestmark = pytest.mark.filterwarnings("error")


def told(found):
    """Each notice as its verdict, its first change's column and that change's kind."""
    verdicts = ["ended" if it.ended else "recurring" if it.recurring else "new" for it in found]
    return [(verdict, *it.changes[0][:2]) for verdict, it in zip(verdicts, found, strict=True)]


def new(found):
    return [notice for notice in found if not notice.recurring]


def related(rows, seed=0):
    """Columns 1 and 3 follow columns 0 and 2."""
    X = noise(rows, 6, seed=seed)
    X[:, [1, 3]] = 0.95 * X[:, [0, 2]] + 0.31 * X[:, [1, 3]]
    return X


@pytest.mark.parametrize("seed", range(10))
def test_an_empty_column_makes_one_event_that_names_it(seed):
    X = related(6000, seed)
    X[4000:, 3] = np.nan
    (notice,) = notices(X)
    assert (told([notice]), notice.change_point) == ([("new", 3, "missing")], 4000)
    assert (notice.changes[0].before, notice.changes[0].after) == (0, 1)


def test_columns_that_fail_together_make_one_event_and_one_for_the_end():
    X = noise(6000, 6)
    X[np.random.default_rng(0).random(6000) < 0.2, 4] = np.nan
    X[3000:4000, [1, 2, 4]] = np.nan
    start, end = notices(X)
    assert [sorted(change.column for change in it.changes) for it in (start, end)] == [[1, 2, 4]] * 2
    assert (end.ended, end.recurring, end.change_point) == (True, True, 4000)


@pytest.mark.parametrize("place", range(5))
def test_faults_in_shuffled_flights_are_named(data, place):
    fault, found = faults.shuffled_flight_faults()[place], 0
    for seed in range(10):
        stream = fault.put(faults.shuffled(recorded("nyc_flights_2013"), 5000, seed), 4000, seed)
        found += told(notices(stream))[:1] == [("new", stream.names.index(fault.feature), fault.change)]
    assert found >= 9


@pytest.mark.parametrize("fault", faults.ORDERED_FLIGHT_FAULTS, ids=lambda fault: fault.title)
@pytest.mark.parametrize("start", [21_000, 33_333])
def test_other_features_alarms_hide_no_fault_in_flights(data, fault, start):
    stream = fault.put(recorded("nyc_flights_2013").take(slice(start + faults.WITHIN)), start)
    later = [notice for notice in notices(stream) if notice.detected_at >= start]
    assert ("new", stream.names.index("distance"), fault.change) in told(later)


def test_a_change_of_unit_in_a_seasonal_column_is_found(data):
    stream = faults.times("windspeed", 1.6, "level").put(recorded("bike_hourly").take(slice(9000)), 8000)
    later = [notice for notice in notices(stream) if notice.detected_at >= 8000]
    assert ("new", stream.names.index("windspeed"), "level") in told(later)


@pytest.mark.parametrize(("name", "rows"), [("nyc_flights_2013", 27_000), ("occupancy", 20_560)])
def test_a_season_that_returns_is_recurring(data, name, rows):
    season = recorded(name)
    found = notices(season._replace(rows=np.tile(season.rows[:rows], (4, 1))))
    later = [notice for notice in found if notice.detected_at >= 2 * rows]
    assert len(later) > 20
    assert new(later) == []


def test_a_known_level_is_recurring_and_one_between_known_levels_is_not():
    X = noise(6000, 4)
    X[:, 2] += np.repeat([0, 12, 0, 12, 6, 6], 1000)
    assert told(notices(X)) == [(verdict, 2, "level") for verdict in ("new", "recurring", "recurring", "new")]


def test_each_new_digit_is_new_though_most_pixels_have_been_so_before(data):
    delays, others = match(new(notices(digits(24))), DIGIT_CHANGES)
    assert (len(delays), others) == (9, 0)


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "missing"), (0.25, "stuck"), (-999, "range")])
def test_a_past_fault_does_not_hide_the_next(value, kind):
    X, starts = noise(20_000, 3), [2000, 9000, 12_000]
    for start, length in zip(starts, (3000, 300, 300), strict=True):
        X[start : start + length : 10 if kind == "range" else 1, 1] = value
    found = new(notices(X))
    assert told(found) == [("new", 1, kind)] * 3
    assert [notice.change_point for notice in found] == pytest.approx(starts, abs=130)


def test_a_gap_on_schedule_becomes_a_habit_but_a_much_longer_one_is_reported():
    X = noise(20_000, 3)
    for start in range(2000, 14_001, 2000):
        X[start : start + (3000 if start == 14_000 else 200), 0] = np.nan
    starts = [notice for notice in notices(X) if not notice.ended]
    assert [notice.recurring for notice in starts] == [False] * 2 + [True] * 5 + [False]
    assert 14_000 <= starts[-1].change_point < starts[-1].detected_at < 15_200


def test_another_sentinel_is_new_though_the_first_is_a_habit():
    X = noise(20_000, 3)
    for start in range(2000, 14_001, 3000):
        X[start : start + 500 : 5, 0] = -9999 if start == 14_000 else -999
    found = [(it.recurring, it.changes[0].value) for it in notices(X) if it.changes[0].value is not None]
    assert (True, -999) in found
    assert found[-1] == (False, -9999)


def test_a_share_missing_that_grows_is_reported_again():
    X = noise(9000, 3)
    X[np.random.default_rng(0).random(9000) < np.repeat([0, 0.2, 0.7], 3000), 1] = np.nan
    assert [round(notice.changes[0].after, 1) for notice in new(notices(X))] == pytest.approx(
        [0.2, 0.6], abs=0.11
    )


def test_a_category_that_vanishes_is_named():
    codes = np.random.default_rng(0).integers(0, 25, (6000, 1)).astype(float)
    codes[4000:][codes[4000:] == 7] = np.random.default_rng(1).integers(8, 25, (codes[4000:] == 7).sum())
    (notice,) = notices(Stream.of(codes, nominal=[0]))
    assert notice.changes[0].shares == ((7, pytest.approx(0.04, abs=0.01), 0),)


MINUTES = np.arange(7 * 1440)
FORWARD_COLUMNS = {
    "hour": MINUTES // 60 % 24,
    "counter": MINUTES,
    "times out of order": 1.7e9 + MINUTES + 5 * noise(len(MINUTES), 1)[:, 0],
}


@pytest.mark.parametrize("name", FORWARD_COLUMNS)
def test_a_clock_or_a_counter_is_named_once_and_then_silent(name):
    watch = new_watch([False] * 4)
    found = watch.update(np.column_stack((noise(len(MINUTES), 3), FORWARD_COLUMNS[name])))
    assert watch.recognised == [(3, FORWARD)]
    assert [notice for notice in found if notice.detected_at > 2048] == []


@pytest.mark.parametrize("name", FORWARD_COLUMNS)
@pytest.mark.parametrize("kind", ["missing", "stuck"])
def test_a_clock_or_a_counter_can_still_fail(name, kind):
    X = np.column_stack((noise(len(MINUTES), 3), FORWARD_COLUMNS[name]))
    X[8000:, 3] = np.nan if kind == "missing" else X[8000, 3]
    assert told([notice for notice in notices(X) if notice.detected_at > 2048]) == [("new", 3, kind)]


def test_a_daily_cycle_is_news_for_a_day():
    X = noise(14 * 1440, 3)
    X[:, 0] = np.sin(np.arange(len(X)) * 2 * np.pi / 1440) + 0.1 * X[:, 0]
    assert [notice for notice in new(notices(X)) if notice.detected_at > 1440] == []


def test_an_id_is_never_blamed_but_is_missed_when_it_goes():
    rows = np.column_stack((np.arange(9000), np.arange(9000) / 2000 + noise(9000, 1)[:, 0]))
    rows[8000:, 0] = np.nan
    watch = new_watch([True, False])
    named = [
        (it.change_point, change.kind)
        for it in watch.update(rows)
        for change in it.changes
        if not change.column
    ]
    assert (named, watch.recognised) == ([(8000, "missing")], [(0, IDENTIFIER)])


def test_relations_are_still_watched_after_an_alarm_and_beside_cycles():
    """Each column looks the same throughout, and ABCD misses a relation that forms."""
    X, turn = noise(30_000, 8), np.arange(30_000) * 2 * np.pi / 1000
    X[:, 6:] = np.column_stack((np.sin(turn), np.cos(turn))) + 0.1 * X[:, 6:]
    for start, first in ((8000, 0), (15_000, 2), (22_000, 4)):
        X[start:, first + 1] = 0.9 * X[start:, first] + 0.436 * X[start:, first + 1]
    found = [notice for notice in new(notices(X)) if notice.detected_at > 3000]
    assert [sorted(change.column for change in it.changes[:2]) for it in found] == [[0, 1], [2, 3], [4, 5]]
    assert [(it.changes[0].kind, it.changes[0].after) for it in found] == [
        ("relation", pytest.approx(0.9, abs=0.1))
    ] * 3


@pytest.mark.parametrize("fault", [10, 16, 19])
def test_faults_in_the_plants_relations_are_found(data, fault):
    assert 1460 <= new(notices(faults.after_normal_running(fault)))[0].detected_at < 1700


@pytest.mark.parametrize("autocorrelation", [0, 0.99])
def test_the_sensitivity_is_the_rate_of_false_alarms(autocorrelation):
    X = noise(200_000, 8, autocorrelation)
    assert notices(X) == []
    assert 6 <= len(notices(X, false_alarms=100)) <= 60


def test_a_brief_weak_shift_is_chance_on_a_long_stream_and_a_lasting_one_is_not():
    X = noise(30_000, 4)
    X[20_000:20_060, 1] += 0.9
    X[25_000:, 2] += 0.9
    detector = new_watch([False] * 4).detector
    assert 20_000 < detector.update(X)[0].detected_at < 20_200
    (notice,) = notices(X)
    assert told([notice]) == [("new", 2, "level")]
    assert 25_000 < notice.detected_at < 25_300


def eventful():
    X = np.column_stack((related(7000), np.random.default_rng(0).integers(0, 5, 7000), np.arange(7000)))
    X[:1500, 5] = X[2000:2300, 4] = np.nan
    X[2500:3200:9, 0], X[3500:, 6], X[4000:4200, 5] = -999, X[3500:, 6] + 3, 1.5
    X[4500:, 2] += 4
    X[5800:, 1] *= -1
    return X, [False] * 6 + [True, False]


def reloaded(watch):
    return InputWatch.from_bytes(watch.to_bytes(), InputDetector.from_bytes(watch.detector.to_bytes()))


def spelled(found):
    return [(*it[:4], it.rows_before.tobytes(), it.rows_after.tobytes(), *it[6:]) for it in found]


@pytest.mark.parametrize(("size", "reloads"), [(1, False), (77, True), (1000, True)])
def test_batches_and_restores_change_nothing(size, reloads):
    X, nominal = eventful()
    whole, watch, found = new_watch(nominal), new_watch(nominal), []
    expected = whole.update(X)
    for start in range(0, len(X), size):
        found += watch.update(X[start : start + size])
        watch = reloaded(watch) if reloads else watch
    assert len({notice.changes[0].kind for notice in expected}) >= 5
    assert spelled(found) == spelled(expected)
    assert watch.to_bytes() == whole.to_bytes()


def test_its_state_stays_bounded():
    watch, sizes = new_watch([False] * 8), []
    for batch in np.split(np.tile(eventful()[0][:6400], (12, 1)), 12):
        watch.update(batch)
        sizes.append(len(watch.to_bytes()))
    assert max(sizes) < 8 * 12_000
    assert max(sizes) < 1.05 * sizes[1]


def test_state_whose_parts_do_not_fit_is_refused():
    X, nominal = eventful()
    watch = new_watch(nominal)
    watch.update(X[:2200])
    metadata, saved = unpack_state(watch.to_bytes(), "input watch", 1, dict)
    arrays = {name: saved.take(name, array.dtype, array.shape) for name, array in saved._arrays.items()}
    variants = [(metadata, arrays | {name: array[..., :-1]}) for name, array in arrays.items()]
    variants += [(metadata, arrays | {"chosen": arrays["chosen"] + 8})]
    variants += [(metadata, arrays | {"columns": np.full_like(arrays["columns"], 255)})]
    variants += [(metadata | change, arrays) for change in ({"started": 9999}, {"left_out": [8]})]
    for variant in variants:
        with pytest.raises(StateError):
            InputWatch.from_bytes(pack_state("input watch", 1, *variant), watch.detector)


@pytest.mark.parametrize("seed", range(6))
def test_extreme_values_give_finite_figures(seed):
    random = np.random.default_rng(seed)
    extremes = [0.0, 5e-324, 1e-300, 1.0, 2.0, 1e308, -1.7e308, np.inf, np.nan]
    spans = [random.choice(random.choice(extremes, 3), (random.integers(30, 900), 3)) for _ in range(25)]
    found = notices(np.concatenate(spans))
    figures = [it for notice in found for change in notice.changes for it in change[2:10] if it is not None]
    assert found
    assert np.isfinite(figures).all()
