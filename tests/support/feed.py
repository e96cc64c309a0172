"""Drives an engine by hand: records go in as bytes, and the clock moves only when told."""

import json
import random

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source, decode_frame, encode_frame
from thalweg.workers.engine.engine import Engine

FEATURES, LABELS, CONTROL = 0, 1, 2
SOURCES = [Source(role, f"p.{role}", f"id-{role}", 0) for role in ("features", "labels", "control")]


class Feed:
    def __init__(self, quarantine=(), **settings):
        """Unless a test names a model, it gets a tree, which is quick and simple to predict."""
        tree = {} if settings.get("task") == "regression" else {"model": "plastic-a"}
        self.engine = Engine(EngineSettings(**tree | settings), quarantine)
        self.now = 1_000_000
        self.predictions, self.drifts, self.dead_letters, self.warnings = [], [], [], []
        self.examples, self.challenger_predictions, self.label_requests = [], [], []
        self._stored = {}
        self._offsets = [0, 0, 0]

    @property
    def counters(self):
        return self.engine.counters

    def record(self, source, value, key=None):
        """Make the next record of a source without sending it."""
        if isinstance(value, dict):
            value = json.dumps(value).encode()
        self._offsets[source] += 1
        return source, self._offsets[source] - 1, self.now, self.now, key, value

    def apply(self, records):
        columns = Records(*map(list, zip(*records, strict=True)))
        for _, frame in Framer(self.engine.settings, SOURCES).frames(columns, records[-1][3]):
            self.process(frame)

    def apply_in_pieces(self, records, sizes, restarts=False):
        start = 0
        while start < len(records):
            self.apply(records[start : (start := start + next(sizes))])
            if restarts:
                self.restore()

    def snapshot(self):
        """It holds only the parts that have changed."""
        parts = self.engine.save().items()
        self._stored = {name: self._stored[name] if data is None else data for name, data in parts}

    def restore(self):
        self.snapshot()
        self.engine = Engine.restore(self._stored)

    def restart(self, **settings):
        self.restore()
        self.configure(**settings)

    def process(self, frame):
        outputs = self.engine.process(decode_frame(encode_frame(frame)))
        self.predictions += outputs.predictions
        self.challenger_predictions += outputs.challenger_predictions
        self.label_requests += outputs.label_requests
        self.drifts += outputs.drifts
        self.examples += outputs.examples
        self.dead_letters += outputs.dead_letters
        self.warnings += outputs.warnings

    def send(self, source, value, key=None):
        self.apply([self.record(source, value, key)])

    def features(self, row_id, features=None, **fields):
        self.send(
            FEATURES, {"id": row_id, "features": {"a": 1.0} if features is None else features, **fields}
        )

    def label(self, row_id, label, **fields):
        self.send(LABELS, {"id": row_id, "label": label, **fields})

    def command(self, command, name=None):
        self.send(CONTROL, {"command": command, "name": name})

    def wait(self, seconds):
        self.now += round(seconds * 1000)
        self.process(Framer(self.engine.settings, SOURCES).idle_frame(self.now))

    def configure(self, **settings):
        self.process(Framer(EngineSettings(**settings), SOURCES).settings_frame())


def threshold_rows(count, seed=0):
    """Rows with `a` and `b` uniform on [0, 1], each with the label a > 0.5."""
    generator = random.Random(seed)
    rows = [{"a": generator.random(), "b": generator.random()} for _ in range(count)]
    return [(row, row["a"] > 0.5) for row in rows]


# What no version of the decoder may accept, with the reason that each must be given.
BAD_VALUES = [
    (b"{bad", "invalid_json"),
    (b"", "empty"),
    (None, "empty"),
    (b'{"id": "u", "features": {"a": "\xff\xfe"}}', "invalid_utf8"),
    (b'{"id": "t", "features": {"new": 1, "a": "high"}}', "wrong_type"),
    (b"[" * 10_000 + b"]" * 10_000, "too_deep"),
    (b'{"id": "d", "features": {"a": ' + b"[" * 10_000 + b"]" * 10_000 + b"}}", "too_deep"),
    (b'{"id": "big", "features": {"a": 1}, "padding": "' + b"x" * 990_000 + b'"}', "too_large"),
]
