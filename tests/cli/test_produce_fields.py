"""What `thalweg produce` sends to a pipeline whose ids are Kafka keys."""

import json
from unittest.mock import Mock

import pytest

from tests.support.feed import FEATURES, LABELS, Feed
from thalweg.schemas import FieldPaths
from thalweg.schemas.config.pipelines import Config, PipelineConfig
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.remote import producing as produce
from thalweg.workers.replay.feeding.row_events import RowEvent


def sender_for(**settings):
    return produce.EventSender(Config(pipelines={"p": PipelineConfig(**settings)}), "p")


@pytest.fixture(autouse=True)
def publisher(monkeypatch):
    monkeypatch.setattr(produce, "Cluster", Mock())
    monkeypatch.setattr(produce, "Publisher", Mock())
    return produce.Publisher.return_value


@pytest.mark.parametrize("paths", [{"id": "@key"}, {"feedback_id": "@key"}, {"key": "@key"}])
def test_each_row_keeps_its_id_and_its_key(publisher, paths):
    settings = {"key_field": "site", "fields": FieldPaths(features=".", **paths)}
    sender, feed = sender_for(**settings), Feed(**settings)
    for row in range(3):
        head = {"id": str(row), "site": "north"}
        sender.send(RowEvent(row, None, b"north", json.dumps(head | {"features": {"a": row}}).encode()))
        sender.send(RowEvent(row, "yes", b"north", json.dumps(head | {"label": "yes"}).encode()))
    for call in publisher.send_now.call_args_list:
        topic, value, key = call.args
        feed.send(FEATURES if topic == "p.features" else LABELS, value, key)
    assert [(item.id, item.key) for item in feed.predictions] == [(row, "north") for row in "012"]
    assert feed.counters.labels_learned == 3


def test_the_kafka_key_cannot_hold_both():
    with pytest.raises(UsageError, match="only one can be"):
        sender_for(key_field="site", fields=FieldPaths(id="@key", key="@key"))
