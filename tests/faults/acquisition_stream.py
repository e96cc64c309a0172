"""Cases for sixteen models, with a provider that answers once, twice, with a null or never."""

import json
from collections import defaultdict
from decimal import Decimal
from typing import ClassVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.faults.stream import COMMANDS, Stream
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.publisher import LOSSLESS, client_settings


class AcquisitionStream(Stream):
    SETTINGS: ClassVar = {
        "model": "ufodt",
        "costs": {"a": 1.5, "b": 0.25, "c": 0.1, "d": 3},
        "label_wait": "5s",
        "acquisition": {"answer_wait": "5s", "max_cost": 4, "forget_on_drift": True},
    }
    INPUTS = ("features", "answers", "labels", "control")
    OUTPUTS = ("predictions", "queries", "drift", "dead-letters")

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        cluster = Cluster(self._config)
        cluster.prepare_pipeline(deployment.name)
        self._producer = deployment.producer(**LOSSLESS)
        settings = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        self._consumer = Consumer(client_settings(self._config.kafka) | settings)
        topics = cluster.describe([deployment.topic(use) for use in self.OUTPUTS[:2]])
        self._consumer.assign(
            [
                TopicPartition(name, n, OFFSET_BEGINNING)
                for name in topics
                for n in range(topics[name].partitions)
            ]
        )

    def command(self, number):
        return {"command": COMMANDS[number % len(COMMANDS)], "name": "c"}

    def show(self):
        return self._deployment.run("model", "show")

    def check(self, replayed, malformed):
        """Each prediction must list just the queries that its case published, in order, and their cost."""
        asked = defaultdict(dict)
        for query in self._deployment.events("queries"):
            asked[query["id"]][query["event_id"]] = query["feature"], Decimal(query["cost"])
        predictions = {event["id"]: event for event in self._deployment.events("predictions")}
        for case, prediction in predictions.items():
            steps = [step for _, step in sorted(asked[case].items())]
            assert prediction["read"] == [feature for feature, _ in steps]
            assert Decimal(prediction["cost"]) == sum(cost for _, cost in steps) <= 4
        live = self.show()
        counters = live["counters"]
        assert (
            counters["queries"]
            == sum(map(len, asked.values()))
            == counters["answers"] + counters["queries_timed_out"]
        )
        assert Decimal(replayed["cost"]) == sum(Decimal(event["cost"]) for event in predictions.values())
        assert (counters["rows"], live["accuracy"]) == (self.rows, replayed["accuracy"])
        return {
            name: counters[name]
            for name in ("answers", "answers_null", "queries_timed_out", "labels_learned")
        }

    def _send_row(self):
        self._send("features", {"id": self.rows, "site": f"s{self.rows % 16}", "features": {}})

    def _react(self):
        """It keeps no record, so it answers a repeated query again, and with another value."""
        self._producer.poll(0)
        for message in self._consumer.consume(10_000, 0):
            if message.error() is None:
                event = json.loads(message.value())
                head, label = {"id": event["id"], "site": event["key"]}, int(event["id"]) % 3 == 0
                if "feature" not in event:
                    self._send("labels", head | {"label": label})
                    continue
                true = self._random.gauss(3 * label * (event["feature"] in "ad"), 1)
                for value in self._random.choices([[true], [true, true], [None], []], [30, 1, 1, 1])[0]:
                    self._send("answers", head | {"feature": event["feature"], "value": value})

    def _send(self, use, event):
        self._producer.produce(self._deployment.topic(use), json.dumps(event), str(event["id"]))

    def _flush(self):
        self._consumer.close()
        assert self._producer.flush(120) == 0
