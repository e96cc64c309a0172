"""Outputs as Avro: other programs' libraries read them, and Thalweg gets their JSON back, byte for byte."""

import io
import json

import avro.io
import avro.schema
import msgspec
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support import alarm_rows
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.budget_feed import BudgetFeed
from tests.support.feed import FEATURES, Feed, threshold_rows
from thalweg.schemas import Config, PipelineConfig
from thalweg.schemas.budget import Alert
from thalweg.schemas.training import Example
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.clients.output_format import OutputReader, incompatible_outputs, output_encoders


@pytest.fixture
def config(account):
    return Config(schema_registry=account, pipelines={"p": PipelineConfig(output_format="avro")})


@pytest.fixture
def outputs(monkeypatch):
    """All that any engine puts out during the test, each event with its use."""
    events, process = [], Engine.process

    def recording(engine, frame):
        result = process(engine, frame)
        events.extend((use, event) for use, listed in result.by_use() for event in listed)
        return result

    monkeypatch.setattr(Engine, "process", recording)
    return events


def classify():
    settings = {
        "training": {},
        "labelling": {"rate": 1},
        "challengers": {"c": {"model": "plastic", "publish": True}},
    }
    feed = Feed(
        explain=True, **{name: getattr(msgspec.convert(settings, PipelineConfig), name) for name in settings}
    )
    feed.features("without a label")
    feed.apply(alarm_rows.records(feed, alarm_rows.events(3000, alarm_rows.mishaps)))
    feed.send(FEATURES, b"\xff", key=b"\x00")


def regress():
    feed = Feed(task="regression", explain=True)
    for number, (row, _) in enumerate(threshold_rows(100)):
        feed.features(number, row, label=round(10 * row["a"]))


def buy():
    AcquisitionFeed().teach(50)


def spend():
    feed = BudgetFeed()
    for number in range(20):
        feed.request(number)
        feed.outcome(number, reward=1, cost="9")


def test_every_output_comes_back_as_the_json_that_it_would_have_been(config, outputs):
    for run in (classify, regress, buy, spend):
        run()
    odd = {"big": 2**70, "list": [1, {"a": None}], "whole": 1, "real": 1.0, "flag": True, "text": "1"}
    example = Example(
        event_id="e", id="i", key=None, arrived=0, partition=0, offset=0, features=odd, label="x"
    )
    outputs.append(("examples", example))
    uses = {use for use, _ in Outputs(*[[None]] * len(Outputs.__dataclass_fields__)).by_use()}
    assert {use for use, _ in outputs} == uses
    encoder, readers = output_encoders(config, "p"), {use: OutputReader(config, "p", use) for use in uses}
    for use, event in outputs:
        value = encoder(use)(event)
        assert value[0] == 0
        assert readers[use].to_json(value) == msgspec.json.encode(event)


def test_confluents_and_apaches_libraries_read_a_prediction(config, client):
    feed = Feed(explain=True)
    for number, (row, label) in enumerate(threshold_rows(400)):
        feed.features(number, row, label=label)
    value = output_encoders(config, "p")("predictions")(feed.predictions[-1])
    deserializer = AvroDeserializer(client, conf={"subject.name.strategy.type": "TOPIC"})
    read = deserializer(value, SerializationContext("p.predictions", MessageField.VALUE))
    expected = json.loads(msgspec.json.encode(feed.predictions[-1]))
    assert {name: item for name, item in read.items() if name in expected or item} == expected
    schema = avro.schema.parse(client.get_version("p.predictions-value", 1).schema.schema_str)
    assert avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(value[5:]))) == read


def test_other_records_stay_as_they_are_and_an_outage_is_no_unreadable_record(config, server):
    alert = Alert(
        event_id="e", id="i", key=None, kind="overcharge", arm=None, reserved="1", cost="2", over_budget="0"
    )
    value = output_encoders(config, "p")("alerts")(alert)
    for other in (b"{}", b"\x00", b"\x00\x00\x00\x03\xe7", value[:-3], value):
        assert OutputReader(config, "p", "dead_letters").to_json(other) == other
    server.is_down = True
    with pytest.raises(WorkerError, match="HTTP 503"):
        OutputReader(config, "p", "alerts").to_json(value)


def test_a_subject_that_has_another_schema_is_named_before_and_at_the_start(config, server):
    assert incompatible_outputs(config) == []
    assert not server.schemas
    server.closed_subjects.add("p.drift-value")
    assert incompatible_outputs(config) == ["p.drift"]
    with pytest.raises(SetupError, match=r"under p\.drift-value: the registry refuses it \(HTTP 409\)"):
        output_encoders(config, "p")


def test_json_is_read_without_the_registrys_password(config, monkeypatch):
    monkeypatch.delenv("REGISTRY_PASSWORD")
    assert OutputReader(config, "p", "drift").to_json(b"{}") == b"{}"


def test_avro_needs_a_registry():
    with pytest.raises(ValueError, match=r"add \[schema_registry\]"):
        Config(pipelines={"p": PipelineConfig(output_format="avro")})
