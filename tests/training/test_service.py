"""The training service on Apache Kafka."""

import math
import random
import socket
import time
from urllib.request import urlopen

import msgspec
import pytest

from tests.support.artifacts import ring_artifact
from tests.support.feed import Feed
from tests.support.processes import Worker, wait_until
from thalweg.schemas.config.file import load_config
from thalweg.schemas.training import JobStatus
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.control import artifact_events
from thalweg.workers.training.service.metrics import Metrics
from thalweg.workers.training.service.served_pipeline import ServedPipeline

DRIFT_ROW = 1500


def simulated_event(row):
    """The label is a threshold, and from DRIFT_ROW on, rings that a tree learns slowly."""
    generator = random.Random(row)
    x, y = generator.gauss(0, 1), generator.gauss(0, 1)
    label = x > 0 if row < DRIFT_ROW else math.sin(4 * math.hypot(x, y)) > 0
    return {"id": str(row), "features": {"x": x, "y": y}, "label": label}


def accuracy(labels, rows):
    return sum(labels[row] == str(simulated_event(row)["label"]).lower() for row in rows) / len(rows)


def configure(deployment, training="", **settings):
    deployment.configure(**settings)
    with deployment.config_file.open("a") as file:
        file.write(
            f'[pipelines.{deployment.name}.training]\nembedding = "nystroem"\ndimension = 64\n{training}'
        )


def states(deployment):
    return [(event["state"], event["attempt"]) for event in deployment.events("jobs") if "state" in event]


@pytest.fixture
def start_trainer(deployment):
    started = []

    def start(*flags):
        log_file = deployment.config_file.with_name(f"trainer-{len(started)}.log")
        started.append(Worker(deployment.config_file, log_file, flags, command="trainer"))
        return started[-1].wait_for_log("ready")

    yield start
    for trainer in started:
        trainer.kill()
        print(trainer.log)


@pytest.fixture
def take_over(deployment):
    """Start as a trainer does when it is given the pipeline."""

    def take():
        settings = config.pipelines[deployment.name].training
        return ServedPipeline(config, deployment.name, settings, reader, Metrics([])), Cluster(config)

    configure(deployment, 'job_timeout = "1ms"')
    config = load_config(deployment.config_file)
    Cluster(config).prepare_training(deployment.name)
    with TopicReader(config.kafka) as reader:
        yield take


def test_a_drift_leads_to_a_better_model_although_a_trainer_is_killed(deployment, start_trainer, command):
    def send(rows):
        deployment.send("features", *map(simulated_event, rows))
        wait_until(lambda: deployment.count("predictions") >= rows.stop, "the predictions")

    configure(deployment, model="plastic-a", auto_promote=True, partitions=2, snapshot_interval="500ms")
    deployment.create("features")
    deployment.start_worker()
    first = start_trainer().wait_for_log("serving")
    second = start_trainer()
    send(range(4500))
    first.wait_for_log("is running").kill()
    assert (states(deployment), deployment.count("control")) == ([("running", 1)], 0)

    second.wait_for_log("is done")
    assert states(deployment) == [
        ("running", 1),
        ("interrupted", 1),
        ("running", 2),
        ("publishing", 2),
        ("done", 2),
    ]
    job = deployment.events("jobs")[-1]
    assert job["drift"] in {event["event_id"] for event in deployment.events("drift")}
    assert job["rows"] == 4500 - int(job["onset"]["id"]) == pytest.approx(4500 - DRIFT_ROW, abs=200)

    send(range(4500, 9000))
    predictions = sorted(deployment.events("predictions"), key=lambda event: int(event["id"]))
    assert [event["id"] for event in predictions] == list(map(str, range(9000)))
    promoted = range([event.get("artifact") for event in predictions].index(job["artifact"]), 9000)
    assert 4500 < promoted.start < 7000
    assert len({event["model_version"] for event in predictions}) == 2
    plain = Feed(drift="off")
    plain.apply([plain.record(0, simulated_event(row)) for row in range(9000)])
    served = accuracy([event["label"] for event in predictions], promoted)
    assert served > accuracy([event.label for event in plain.predictions], promoted) + 0.1

    deployment.wait_until_done(["features"])
    recording, artifact = (deployment.config_file.with_name(name) for name in ("recording", "artifact"))
    command("record", "-c", deployment.config_file, "--out", recording)
    replayed, _ = command("replay", recording, "--verify", "--json")
    assert (replayed["verification"]["passed"], replayed["rows"]) == (True, 9000)
    flags = ("--embedding", "nystroem", "--dimension", 64, "--max-rows", 2000, "--out", artifact, "--json")
    trained, _ = command("train", recording, *flags)
    assert (trained["labelled"], trained["rows"]) == (9000, 2000)
    assert trained["test_accuracy"] > trained["plain_tree_test_accuracy"]


def test_a_failed_job_and_bad_records_leave_the_service_up(deployment, start_trainer, command):
    configure(deployment)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = ("-c", deployment.config_file)
    queued, _ = command("job", "start", *config, "--json")
    assert command("job", "list", *config)[0] == f"{queued['job']}: queued\n"
    for use in ("jobs", "examples", "drift"):
        deployment.send(use, b"{bad", None, b"[" * 10_000)
    trainer = start_trainer("--metrics-port", port).wait_for_log("is failed")
    assert "0 labelled rows" in command("job", "list", *config, "--json")[0]["jobs"][0]["error"]
    with (
        urlopen(f"http://127.0.0.1:{port}/metrics") as metrics,
        urlopen(f"http://127.0.0.1:{port}/healthz") as health,
    ):
        lines, label = metrics.read().decode().splitlines(), f'pipeline="{deployment.name}"'
        assert f'thalweg_training_jobs_total{{{label},state="failed"}} 1.0' in lines
        assert f"thalweg_training_unreadable_records_total{{{label}}} 6.0" in lines
        assert health.read() == b"ok\n"

    assert "stays queued" in command("job", "start", *config, "--wait", 0, status=1)[1]
    trainer.wait_for_log("is running", times=2).stop()
    assert command("job", "list", *config, "--json")[0]["jobs"][1]["state"] == "interrupted"


@pytest.mark.parametrize(
    ("whole", "attempt", "state"), [(True, 1, "done"), (False, 1, "interrupted"), (False, 5, "failed")]
)
def test_after_a_kill_while_publishing_the_control_topic_decides(
    deployment, take_over, whole, attempt, state
):
    artifact = ring_artifact("embedding")
    events = [msgspec.json.encode(event) for event in artifact_events(artifact, 2000)]
    deployment.send("control", *events, *(events if whole else events[:-1]))
    status = JobStatus(
        job="j",
        state="publishing",
        trigger="command",
        attempt=attempt,
        started_at=0,
        updated_at=0,
        rows=50,
        artifact=artifact.name,
        control_offset=len(events),
    )
    deployment.send("jobs", msgspec.json.encode(status))
    take_over()
    take_over()
    assert states(deployment) == [("publishing", attempt), (state, attempt)]


def test_a_job_is_ended_at_its_timeout_and_its_name_is_not_used_again(deployment, take_over):
    served, cluster = take_over()
    for _ in range(2):
        deployment.send("jobs", {"type": "request", "job": "slow"})
        served.read(cluster)
        served.start_due_job()
        time.sleep(0.01)
        served.tend_job()
    assert states(deployment) == [("running", 1), ("failed", 1)]
    assert "job_timeout" in deployment.events("jobs")[2]["error"]
