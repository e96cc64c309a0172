"""Reads the records of Kafka's batches (format 2) straight into columns, with no object for each record."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import entry, inlined
from thalweg.schemas.wire.headers import Headers
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.clients import send_order
from thalweg.workers.kafka.group.stage import Fetched

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_SMALLEST_RECORD = 7
_SEND_HEADER = tuple(send_order.HEADER.encode())
# The kernel writes keys and values as MessagePack, from which msgspec makes lists far faster than slicing.
_ARRAY, _BINARY, _NIL, _MARK_BYTES = 0xDD, 0xC6, 0xC0, 5
_decode_list = msgspec.msgpack.Decoder().decode


class RecordBatch(NamedTuple):
    payload: bytes  # the records, decompressed
    n_records: int
    base_offset: int
    first_wanted: int  # a fetch may begin inside a batch
    timestamp: int
    has_own_times: bool  # False if the broker has set one time for all


def read_batches(batches: Sequence[RecordBatch], header_names: Collection[str] = ()) -> Fetched:
    payload = b"".join([batch.payload for batch in batches])
    data = np.frombuffer(payload, np.uint8)
    heads = np.array([(len(batch.payload), *batch[1:]) for batch in batches], np.int64).reshape(-1, 6)
    most = len(data) // _SMALLEST_RECORD
    table = np.zeros((min(most, max(0, heads[:, 1].sum())), 5), np.int64)
    keys, values = np.empty((2, len(data) + _MARK_BYTES * (len(table) + 1)), np.uint8)
    count, keys_end, values_end = _read(data, heads, table, keys, values)
    if count < 0:
        raise WorkerError(f"the batch of records at offset {batches[-1 - count].base_offset} is malformed")
    offsets, timestamps, runs, numbers, header_starts = table[:count].T
    keys_list, values_list = _decode_list(keys[:keys_end].data), _decode_list(values[:values_end].data)
    names = [name for name in header_names if name.encode() in payload]
    headers = _read_headers(data, header_starts, names) if names else []
    return Fetched(offsets, timestamps, runs, numbers, keys_list, values_list, headers)


def _read_headers(data: Bytes, starts: Integers, names: list[str]) -> list[Headers | None]:
    items, starts = np.empty(len(data) + _MARK_BYTES * (len(starts) + 1), np.uint8), starts.copy()
    headers: list[Headers] = [{} for _ in starts]
    for name in names:
        end = _pick_header(data, starts, np.frombuffer(name.encode(), np.uint8), items)
        for found, value in zip(headers, _decode_list(items[:end].data), strict=True):
            if value is not None:
                found[name] = value
    return [found or None for found in headers] if any(headers) else []


def compile_kernels() -> None:
    read_batches([])
    _read_headers(np.frombuffer(b"", np.uint8), np.zeros(0, np.int64), ["any"])


@entry
def _read(data: Bytes, heads: Integers, table: Integers, keys: Bytes, values: Bytes) -> tuple[int, int, int]:
    """Return the count of records, or -1 less the index of a malformed batch, and the ends of the lists."""
    count, at, keys_end, values_end = 0, 0, _MARK_BYTES, _MARK_BYTES
    for batch in range(len(heads)):
        size, n_records, base_offset, first_wanted, timestamp, has_own_times = heads[batch]
        batch_end = at + size
        for _ in range(n_records):
            length, at = _varint(data, at, batch_end)
            if length < 0 or length > batch_end - at or count == len(table):
                return -1 - batch, 0, 0
            end = at + length
            time_delta, at = _varint(data, at + 1, end)
            offset_delta, at = _varint(data, at, end)
            key_at, key_length, at = _field(data, at, end)
            value_at, value_length, at = _field(data, at, end)
            headers_at = at
            run, number, at = _send_order(data, at, end)
            if at != end:
                return -1 - batch, 0, 0
            if base_offset + offset_delta >= first_wanted:
                table[count, 0] = base_offset + offset_delta
                table[count, 1] = timestamp + time_delta * has_own_times
                table[count, 2] = run
                table[count, 3] = number
                table[count, 4] = headers_at
                keys_end = _append(keys, keys_end, data, key_at, key_length)
                values_end = _append(values, values_end, data, value_at, value_length)
                count += 1
        if at != batch_end:
            return -1 - batch, 0, 0
    _mark(keys, 0, _ARRAY, count)
    _mark(values, 0, _ARRAY, count)
    return count, keys_end, values_end


@inlined
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Like its callers, it returns a position past `end` where the data run out, and then reads no more."""
    zigzag, shift = 0, 0
    while at < end and shift < 64:
        byte = int(data[at])
        zigzag |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return ((zigzag >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(zigzag & 1), at
        shift += 7
    return 0, end + 1


@inlined
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Return where its bytes start, their length (negative for null), and the position after them."""
    length, at = _varint(data, at, end)
    return at, length, end + 1 if length > end - at else at + max(length, 0)


@inlined
def _send_order(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    run, number = send_order.NO_RUN, 0
    n_headers, at = _varint(data, at, end)
    while n_headers > 0 and at <= end:
        n_headers -= 1
        name_at, name_length, at = _field(data, at, end)
        value_at, value_length, at = _field(data, at, end)
        matches = at <= end and name_length == len(_SEND_HEADER) and value_length == send_order.VALUE_BYTES
        for index in range(len(_SEND_HEADER)):
            matches = matches and data[name_at + index] == _SEND_HEADER[index]
        if matches and run == send_order.NO_RUN:
            for index in range(7, -1, -1):
                run = run << 8 | int(data[value_at + index])
                number = number << 8 | int(data[value_at + 8 + index])
    return run, number, at


@entry
def _pick_header(data: Bytes, starts: Integers, name: Bytes, items: Bytes) -> int:
    """List each record's last value of this header, and return the list's end. `_read` has checked them."""
    end = _MARK_BYTES
    for start in starts:
        found_at, found_length = 0, -1
        n_headers, at = _varint(data, start, len(data))
        for _ in range(n_headers):
            name_at, name_length, at = _field(data, at, len(data))
            value_at, value_length, at = _field(data, at, len(data))
            matches = name_length == len(name)
            for index in range(len(name)):
                matches = matches and data[name_at + index] == name[index]
            if matches:
                found_at, found_length = value_at, value_length
        end = _append(items, end, data, found_at, found_length)
    _mark(items, 0, _ARRAY, len(starts))
    return end


@inlined
def _append(items: Bytes, end: int, data: Bytes, start: int, length: int) -> int:
    if length < 0:
        items[end] = _NIL
        return end + 1
    _mark(items, end, _BINARY, length)
    target, source = items[end + _MARK_BYTES :], data[start:]
    for index in range(length):
        target[index] = source[index]
    return end + _MARK_BYTES + length


@inlined
def _mark(items: Bytes, at: int, kind: int, length: int) -> None:
    items[at] = kind
    for index in range(4):
        items[at + 1 + index] = length >> (24 - 8 * index) & 0xFF
