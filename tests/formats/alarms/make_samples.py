"""Writes a state from the middle of a stream with drift, and the drift events of the whole stream.

Run it when a format number rises: python -m tests.formats.alarms.make_samples tests/formats/vN-alarms.
"""

import sys
from pathlib import Path

import msgspec

from tests.support.alarm_rows import events, mishaps, records
from tests.support.feed import Feed
from thalweg.workers.engine.core.parts import pack_parts

SAVED_AT, ROWS = 1500, 2700


def main(folder):
    folder.mkdir()
    feed = Feed(model="none")
    sent = records(feed, events(ROWS, mishaps))
    feed.apply(sent[:SAVED_AT])
    (folder / "watching.state").write_bytes(pack_parts(feed.engine.save(everything=True)))
    feed.drifts.clear()
    feed.apply(sent[SAVED_AT:])
    (folder / "later.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(feed.drifts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
