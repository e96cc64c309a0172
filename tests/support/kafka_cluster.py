"""Apache Kafka nodes on loopback, which workers reach over two routes that can be cut."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.support.apache_kafka import ApacheKafka, free_port, new_cluster_id
from tests.support.broker_proxy import BrokerProxy

ROUTES = ("EAST", "WEST")


class _Node(ApacheKafka):
    """Each route is a listener that advertises a proxy, so a client that comes by a route stays on it."""

    def __init__(self, folder, number, controllers, cluster_id):
        super().__init__(folder / f"node-{number}")
        self.folder.mkdir()
        self.cluster_id, self.number = cluster_id, number
        self._controllers = controllers
        self._listeners = {"PLAINTEXT": self.address} | {name: f"127.0.0.1:{free_port()}" for name in ROUTES}
        self.proxies = {name: BrokerProxy(self._listeners[name]) for name in ROUTES}

    def settings(self):
        votes, copies = self.number < len(self._controllers), len(self._controllers)
        listeners = self._listeners | ({"CONTROLLER": self._controllers[self.number]} if votes else {})
        advertised = self._listeners | {name: proxy.address for name, proxy in self.proxies.items()}
        return super().settings() | {
            "node.id": self.number,
            "process.roles": "broker,controller" if votes else "broker",
            "controller.quorum.voters": ",".join(f"{n}@{place}" for n, place in enumerate(self._controllers)),
            "listeners": ",".join(map("://".join, listeners.items())),
            "advertised.listeners": ",".join(map("://".join, advertised.items())),
            "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in (*advertised, "CONTROLLER")),
            "offsets.topic.replication.factor": copies,
            "min.insync.replicas": min(2, copies),
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "leader.imbalance.check.interval.seconds": 5,
        }

    def __exit__(self, *_):
        self.kill()
        for proxy in self.proxies.values():
            proxy.__exit__()


class KafkaCluster(ExitStack):
    """Stands in for `ApacheKafka`: `kill` ends one of the nodes, and `start` brings that one back."""

    def __init__(self, folder, seed, size):
        super().__init__()
        controllers, cluster_id = [f"127.0.0.1:{free_port()}" for _ in range(size)], new_cluster_id()
        self.nodes = [_Node(folder, number, controllers, cluster_id) for number in range(size)]
        # Until `start_spare` it is not in the cluster, so it holds only what is put on it afterwards.
        self.spare = _Node(folder, size, controllers, cluster_id)
        self.address = ",".join(node.address for node in self.nodes)
        self.routes = {name: ",".join(node.proxies[name].address for node in self.nodes) for name in ROUTES}
        self._random = random.Random(seed)

    def __enter__(self):
        # No node is ready before a majority is up.
        with ExitStack() as started:
            with ThreadPoolExecutor() as pool:
                list(pool.map(started.enter_context, self.nodes))
            self.push(started.pop_all())
        return self

    def start_spare(self):
        self.enter_context(self.spare)

    @contextmanager
    def cut(self, *routes):
        with ExitStack() as cuts:
            for node in (*self.nodes, self.spare):
                for name in routes:
                    cuts.enter_context(node.proxies[name].cut())
            yield

    def kill(self):
        self._killed = self._random.choice(self.nodes)
        self._killed.kill()

    def start(self):
        self._killed.start()
