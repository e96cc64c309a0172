"""The order of a snapshot's steps, broken at each step in turn, with the brokers played by a dict."""

import asyncio
import json
from itertools import count
from types import SimpleNamespace

import pytest

from tests.support.feed import FEATURES, SOURCES, Feed, threshold_rows
from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.pool import TreePool
from thalweg.schemas import Config, PipelineConfig
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, encode_frame
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.learner import snapshots
from thalweg.workers.kafka.learner.shard import Outlets, Pipeline, Shard
from thalweg.workers.monitoring.shard_metrics import ShardMetrics

CONFIG = Config(pipelines={"p": PipelineConfig()})


class KilledError(Exception):
    pass


class Brokers:
    """Keeps only what was flushed, and kills the worker once `lifetime` writes have been made."""

    def __init__(self):
        self.table, self.predictions, self.queued = {}, set(), []
        self.offset, self.lifetime, self.evicted = 0, None, False

    async def send(self, topic, value, key, **options):
        self.queued.append((topic, key, value))

    async def send_all(self, topic, records):
        self.queued += [(topic, key, value) for key, value in records]

    async def flush(self):
        # Nothing orders records of different topics, so let the outputs come last.
        queued, self.queued = sorted(self.queued, key=lambda item: item[0] != "p.snapshots"), []
        for topic, key, value in queued:
            if topic == "p.predictions":
                self.predictions.add(value)
            elif topic == "p.snapshots":
                self._age()
                self.table.pop(key) if value is None else self.table.update({key: value})

    async def commit(self, offsets):
        self._age()
        if not self.evicted:
            self.offset = offsets["p.journal", 0].offset
        return not self.evicted

    def _age(self):
        if self.lifetime is not None:
            self.lifetime -= 1
            if self.lifetime < 0:
                raise KilledError


@pytest.fixture(scope="module")
def journal():
    feed, framer = Feed(), Framer(EngineSettings(model="plastic-a"), SOURCES)
    rows = threshold_rows(200)
    records = [
        feed.record(FEATURES, {"id": n, "features": row, "label": y}) for n, (row, y) in enumerate(rows)
    ]
    columns = Records(*map(list, zip(*records, strict=True)))
    # The first frame of records and the last each begin a new day.
    days = {0: 1, 50: 1, 100: 1, 150: 2}
    frames = [next(framer.frames(columns.slice(n, n + 50), day * 86_400_000))[1] for n, day in days.items()]
    return [encode_frame(frame) for frame in [framer.settings_frame(), *frames]]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(snapshots, "CHUNK_BYTES", 1500)


def work(brokers, journal, first_held=0):
    def read_journal(shard, offsets):
        return journal[offsets.start : offsets.stop]

    async def run():
        brokers.queued = []
        table, outlets = dict(brokers.table), Outlets(brokers, brokers)
        pipeline = Pipeline("p", CONFIG.pipelines["p"], CONFIG.topics("p"), table, outlets, read_journal, "g")
        shard = Shard(pipeline, 0, brokers, "journal id", range(first_held, len(journal)))
        assert shard.next_offset >= brokers.offset
        for offset in range(shard.next_offset, len(journal)):
            await shard.apply(SimpleNamespace(offset=offset, value=journal[offset]))
            await shard.snapshot()
        return shard

    return asyncio.run(run())


def test_a_kill_at_any_step_loses_nothing(journal):
    undisturbed = Brokers()
    work(undisturbed, journal)
    assert sorted(int(json.loads(value)["id"]) for value in undisturbed.predictions) == list(range(200))
    for lifetime in count():
        brokers = Brokers()
        brokers.lifetime = lifetime
        try:
            work(brokers, journal)
            break
        except KilledError:
            brokers.lifetime = None
        shard = work(brokers, journal)
        assert brokers.predictions == undisturbed.predictions
        assert shard.engine.counters.labels_learned == 200
    assert lifetime > 30


def test_the_table_keeps_exactly_the_last_two_snapshots_and_bases(journal):
    brokers = Brokers()
    work(brokers, journal)
    stored = snapshots.ShardSnapshots(brokers.table, 0)
    assert (stored.offsets(), [base.offset for base in stored.bases()]) == ([5, 4, 2], [2, 5])
    assert set().union(*(stored.read(offset)[0].keys for offset in stored.offsets())) == set(brokers.table)


def test_an_evicted_worker_writes_no_snapshot(journal):
    brokers = Brokers()
    brokers.evicted = True
    work(brokers, journal)
    assert brokers.table == {}


def test_a_journal_that_starts_after_the_snapshot_stops_the_worker(journal):
    brokers = Brokers()
    work(brokers, journal[:2])
    with pytest.raises(WorkerError, match="starts at 4: 2 frames are lost"):
        work(brokers, journal, first_held=4)


def test_a_crash_in_a_kernel_is_traced_to_its_record(journal, monkeypatch):
    run, poison = TreeLearner.run, threshold_rows(200)[123][0]["a"]

    def faulty(self, rows, *arguments, **options):
        assert poison not in rows
        return run(self, rows, *arguments, **options)

    def faulty_pool(self, work, *span):
        assert poison not in work.rows
        return run_pool(self, work, *span)

    run_pool = TreePool.run
    monkeypatch.setattr(TreeLearner, "run", faulty)
    monkeypatch.setattr(TreePool, "run", faulty_pool)
    with pytest.raises(WorkerError, match=r"failed on record p\.features:0:123\b.* quarantine"):
        work(Brokers(), journal)


def test_altered_chunks_are_never_taken_for_an_empty_model(journal):
    brokers = Brokers()
    work(brokers, journal)
    brokers.table = {key: value + b"!" if b"chunk" in key else value for key, value in brokers.table.items()}
    with pytest.raises(WorkerError, match="does not match its checksum"):
        work(brokers, journal, first_held=1)


def test_a_counter_that_prometheus_has_seen_never_goes_back_after_a_kill(journal, monkeypatch):
    shown, note_snapshot = [], ShardMetrics.note_snapshot

    def watched(metrics, *arguments):
        note_snapshot(metrics, *arguments)
        shown.extend(sample.value for sample in metrics.samples() if sample.name == "rows_total")

    monkeypatch.setattr(ShardMetrics, "note_snapshot", watched)
    for lifetime in range(0, 30, 4):
        brokers, shown[:] = Brokers(), []
        brokers.lifetime = lifetime
        with pytest.raises(KilledError):
            work(brokers, journal)
        brokers.lifetime = None
        work(brokers, journal)
        assert (shown == sorted(shown), shown[-1]) == (True, 200)


def test_a_shard_resumes_only_if_loading_it_would_give_the_same(journal):
    def resumes(shard, journal_id="journal id", first_held=0):
        shard._pipeline.table.clear()
        shard._pipeline.table.update(brokers.table)  # as a recovery leaves it
        return shard.resume(brokers, journal_id, range(first_held, len(journal)))

    brokers = Brokers()
    first = work(brokers, journal[:3])
    assert (resumes(first), resumes(first, "another id"), resumes(first, first_held=4)) == (
        True,
        False,
        False,
    )
    second = work(brokers, journal[:4])
    assert (resumes(first), resumes(second)) == (False, True)
    brokers.evicted = True
    assert not resumes(work(brokers, journal))  # It is ahead of its snapshot.
    del brokers.table[max(second._latest.keys, key=len)]
    assert not resumes(second)
