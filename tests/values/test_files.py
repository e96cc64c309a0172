"""A file of events is read as a worker reads them, and what looks wrong is told before the run."""

import json
import tomllib

import pyarrow as pa
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from tests.support.feed import FEATURES, Feed
from tests.tables.writers import json_lines, kcat
from tests.values.test_text import amounts
from thalweg.cli.main import app
from thalweg.schemas import FieldPaths, PipelineConfig, load_config
from thalweg.workers.tables import BadRow, Table, TableOptions


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else json_lines(content))
    return path


def rows_of(file, pipeline=None, **options):
    with Table(file, TableOptions(**options), pipeline) as table:
        return list(table)


def flat_events():
    texts = ["N/A", *(f"{amount:.2f}" for amount in amounts()[1:])]
    texts[100:103] = "1,234", "2024-01-31", "high"
    return [
        {"id": n, "amount": text, "zip": f"{n % 3:05}", "v": [n % 2, 0.5], "label": amount > 50}
        for n, (text, amount) in enumerate(zip(texts, amounts(), strict=True))
    ]


@pytest.mark.parametrize("declared", ["", 'feature_types = { amount = "numeric" }'])
@pytest.mark.parametrize("form", ["ours", "flat", "dump", "nested"])
def test_a_file_and_its_events_give_one_result(form, declared, tmp_path):
    events, fields, flags = flat_events(), 'fields = { features = "." }', ["--id", "id"]
    if form in ("ours", "nested"):
        name, fields = ("features", "") if form == "ours" else ("body", 'fields = { features = "body" }')
        events = [{"id": it.pop("id"), "label": it.pop("label"), name: it} for it in events]
    config = written(tmp_path / "p.toml", f'[pipelines.p]\nmodel = "plastic-a"\n{declared}\n{fields}')
    file = written(tmp_path / "events", [kcat(it, 1) for it in events] if form == "dump" else events)
    result = run("replay", file, "-c", config, "--out", tmp_path / "out", *flags)
    replayed = map(json.loads, (tmp_path / "out" / "predictions.jsonl").read_text().splitlines())

    pipeline = load_config(config).pipelines["p"]
    feed = Feed(fields=pipeline.fields, feature_types=pipeline.feature_types)
    feed.apply([feed.record(FEATURES, event) for event in events])
    assert [(it["id"], it["probabilities"]) for it in replayed] == [
        (it.id, it.probabilities) for it in feed.predictions
    ]
    assert len(feed.predictions) == (298 if declared else 300)
    assert ('feature_types.amount = "numeric"' in result.stderr) == (not declared)


def test_a_json_table_tells_of_text_that_only_a_file_reads_as_numbers(tmp_path):
    rows = [
        {"amount": f"{it:.2f}", "fee": it % 7, "shop": "s", "label": str(int(it > 50))} for it in amounts()
    ]
    file = written(tmp_path / "t.jsonl", rows)
    with Table(file) as table:
        (warning,) = table.warnings
    assert warning.startswith("The text in 'amount' is read as numbers here, but a worker")
    with Table(file, pipeline=PipelineConfig(feature_types={"amount": "numeric"})) as table:
        assert table.warnings == []


def test_init_declares_numbers_in_text_and_places_the_fields_of_a_dump(tmp_path):
    changes = [
        kcat({"before": None, "after": it | {"tags": ["x"], "note": 1}, "op": "c", "source": {}}, 1)
        for it in flat_events()
    ]
    file = written(tmp_path / "orders.jsonl", changes)
    result = run("init", file, "--ignore", "note", "--key", "zip")
    pipeline = tomllib.loads(result.stdout)["pipelines"]["orders"]
    assert pipeline["fields"] == {
        "id": "after.id",
        "key": "after.zip",
        "features": "after",
        "ignore": ["after.tags", "after.note"],
        "label": "after.label",
    }
    assert pipeline["feature_types"] == dict.fromkeys(("amount", "v.0", "v.1"), "numeric")
    assert "The text in 'amount' looks like numbers" in result.stderr
    config = written(tmp_path / "p.toml", result.stdout)
    assert json.loads(run("replay", file, "-c", config, "--json").stdout)["rows"] == 298


def test_a_feature_that_the_configuration_declares_categorical_keeps_its_text(tmp_path):
    file = written(tmp_path / "t.csv", "zip,y\n" + "007,a\n8,b\n" * 600 + "K1A,a\n")
    assert isinstance(rows_of(file)[-1], BadRow)
    rows = rows_of(file, PipelineConfig(feature_types={"zip": "categorical"}))
    assert [row.features["zip"] for row in rows[-3:]] == ["007", "8", "K1A"]


def test_arrays_become_columns_in_json_lines_and_in_parquet(tmp_path):
    table = [{"a": n, "v": [[n, 0.5], None, [], [None, 1], [2]][n % 5], "y": n % 2} for n in range(3000)]
    pyarrow.parquet.write_table(pa.Table.from_pylist(table), parquet := tmp_path / "t.parquet")
    expected = [
        {"a": it["a"]} | dict(zip(("v.0", "v.1"), [*(it["v"] or ()), None, None], strict=False))
        for it in table
    ]
    for file in parquet, written(tmp_path / "t.jsonl", table):
        assert [row.features for row in rows_of(file)] == expected
        assert rows_of(file, ignore=("v",))[1].features == {"a": 1}
    with Table(parquet) as opened:
        last = list(opened.batches())[-1].features[-5]
    assert last.tolist() == [2995, 0.5, 2995]


def test_a_dump_of_both_topics_is_joined_under_the_paths(tmp_path):
    paths = FieldPaths(id="@key.id", feedback_id="@header.for", features=".", label="late")
    label = kcat({"late": True}, 1) | {"topic": "p.labels", "headers": ["for", "r1"]}
    file = written(tmp_path / "dump", [label, kcat({"wind": 3}, 2, '{"id": "r1"}')])
    (row,) = rows_of(file, PipelineConfig(fields=paths))
    assert (row.id, row.features, row.label) == ("r1", {"wind": 3}, "true")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("a,y\n" + "".join(f"{n % 7},{y}\n" for n, y in enumerate(amounts(60))), "--task regression"),
        (
            [{"id": n, "features": {"a": n % 2}, "label": y} for n, y in enumerate(["low", "low ", "high"])],
            "has both 'low' and 'low '",
        ),
    ],
)
def test_labels_that_look_wrong_are_told_before_the_run(content, warning, tmp_path, monkeypatch):
    def stop(*_):
        raise SystemExit(0)

    monkeypatch.setattr("thalweg.cli.commands.replay_request.replay_table", stop)
    assert warning in run("replay", written(tmp_path / "t", content), "--model", "plastic-a").stderr
