"""What the driver assumes of the private parts of Faust and aiokafka. These fail first on an upgrade."""

import ast
import asyncio
import inspect
import time
from pathlib import Path

import faust
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import AIOKafkaClient
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer.fetcher import (
    READ_COMMITTED,
    Fetcher,
    FetchResult,
    PartitionRecords,
)
from faust.assignor import PartitionAssignor
from faust.transport.drivers import aiokafka as stock

from tests.support.processes import wait_until
from thalweg.schemas import load_config
from thalweg.workers.kafka import driver
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.app import build_app
from thalweg.workers.kafka.driver import changelogs, records
from thalweg.workers.kafka.driver.changelogs import fetch_briefly
from thalweg.workers.kafka.driver.consumer import _CHANGELOG_WAIT_MS
from thalweg.workers.kafka.group.health import Health

OVERRIDES = [
    (stock.AIOKafkaConsumerThread, "_create_worker_consumer", "_create_consumer"),
    (stock.Consumer, "_new_consumer_thread", "__init__"),
    (stock.Consumer, "_getmany", "_wait_next_records"),
    (stock.Consumer, "getmany", "_drain_messages"),
    (stock.Consumer, "_to_message", "getmany"),
    (faust.App, "_new_transport", "transport"),
    (PartitionRecords, "_aborted_producers", "_consume_aborted_up_to"),
    (PartitionRecords, "_contains_abort_marker", "_unpack_records"),
    (FetchResult, "_partition_records.next_fetch_offset", "_update_position"),
    (Fetcher, "_get_actions_per_node", "_fetch_requests_routine"),
    (AIOKafkaClient, "force_metadata_update", "_get_conn"),
    (AIOKafkaClient, "_get_conn_lock_value", "_get_conn_lock"),
    (AIOKafkaClient, "_conns", "_get_conn"),
    (ClusterMetadata, "_partitions = _new_partitions", "update_metadata"),
]


@pytest.mark.parametrize(("base", "hook", "caller"), OVERRIDES)
def test_faust_still_calls_what_the_driver_overrides(base, hook, caller):
    function = inspect.getattr_static(base, caller)
    assert f"self.{hook}" in inspect.getsource(
        getattr(function, "fget", None) or getattr(function, "_cached_property__get", function)
    )


def test_no_other_module_imports_faust_or_aiokafka():
    def imports_them(path):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        return any(name.split(".")[0] in ("faust", "aiokafka") for name in names)

    package = Path(driver.__file__).parent
    assert {path.parent for path in package.parents[1].rglob("*.py") if imports_them(path)} == {package}


def test_the_consumer_that_faust_builds_is_the_adapted_one(deployment):
    async def check():
        config = load_config(deployment.config_file)
        app = build_app(config, TopicWatch(config, Cluster(config)), Health(60), None)
        app.finalize()
        assert (app.consumer._read_offset, app.consumer._thread._consumer) == ({}, None)
        assert app.consumer._is_changelog_tp(faust.types.TP(deployment.topic("snapshots"), 0))
        assert isinstance(app.assignor, PartitionAssignor)
        app.assignor._assignment.actives = {"t": [1]}
        assert app.assignor.assigned_actives() == {("t", 1)}
        app.tables.recovery.active_offsets[changelog := faust.types.TP("t", 0)] = 5
        app.reread_changelog("t")
        assert app.tables.recovery.active_offsets == {changelog: None}
        assert list(app.boot_strategy.kafka_producer()) == list(app.boot_strategy.web_server()) == []
        consumer = app.consumer._thread._create_worker_consumer(app.transport)
        await consumer.start()
        assert consumer._fetcher._isolation_level == READ_COMMITTED
        assert consumer._fetcher._fetch_max_wait_ms == _CHANGELOG_WAIT_MS
        assert isinstance(consumer._fetcher, changelogs.Fetcher)
        await consumer.stop()

    asyncio.run(check())


def test_aiokafka_fetches_only_what_is_wanted_and_keeps_notes_on_commits(deployment):
    deployment.create("features")
    deployment.send("features", b"a", b"b")
    partition = TopicPartition(deployment.topic("features"), 0)
    records.install()
    changelogs.install()

    async def check():
        settings = {"group_id": deployment.name, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        async with AIOKafkaConsumer(
            partition.topic, bootstrap_servers=deployment.brokers, **settings
        ) as consumer:
            await asyncio.sleep(0.5)
            assert not consumer._fetcher._records
            while not (fetched := await fetch_briefly(consumer, frozenset([partition]))):
                pass
            assert fetched[partition].values == [b"a", b"b"]
            await consumer.commit({partition: (1, "note")})
            coordinator = consumer._coordinator
            assert await coordinator.fetch_committed_offsets([partition]) == {partition: (1, "note")}
            assert (coordinator.generation, coordinator.check_errors()) == (1, None)

    asyncio.run(check())


def test_workers_stay_in_the_group_past_the_poll_interval_even_when_standing_by(deployment, monkeypatch):
    monkeypatch.setenv("THALWEG_FAUST_BROKER_MAX_POLL_INTERVAL", "4")
    workers = [deployment.start_worker(wait=False) for _ in range(3)]
    wait_until(lambda: all("ready" in worker.log for worker in workers), "the workers")
    time.sleep(7)
    assert any("standing by" in worker.log for worker in workers)
    (request,) = deployment.admin.describe_consumer_groups([deployment.name]).values()
    assert len(request.result().members) == 3
