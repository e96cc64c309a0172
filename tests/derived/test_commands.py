"""Derived features from a configuration or `--entity`, in `replay`, `init` and a worker."""

import gzip
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.test_timed_replay import configured, replay
from tests.derived.stream import window
from tests.support.data import ROOT
from tests.support.processes import thalweg, wait_until
from thalweg.schemas import ConfigError, load_config

FLIGHTS = ROOT / "cli" / "data" / "departures.csv.gz"
TIMED = ("--label-time", "landed")
ENTITIES = ("--entity", "origin", "--entity", "Carrier")


@pytest.fixture
def flights(tmp_path):
    lines = gzip.decompress(FLIGHTS.read_bytes()).splitlines(keepends=True)
    (path := tmp_path / "flights.csv").write_bytes(b"".join(lines[:6001]))
    return path


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('derived.x = { by = "a", window = "0s", aggregate = "count" }', "derived.x: window is '0s'"),
        ('derived.x = { by = "a", window = 7, aggregate = "count" }', "derived.x.window: give a duration"),
        ('derived.x = { by = "a", aggregate = "count" }', "derived.x: count needs a window"),
        ('derived.x = { window = "1d", aggregate = "mean" }', "derived.x: mean needs a field"),
        ('derived.x = { window = "1d", aggregate = "count", of = "a" }', "derived.x: of does not go"),
        ('derived.x = { window = "1d", aggregate = "coutn" }', "derived.x.aggregate.*mean 'count'"),
        ('derived.x = { windw = "1d", aggregate = "count" }', "derived.x.windw.*mean 'window'"),
        ('derived.x = { calendar = "hour", window = "1d" }', "derived.x: window does not go with calendar"),
        ('derived.x = { calendar = "hour", zone = "../../etc/passwd" }', "derived.x: there is no zone"),
        ('derived.x = { calendar = "hour", zone = "Europe" }', "derived.x: there is no zone"),
        ('derived.x = { ratio = ["a"] }', "derived.x: ratio takes two"),
        ("derived.x = {}", "derived.x: give exactly one"),
        ('derived.x = "amount * 2"', "derived.x must be a definition"),
        (
            'derived.x = { ratio = ["y", "a"] }\nderived.y = { ratio = ["x", "a"] }',
            "derived.x depends on itself",
        ),
        ('derived.x = { ratio = ["amuont", "b"] }\nfeature_types.amount = "numeric"', "derived.x.*'amuont'"),
        ('derived.x = { calendar = "day" }\nfeature_types.x = "numeric"', "derived.x has the name"),
        ('derived.x = { window = "1d", aggregate = "label_rate" }\ntask = "regression"', "label_mean"),
        ('entities = ["card"]\nkey_field = "bank"\nshards = 2', "entity 'card' would see only"),
        (
            'derived.x = { window = "1d", aggregate = "count" }\nkey_field = "b"\nshards = 2',
            "derived.x would see",
        ),
        ('entities = ["a"]\nmodel = "ufodt"\ncosts = { a = 1 }', "'a', which has a price"),
        ('entities = ["a"]\nmodel = "none"', "entities does not go"),
    ],
)
def test_a_definition_that_makes_no_sense_is_refused_by_name(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(configured(tmp_path, text)[1])


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("", ("--entity", "plane"), "--entity 'plane' names no column"),
        ("", ("--entity", "origin", "--ignore", "time", "--time", "none"), "need the rows' time"),
        ("", ("--entity", "origin", "--time", "dest"), "must hold dates"),
        ('derived.x = { ratio = ["distanse", "temp"] }', (), "derived.x reads 'distanse'"),
        ('derived.x = { ratio = ["late", "temp"] }', (), "derived.x reads 'late'"),
        ('derived.temp = { calendar = "day" }', (), "derived.temp has the name of a column"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(flights, tmp_path, text, flags, cause):
    result = thalweg("replay", flights, *flags, *configured(tmp_path, text))
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_table_with_the_newest_row_first_is_refused(flights):
    header, *lines = flights.read_text().splitlines(keepends=True)
    flights.write_text("".join([header, *lines[::-1]]))
    for command in ("replay", "init"):
        result = thalweg(command, flights, *ENTITIES)
        assert (result.returncode, "not in time order" in result.stderr) == (2, True)


def test_init_suggests_entities_and_prints_the_set_that_replay_derives(flights, tmp_path):
    assert '# entities = ["dest", "carrier", "origin"]' in thalweg("init", flights).stdout
    text = thalweg("init", flights, *TIMED, *ENTITIES).stdout
    (tmp_path / "thalweg.toml").write_text(text)
    _, by_flags, _ = replay(flights, *TIMED, *ENTITIES, "--explain")
    _, by_file, _ = replay(flights, *TIMED, "-c", tmp_path / "thalweg.toml", "--explain")
    assert by_flags[-1]["derived"] == pytest.approx(by_file[-1]["derived"], rel=0.02)
    assert by_flags[-1]["derived"].keys() == tomllib.loads(text)["pipelines"]["flights"]["derived"].keys()


def test_long_card_numbers_stay_apart_and_a_short_table_says_that_it_got_nothing(tmp_path):
    rows = "".join(f"2024-01-01 10:{n:02},{10**17 + n % 2},{n % 3 == 0}\n" for n in range(40))
    (table := tmp_path / "cards.csv").write_text(f"time,card,label\n{rows}")
    text = 'derived.n = { by = "card", window = "1h", aggregate = "count" }'
    _, predictions, warned = replay(table, *configured(tmp_path, text), "--explain", "--entity", "card")
    assert [event["derived"]["n"] for event in predictions] == [n // 2 for n in range(40)]
    assert "'card' got no features" in warned


def test_a_worker_that_is_killed_in_mid_stream_gives_the_values_of_the_replay(deployment, flights):
    derived = {"planes": window("distinct", "3h", "origin", of="dest"), "all": window("label_count", by=[])}
    deployment.configure(
        entities=["origin", "carrier"], derived=derived, explain=True, snapshot_interval="500ms", partitions=2
    )
    worker = deployment.start_worker()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(deployment.produce, flights, *TIMED, "--rate", "800")
        wait_until(lambda: deployment.count("predictions") > 2000 and deployment.table(), "some predictions")
        worker.kill()
        assert deployment.saved_engine().counters.rows in range(200, 6000)
        deployment.start_worker()
        sending.result()
    _, expected, _ = replay(flights, *TIMED, "-c", deployment.config_file)
    deployment.wait_until_done()
    published = deployment.events("predictions")
    assert len({event["id"] for event in published}) == 6000
    for event in published:
        for field in ("derived", "probabilities", "reasons"):
            assert event.get(field) == expected[int(event["id"])].get(field)
