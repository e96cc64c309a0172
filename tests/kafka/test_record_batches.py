"""The compiled reader of Kafka's batches, against what aiokafka writes."""

import weakref

import pytest
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from aiokafka.record.legacy_records import _LegacyRecordBatchBuilderPy
from aiokafka.record.util import calc_crc32c
from hypothesis import given
from hypothesis import strategies as st

from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.clients.send_order import HEADER, header
from thalweg.workers.kafka.driver import records
from thalweg.workers.kafka.driver.record_batches import RecordBatch, read_batches

BASE = 2**40
LONG = st.integers(-(2**63), 2**63 - 1)
BYTES = st.none() | st.binary(max_size=20) | st.just(b"x" * 20_000)


class Latin1(str):
    def encode(self, _):
        return super().encode("latin-1")


OTHER_HEADERS = st.lists(
    st.sampled_from(
        [(Latin1("café"), b""), ("a", None), (HEADER, b"short"), (HEADER.upper(), bytes(range(16)))]
    )
)
RECORD = st.tuples(st.integers(0, 2**62), BYTES, BYTES, st.none() | st.tuples(LONG, LONG), OTHER_HEADERS)


def build(base, batch, codec=0, producer=None, flags=0):
    builder = _DefaultRecordBatchBuilderPy(2, codec, producer is not None, producer or -1, -1, -1, 10**7)
    for index, (timestamp, key, value, order, others) in enumerate(batch):
        builder.append(2 * index, timestamp, key, value, others + (header(*order) if order else []))
    data = bytearray(base.to_bytes(8)) + builder.build()[8:]
    data[22] |= flags
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    return data


def single(offset, producer=None):
    return build(offset, [(5, None, b"a", None, [])], producer=producer)


def marker(offset, producer, commits):
    return build(offset, [(5, bytes([0, 0, 0, commits]), b"", None, [])], producer=producer, flags=32)


def unpacker(data, start, aborted=()):
    records.install()
    batches = fetcher.MemoryRecords(bytes(data))
    return fetcher.PartitionRecords(
        ("t", 0), batches, aborted, start, None, None, True, fetcher.READ_COMMITTED
    )


def offsets_and_position(data, aborted=()):
    batches = unpacker(data, 0, aborted)
    return read_batches(list(batches)).offsets.tolist(), batches.next_fetch_offset


def fetch(data, start):
    found = read_batches(list(unpacker(data, start)))
    return list(zip(*(column.tolist() for column in found[:4]), found.keys, found.values, strict=True))


@given(
    st.lists(st.tuples(st.lists(RECORD, min_size=1, max_size=5), st.integers(0, 4)), max_size=3),
    st.integers(0, 9),
)
def test_every_record_from_the_wanted_offset_on_is_read_as_it_was_written(batches, skipped):
    data = b"".join(build(BASE + 10 * n, *batch) for n, batch in enumerate(batches))
    expected = [
        (BASE + 10 * n + 2 * index, timestamp, *(order or (0, 0)), key, value)
        for n, (batch, _) in enumerate(batches)
        for index, (timestamp, key, value, order, _) in enumerate(batch)
    ]
    assert fetch(data, BASE + skipped) == [record for record in expected if record[0] >= BASE + skipped]


def test_a_time_set_by_the_broker_stands_for_the_whole_batch():
    data = build(0, [(5, None, b"a", None, []), (9, None, b"b", None, [])], flags=8)
    assert [record[1] for record in fetch(data, 0)] == [9, 9]


def test_only_the_aborted_transaction_of_a_producer_is_left_out():
    log = [single(0, 7), marker(1, 7, True), single(2, 7), single(3, 8), single(4), single(5, 7)]
    log += [marker(6, 7, False), single(7, 7), marker(8, 8, True), marker(9, 7, True)]
    assert offsets_and_position(b"".join(log), aborted=[(7, 2)]) == ([0, 3, 4, 7], 10)


def test_batches_that_compaction_has_emptied_are_passed():
    log = [build(0, []), build(1, [], producer=7, flags=32), single(2), build(3, [])]
    assert offsets_and_position(b"".join(log)) == ([2], 4)


def test_a_fetch_that_has_been_read_is_freed_without_the_garbage_collector():
    batches = unpacker(single(0), 0)
    alive = weakref.ref(batches)
    assert len(list(batches)) == 1
    del batches
    assert alive() is None


def test_a_batch_that_the_fetch_cut_short_is_left_for_the_next():
    for kept in range(len(single(1))):
        assert offsets_and_position(single(0) + single(1)[:kept]) == ([0], 1)


@pytest.mark.parametrize("length", [None, -1, 0, 5, 48])
def test_a_damaged_batch_is_refused_with_its_place(length):
    damaged = single(1)
    if length is None:
        damaged[-2] ^= 1
    else:
        damaged[8:12] = length.to_bytes(4, signed=True)
    with pytest.raises(CorruptRecordException, match="offset 1 in partition 0 of t"):
        fetch(single(0) + damaged, 0)


@pytest.mark.parametrize(("magic", "timestamp"), [(0, -1), (1, 77)])
def test_the_formats_of_old_clusters_are_read_too(magic, timestamp):
    builder = _LegacyRecordBatchBuilderPy(magic, 0, 10**6)
    for index in range(3):
        builder.append(BASE + index, 77, None, b"%d" % index)
    assert fetch(builder.build(), BASE + 1) == [(BASE + n, timestamp, 0, 0, None, b"%d" % n) for n in (1, 2)]
    assert offsets_and_position(builder.build())[1] == BASE + 3
    with pytest.raises(CorruptRecordException):
        fetch(builder.build()[:-1] + b"x", BASE)


@given(st.integers(0, 93), st.binary(max_size=12), st.integers(0, 12), st.integers(-1, 4))
def test_a_malformed_batch_is_refused_or_read_within_its_bounds(at, noise, removed, count):
    payload = build(0, [(5, b"key", b"value", (1, 2), [])] * 2)[61:]
    payload[at : at + removed] = noise
    try:
        found = read_batches([RecordBatch(bytes(payload), count, 0, -(2**63), 0, True)])
    except WorkerError as error:
        assert "malformed" in str(error)  # noqa: PT017 (either outcome is right)
    else:
        assert len(found.values) == count == 2
        assert all(item in payload for item in filter(None, found.keys + found.values))


@given(st.lists(st.lists(st.tuples(st.sampled_from(["op", "id", "ids", "é"]), BYTES)), min_size=1))
def test_the_last_value_of_each_wanted_header_is_read(records):
    data = build(0, [(5, None, b"id", None, headers) for headers in records])
    expected = [
        {name: value for name, value in dict(headers).items() if name in ("id", "é") and value is not None}
        for headers in records
    ]
    found = read_batches(list(unpacker(data, 0)), ["id", "é"]).headers
    assert found == ([item or None for item in expected] if any(expected) else [])
    assert not read_batches(list(unpacker(data, 0))).headers
