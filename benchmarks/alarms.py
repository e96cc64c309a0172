"""A pipeline's drift events beside three common monitors. `benchmarks.drift` runs these parts.

Only new events count, as alarms and as detections. A fault is found if such an event names its feature
first within 1,000 rows; Thalweg's must also have the right `change`, which the others do not give.
"""

import gc
import time
import tracemalloc
from functools import partial

import numpy as np

from benchmarks.peers import drift_baselines
from benchmarks.peers.drift_baselines import Alarm
from tests.models.drift import faults
from tests.models.drift.faults import WITHIN, Stream, new_watch, notices, recorded, shuffled
from tests.models.drift.streams import DIGIT_CHANGES, FAULT_ROW, digits, match, noise
from tests.support import alarm_rows
from tests.support.data import DATA
from tests.support.feed import Feed
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.settings import DetectorSettings

FLIGHTS = "nyc_flights_2013"
PEERS_LEAD = 20_000  # rows before a fault that the others are given, so that their reference is not stale
HEADINGS = f"{'Thalweg':>10}{'histograms':>12}{'Mahalanobis':>13}{'ADWIN':>10}"


def ours(stream):
    new = [notice for notice in notices(stream) if not notice.recurring]
    return [Alarm(notice.detected_at, *notice.changes[0][:2]) for notice in new]


def theirs(streams, python, reference_rows=drift_baselines.REFERENCE_ROWS):
    """For each of the three, the alarms of each stream. ADWIN has None without River."""
    return [
        [drift_baselines.histograms(stream) for stream in streams] if reference_rows >= 2000 else None,
        [drift_baselines.mahalanobis(stream, reference_rows) for stream in streams],
        drift_baselines.adwin(streams, python) if python else None,
    ]


def show(title, figures):
    cells = (
        f"{'–' if it is None else it:>{width}}" for it, width in zip(figures, (10, 12, 13, 10), strict=True)
    )
    print(f"{title:62}{''.join(cells)}", flush=True)


def show_fault(title, fault, runs, python):
    """`runs` yields sound streams, each with the row at which to spoil it."""
    found, tails, starts = 0, [], []
    for seed, (sound, start) in enumerate(runs):
        stream = fault.put(sound.take(slice(start + WITHIN)), start, seed)
        column = stream.names.index(fault.feature)
        found += any(it.row >= start and it[1:] == (column, fault.change) for it in ours(stream))
        tails.append(stream.take(slice(max(0, start - PEERS_LEAD), None)))
        starts.append(min(start, PEERS_LEAD))
    peers = [
        results
        and sum(
            any(it.row >= start and it.column == column for it in alarms)
            for alarms, start in zip(results, starts, strict=True)
        )
        for results in theirs(tails, python)
    ]
    show(f"{title}: {fault.feature} {fault.title}, of {len(tails)}", [found, *peers])


def in_order(name, first):
    stream = recorded(name)
    return [(stream, int(start)) for start in np.linspace(first, len(stream.rows) - WITHIN, 20)]


def in_shuffles(name):
    return [(shuffled(recorded(name), 5000, seed), 4000) for seed in range(100, 110)]


def show_faults(python):
    print(f"\n{'Faults found':62}{HEADINGS}")
    runs = [(Stream.of(noise(5000, 8, seed=seed)), 4000) for seed in range(100, 110)]
    show_fault("Noise", faults.empty("3"), runs, python)
    for fault in faults.shuffled_flight_faults():
        show_fault("Flights shuffled", fault, in_shuffles(FLIGHTS), python)
    for fault in faults.ORDERED_FLIGHT_FAULTS:
        show_fault("Flights in order", fault, in_order(FLIGHTS, 25_000), python)
    show_fault(
        "Bikes in order", faults.times("windspeed", 1.6, "level"), in_order("bike_hourly", 3000), python
    )


def show_held_out(python):
    print(f"\n{'Faults found in tables that no constant was chosen on':62}{HEADINGS}")
    for title, name in (("Weather", "noaa_weather"), ("Insects", "insects_gradual_balanced")):
        names = recorded(name).names
        for fault in (
            faults.sometimes(names[0], 0.3, np.nan),
            faults.sometimes(names[1], 0.02, -999),
            faults.stuck(names[2]),
            faults.times(names[4], 1.6, "level"),
            faults.times(names[5], 1000, "range"),
        ):
            show_fault(f"{title} in order", fault, in_order(name, 4000), python)


