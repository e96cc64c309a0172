"""Raw events with late labels, and a feed that derives features from them."""

import random

from tests.support.feed import FEATURES, LABELS, Feed
from thalweg.schemas import Definition

START = 1_700_000_000
MINUTE, HOUR, DAY = 60, 3600, 86_400


def definitions(**given):
    return {name: Definition(**fields) for name, fields in given.items()}


def window(aggregate, length="1h", by="card", **more):
    return {"by": by, "window": length, "aggregate": aggregate, **more}


class DerivingFeed(Feed):
    def __init__(self, derived=None, **settings):
        self._settings = {"explain": True, "drift": "off", "label_wait": "3650d"} | settings
        super().__init__(derived=definitions(**derived or {}), **self._settings)

    def redefine(self, derived, **settings):
        self.restart(derived=definitions(**derived), **self._settings | settings)

    def row(self, seconds, label=None, **features):
        """Return what was derived for it."""
        self.features(str(self._offsets[FEATURES]), features, time=START + seconds, label=label)
        return self.predictions[-1].derived

    def records(self, events):
        return [self.record(FEATURES if "features" in event else LABELS, event) for event in events]

    @property
    def derived(self):
        return [prediction.derived for prediction in self.predictions]


def raw_events(seed, count=400, cards=6, disorder=0):
    """Times are whole minutes, so that events tie and fall on the windows' edges. Some labels never come."""
    generator, timed, now = random.Random(seed), [], START
    for number in range(count):
        now += MINUTE * generator.choice([0, 1, 1, 5, 30])
        features = {
            "card": generator.choice([f"c{generator.randrange(cards)}"] * 19 + [None]),
            "shop": generator.choice([generator.randrange(8)] * 9 + [None]),
            "amount": generator.choice([1e6 + round(generator.expovariate(0.1), 2)] * 9 + [None]),
        }
        time = now - MINUTE * generator.randint(0, disorder)
        timed.append((now, 0, {"id": str(number), "time": time, "features": features}))
        if generator.random() < 0.9:
            known = now + MINUTE * generator.randrange(120)
            timed.append(
                (known, 1, {"id": str(number), "time": known, "label": int(generator.random() < 0.3)})
            )
    return [event for *_, event in sorted(timed, key=lambda item: item[:2])]
