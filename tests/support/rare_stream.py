"""A stream with a rare class, which a high `risk` makes likelier."""

import math
import random

from tests.support.feed import FEATURES


def rare_rows(count, seed=0, rate=0.03):
    generator, rows = random.Random(seed), []
    for _ in range(count):
        risk, site = generator.gauss(0, 1), generator.choice(["north", "south", "east"])
        is_fraud = generator.random() < rate * math.exp(1.5 * risk - 1.125)
        rows.append(
            ({"risk": risk, "noise": generator.random(), "site": site}, "fraud" if is_fraud else "ok")
        )
    return rows


def labelled_records(feed, rows, first_id=0):
    events = ({"id": n, "features": row, "label": label} for n, (row, label) in enumerate(rows, first_id))
    return [feed.record(FEATURES, event) for event in events]


def teach(feed, rows):
    """Return the predictions."""
    start = len(feed.predictions)
    feed.apply(labelled_records(feed, rows, start))
    return feed.predictions[start:]
