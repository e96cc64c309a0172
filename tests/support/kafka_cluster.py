"""Several Apache Kafka nodes on loopback, whose partitions change their leaders quickly."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.apache_kafka import ApacheKafka, free_port, new_cluster_id


class _Node(ApacheKafka):
    def __init__(self, folder, number, controllers, cluster_id):
        super().__init__(folder / f"node-{number}")
        self.folder.mkdir()
        self.cluster_id = cluster_id
        self._number, self._controllers = number, controllers

    def settings(self):
        voters = ",".join(f"{number}@{address}" for number, address in enumerate(self._controllers))
        return super().settings() | {
            "node.id": self._number,
            "controller.quorum.voters": voters,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self._controllers[self._number]}",
            "offsets.topic.replication.factor": 3,
            "min.insync.replicas": 2,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "leader.imbalance.check.interval.seconds": 5,
        }


class KafkaCluster(ExitStack):
    """Stands in for `ApacheKafka`: `kill` ends one of three nodes, and `start` brings that one back."""

    def __init__(self, folder, seed):
        super().__init__()
        controllers, cluster_id = [f"127.0.0.1:{free_port()}" for _ in range(3)], new_cluster_id()
        self._nodes = [_Node(folder, number, controllers, cluster_id) for number in range(3)]
        self.address = ",".join(node.address for node in self._nodes)
        self._random = random.Random(seed)

    def __enter__(self):
        # No node is ready before a majority is up.
        with ExitStack() as started:
            with ThreadPoolExecutor() as pool:
                list(pool.map(started.enter_context, self._nodes))
            self.push(started.pop_all())
        return self

    def kill(self):
        self._killed = self._random.choice(self._nodes)
        self._killed.kill()

    def start(self):
        self._killed.start()
