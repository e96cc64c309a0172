"""Writes a state from the middle of a stream whose labels are asked for, and the requests that follow.

Run it when a format number rises: python -m tests.formats.labelling.make_samples tests/formats/vN-labelling.
"""

import sys
from pathlib import Path

import msgspec

from tests.support.feed import FEATURES, LABELS, Feed, threshold_rows
from thalweg.schemas import LabellingConfig
from thalweg.workers.engine.core.parts import pack_parts

SAVED_AT, ROWS, DELAY = 300, 600, 40


def records(feed):
    """Every third row's label comes, whether it was asked for or not."""
    rows, steps = threshold_rows(ROWS), []
    for number, (row, _) in enumerate(rows):
        feed.now += 1000
        steps.append([feed.record(FEATURES, {"id": number, "features": row})])
        if (early := number - DELAY) >= 0 and early % 3 == 0:
            steps[-1].append(feed.record(LABELS, {"id": early, "label": rows[early][1]}))
    return [[record for step in part for record in step] for part in (steps[:SAVED_AT], steps[SAVED_AT:])]


def main(folder):
    folder.mkdir()
    labelling = LabellingConfig(budget=40, cost="0.5", renew_interval="400s")
    feed = Feed(labelling=labelling, label_wait="1m", drift="off")
    before, after = records(feed)
    feed.apply(before)
    (folder / "asking.state").write_bytes(pack_parts(feed.engine.save(everything=True)))
    feed.label_requests.clear()
    feed.apply(after)
    (folder / "later.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(feed.label_requests))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
