"""Feature events with faults in them. Plain arithmetic makes them the same on any CPU."""

import random

from tests.support.feed import FEATURES


def events(count, spoil=lambda number, features: None, seed=0, label=lambda features: features["a"] > 0.5):
    """The label follows `a`, and nothing follows `b`. `spoil` may change a row after it is labelled."""
    uniform, made = random.Random(seed).random, []
    for number in range(count):
        features = {"a": uniform(), "b": uniform(), "shop": "pqr"[int(3 * uniform())]}
        made.append({"id": number, "features": features, "label": label(features)})
        spoil(number, features)
    return made


def mishaps(number, features):
    """`b` shifts at rows 600 and 1,900, and in between `a` goes missing for a while."""
    features["b"] += 3 * (600 <= number < 1900)
    if 1400 <= number < 1700:
        del features["a"]
    if number >= 2400 and features["shop"] == "p":
        features["shop"] = "P"


def records(feed, sent):
    return [feed.record(FEATURES, event) for event in sent]
