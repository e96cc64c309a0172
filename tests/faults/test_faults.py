"""The short form of `make soak`, and a snapshot far larger than a Kafka record."""

import random
from contextlib import closing
from functools import partial

import pytest

import tests.support.toy_regressor  # noqa: F401 (it registers itself)
from tests.faults.faulty_worker import rig
from tests.faults.harness import Harness
from tests.faults.spending_stream import SpendingStream
from tests.faults.stream import LabelledStream, RegressionStream
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots


def test_the_guarantee_holds_under_faults(kafka, tmp_path):
    with closing(Harness(kafka, tmp_path, LabelledStream, seed=0, rate=500, backlog_rows=30_000)) as harness:
        for name in (
            "kill before manifest",
            "freeze before chunks",
            "restart the broker",
            "kill in a backlog",
        ):
            harness.inject(name)
        figures = harness.check()
    assert figures["identical repeats"] > 0


@pytest.mark.long
def test_the_guarantee_holds_for_a_regression(kafka, tmp_path):
    with closing(
        Harness(kafka, tmp_path, RegressionStream, 0, rate=300, backlog_rows=0, model="cell-means")
    ) as harness:
        for name in ("kill", "join"):
            harness.inject(name)
        assert harness.check()["outputs"] > 1000


def test_no_budget_is_passed_and_no_decision_is_charged_twice_under_faults(kafka, tmp_path):
    with closing(Harness(kafka, tmp_path, SpendingStream, seed=0, rate=300, backlog_rows=0)) as harness:
        for name in ("kill before manifest", "join", "kill"):
            harness.inject(name)
        figures = harness.check()
    assert (
        min(
            figures[name] for name in ("identical repeats", "budgets used up", "costs assumed", "corrections")
        )
        > 0
    )


def test_a_kill_halfway_through_saving_a_large_model_restores_the_last_complete_snapshot(deployment):
    generator = random.Random(0)

    def send(ids):
        rows = ({f"f{column}": generator.random() for column in range(1000)} for _ in ids)
        deployment.send(
            "features", *({"id": n, "features": row, "label": n} for n, row in zip(ids, rows, strict=True))
        )

    deployment.configure(drift="off", max_model_megabytes=500)
    worker = deployment.start_worker()
    send(range(300))
    deployment.wait_until_done()
    worker.stop()
    complete = ShardSnapshots(deployment.table(), 0).offsets()[0]
    assert len(deployment.saved_engine().models[None].serving.to_bytes()) > 10_000_000

    send(range(300, 310))
    deployment.start_worker(
        wait=False, prepare=partial(rig, "SIGKILL", "half of the chunks", 0)
    ).wait_for_log("fault")
    assert any(int(key.split(b"/")[2]) > complete for key in deployment.table())
    first = deployment.start_worker(wait=False)
    second = deployment.start_worker()  # It joins while the first recovers.
    first.wait_for_log("ready")
    deployment.wait_until_done()

    assert f"serving from journal offset {complete} " in first.log + second.log
    assert len({record.value() for record in deployment.records("predictions")}) == 310
    assert deployment.saved_engine().counters.labels_learned == 310
