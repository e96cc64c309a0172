"""What `thalweg produce` hands to Kafka's client. The broker tests follow it from there."""

import json
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from thalweg.cli.main import app


@pytest.fixture
def publisher(monkeypatch):
    publisher = Mock()
    monkeypatch.setattr("thalweg.workers.kafka.remote.producing.Cluster", Mock())
    monkeypatch.setattr("thalweg.workers.kafka.remote.producing.Publisher", lambda _: publisher)
    return publisher


def produce(folder, settings, *flags):
    (folder / "table.csv").write_text("order,day,shop,a,y\nA,31 Jan 2024,n,1,p\nB,1 Feb 2024,s,2,q\n")
    (folder / "thalweg.toml").write_text(f"[pipelines.p]\n{settings}")
    arguments = ["produce", folder / "table.csv", "-c", folder / "thalweg.toml", "--json", *flags]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_columns_give_the_id_time_and_key_in_the_shape_that_the_pipeline_reads(tmp_path, publisher):
    produce(tmp_path, 'key_field = "store"\nfields = { id = "ref" }', "--id", "order", "--key", "shop")
    sent = [(call.args[0], json.loads(call.args[1]), call.args[2]) for call in publisher.send_now.mock_calls]
    assert sent[:2] == [
        ("p.features", {"ref": "A", "store": "n", "features": {"a": 1}, "time": "2024-01-31T00:00:00"}, b"n"),
        ("p.labels", {"ref": "A", "store": "n", "label": "p"}, b"n"),
    ]


def test_ctrl_c_sends_what_was_queued_and_says_how_much(tmp_path, publisher):
    publisher.send_now.side_effect = [None, None, KeyboardInterrupt]
    result = produce(tmp_path, "")
    assert (result.exit_code, publisher.flush_now.call_count) == (130, 1)
    assert json.loads(result.stdout) == {"rows": 1, "labels": 1, "rejected": 0, "interrupted": True}
