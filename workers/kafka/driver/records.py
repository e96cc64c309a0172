"""Changes how aiokafka unpacks a fetch: less copying, and no failure on a header that is not UTF-8."""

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


class _Batches:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._batches = MemoryRecords(data)
        self._taken = 0
        self._again: _LenientBatch | None = None
        self.size_in_bytes = self._batches.size_in_bytes

    def has_next(self) -> bool:
        return self._again is not None or bool(self._batches.has_next())

    def next_batch(self) -> Any:
        again, self._again = self._again, None
        if again is not None:
            return again
        self._taken += 1
        return self._batches.next_batch()

    def repeat_leniently(self) -> None:
        rest = batch = memoryview(self._data)
        for _ in range(self._taken):
            size = _LENGTH_FIELD.stop + int.from_bytes(rest[_LENGTH_FIELD])
            batch, rest = rest[:size], rest[size:]
        self._again = _LenientBatch(batch)


class _PlainRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def __iter__(self) -> Any:
        return self._records_iterator

    def _unpack_records(self) -> Iterator[Any]:
        while True:
            try:
                yield from super()._unpack_records()
                return
            except UnicodeDecodeError:
                self._records.repeat_leniently()  # aiokafka skips the records that it has yielded.

    def _consumer_record(self, tp: Any, record: Any) -> Any:
        """Copying each record into a dataclass would be a tenth of a worker's time."""
        return record


def install() -> None:
    """Nothing else in a worker uses aiokafka, and it has no narrower place for these."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Batches, _PlainRecords
