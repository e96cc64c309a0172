"""Changes how aiokafka unpacks a fetch: batch by batch, and no failure on a header that is not UTF-8."""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

_LENGTH_FIELD = slice(8, 12)  # of a batch, which counts the bytes after that field


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    """aiokafka's slow reader, which unlike the fast one can be made to accept any header name."""

    _buffer: bytearray

    def __iter__(self) -> Any:
        super().__iter__()
        self._buffer = _LenientBytes(self._buffer)
        return self


class _Records(list[Any]):
    """A batch's records, which pass through aiokafka's loop as one."""

    @property
    def offset(self) -> int:
        return int(self[-1].offset)


class _Batch:
    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch = batch
        self._data = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[_Records]:
        try:
            records = _Records(self._batch)
        except UnicodeDecodeError:
            records = _Records(_LenientBatch(self._data))
        return iter([records] if records else [])


class _Batches:
    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)
        batches = MemoryRecords(data)
        self.has_next, self.size_in_bytes = batches.has_next, batches.size_in_bytes
        self._next_batch = batches.next_batch

    def next_batch(self) -> Any:
        size = _LENGTH_FIELD.stop + int.from_bytes(self._rest[_LENGTH_FIELD])
        batch, data, self._rest = self._next_batch(), self._rest[:size], self._rest[size:]
        return batch if batch.is_control_batch else _Batch(batch, data)


class _BatchedRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    """Yields lists of records as the parser made them. aiokafka would copy each into a dataclass."""

    def _consumer_record(self, tp: Any, records: _Records) -> list[Any]:
        if records[0].offset >= self.next_fetch_offset:
            return records
        return [record for record in records if record.offset >= self.next_fetch_offset]


def install() -> None:
    """Nothing else in a worker uses aiokafka, and it has no narrower place for these."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Batches, _BatchedRecords
