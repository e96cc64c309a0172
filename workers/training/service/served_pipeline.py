"""One pipeline as a trainer serves it. It is built from the topics, so dropping it loses nothing."""

import logging
import time
from contextlib import suppress
from typing import Any

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import ControlEvent, DriftEvent
from thalweg.schemas.section import milliseconds
from thalweg.schemas.training import JobState, JobStatus, TrainingConfig
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.output_format import OutputReader
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.control import send_artifact
from thalweg.workers.training.service.job_process import Answer, JobProcess
from thalweg.workers.training.service.jobs_topic import JobsTopic, post
from thalweg.workers.training.service.metrics import Metrics
from thalweg.workers.training.service.planning import Planner
from thalweg.workers.training.service.tail import Tail
from thalweg.workers.training.terms import UNREADABLE

log = logging.getLogger("thalweg")

_MAX_ATTEMPTS = 5  # in case it is the job that kills the trainer
_DRIFTS_READ_AT_START = 10_000  # Most may be recurring, which start no job.
_decode_drift = msgspec.json.Decoder(DriftEvent).decode
_decode_command = msgspec.json.Decoder(ControlEvent).decode


class ServedPipeline:
    def __init__(
        self, config: Config, name: str, settings: TrainingConfig, reader: TopicReader, metrics: Metrics
    ) -> None:
        self._config, self._name, self._settings = config, name, settings
        self._reader, self._metrics = reader, metrics
        self._topics = config.topics(name)
        self._planner = Planner(settings)
        self._examples = Tail(self._topics.examples, settings.max_rows)
        self._drifts = Tail(self._topics.drift, _DRIFTS_READ_AT_START)
        self._example_json = OutputReader(config, name, "examples").to_json
        self._drift_json = OutputReader(config, name, "drift").to_json
        self._running: tuple[JobStatus, JobProcess] | None = None
        self._jobs = JobsTopic(self._topics.jobs)
        self._jobs.catch_up(reader)
        for status in list(self._jobs.statuses.values()):
            if status.state == "publishing" and self._was_published(status):
                self._report(status, "done")
            elif status.state in ("running", "publishing"):
                self._interrupt(status)
            elif status.state == "done":
                metrics.note_result(name, status)

    @property
    def busy(self) -> bool:
        return self._running is not None

    def read(self, cluster: Cluster) -> None:
        """Requests come first, so that a job has every example that was there when it was asked for."""
        self._jobs.catch_up(self._reader)
        facts = cluster.describe([self._drifts.topic, self._examples.topic])
        for tail in (self._drifts, self._examples):
            for message in tail.read(self._reader, facts[tail.topic].partitions):
                try:
                    if tail is self._examples:
                        self._planner.sample.add(self._example_json(message.value()))
                    else:
                        self._planner.note_drift(
                            _decode_drift(self._drift_json(message.value())), message.timestamp()[1]
                        )
                except UNREADABLE:
                    self._metrics.unreadable.labels(self._name).inc()
        self._metrics.sample_rows.labels(self._name).set(len(self._planner.sample))

    def start_due_job(self) -> None:
        job = self._planner.due(self._jobs.statuses, self._jobs.requests, _now())
        if job is not None:
            self._report(job.status, "running")
            self._running = job.status, JobProcess(self._settings, [row.value for row in job.rows])

    def tend_job(self) -> None:
        if self._running is None:
            return
        status, process = self._running
        answer, timeout = process.answer(), self._settings.job_timeout
        if answer is None and _now() > status.started_at + milliseconds(timeout):
            answer = Answer(error=f"the job passed job_timeout ({timeout}): raise that, or lower max_rows")
        if answer is None:
            return
        self.drop_job()
        if answer.result is None:
            self._report(status, "failed", error=answer.error)
            return
        # Said before it is sent, so that whoever comes after a kill can find out whether it arrived.
        start = self._reader.held(self._topics.control, 0).stop
        name = answer.result["artifact"]
        status = self._report(status, "publishing", artifact=name, control_offset=start, result=answer.result)
        send_artifact(self._config, self._name, answer.artifact, None)
        self._report(status, "done")

    def interrupt_job(self) -> None:
        if (status := self.drop_job()) is not None:
            self._interrupt(status)

    def drop_job(self) -> JobStatus | None:
        """End the job without a word, for when Kafka is away or the pipeline is another trainer's."""
        if self._running is None:
            return None
        (status, process), self._running = self._running, None
        process.end()
        self._metrics.running.labels(self._name).set(0)
        return status

    def _interrupt(self, status: JobStatus) -> None:
        status = msgspec.structs.replace(status, artifact=None, control_offset=None, result=None)
        if status.attempt < _MAX_ATTEMPTS:
            self._report(status, "interrupted")
        else:
            self._report(
                status, "failed", error=f"the trainer stopped during each of {status.attempt} attempts"
            )

    def _was_published(self, status: JobStatus) -> bool:
        held = self._reader.held(self._topics.control, 0)
        offsets = range(max(held.start, status.control_offset or 0), held.stop)
        for message in self._reader.read(self._topics.control, 0, offsets):
            with suppress(*UNREADABLE):
                event = _decode_command(message.value() or b"")
                if (event.command, event.name) == ("shadow", status.artifact):
                    return True
        return False

    def _report(self, status: JobStatus, state: JobState, **news: Any) -> JobStatus:
        status = msgspec.structs.replace(status, state=state, updated_at=_now(), **news)
        post(self._config.kafka, self._jobs.topic, status)
        self._jobs.note(status)
        self._metrics.note_status(self._name, status)
        detail = repr(status.error) if status.error else status.artifact or f"{status.rows:,} rows"
        level = logging.WARNING if state in ("failed", "interrupted") else logging.INFO
        log.log(level, "%s: job %s is %s (%s)", self._name, status.job, state, detail)
        return status


def _now() -> int:
    return time.time_ns() // 1_000_000
