"""Seeded streams that a thread sends without pause, each with a check of what must have come of it."""

import json
import random
import threading
import time
from collections import deque
from typing import ClassVar

from thalweg.schemas import load_config
from thalweg.workers.kafka.remote.producing import EventSender
from thalweg.workers.replay.feeding.row_events import RowEvent

LABEL_DELAY = 100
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
        self._flush()
        return self.rows

    def abandon(self):
        self._ending.set()
        self.join(60)

    def _due(self, started):
        return 0 if self._ending.is_set() else (time.monotonic() - started) * self._rate + self._extra_rows

    def _react(self):
        """Read the answers, if the stream depends on them."""


class LabelledStream(Stream):
    """Drifting rows, whose labels come late or never."""

    SETTINGS: ClassVar = {"label_wait": "5s", "default_label": "low"}
    INPUTS = ("features", "labels", "control")
    OUTPUTS = ("predictions", "drift", "dead-letters")
    SCORE = "accuracy"

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self.sender = EventSender(self._config, deployment.name)
        self._labels = deque()

    def command(self, number):
        return {"command": COMMANDS[number % len(COMMANDS)], "name": "c"}

    def show(self):
        return self._deployment.run("model", "show")

    def check(self, replayed, malformed):
        live = self.show()
        counters = live["counters"]
        assert counters["dead_letters"] == {"invalid_json": malformed}
        assert counters["rows"] == counters["labels_learned"] + counters["labels_while_frozen"] == self.rows
        unjoined = counters["labels_late"] + counters["labels_unmatched"]
        assert counters["rows_defaulted"] == self.rows - self.sender.labels + unjoined
        assert live[self.SCORE] is not None
        assert (live[self.SCORE], counters["drifts"]) == (replayed[self.SCORE], len(replayed["drifts"]))
        return {
            "records journaled twice": counters["records_redelivered"],
            "labels outside their wait": unjoined,
        }

    def _label(self, features):
        return "high" if features["a"] > self._threshold or features["c"] == "x" else "low"

    def _flush(self):
        while self._labels:
            self.sender.send(self._labels.popleft())
        self.sender.flush()

    def _send_row(self):
        generator, number = self._random, self.rows
        if number % ROWS_PER_CONCEPT == 0:
            self._threshold, self._level = generator.uniform(0.3, 0.7), generator.choice([0, 4])
        features = {
            "a": generator.random(),
            "b": generator.gauss(self._level, 1),
            "c": generator.choice("xyz"),
        }
        label = self._label(features)
        head, key = {"id": number, "site": f"s{generator.randrange(16)}"}, b"%d" % number
        self.sender.send(RowEvent(number, None, key, json.dumps(head | {"features": features}).encode()))
        if generator.random() < SHARE_UNLABELLED:
            return
        self._labels.append(RowEvent(number, label, key, json.dumps(head | {"label": label}).encode()))
        if len(self._labels) > LABEL_DELAY:
            self.sender.send(self._labels.popleft())


class RegressionStream(LabelledStream):
    SETTINGS: ClassVar = LabelledStream.SETTINGS | {"task": "regression", "default_label": 0}
    SCORE = "rmse"

    def _label(self, features):
        return (
            100 * (features["a"] - self._threshold) + 20 * (features["c"] == "x") + self._random.gauss(0, 5)
        )
