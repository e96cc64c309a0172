"""Writes journals of records whose reading has changed between versions, and their outputs.

Run it when a format number rises: python -m tests.formats.values.make_samples tests/formats/vN-values.
"""

import sys
from pathlib import Path

import msgspec

from tests.support.feed import FEATURES, LABELS, SOURCES, Feed
from thalweg.schemas import Definition, FieldPaths
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, decode_frame, encode_frame
from thalweg.workers.engine.engine import Engine

MEAN = Definition(by="shop", window="1d", aggregate="mean", of="fee")
SETTINGS = {"feature_types": {"amount": "numeric"}, "derived": {"mean": MEAN}, "explain": True}
DECIMAL = {"scale": 2, "value": "Gj4="}
ROWS = [
    {"note": "N/A"},
    {"note": 1},
    {"amount": "1.5"},
    {"v": [1]},
    {"fee": "2.5"},
    {"fee": 1},
    {"d": DECIMAL},
]


def plain(feed):
    for number, row in enumerate(ROWS):
        yield feed.record(FEATURES, {"id": number, "features": row | {"shop": "s"}})
        yield feed.record(FEATURES, {"id": number, "features": {}, "label": number % 2})
    yield feed.record(FEATURES, {"id": "dated", "features": {}, "time": "1 Jan 1970"})


def changes(feed):
    for number, row in enumerate(ROWS):
        key, change = b'"%d"' % number, {"before": None, "source": {}}
        yield feed.record(FEATURES, change | {"op": "c", "after": row | {"shop": "s"}}, key)
        yield feed.record(FEATURES, change | {"op": "u", "after": {"y": number % 2}}, key)
        yield feed.record(LABELS, change | {"op": "c", "after": {"y": None}}, key)
        yield feed.record(FEATURES, change | {"op": "d", "after": None}, key)
        yield feed.record(FEATURES, None, key)


def replay(journal):
    frames = list(map(decode_frame, msgspec.msgpack.decode(journal)))
    engine = Engine(frames[0].settings)
    outputs = [engine.process(frame) for frame in frames]
    return msgspec.json.Encoder().encode_lines(
        it for out in outputs for it in out.predictions + out.dead_letters
    )


def main(folder):
    folder.mkdir()
    paths = FieldPaths(id="@key", features="after", label="after.y", decode_key=True)
    for records, fields in (plain, None), (changes, paths):
        feed = Feed(fields=fields, **SETTINGS)
        framer, columns = (
            Framer(feed.engine.settings, SOURCES),
            Records(*map(list, zip(*records(feed), strict=True))),
        )
        frames = [framer.settings_frame(), *(frame for _, frame in framer.frames(columns, feed.now))]
        journal = msgspec.msgpack.encode(list(map(encode_frame, frames)))
        (folder / f"{records.__name__}.journal").write_bytes(journal)
        (folder / f"{records.__name__}.jsonl").write_bytes(replay(journal))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