def show_quiet(python):
    def count(title, stream, start=0, per=None):
        results = [[ours(stream)], *theirs([stream], python)]
        counts = [it and sum(alarm.row >= start for alarm in it[0]) for it in results]
        scale = per and per / (len(stream.rows) - start)
        show(title, [round(it * scale, 2) if scale and it is not None else it for it in counts])

    print(f"\n{'Alarms':62}{HEADINGS}")
    count("Flights after 20,000 rows, in 10,000", recorded(FLIGHTS), 20_000, 10_000)
    for name in ("noaa_weather", "insects_gradual_balanced"):
        count(f"{name} after 4,000 rows, in 10,000", recorded(name), 4000, 10_000)
    for name, rows in ((FLIGHTS, 82_000), ("rialto", 82_250), ("occupancy", 20_560), ("noaa_weather", 3650)):
        season = recorded(name)
        looped = season._replace(rows=np.tile(season.rows[:rows], (12, 1)))
        count(f"{name}, {rows:,} rows 12 times: after two laps", looped, 2 * rows)
    for r in (0, 0.99):
        count(f"A million rows of 8 features, autocorrelation {r}", Stream.of(noise(10**6, 8, r, 100)))


def show_sensitivity():
    print("\nAll events in a million stationary rows, in each of three runs")
    for width in (4, 24):
        for r in (0, 0.99):
            streams = (noise(10**6, width, r, seed) for seed in range(200, 203))
            default, sensitive = zip(*((len(notices(X)), len(notices(X, 10))) for X in streams), strict=True)
            print(f"{width:3} features, autocorrelation {r:<5} default {default}, 10 a million {sensitive}")


def show_impact():
    def impact(name, model, seed):
        def shift(number, features):
            features[name] += 0.3 * (number >= 3000)  # one standard deviation

        feed, sent = Feed(model=model), alarm_rows.events(4000, shift, seed)
        for event in sent[3000:]:
            del event["label"]
        feed.apply(alarm_rows.records(feed, sent))
        return next((event.impact for event in feed.drifts if event.kind == "input"), np.nan)

    print("\nImpact of one shift in the feature that decides the label, and in one that does not")
    for model in ("blend", "plastic-a"):
        used, idle = np.array([[impact(name, model, seed) for seed in range(20)] for name in "ab"])
        medians = f"medians {np.median(used):.2f} and {np.median(idle):.3f}"
        print(f"{model:10} higher in {np.sum(used > idle)} of 20, {medians}")


def show_long_plant(python):
    print(f"\n{'Tennessee Eastman after 1,460 normal rows: delay (alarms before)':62}{HEADINGS}")
    for file in sorted(DATA.glob("tep/fault*.csv.gz"))[1:]:
        stream, cells = faults.after_normal_running(int(file.name[5:7])), []
        for results in ([ours(stream)], *theirs([stream], python, 1460)):
            delays = [alarm.row - 1460 for alarm in results[0]] if results else []
            first, early = next((it for it in delays if it >= 0), "no"), sum(it < 0 for it in delays)
            cells.append(results and (f"{first} ({early})" if early else first))
        show(file.name[:7], cells)


def show_as_before():
    print("\nABCD alone, and a pipeline's new events")

    def both(stream):
        return bare(stream), [notice for notice in notices(stream) if not notice.recurring]

    for width in (24, 100, 784):
        results = [match(found, DIGIT_CHANGES) for found in both(Stream.of(digits(width)))]
        spelled = (
            f"{len(delays)} of 9 after {np.mean(delays):.0f}, {false} false" for delays, false in results
        )
        print(f"MNIST, d = {width}: {'; '.join(spelled)}")
    firsts = {
        file.name[5:7]: [
            found[0].detected_at if found else None for found in both(recorded(f"tep/{file.name[:7]}"))
        ]
        for file in sorted(DATA.glob("tep/fault*.csv.gz"))
    }
    print(f"The plant's first alarms, with faults from row {FAULT_ROW}: {firsts}")
    for r in (0, 0.9, 0.99):
        counts = np.sum(
            [list(map(len, both(Stream.of(noise(60_000, 24, r, seed))))) for seed in range(20)], axis=0
        )
        print(f"20 runs of 60,000 stationary rows, autocorrelation {r}: {counts.tolist()} alarms")


