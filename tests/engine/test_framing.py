import json

import pytest

from tests.support.feed import FEATURES, LABELS, SOURCES
from thalweg.models import StateError
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, decode_frame, encode_frame
from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES


def records_of(sources, keys, values):
    numbers = list(range(len(values)))
    return Records(sources, numbers, numbers, numbers, keys, values)


def test_frames_fit_in_a_record_and_keep_the_order():
    values = [b"x" * size for size in [600_000, 10, 1_000_000, 599_999, *[0] * 40_000, *[30_000] * 100]]
    framer = Framer(EngineSettings(max_record_bytes=600_000), SOURCES)
    records = records_of([FEATURES] * len(values), [None] * len(values), list(values))
    frames = [frame for _, frame in framer.frames(records, now=10**6)]

    assert max(len(encode_frame(frame)) for frame in frames) < MAX_MESSAGE_BYTES - 50_000
    assert [value for frame in frames for value in frame.records.values] == [v[:600_000] for v in values]
    assert [(f.records.offsets[i], size) for f in frames for i, size in f.oversized.items()] == [
        (2, 1_000_000)
    ]
    assert [frame.now for frame in frames] == [frame.records.clocks[0] for frame in frames[1:]] + [10**6]


def test_a_row_and_its_label_go_to_one_shard_wherever_they_carry_the_key():
    framer = Framer(EngineSettings(key_field="site", shards=8), SOURCES)
    used = set()
    for site in range(100):
        events = [
            {"id": 1, "site": site, "features": {}},
            {"id": 1, "features": {"site": float(site)}},
            {"id": 1, "label": 0},
        ]
        values = [json.dumps(event).encode() for event in events]
        records = records_of([FEATURES, FEATURES, LABELS], [b"other", None, b"%d" % site], values)
        ((shard, _),) = framer.frames(records, now=0)
        used.add(shard)
    assert used == set(range(8))


def test_a_frame_that_cannot_be_read_says_why():
    data = encode_frame(Framer(EngineSettings(), SOURCES).settings_frame())
    for damaged, cause in [
        (data[:-3], "damaged"),
        (b"{}", "not a journal frame"),
        (b"THWJ\x09..", "format 9"),
    ]:
        with pytest.raises(StateError, match=cause):
            decode_frame(damaged)


def test_headers_pass_through_the_journal_and_count_towards_a_records_size():
    framer, records = Framer(EngineSettings(), SOURCES), records_of([FEATURES] * 3, [None] * 3, [b"{}"] * 3)
    assert b"headers" not in encode_frame(next(framer.frames(records, now=0))[1])
    records.headers = [{"h": b"1"}, None, {"h": bytes(900_000)}]
    ((_, frame),) = framer.frames(records, now=0)
    read = decode_frame(encode_frame(frame))
    assert (read.records.headers, list(read.oversized)) == ([{"h": b"1"}, None, None], [2])
