"""Seeded streams that a thread sends without pause, each with a check of what must have come of it."""

import json
import random
import threading
import time
from collections import deque
from typing import ClassVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from thalweg.schemas import load_config
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.publisher import LOSSLESS, client_settings

LABEL_DELAY = 100
# A reply is in time if it is sent this soon after its question was published. The rest of the wait is for
# the trips, and for learners that are behind by too little to be noticed.
REPLY_WAIT, REPLY_SECONDS = "8s", 3
LABEL_WAIT, LABEL_SECONDS = "5s", 4
SHARE_UNLABELLED = 0.02
ROWS_PER_CONCEPT = 20_000
COMMANDS = ["checkpoint", "freeze", "resume", "rollback", "delete-checkpoint"]


class Stream(threading.Thread):
    """The first of `INPUTS` takes rows, numbered from 0, and the first of `OUTPUTS` answers each."""

    def __init__(self, deployment, seed, rate):
        super().__init__(daemon=True)
        self.rows = 0
        self._deployment = deployment
        self._config = load_config(deployment.config_file)
        self._random = random.Random(seed)
        self._rate = rate
        self._extra_rows = 0
        self._ending = threading.Event()
        self._reconnected_at = 0
        Cluster(self._config).prepare_pipeline(deployment.name)
        # Each topic has its own producer, which buffers through an outage and comes back in its own time.
        buffering = {"queue.buffering.max.messages": 0, "message.timeout.ms": 0, "linger.ms": 100}
        self._producers = {use: deployment.producer(**LOSSLESS, **buffering) for use in self.INPUTS[:-1]}

    def run(self):
        started = time.monotonic()
        while not self._ending.wait(0.01):
            while self.rows < self._due(started):
                self._send_row()
                self.rows += 1
            self._react()

    def surge(self, rows):
        """Send further rows as fast as they go."""
        target = self.rows + rows
        self._extra_rows += rows
        while self.is_alive() and self.rows < target:
            time.sleep(0.1)

    def finish(self):
        """Send what is held back, and return the number of rows."""
        self.abandon()
        self._wind_up()
        assert not any(producer.flush(120) for producer in self._producers.values())
        return self.rows

    def note_reconnection(self):
        """An output that was written before now may only just have reached its topic."""
        self._reconnected_at = time.time()

    def abandon(self):
        self._ending.set()
        self.join(60)

    def _due(self, started):
        return 0 if self._ending.is_set() else (time.monotonic() - started) * self._rate + self._extra_rows

    def _react(self):
        """Read the answers, if the stream depends on them."""

    def _send(self, use, event):
        self._producers[use].produce(self._deployment.topic(use), json.dumps(event), str(event["id"]))

    def _reader(self, *uses):
        settings = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        consumer = Consumer(client_settings(self._config.kafka) | settings)
        topics = Cluster(self._config).describe(list(map(self._deployment.topic, uses)))
        places = [(name, n) for name in topics for n in range(topics[name].partitions)]
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in places])
        return consumer

    def _is_in_time(self, question):
        return time.time() - max(question.timestamp()[1] / 1000, self._reconnected_at) < REPLY_SECONDS


class LabelledStream(Stream):
    """Drifting rows, whose labels come late or never."""

    SETTINGS: ClassVar = {"label_wait": LABEL_WAIT, "default_label": "low"}
    INPUTS = ("features", "labels", "control")
    OUTPUTS = ("predictions", "drift", "dead-letters")
    SCORE = "accuracy"
    SITES = tuple(f"s{n}" for n in range(16))

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self._labels = deque()
        self._labelled = 0

    def command(self, number):
        return {"command": COMMANDS[number % len(COMMANDS)], "name": "c"}

    def show(self):
        return self._deployment.run("model", "show")

    def check(self, replayed, malformed, recording):
        live = self.show()
        counters = live["counters"]
        assert counters["dead_letters"] == {"invalid_json": malformed}
        assert counters["rows"] == counters["labels_learned"] + counters["labels_while_frozen"] == self.rows
        assert counters["rows_defaulted"] == self.rows - self._labelled, f"some labels were lost: {counters}"
        assert counters["labels_late"] == counters["labels_unmatched"] == 0
        assert live[self.SCORE] is not None
        assert (live[self.SCORE], counters["drifts"]) == (replayed[self.SCORE], len(replayed["drifts"]))
        return {
            "records journaled twice": counters["records_redelivered"],
            "labels sent and joined": self._labelled,
        }

    def _label(self, features):
        return "high" if features["a"] > self._threshold or features["c"] == "x" else "low"

    def _wind_up(self):
        while self._labels:
            self._send_label()

    def _send_label(self):
        row_sent_at, label = self._labels.popleft()
        if time.monotonic() < row_sent_at + LABEL_SECONDS:  # Else it is withheld, so that all must join.
            self._send("labels", label)
            self._labelled += 1

    def _features(self):
        generator = self._random
        return {"a": generator.random(), "b": generator.gauss(self._level, 1), "c": generator.choice("xyz")}

    def _send_row(self):
        generator, number = self._random, self.rows
        if number % ROWS_PER_CONCEPT == 0:
            self._threshold, self._level = generator.uniform(0.3, 0.7), generator.choice([0, 4])
        features, head = self._features(), {"id": number, "site": generator.choice(self.SITES)}
        if generator.random() >= SHARE_UNLABELLED:
            self._labels.append((time.monotonic(), head | {"label": self._label(features)}))
        self._send("features", head | {"features": features})
        if len(self._labels) > LABEL_DELAY:
            self._send_label()


class WindowedStream(LabelledStream):
    SITES = ("s0", "s1", "s4", "s5")  # one for each shard
    SETTINGS: ClassVar = LabelledStream.SETTINGS | {
        "snapshot_interval": "1s",
        "derived": {
            "count": {"by": ["site", "card"], "window": "30s", "aggregate": "count"},
            "mean": {"by": ["site", "card"], "window": "2m", "aggregate": "mean", "of": "b"},
            "labels": {"by": ["site", "card"], "window": "1m", "aggregate": "label_count"},
            "since": {"by": ["site", "card"], "window": "5m", "aggregate": "since_last"},
        },
    }

    def _features(self):
        return super()._features() | {"card": self._random.randrange(200)}


class RegressionStream(LabelledStream):
    SETTINGS: ClassVar = LabelledStream.SETTINGS | {"task": "regression", "default_label": 0}
    SCORE = "rmse"

    def _label(self, features):
        return (
            100 * (features["a"] - self._threshold) + 20 * (features["c"] == "x") + self._random.gauss(0, 5)
        )
