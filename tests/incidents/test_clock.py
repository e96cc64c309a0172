"""No wait ends while its label, answer or outcome could not have arrived, and a quiet topic ends them all."""

import json
import random
import time

import pytest

from tests.support.broker_proxy import PRODUCE, BrokerProxy
from tests.support.processes import wait_until
from thalweg.workers.kafka.clients.publisher import LOSSLESS

HOUR = 3_600_000
UNJOINED = ("rows_defaulted", "rows_expired", "labels_late", "labels_unmatched")


class Traffic:
    """Twenty rows a second, and each one's label half a second later, from two producers that buffer."""

    def __init__(self, deployment, labels_by=None):
        self.rows = 0
        self._deployment = deployment
        self._features = deployment.producer(**LOSSLESS)
        self._labels = deployment.producer(
            **LOSSLESS | {"bootstrap.servers": labels_by or deployment.brokers}
        )

    def run(self, seconds):
        for _ in range(round(20 * seconds)):
            event = {"id": self.rows, "features": {"a": self.rows % 7}}
            self._features.produce(self._deployment.topic("features"), json.dumps(event))
            self._label(self.rows - 10)
            self.rows += 1
            time.sleep(0.05)

    def assert_that_every_label_joins(self):
        for number in range(self.rows - 10, self.rows):
            self._label(number)
        assert self._features.flush(120) == self._labels.flush(120) == 0
        assert joins(self._deployment) == [self.rows, 0, 0, 0, 0]

    def _label(self, number):
        if number >= 0:
            self._labels.produce(self._deployment.topic("labels"), json.dumps({"id": number, "label": "yes"}))


def joins(deployment):
    deployment.wait_until_done()
    counters = deployment.run("model", "show")["counters"]
    return [counters[name] for name in ("labels_learned", *UNJOINED)]


def test_an_outage_longer_than_the_wait_expires_nothing(deployment):
    """Row 33, in short. The labels' producer comes back later than the others, by more than the wait."""
    with BrokerProxy(deployment.brokers) as to_all, BrokerProxy(deployment.brokers) as to_labels:
        deployment.configure(brokers=to_all.address, model="hoeffding", label_wait="3s", default_label="no")
        deployment.start_worker()
        traffic = Traffic(deployment, to_labels.address)
        traffic.run(1.5)
        with to_labels.cut():
            with to_all.cut():
                traffic.run(5)
            traffic.run(4)
        traffic.assert_that_every_label_joins()


@pytest.mark.parametrize(
    "stamp",
    [
        lambda time, chance: time - 8 * HOUR * (chance < 0.6),
        lambda time, _: time // 1000,
        lambda time, _: time + 8 * HOUR,
    ],
    ids=["mostly slow", "in seconds", "fast"],
)
def test_a_backlog_with_wrong_timestamps_joins_as_it_would_have_live(deployment, stamp):
    """Row 34: a day's rows, each labelled a minute later."""
    deployment.configure(model="hoeffding", label_wait="1h", default_label="no")
    for use in ("features", "labels"):
        deployment.create(use, **{"retention.ms": "-1", "message.timestamp.after.max.ms": str(24 * HOUR)})
    producer, chance, start = deployment.producer(), random.Random(0).random, time.time() * 1000 - 24 * HOUR
    for number in range(4000):
        at = int(start + number * (24 * HOUR - 70_000) / 4000)
        row, label = {"id": number, "features": {"a": chance()}}, {"id": number, "label": "yes"}
        producer.produce(deployment.topic("features"), json.dumps(row), timestamp=at)
        producer.produce(
            deployment.topic("labels"), json.dumps(label), timestamp=stamp(at + 60_000, chance())
        )
    assert producer.flush(60) == 0
    worker = deployment.start_worker()
    assert joins(deployment) == [4000, 0, 0, 0, 0]
    worker.stop()
    assert f"topic {deployment.topic('labels')} has timestamps that cannot be right" in worker.log


def test_a_quiet_topic_lets_the_wait_end(deployment):
    deployment.configure(model="hoeffding", label_wait="2s", default_label="no", snapshot_interval="500ms")
    deployment.start_worker()
    deployment.send("features", {"id": 1, "features": {"a": 1}})
    wait_until(lambda: joins(deployment) == [1, 1, 0, 0, 0], "the default label", seconds=60, pause=1)


_BUDGET = {"model": "omega-ucb", "budget": 10, "arms": {"a": {"max_cost": 1}, "b": {"max_cost": 1}}}


@pytest.mark.parametrize(
    ("settings", "uses", "reply", "show", "taken"),
    [
        (
            _BUDGET | {"spending": {"outcome_wait": "7s"}},
            ("requests", "decisions", "outcomes"),
            {"reward": 1, "cost": 0.5},
            "budget",
            "settled",
        ),
        (
            {"model": "ufodt", "costs": {"a": 1}, "acquisition": {"answer_wait": "7s"}},
            ("features", "queries", "answers"),
            {"feature": "a", "value": 1},
            "model",
            "answers",
        ),
    ],
    ids=["outcome_wait", "answer_wait"],
)
def test_a_wait_does_not_run_out_before_its_question_is_published(
    deployment, settings, uses, reply, show, taken
):
    asking, questions, replies = uses

    def hold_questions(request):
        if request.api == PRODUCE and deployment.topic(questions).encode() in request.data:
            time.sleep(9)
        return request.data

    with BrokerProxy(deployment.brokers) as proxy:
        proxy.edit_request = hold_questions
        deployment.configure(brokers=proxy.address, **settings)
        worker = deployment.start_worker()
        deployment.send(asking, {"id": "1", "features": {}})
        wait_until(lambda: deployment.count(questions), "the question")
        deployment.send(replies, {"id": "1", **reply})
        deployment.wait_until_done([asking, replies])
        assert deployment.run(show, "show")["counters"][taken] == 1
        worker.stop()
