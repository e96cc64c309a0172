"""The slow faults of `make soak`: network partitions, long outages, a leaderless partition and restores."""

import time

from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from tests.faults.harness import SHARDS, Harness
from tests.faults.history import History
from tests.support.kafka_cluster import ROUTES
from tests.support.processes import wait_until
from thalweg.schemas import load_config
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import worker_topics

_LONGER_THAN_THE_WAITS = 10, 16


class IncidentHarness(Harness):
    """It needs a `KafkaCluster`. Beside a single node, a spare one holds the first shard's snapshots."""

    def __init__(self, kafka, folder, *arguments, **settings):
        super().__init__(kafka, folder, *arguments, **settings)
        self._config = load_config(self.deployment.config_file)
        self._history = History(self.deployment, folder, SHARDS)
        self._routes = {}  # by worker
        Cluster(self._config).prepare_pipeline(self.deployment.name)
        self.deployment.committed("journal")  # This creates the topic of offsets.
        self.faults |= {
            "cut off one worker": self._cut_off_one,
            "cut off all workers": self._cut_off_all,
            "long outage": lambda: self._restart_broker(*_LONGER_THAN_THE_WAITS),
            "restore onto the journal": self._restore_onto_journal,
            "restore onto new topics": self._restore_onto_new_topics,
        }
        if len(kafka.nodes) == 1:
            kafka.start_spare()
            self._recreate("snapshots")
            self.faults["leaderless snapshots"] = self._lose_leader

    def _launch(self, prepare=None):
        taken = [self._routes[worker] for worker in self._serving]
        route = min(ROUTES, key=taken.count)
        worker = super()._launch(prepare, THALWEG_BROKERS=self._kafka.routes[route])
        self._routes[worker] = route
        return worker

    def _record(self, path):
        self._history.write_recording(path)

    def _cut_off_one(self):
        """The other takes over, and then all that the first has sent meanwhile arrives."""
        while len(self._serving) > 1:
            self._terminate()
        self._start_worker()
        self._pause(0, 2)
        with self._kafka.cut(self._random.choice(ROUTES)):
            self._pause(*_LONGER_THAN_THE_WAITS)
        self._stream.note_reconnection()

    def _cut_off_all(self):
        with self._kafka.cut(*ROUTES):
            self._pause(*_LONGER_THAN_THE_WAITS)
        self._stream.note_reconnection()

    def _lose_leader(self):
        self._kafka.spare.kill()
        wait_until(lambda: self._first_leader() == -1, "the partition to lose its leader", pause=0.5)
        needs_them = self._random.random() < 0.5
        if needs_them:
            self._kill()
            self._serving.append(self._launch())
        self._pause(4, 8)
        self._kafka.spare.start()
        if needs_them:
            self._serving[-1].wait_for_log("ready")

    def _restore_onto_journal(self):
        """The snapshots are lost some time after the backup, and the journal has lost its beginning."""
        self._back_up()
        self._pause(1, 3)
        self._end_workers()
        self._history.keep()
        for shard in range(SHARDS):
            self.deployment.truncate("journal", 1, shard)
        self._recreate("snapshots")
        assert self._restore()

    def _restore_onto_new_topics(self):
        self._back_up()  # only to know that every shard has a snapshot
        self._end_workers()
        self._back_up()
        self._history.keep(is_last_of_topic=True)
        self._recreate("journal")
        self._recreate("snapshots")
        assert not self._restore()

    def _back_up(self):
        def has_snapshots():
            return len(self.deployment.committed("journal")) == SHARDS and self._first_leader() >= 0

        wait_until(has_snapshots, "a snapshot of every shard")
        self.deployment.run("backup", "--out", self._folder / "backup")

    def _restore(self):
        return self.deployment.run("restore", self._folder / "backup")["pipelines"][0]["from_journal"]

    def _end_workers(self):
        while self._serving:
            self._random.choice([self._kill, self._terminate])()
        time.sleep(0.5)  # for what a killed worker had sent

    def _first_leader(self, use="snapshots"):
        topic = self.deployment.admin.list_topics(timeout=30).topics.get(self.deployment.topic(use))
        return topic.partitions[0].leader if topic and topic.partitions else -1

    def _recreate(self, use):
        (wanted,) = (item for item in worker_topics(self._config, self.deployment.name) if item.use == use)
        nodes = [node.number for node in self._kafka.nodes]
        replicas = [nodes[shard % len(nodes) :] + nodes[: shard % len(nodes)] for shard in range(SHARDS)]
        if use == "snapshots" and len(nodes) == 1:
            replicas[0] = [self._kafka.spare.number]
        self.deployment.delete(use)
        topic = NewTopic(wanted.name, SHARDS, replica_assignment=replicas, config=wanted.settings)

        def create():
            try:
                self.deployment.admin.create_topics([topic])[wanted.name].result()
            except KafkaException:  # while a node that has just started is fenced
                return False
            return True

        wait_until(create, f"{wanted.name} to be created", pause=0.5)
        wait_until(lambda: self._first_leader(use) >= 0, f"topic {wanted.name}")
