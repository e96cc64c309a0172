"""Writes a state from the middle of a stream whose keys share a model, and the predictions that follow.

Run it when a format number rises: python -m tests.formats.keys.make_samples tests/formats/vN-keys.
"""

import sys
from pathlib import Path

import msgspec

from tests.support.feed import CONTROL, FEATURES, LABELS, Feed, threshold_rows
from thalweg.workers.engine.core.parts import pack_parts

SAVED_AT, ROWS, DELAY = 260, 300, 10


def records(feed):
    """One key has the opposite concept, another is new after the save, and a rollback comes late."""
    rows, steps = threshold_rows(ROWS), []
    sites = [number % (3 if number < SAVED_AT else 4) for number in range(ROWS)]
    for number, (row, _) in enumerate(rows):
        steps.append([feed.record(FEATURES, {"id": number, "site": sites[number], "features": row})])
        if (early := number - DELAY) >= 0:
            label = rows[early][1] != (sites[early] == 2)
            steps[-1].append(feed.record(LABELS, {"id": early, "site": sites[early], "label": label}))
        if command := {200: "checkpoint", 290: "rollback"}.get(number):
            steps[-1].append(feed.record(CONTROL, {"command": command, "name": "early"}))
    return [[record for step in part for record in step] for part in (steps[:SAVED_AT], steps[SAVED_AT:])]


def main(folder):
    folder.mkdir()
    feed = Feed(key_field="site", shared_model=True, drift="off")
    before, after = records(feed)
    feed.apply(before)
    (folder / "sharing.state").write_bytes(pack_parts(feed.engine.save(everything=True)))
    feed.predictions.clear()
    feed.apply(after)
    (folder / "later.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(feed.predictions))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
