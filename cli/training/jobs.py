"""`thalweg job`: speaks to the training service through a pipeline's jobs topic."""

import time
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from thalweg.cli.terminal import percent, warn
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.training import JobRequest
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.access import topic_rights
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.findings import refuse_errors
from thalweg.workers.kafka.admin.topics import trainer_topics
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.training.board import Board, post

_POLL_SECONDS = 0.5


def list_jobs(config: Config, pipeline: str) -> list[dict[str, Any]]:
    board = _board(config, pipeline)
    if _has_topic(Cluster(config), config, pipeline, {"READ"}):
        with TopicReader(config.kafka) as reader:
            board.catch_up(reader)
    return [_as_dict(board, job) for job in [*board.statuses, *board.requests]]


def start_job(config: Config, pipeline: str, seconds: float | None) -> dict[str, Any]:
    board, job = _board(config, pipeline), f"command-{uuid.uuid4().hex[:12]}"
    cluster = Cluster(config)
    if not _has_topic(cluster, config, pipeline, {"WRITE"} if seconds is None else {"READ", "WRITE"}):
        cluster.prepare_training(pipeline)
    post(config.kafka, board.topic, JobRequest(job=job))
    if seconds is not None:
        deadline = time.monotonic() + seconds
        with TopicReader(config.kafka) as reader:
            while _as_dict(board, job)["state"] not in ("done", "failed"):
                if time.monotonic() > deadline:
                    fate = "goes on" if job in board.statuses else "stays queued. Is a trainer running?"
                    warn(f"the job did not end within {seconds:g} s, and {fate}")
                    break
                time.sleep(_POLL_SECONDS)
                board.catch_up(reader)
    return _as_dict(board, job)


def describe_job(job: Mapping[str, Any]) -> str:
    text = f"{job['job']}: {job['state']}"
    if "started_at" in job:
        text += f", started {iso_time(job['started_at'])} on {job['rows']:,} rows"
    if "result" in job:
        ours, plain = (
            percent(job["result"].get(name)) for name in ("test_accuracy", "plain_tree_test_accuracy")
        )
        text += f"; artifact {job.get('artifact')} scored {ours}, the plain tree {plain}"
    return f"{text}; {job['error']}" if "error" in job else text


def _board(config: Config, pipeline: str) -> Board:
    if config.pipelines[pipeline].training is None:
        raise UsageError(
            f"pipeline {pipeline} has no training: add the section [pipelines.{pipeline}.training]"
        )
    return Board(config.topics(pipeline).jobs)


def _has_topic(cluster: Cluster, config: Config, pipeline: str, rights: set[str]) -> bool:
    """Refuse an account that lacks `rights` on the jobs topic. It needs none of the trainer's others."""
    if cluster.connection.is_embedded:
        return True
    (topic,) = (topic for topic in trainer_topics(config, pipeline) if topic.use == "jobs")
    survey = cluster.inspector.survey([topic._replace(rights=frozenset(rights))])
    refuse_errors(topic_rights(survey))
    return not survey.missing


def _as_dict(board: Board, job: str) -> dict[str, Any]:
    if job not in board.statuses:
        return {"job": job, "state": "queued", "trigger": "command"}
    status: dict[str, Any] = msgspec.to_builtins(board.statuses[job])
    del status["type"]
    return status
