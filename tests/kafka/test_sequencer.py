"""The sequencer's commits, on Apache Kafka, with a group whose answers the test controls."""

import asyncio
import time
from functools import partial

import numpy as np
import pytest

from thalweg.schemas import load_config
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.group.stage import NOTHING_FETCHED, Fetched, Run
from thalweg.workers.kafka.sequencer import agent as module
from thalweg.workers.kafka.sequencer import journal_producer
from thalweg.workers.kafka.sequencer.input_offsets import _read_note


class SlowGroup:
    def __init__(self, journal):
        self.answer = asyncio.get_running_loop().create_future()
        self.asked = []  # how far each commit says that the features are in the journal, and how far they are
        self._journal = journal

    async def commit(self, offsets):
        (note,) = (commit.note for (topic, _), commit in offsets.items() if topic.endswith("features"))
        self.asked.append((_read_note(note).journaled, len(self._journal())))
        return await self.answer

    async def committed(self, partitions):
        return {}

    async def log_range(self, partition):
        return range(0)


class Running:
    def __init__(self, deployment):
        config = load_config(deployment.config_file)
        cluster = Cluster(config)
        cluster.prepare_pipeline(deployment.name)
        self._deployment = deployment
        self._sent = 0
        producer = journal_producer.JournalProducer(config.kafka, [deployment.topic("journal")])
        self.sequencer = module.Sequencer(deployment.name, config, TopicWatch(config, cluster), producer)
        self.group = SlowGroup(self.journaled)

    async def start(self):
        await self.sequencer.start([(topic, 0) for topic in self.sequencer.topics], self.group)
        return self

    async def add_record(self):
        now = time.time_ns() // 1_000_000
        fetched = Fetched(*np.array([[self._sent], [now], [0], [0]]), [None], [b"{}"])
        self._sent += 1
        runs = {(topic, 0): Run(NOTHING_FETCHED, 0, now) for topic in self.sequencer.topics}
        runs[self._deployment.topic("features"), 0] = Run(fetched, self._sent, now)
        await asyncio.wait_for(self.sequencer.handle(runs), 60)
        await asyncio.sleep(0)

    def journaled(self):
        frames = [decode_frame(record.value()) for record in self._deployment.records("journal")]
        return [offset for frame in frames for offset in frame.records.offsets]


def delivering_only_on_flush(publisher, kafka, **options):
    return publisher(kafka, **options | {"linger_ms": 60_000})


@pytest.fixture(autouse=True)
def commit_at_every_chance(monkeypatch):
    monkeypatch.setattr(module.Beat, "has_come", lambda _: True)
    monkeypatch.setattr(module, "_OVERDUE_COMMIT_SECONDS", 600)
    publisher = partial(delivering_only_on_flush, journal_producer.Publisher)
    monkeypatch.setattr(journal_producer, "Publisher", publisher)


def test_records_go_on_while_a_commit_waits_and_a_stop_commits_them_all(deployment):
    async def check():
        running = await Running(deployment).start()
        for _ in range(3):
            await running.add_record()
        assert running.group.asked == [(1, 1)]
        stopping = asyncio.create_task(running.sequencer.stop())
        assert not (await asyncio.wait([stopping], timeout=0.3))[0]
        running.group.answer.set_result(True)
        await stopping
        assert running.group.asked == [(1, 1), (3, 3)]
        assert running.journaled() == [0, 1, 2]

    asyncio.run(check())


def test_an_overdue_commit_holds_the_records_up(deployment, monkeypatch):
    async def check():
        running = await Running(deployment).start()
        await running.add_record()
        monkeypatch.setattr(module, "_OVERDUE_COMMIT_SECONDS", 0)
        adding = asyncio.create_task(running.add_record())
        assert not (await asyncio.wait([adding], timeout=0.3))[0]
        running.group.answer.set_result(True)
        await adding

    asyncio.run(check())


def test_a_commit_that_fails_stops_the_sequencer(deployment):
    async def check():
        running = await Running(deployment).start()
        running.group.answer.set_exception(OSError("no coordinator"))
        await running.add_record()
        with pytest.raises(OSError, match="no coordinator"):
            await running.add_record()

    asyncio.run(check())
