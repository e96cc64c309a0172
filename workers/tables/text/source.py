"""From a path to bytes: files, pipes, standard input, gzip and zstd."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from thalweg.workers.tables.terms import TableError

STANDARD_INPUT = Path("-")
_HEAD_BYTES = 65_536


class Source:
    """An open file or pipe. `stream` gives its bytes once, unpacked; `head` shows the first of them."""

    def __init__(self, path: Path, opened: ExitStack) -> None:
        self.keep_open = opened.enter_context
        self._file = self.keep_open(_open(path))
        self._size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else 0
        self._packing: str | None = None
        with self.explaining_failures():
            self._start(self._file)
            if self.head.startswith(b"\x1f\x8b"):
                self._packing = "gzip"
                self._start(gzip.GzipFile(fileobj=self.stream))
            # The second mark is of a frame to skip, with which parallel compressors begin.
            elif self.head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
                import pyarrow

                self._packing = "zstd"
                self._start(io.BufferedReader(pyarrow.CompressedInputStream(self.stream, "zstd")))

    def _start(self, stream: io.BufferedIOBase) -> None:
        self.head: bytes = stream.read(_HEAD_BYTES)
        self.stream: io.BufferedReader = io.BufferedReader(_Rejoined(self.head, stream))

    def fraction_read(self) -> float:
        """The share of the stored bytes that has been read. A pipe gives 0."""
        return min(self._file.tell() / self._size, 1.0) if self._size and not self._file.closed else 0.0

    def seekable(self) -> IO[bytes]:
        """For formats whose index is at the end. Piped or packed bytes go through a temporary file."""
        if self._size and self._packing is None:
            self._file.seek(0)
            return self._file
        copy = self.keep_open(tempfile.TemporaryFile())  # noqa: SIM115 (closed with the source)
        with self.explaining_failures():
            shutil.copyfileobj(self.stream, copy)
        copy.seek(0)
        return copy

    @contextmanager
    def explaining_failures(self, line: int = 0) -> Iterator[None]:
        """`line` is the number of the last line that was read."""
        try:
            yield
        except (EOFError, zlib.error, OSError, UnicodeError) as error:
            place = f"after line {line}" if line else "near its start"
            if isinstance(error, UnicodeError):
                raise TableError(f"the text cannot be decoded {place}. Set --encoding.") from None
            if getattr(error, "errno", None) or self._packing is None:
                raise TableError(f"reading failed {place} ({error}). Check the file's device.") from None
            fault = "cut short" if isinstance(error, EOFError) or "Truncated" in str(error) else "damaged"
            raise TableError(f"the {self._packing} data is {fault} {place}. Copy the file again.") from None


def _open(path: Path) -> io.BufferedReader:
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise TableError("nothing is piped in. Pipe a table into the command, or name a file.")
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if path.is_dir():
        raise TableError("this is a folder. Name a file inside it.")
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise TableError("there is no such file. Check the path.") from None
    except OSError as error:
        raise TableError(f"cannot open it ({error.strerror}). Check the path and its rights.") from None


class _Rejoined(io.RawIOBase):
    """Bytes already taken from a stream, followed by the rest of it. A pipe cannot seek back."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)