def bare(stream):
    detector = InputDetector(DetectorSettings())
    detector.reshape(stream.nominal)
    return detector.update(stream.rows)


def in_pipeline(stream, bare_alarms):
    """The seconds that a pipeline without a model spends in its detectors, events and all."""
    feed, spent = Feed(model="none", bare_alarms=bare_alarms), 0.0
    spelled = [
        [f"c{cell:.0f}" for cell in cells] if nominal else cells
        for cells, nominal in zip(stream.rows.T.tolist(), stream.nominal, strict=True)
    ]
    rows = (dict(zip(stream.names, cells, strict=True)) for cells in zip(*spelled, strict=True))
    sent = [{"id": n, "features": {k: v for k, v in row.items() if v == v}} for n, row in enumerate(rows)]
    records = alarm_rows.records(feed, sent)
    feed.apply(records[:1])
    model = feed.engine.models[None]
    run = model._run

    def timed(batch):
        nonlocal spent
        start = time.process_time()
        run(batch)
        spent += time.process_time() - start

    model._run = timed
    for start in range(1, len(records), 1000):
        feed.apply(records[start : start + 1000])
    return spent


def seconds(run, stream):
    start = time.process_time()
    run(stream)
    return time.process_time() - start


def show_cost():
    """`bare_alarms` runs the detectors as they were before the watch."""
    print(
        f"\n{'Microseconds a row':24}{'on arrays: ABCD':>16}{'all':>7}{'ratio':>7}"
        f"{'in a pipeline: ABCD':>22}{'all':>7}{'ratio':>7}"
    )
    streams = {
        f"Noise, d = {width}": Stream.of(noise(rows, width))
        for width, rows in ((8, 60_000), (24, 60_000), (100, 30_000))
    }
    streams |= {name: recorded(name).take(slice(60_000)) for name in (FLIGHTS, "electricity", "rialto")}
    streams |= {f"MNIST, d = {width}": Stream.of(digits(width)) for width in (24, 784)}
    for title, stream in streams.items():
        timers = [partial(seconds, run) for run in (bare, notices)]
        timers += [partial(in_pipeline, bare_alarms=it) for it in (True, False)]
        times = (
            np.min([[timer(stream) for timer in timers] for _ in range(3)], axis=0) / len(stream.rows) * 1e6
        )
        cells = (
            f"{old:{width}.2f}{new:7.2f}{new / old:7.2f}"
            for (old, new), width in zip(times.reshape(2, 2), (16, 22), strict=True)
        )
        print(f"{title:24}{''.join(cells)}", flush=True)

    print(f"\n{'kB a feature':24}{'in memory: ABCD':>16}{'all':>7}{'saved: ABCD':>14}{'all':>7}")
    for title, stream in (
        ("Noise, d = 8", Stream.of(noise(200_000, 8))),
        ("Noise, d = 64", Stream.of(noise(50_000, 64))),
        ("Flights, all", recorded(FLIGHTS)),
    ):
        sizes = []
        for makes_watch in (False, True):
            tracemalloc.start()
            watch = new_watch(stream.nominal)
            (watch if makes_watch else watch.detector).update(stream.rows)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
        saved = len(watch.detector.to_bytes())
        figures = np.array([*sizes, saved, saved + len(watch.to_bytes())]) / len(stream.names) / 1000
        print(
            f"{title:24}"
            + "".join(f"{it:{width}.1f}" for it, width in zip(figures, (16, 7, 14, 7), strict=True))
        )


def parts(python):
    return {
        "faults": partial(show_faults, python),
        "quiet": partial(show_quiet, python),
        "sensitivity": show_sensitivity,
        "impact": show_impact,
        "long-plant": partial(show_long_plant, python),
        "as-before": show_as_before,
        "held-out": partial(show_held_out, python),
        "cost": show_cost,
    }
