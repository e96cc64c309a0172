"""Asks the training service for a job, and lists its jobs, through a pipeline's jobs topic."""

import time
import uuid
from typing import Any

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.training import JobRequest
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.access import topic_rights
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.findings import refuse_errors
from thalweg.workers.kafka.admin.topics import trainer_topics
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.training.service.jobs_topic import JobsTopic, post

_POLL_SECONDS = 0.5


def list_jobs(config: Config, pipeline: str) -> list[dict[str, Any]]:
    jobs = _jobs_topic(config, pipeline)
    if _has_topic(Cluster(config), config, pipeline, {"READ"}):
        with TopicReader(config.kafka) as reader:
            jobs.catch_up(reader)
    return [_as_dict(jobs, job) for job in [*jobs.statuses, *jobs.requests]]


def start_job(config: Config, pipeline: str, seconds: float | None) -> dict[str, Any]:
    """Return the job as it stands when it has ended, or after `seconds`."""
    jobs, job = _jobs_topic(config, pipeline), f"command-{uuid.uuid4().hex[:12]}"
    cluster = Cluster(config)
    if not _has_topic(cluster, config, pipeline, {"WRITE"} if seconds is None else {"READ", "WRITE"}):
        cluster.prepare_training(pipeline)
    post(config.kafka, jobs.topic, JobRequest(job=job))
    if seconds is not None:
        deadline = time.monotonic() + seconds
        with TopicReader(config.kafka) as reader:
            while _as_dict(jobs, job)["state"] not in ("done", "failed") and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                jobs.catch_up(reader)
    return _as_dict(jobs, job)


def _jobs_topic(config: Config, pipeline: str) -> JobsTopic:
    if config.pipelines[pipeline].training is None:
        raise UsageError(
            f"pipeline {pipeline} has no training: add the section [pipelines.{pipeline}.training]"
        )
    return JobsTopic(config.topics(pipeline).jobs)


def _has_topic(cluster: Cluster, config: Config, pipeline: str, rights: set[str]) -> bool:
    """Refuse an account that lacks `rights` on the jobs topic. It needs none of the trainer's others."""
    if cluster.connection.is_embedded:
        return True
    (topic,) = (topic for topic in trainer_topics(config, pipeline) if topic.use == "jobs")
    survey = cluster.inspector.survey([topic._replace(rights=frozenset(rights))])
    refuse_errors(topic_rights(survey))
    return not survey.missing


def _as_dict(jobs: JobsTopic, job: str) -> dict[str, Any]:
    if job not in jobs.statuses:
        return {"job": job, "state": "queued", "trigger": "command"}
    status: dict[str, Any] = msgspec.to_builtins(jobs.statuses[job])
    del status["type"]
    return status
