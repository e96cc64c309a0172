"""A plain stream, and the accidents that befall it."""

import random

BURST = {f"junk{number}": 1.0 for number in range(5000)}


def plain_rows(count, seed):
    """Each has three features, and the label "high" or "low"."""
    generator = random.Random(seed)
    for _ in range(count):
        row = {"a": generator.random(), "b": generator.random(), "colour": generator.choice("xyz")}
        yield row, "high" if row["a"] + 0.2 * (row["colour"] == "x") > 0.55 else "low"


def events(prefix, count, extra=lambda number: {}, label=lambda number, true: true, **fields):
    """Feature events. `extra` adds features, and `label` gives the label that each carries."""
    return [
        {"id": f"{prefix}{number}", "features": extra(number) | row, "label": label(number, true), **fields}
        for number, (row, true) in enumerate(plain_rows(count, prefix))
    ]


def order_number(number, true):
    return f"order-{number}"


def unlabelled(number, true):
    return None
