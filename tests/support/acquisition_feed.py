"""Drives an engine that buys features by hand, and plays its provider."""

import random

from tests.support.feed import SOURCES, Feed
from thalweg.schemas.acquisition import AcquisitionConfig
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source, decode_frame, encode_frame

ANSWERS = 3
ALL_SOURCES = [*SOURCES, Source("answers", "p.answers", "id-answers", 0)]
COSTS = {"a": "1.5", "b": 2, "c": 0.25}


def settings_of(costs=COSTS, acquisition=None, **settings):
    return {
        "model": "ufodt",
        "costs": costs,
        "acquisition": AcquisitionConfig(**acquisition or {}),
        **settings,
    }


class AcquisitionFeed(Feed):
    def __init__(self, **settings):
        super().__init__(**settings_of(**settings))
        self.queries, self.log = [], []
        self.wall = 0  # when frames are journaled, which is later than `now` in a backlog
        self._offsets = [0] * len(ALL_SOURCES)

    @property
    def counts(self):
        return self.engine.counts()

    def apply(self, records):
        self.log += records
        columns = Records(*map(list, zip(*records, strict=True)))
        for _, frame in Framer(self.engine.settings, ALL_SOURCES).frames(columns, records[-1][3]):
            self.process(frame)

    def process(self, frame):
        frame.sequenced_at = self.wall
        outputs = self.engine.process(decode_frame(encode_frame(frame)))
        for name in ("queries", "predictions", "label_requests", "drifts", "dead_letters", "warnings"):
            getattr(self, name).extend(getattr(outputs, name))

    def configure(self, **settings):
        super().configure(**settings_of(**settings))

    def start(self, case_id, features=None, **fields):
        """Return the feature that is asked for, if one is."""
        return self._asked_after(self.features, case_id, features or {}, **fields)

    def answer(self, case_id, feature, value, **fields):
        return self._asked_after(
            self.send, ANSWERS, {"id": case_id, "feature": feature, "value": value, **fields}
        )

    def decide(self, case_id, row, free=None, **fields):
        asked = self.start(case_id, free, **fields)
        while asked:
            asked = self.answer(case_id, asked, row.get(asked))
        return self.predictions[-1]

    def teach(self, count, flipped=False, prefix="t"):
        for number, (row, label) in enumerate(telling_rows(count, seed=len(self.predictions))):
            self.decide(f"{prefix}{number}", row, label=label != flipped)

    def _asked_after(self, send, *arguments, **fields):
        before = len(self.queries)
        send(*arguments, **fields)
        return self.queries[-1].feature if len(self.queries) > before else None


def telling_rows(count, seed=0):
    """`a` gives the label away, `b` hints at it, and `c` is noise."""
    generator = random.Random(seed)
    for _ in range(count):
        a = generator.random()
        yield {"a": a, "b": a + generator.gauss(0, 0.5), "c": generator.choice("xyz")}, a > 0.5
