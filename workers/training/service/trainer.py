"""The trainer's process: serves the pipelines that its consumer group gives it, one job at a time."""

import logging
import os
import signal
import threading
import time
from typing import NoReturn

from confluent_kafka import Consumer, TopicPartition

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import milliseconds
from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import trainer_group
from thalweg.workers.kafka.clients.publisher import client_settings
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.monitoring.logs import configure_logging
from thalweg.workers.monitoring.server import serve_monitoring
from thalweg.workers.training.fitting.requirements import check_recipe
from thalweg.workers.training.service.metrics import Metrics
from thalweg.workers.training.service.served_pipeline import ServedPipeline
from thalweg.workers.training.terms import TrainingError

log = logging.getLogger("thalweg")

_ROUND_SECONDS = 0.5
_STOP_SECONDS = 5


class Trainer:
    """The group only hands out the jobs topics: whoever holds a pipeline's serves it, and others stand by."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._settings = {name: item.training for name, item in config.pipelines.items() if item.training}
        if not self._settings:
            name = next(iter(config.pipelines))
            raise SetupError(f"no pipeline has training: add the section [pipelines.{name}.training]")
        for name, settings in self._settings.items():
            try:
                check_recipe(settings)
            except TrainingError as error:
                raise SetupError(f"pipelines.{name}.training: {error}") from None
        self.metrics = Metrics(self._settings)
        self._by_topic = {config.topics(name).jobs: name for name in self._settings}
        self._served: dict[str, ServedPipeline | None] = {}  # None until it has been built from the topics
        self._troubles: dict[str, str] = {}
        self._round_at = time.monotonic()

    def problems(self) -> list[str]:
        if time.monotonic() - self._round_at > milliseconds(self._config.kafka.stall_timeout) / 1000:
            return ["the trainer has made no progress"]
        return list(self._troubles.values())

    def prepare_topics(self) -> Cluster:
        cluster = Cluster(self._config)
        for name in self._settings:
            cluster.prepare_training(name)
        return cluster

    def serve(self, cluster: Cluster, stopping: threading.Event) -> None:
        kafka = self._config.kafka
        session = milliseconds(kafka.session_timeout)
        member = Consumer(
            client_settings(kafka)
            | {
                "group.id": trainer_group(self._config),
                "partition.assignment.strategy": "cooperative-sticky",
                "enable.auto.commit": False,
                "session.timeout.ms": session,
                "heartbeat.interval.ms": session // 5,
                "max.poll.interval.ms": max(session, 300_000),
            }
        )
        member.subscribe(list(self._by_topic), on_assign=self._take, on_revoke=self._give_up)
        log.info("ready; standing by until the group hands over a pipeline")
        with TopicReader(kafka) as reader:
            while not stopping.is_set():
                for message in member.consume(1000, _ROUND_SECONDS):
                    if (error := message.error()) is not None:
                        log.warning("the trainers' group: %s", error.str())
                for name in list(self._served):
                    self._serve_once(name, cluster, reader)
                self._round_at = time.monotonic()
            for served in filter(None, self._served.values()):
                served.interrupt_job()
        member.close()

    def _serve_once(self, name: str, cluster: Cluster, reader: TopicReader) -> None:
        try:
            served = self._served[name] or ServedPipeline(
                self._config, name, self._settings[name], reader, self.metrics
            )
            self._served[name] = served
            was_busy = served.busy
            served.tend_job()
            served.read(cluster)
            # One that has just had its turn waits a round, so that no pipeline starves.
            if not was_busy and not any(other.busy for other in self._served.values() if other):
                served.start_due_job()
            self._troubles.pop(name, None)
        except (SetupError, WorkerError, OSError) as error:
            self._troubles[name] = f"{name}: {error}"
            log.warning("%s; starting over from the topics", self._troubles[name])
            self._drop(name)

    def _drop(self, name: str) -> None:
        if served := self._served.get(name):
            served.drop_job()
        self._served[name] = None

    def _take(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for name in self._names(partitions):
            log.info("%s: serving", name)
            self._served[name] = None
            self.metrics.active.labels(name).set(1)

    def _give_up(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for name in self._names(partitions):
            log.info("%s: no longer serving", name)
            self._drop(name)
            del self._served[name]
            self._troubles.pop(name, None)
            self.metrics.active.labels(name).set(0)

    def _names(self, partitions: list[TopicPartition]) -> list[str]:
        return [self._by_topic[item.topic] for item in partitions if item.partition == 0]


def run_trainer(config: Config, address: tuple[str, int] | None) -> NoReturn:
    """Serve until SIGTERM or SIGINT, then end the process. `address` is for metrics and health."""
    configure_logging()
    trainer = Trainer(config)
    if address is not None:
        serve_monitoring(trainer.metrics.registry, {"/healthz": trainer.problems}, *address)
    cluster, stopping = trainer.prepare_topics(), threading.Event()

    def work() -> None:
        try:
            trainer.serve(cluster, stopping)
        except Exception:
            log.exception("the trainer failed")
            os._exit(1)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    # In a thread, because a call to an absent broker must not hold up the stop.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    stopping.wait()
    thread.join(_STOP_SECONDS)
    log.info("stopped")
    os._exit(0)
