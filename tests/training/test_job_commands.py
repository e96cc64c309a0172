"""`thalweg job`, against a stand-in for the cluster."""

from unittest.mock import MagicMock

import pytest

from thalweg.schemas.training import JobStatus
from thalweg.workers.kafka.admin.inspection import Found, Survey
from thalweg.workers.training.service import client


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "thalweg.toml").write_text("[pipelines.flights.training]\n")
    return "-c", path


@pytest.fixture
def cluster(monkeypatch):
    """`rights` are the account's on each topic that exists."""

    def survey(wanted):
        found = [
            (topic, Found([], fake.rights[topic.use], {})) for topic in wanted if topic.use in fake.rights
        ]
        return Survey(found, [topic for topic in wanted if topic.use not in fake.rights], [])

    fake = MagicMock(rights={}, **{"connection.is_embedded": False, "inspector.survey": survey})
    fake.reader.__enter__.return_value.held.return_value = range(0)
    monkeypatch.setattr(client, "Cluster", lambda config: fake)
    monkeypatch.setattr(client, "TopicReader", lambda kafka: fake.reader)
    monkeypatch.setattr(client, "post", fake.post)
    return fake


def test_listing_creates_nothing_and_needs_only_to_read_the_jobs(command, config, cluster):
    assert command("job", "list", *config)[0] == "There are no jobs.\n"
    cluster.rights = {"jobs": frozenset({"READ"})}
    assert command("job", "list", *config, "--json")[0] == {"jobs": []}
    assert "may not write topic flights.jobs" in command("job", "start", *config, status=2)[1]
    assert not cluster.prepare_training.called


def test_starting_creates_topics_only_if_the_jobs_topic_is_missing(command, config, cluster):
    command("job", "start", *config)
    cluster.rights = {"jobs": frozenset({"WRITE"})}
    command("job", "start", *config)
    assert (cluster.prepare_training.call_count, cluster.post.call_count) == (1, 2)


def test_a_job_that_outlasts_the_wait_is_not_blamed_on_an_absent_trainer(
    command, config, cluster, monkeypatch
):
    def begin(jobs, reader):
        job = cluster.post.call_args.args[2].job
        times = {"started_at": 0, "updated_at": 0}
        jobs.note(JobStatus(job=job, state="running", trigger="command", attempt=1, rows=50, **times))

    monkeypatch.setattr(client.JobsTopic, "catch_up", begin)
    assert "and goes on" in command("job", "start", *config, "--wait", 0.4, status=1)[1]


def test_without_a_training_section_the_command_says_what_to_add(tmp_path, command):
    (config := tmp_path / "thalweg.toml").write_text("[pipelines.flights]\n")
    assert "[pipelines.flights.training]" in command("job", "start", "-c", config, status=2)[1]
