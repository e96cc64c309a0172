"""Replaying a table's columns gives exactly what replaying its JSON events gives."""

import random
from collections import Counter
from unittest.mock import Mock

import pytest

from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay import from_table
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table, TableOptions, batches


def write_awkward_table(path, start=0, stop=4000):
    """Features, categories and classes appear late; rows lack labels, are bad or huge; it drifts twice."""
    lines = ["at,late,a,b,city,code,note,class"]
    for n in range(start, stop):
        draw = random.Random(n)
        a, b = draw.random(), draw.gauss(5 * (n >= 1500), 1)
        label = "third" if n > 700 and a > 0.9 else ["low", "high"][(a > 0.5) != (n >= 2800)]
        label = {3: "", 150: "x" * 151}.get(n % 211, label)
        cells = [
            f"2024-01-01 {n // 3600}:{n // 60 % 60:02}:{n % 60:02}",
            round(draw.random(), 2) if n > 300 else "",
        ]
        cells += ["oops" if n % 613 == 5 else f"{a:.4f}", b, draw.choice(["", f"c{n // 400}", "Köln"]), n % 4]
        lines.append(",".join(map(str, [*cells, "long" * 400 if n % 1100 == 9 else "short", label])))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Return all that a user can see of a replay, and how many rows the engine got in each form."""
    monkeypatch.setattr(from_table, "_BATCH_EVENTS", 300)  # so that the model learns as the table is read
    monkeypatch.setattr(batches, "_MAX_BATCH_ROWS", 200)

    def replay(path, flags, delay, as_columns, state=None, out=tmp_path / "out", **options):
        forms, reporter, process = Counter(), Mock(), Engine.process

        def count_forms(engine, frame, events=None):
            forms.update(type(event.features) for event in events or () if hasattr(event, "features"))
            return process(engine, frame, events)

        with pytest.MonkeyPatch.context() as patch, Table(path, TableOptions(**options)) as table:
            patch.setattr(Engine, "process", count_forms)
            if not as_columns:
                patch.setattr(from_table, "columns_suffice", lambda *_: False)
            engine = from_table.start_engine(Variant("test", flags), table, state, reporter)
            summary = from_table.replay_table(table, engine, delay, reporter, out)
        del summary["rows_per_second"]
        (tmp_path / "latest.state").write_bytes(pack_parts(engine.save(everything=True)))
        saved = next(iter(engine.models.values())).save()
        return {
            "summary": summary,
            "files": {file.name: file.read_bytes() for file in out.iterdir()} if out else None,
            "warnings": [call.args for call in reporter.warn.mock_calls],
            "rejections": sorted(call.args for call in reporter.reject.mock_calls),
            "counters": engine.counters,
            "pending": engine.pending,
            "scores": engine.scores(),
            **{name: getattr(saved, name) for name in ("features", "learned")},
            "errors": saved.watch.errors,
        }, forms

    return replay


def assert_same(one, other):
    assert [name for name in one if one[name] != other[name]] == []


@pytest.mark.parametrize(
    ("flags", "delay", "refusal"),
    [
        ({}, 0, "too_long"),
        ({"model": "efdt", "feature_types": {"code": "categorical"}, "explain": True}, 1, "too_long"),
        ({"max_record_bytes": 1000, "max_categories": 5, "max_classes": 2}, 40, "too_large"),
        ({"max_record_bytes": 1700, "max_classes": 2}, 300, "too_many_classes"),
        ({"model": "hoeffding", "leaves": "majority", "drift": "off"}, 1300, "too_long"),
        ({}, 9000, "too_long"),
        ({"max_record_bytes": 1700, "max_classes": 2, "max_features": 5}, 0, "too_many_features"),
        ({"max_classes": 2}, 0, "too_many_classes"),
        ({"model": "none"}, 0, None),
        ({"feature_types": {"city": "numeric"}}, 10, "wrong_type"),
        ({"max_features": 5}, 10, "too_many_features"),
        ({"max_pending": 5}, 10, "too_long"),
    ],
)
def test_results_are_equal(replay, tmp_path, flags, delay, refusal):
    path = write_awkward_table(tmp_path / "table.csv")
    (columns, forms), (events, _) = (replay(path, flags, delay, as_columns) for as_columns in (True, False))
    assert_same(columns, events)
    assert forms[dict]
    assert refusal is None or columns["counters"].dead_letters[refusal]
    if not flags and not delay:
        assert {drift["kind"] for drift in columns["summary"]["drifts"]} == {"input", "performance"}
        assert forms[bytes] > 2 * forms[dict]


def test_a_label_can_pass_max_record_bytes(replay, tmp_path):
    path, flags = tmp_path / "table.csv", {"max_record_bytes": 1000}
    path.write_text("a,y\n" + "".join(f"{n % 7},{'p' * (1000 if n == 700 else 1)}\n" for n in range(1000)))
    columns, events = (replay(path, flags, 250, as_columns)[0] for as_columns in (True, False))
    assert_same(columns, events)
    assert columns["counters"].dead_letters == {"too_large": 1}


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("electricity.csv.gz", marks=pytest.mark.long),
        "wisdm_windows.csv.gz",
        "as_saved/labor.arff",
    ],
)
def test_results_are_equal_on_public_streams(replay, data, name, delay):
    assert_same(replay(data / name, {}, delay, True)[0], replay(data / name, {}, delay, False)[0])


def test_leaving_out_the_predictions_changes_nothing_else(replay, tmp_path):
    path = write_awkward_table(tmp_path / "table.csv")
    assert_same(replay(path, {}, 3, True, out=None)[0], replay(path, {}, 3, False)[0] | {"files": None})


@pytest.mark.parametrize("cut", [1510, 2810], ids=["within an input drift", "within a rise in errors"])
def test_a_saved_state_continues_alike(replay, tmp_path, cut):
    first = write_awkward_table(tmp_path / "1.csv", 0, cut)
    rest = write_awkward_table(tmp_path / "2.csv", cut)
    continued = []
    for before, after in [(False, False), (True, False), (True, True)]:
        replay(first, {}, 0, before)
        continued.append(replay(rest, {}, 0, after, tmp_path / "latest.state")[0])
    assert_same(continued[0], continued[1])
    assert_same(continued[0], continued[2])
    assert continued[0]["summary"]["drifts"][0]["change_point"] < cut


def test_a_saved_state_continues_alike_with_other_columns(replay, tmp_path):
    """The first table has `x` as text, `gone` besides, and its columns in another order."""
    first, rest = tmp_path / "1.csv", tmp_path / "2.csv"
    first.write_text("gone,x,a,y\n" + "".join(f"{n % 5},c{n % 3},{n % 7},{n % 7 > 3}\n" for n in range(300)))
    rest.write_text(
        "a,x,y\n" + "".join(f"{n % 7},{'' if n % 9 else n % 4},{n % 7 > 3}\n" for n in range(900))
    )
    replay(first, {}, 0, True)
    (tmp_path / "latest.state").rename(tmp_path / "state")
    for flags in ({}, {"feature_types": {"x": "numeric"}}):
        (columns, forms), (events, _) = (
            replay(rest, flags, 2, way, tmp_path / "state") for way in (True, False)
        )
        assert_same(columns, events)
        assert forms[bytes] == (900 if flags else 800)


@pytest.mark.parametrize(
    ("flags", "options"),
    [({"key_field": "code"}, {}), ({"model": "ufodt"}, {}), ({}, {"key": "code"}), ({}, {"id": "b"})],
)
def test_ids_keys_and_prices_take_json(replay, tmp_path, flags, options):
    seen, forms = replay(write_awkward_table(tmp_path / "table.csv", 0, 50), flags, 10, True, **options)
    assert (seen["summary"]["rows"], forms) == (49, {})
