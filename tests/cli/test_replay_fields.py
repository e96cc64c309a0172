"""A table's replay learns from the columns that `thalweg produce` would bring to a worker."""

import json
import random
from unittest.mock import Mock

import msgspec
import pytest
from typer.testing import CliRunner

from tests.support.feed import FEATURES, LABELS, Feed
from thalweg.cli.main import app
from thalweg.schemas import load_config
from thalweg.schemas.config.pipelines import engine_settings
from thalweg.workers.kafka.remote import producing as produce
from thalweg.workers.tables import TableError

FLAT = 'fields = { features = ".", ignore = ["crew", "absent"] }'


@pytest.fixture
def run(tmp_path):
    """In the table, `crew.names` gives the label away."""
    table, config, rng = tmp_path / "table.csv", tmp_path / "thalweg.toml", random.Random(0)
    lines = ["a,site,crew.names,label"]
    for label in rng.choices("pq", k=1200):
        lines.append(f"{rng.random():.3f},{rng.choice(['01', '2.0'])},{int(label == 'p')},{label}")
    table.write_text("\n".join([*lines, "0.5,01,nobody,p"]))

    def run(settings, command, *flags):
        config.write_text(f"[pipelines.p]\n{settings}")
        arguments = map(str, [command, table, "-c", config, "--json", *flags])
        return json.loads(CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout)

    return run


@pytest.mark.parametrize(
    "settings",
    [
        FLAT,
        f'key_field = "site"\n{FLAT}',
        'fields.ignore = [["features", "crew.names"]]',
        'fields = { features = ".", time = "crew.names" }',
    ],
)
def test_replay_predicts_what_a_worker_would(run, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(produce, "Cluster", Mock())
    monkeypatch.setattr(produce, "Publisher", Mock())
    assert run(settings, "produce")["rows"] == 1201
    pipeline = load_config(tmp_path / "thalweg.toml").pipelines["p"]
    feed = Feed(**msgspec.structs.asdict(engine_settings(pipeline)))
    for call in produce.Publisher.return_value.send_now.call_args_list:
        topic, value, key = call.args
        feed.send(FEATURES if topic == "p.features" else LABELS, value, key)

    result = run(settings, "replay", "--out", tmp_path)
    replayed = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    assert [(item["key"], item["probabilities"]) for item in replayed] == [
        (item.key, item.probabilities) for item in feed.predictions
    ]
    assert result["features"] == (1 if pipeline.key_field else 2)
    assert run(settings, "replay")["accuracy"] == result["accuracy"] < 0.6


def test_ufodt_does_not_buy_an_ignored_column(run):
    assert run(FLAT, "replay", "--model", "ufodt")["features"] == 2


def test_a_column_with_a_price_stays_since_it_comes_as_an_answer(run):
    assert run(f'model = "ufodt"\ncosts."crew.names" = 1\n{FLAT}', "replay")["features"] == 3


def test_ignoring_every_column_is_explained(run):
    with pytest.raises(TableError, match="the configuration's fields leave no column as a feature"):
        run('fields = { features = ".", ignore = ["a", "site", "crew"] }', "replay")
