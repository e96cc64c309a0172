"""Makes aiokafka hand over a fetch as the unparsed batches of committed records.

Its own loop makes several objects for each batch, and a live producer often sends one record a batch.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any

from aiokafka import codec
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from thalweg.workers.kafka.driver.record_batches import RecordBatch

# Every format begins with an offset and the length of the rest, and has its number at the same place.
_LENGTH = struct.Struct(">8xi")
_FORMAT_BYTE = 16
_HEADER = _DefaultRecordBatchPy.HEADER_STRUCT
_CHECKED_FROM = _DefaultRecordBatchPy.ATTRIBUTES_OFFSET
_CODEC_BITS, _BROKER_TIME_BIT, _TRANSACTION_BIT, _CONTROL_BIT = 7, 8, 16, 32
_DECOMPRESSORS: list[Callable[[bytes], bytes]] = [
    bytes,
    codec.gzip_decode,
    codec.snappy_decode,
    codec.lz4_decode,
    codec.zstd_decode,
]


class _Batches:
    def __init__(self, data: bytes) -> None:
        self._data = data
        batches = MemoryRecords(data)
        self.has_next, self.size_in_bytes = batches.has_next, batches.size_in_bytes

    def __iter__(self) -> Iterator[bytes]:
        """The last batch of a fetch may be cut short. It comes again with the next."""
        data, start = self._data, 0
        while start + _LENGTH.size <= len(data):
            end = start + _LENGTH.size + max(0, _LENGTH.unpack_from(data, start)[0])
            if end > len(data):
                return
            yield data[start:end]
            start = end


class _CommittedBatches(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int
    _records_iterator: Iterator[RecordBatch]

    def __iter__(self) -> Iterator[RecordBatch]:
        # aiokafka has made this generator already. Until it ends, it keeps the fetch alive in a cycle.
        return self._records_iterator

    def _unpack_records(self) -> Iterator[RecordBatch]:
        for data in self._records:
            if len(data) > _FORMAT_BYTE and data[_FORMAT_BYTE] < 2:
                yield self._from_old_format(data)
                continue
            if len(data) < _HEADER.size:
                raise self._corrupt()
            base, _, _, _, checksum, attributes, last, first_time, last_time, producer, _, _, count = (
                _HEADER.unpack_from(data)
            )
            if calc_crc32c(data[_CHECKED_FROM:]) != checksum:
                raise self._corrupt()
            wanted, self.next_fetch_offset = self.next_fetch_offset, base + last + 1
            if attributes & (_TRANSACTION_BIT | _CONTROL_BIT):
                self._consume_aborted_up_to(base)
                if attributes & _CONTROL_BIT:
                    self._note_marker(data, producer, count)
                    continue
                if producer in self._aborted_producers:
                    continue
            payload = _DECOMPRESSORS[attributes & _CODEC_BITS](data[_HEADER.size :])
            own_times = not attributes & _BROKER_TIME_BIT
            yield RecordBatch(payload, count, base, wanted, first_time if own_times else last_time, own_times)

    def _note_marker(self, data: bytes, producer: int, count: int) -> None:
        # Compaction can leave a marker's batch empty.
        if count and self._contains_abort_marker(MemoryRecords(data).next_batch()):
            self._aborted_producers.discard(producer)

    def _from_old_format(self, data: bytes) -> RecordBatch:
        """A cluster that is older than Kafka 4 may hold records in formats 0 and 1."""
        batch = MemoryRecords(data).next_batch()
        if not batch.validate_crc():
            raise self._corrupt()
        wanted, self.next_fetch_offset = self.next_fetch_offset, batch.next_offset
        builder = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, -1, 2**31)
        for record in batch:
            timestamp = -1 if record.timestamp is None else record.timestamp
            builder.append(record.offset, timestamp, record.key, record.value, [])
        builder._last_offset = 0  # Whole offsets stand as deltas here, and the header's field is too small.
        built = bytes(builder.build())
        *_, first_time, _, _, _, _, count = _HEADER.unpack_from(built)
        return RecordBatch(built[_HEADER.size :], count, 0, wanted, first_time, True)

    def _corrupt(self) -> Exception:
        topic, number = self._tp
        error: Exception = CorruptRecordException(
            f"the batch at offset {self.next_fetch_offset} in partition {number} of {topic} is damaged"
        )
        return error


def committed_batches(
    partition: tuple[str, int], data: bytes, aborted: list[Any], offset: int
) -> tuple[list[RecordBatch], int]:
    """Return those of a broker's answer for `offset`, and the offset to ask for next."""
    found = _CommittedBatches(
        partition, _Batches(data), aborted, offset, None, None, True, fetcher.READ_COMMITTED
    )
    return list(found), found.next_fetch_offset


def install() -> None:
    """Nothing else in a worker uses aiokafka, and it has no narrower place for these."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Batches, _CommittedBatches
