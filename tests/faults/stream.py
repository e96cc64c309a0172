"""A seeded, drifting stream of rows and late labels, sent without pause from a thread."""

import json
import random
import threading
import time
from collections import deque

from thalweg.cli.produce import EventSender
from thalweg.cli.row_events import RowEvent
from thalweg.schemas import load_config

LABEL_DELAY = 100
SHARE_UNLABELLED = 0.02
ROWS_PER_CONCEPT = 20_000


class Stream(threading.Thread):
    def __init__(self, deployment, seed, rate):
        super().__init__(daemon=True)
        self.sender = EventSender(load_config(deployment.config_file), deployment.name)
        self._random = random.Random(seed)
        self._rate = rate
        self._extra_rows = 0
        self._ending = threading.Event()
        self._labels = deque()

    def run(self):
        started = time.monotonic()
        while not self._ending.wait(0.01):
            while self.sender.rows < self._due(started):
                self._send_row()

    def surge(self, rows):
        """Send further rows as fast as they go."""
        target = self.sender.rows + rows
        self._extra_rows += rows
        while self.is_alive() and self.sender.rows < target:
            time.sleep(0.1)

    def finish(self):
        """Send the last labels, and return the number of rows."""
        self.abandon()
        while self._labels:
            self.sender.send(self._labels.popleft())
        self.sender.flush()
        return self.sender.rows

    def abandon(self):
        self._ending.set()
        self.join(60)

    def _due(self, started):
        return 0 if self._ending.is_set() else (time.monotonic() - started) * self._rate + self._extra_rows

    def _send_row(self):
        generator, number = self._random, self.sender.rows
        if number % ROWS_PER_CONCEPT == 0:
            self._threshold, self._level = generator.uniform(0.3, 0.7), generator.choice([0, 4])
        features = {
            "a": generator.random(),
            "b": generator.gauss(self._level, 1),
            "c": generator.choice("xyz"),
        }
        label = "high" if features["a"] > self._threshold or features["c"] == "x" else "low"
        head, key = {"id": number, "site": f"s{generator.randrange(16)}"}, b"%d" % number
        self.sender.send(RowEvent(number, None, key, json.dumps(head | {"features": features}).encode()))
        if generator.random() < SHARE_UNLABELLED:
            return
        self._labels.append(RowEvent(number, label, key, json.dumps(head | {"label": label}).encode()))
        if len(self._labels) > LABEL_DELAY:
            self.sender.send(self._labels.popleft())
