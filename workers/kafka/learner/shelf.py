"""Holds the tables' values. Kept snapshots are several times a shard's state, and are hardly ever read."""

import os
import shutil
import tempfile
import weakref
from typing import IO

from thalweg.workers.monitoring.logs import log

_PAGE = 16_384
_BYTES_IN_MEMORY = 32_000_000
# The file never shrinks, and Protobuf schemas are compiled in the same folder.
_BYTES_LEFT_FREE = 100_000_000


class Shelved:
    """Stands for bytes, and gives back their room when it is dropped."""

    __slots__ = ("__weakref__", "_content", "_size")

    def __init__(self, content: bytes | tuple[IO[bytes], list[int]], size: int) -> None:
        self._content, self._size = content, size

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        if isinstance(self._content, bytes):
            return self._content
        file, pages = self._content
        return b"".join(os.pread(file.fileno(), _PAGE, page * _PAGE) for page in pages)[: self._size]


class Shelf:
    """Keeps the first few megabytes in memory, and the rest in a temporary file that has no name."""

    def __init__(self, bytes_in_memory: int = _BYTES_IN_MEMORY) -> None:
        self._room = bytes_in_memory
        self._file: IO[bytes] | None = None
        self._free_pages: list[int] = []
        self._n_pages = 0
        self._has_warned = False

    def keep(self, data: bytes) -> bytes | Shelved:
        if len(data) < _PAGE // 2:
            return data
        if len(data) > self._room:
            try:
                return self._write(data)
            except OSError as error:
                if not self._has_warned:
                    self._has_warned = True
                    log.warning("snapshots stay in memory, as the temporary folder takes no more: %s", error)
        kept = Shelved(data, len(data))
        self._room -= len(data)
        weakref.finalize(kept, self._regain, len(data))
        return kept

    def _regain(self, size: int) -> None:
        self._room += size

    def _write(self, data: bytes) -> Shelved:
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        growth = len(data) - _PAGE * len(self._free_pages)
        if growth > 0 and (free := shutil.disk_usage(tempfile.gettempdir()).free) < growth + _BYTES_LEFT_FREE:
            raise OSError(f"{tempfile.gettempdir()} has only {free // 1_000_000:,} MB free")
        pages = [self._take_page() for _ in range(0, len(data), _PAGE)]
        kept = Shelved((file, pages), len(data))
        weakref.finalize(kept, self._free_pages.extend, pages[::-1])
        for number, page in enumerate(pages):
            file.seek(page * _PAGE)
            rest = memoryview(data)[number * _PAGE : (number + 1) * _PAGE]
            while rest:  # A disk that fills up takes a part first, and fails only then.
                rest = rest[file.write(rest) :]
        return kept

    def _take_page(self) -> int:
        if self._free_pages:
            return self._free_pages.pop()
        self._n_pages += 1
        return self._n_pages - 1
