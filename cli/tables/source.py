"""From a path to lines of text: pipes, gzip, encodings, and the formats that are refused."""

import codecs
import gzip
import io
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from thalweg.cli.tables.terms import TableError

_HEAD_BYTES = 16_384
_MAX_LINE_LENGTH = 1 << 22

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_FORMATS = {
    rb"PAR1[\x00-\x1f]": "a Parquet file",
    rb"ARROW1\x00": "an Arrow file",
    rb"PK\x03\x04": "an xlsx workbook or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an xls workbook",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x1f\x8b": "gzipped twice",
    rb"%PDF-": "a PDF document",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive",
}
_TEXT_FORMATS = {
    r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\[|\s*\[[^\[\]\n]*,[^\[\]\n]*\]\s*\n\s*\[': "JSON or JSON Lines",
    r"(?i)\s*(%.*\n\s*)*@relation\s": "an ARFF file",
    r"(?i)\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    r"version https://git-lfs": "a Git LFS pointer, without the data",
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class Source:
    """An open file or pipe, read once from start to end."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise TableError("this is a folder. Name a file inside it.")
        try:
            self._file = path.open("rb")
        except FileNotFoundError:
            raise TableError("there is no such file. Check the path.") from None
        except OSError as error:
            raise TableError(f"cannot open it ({error.strerror}). Check the path and its rights.") from None
        self._size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else 0
        self._line = 0
        self._finished = False
        self._fell_back = False

    @property
    def fraction_read(self) -> float:
        """The share of the stored bytes that has been read. A pipe gives 0 until it ends."""
        if self._finished or self._file.closed:
            return float(self._finished)
        return min(self._file.tell() / self._size, 1.0) if self._size else 0.0

    def close(self) -> None:
        self._file.close()

    def lines(self, encoding: str | None, warnings: list[str]) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, ended by "\\n" whatever the file uses."""
        with self._explaining_failures():
            text = self._open_text(encoding)
            guessed = encoding is None and text.encoding == "utf-8"
            for self._line, line in enumerate(iter(partial(text.readline, _MAX_LINE_LENGTH), ""), 1):
                if len(line) == _MAX_LINE_LENGTH:
                    raise TableError(
                        f"line {self._line} passes {_MAX_LINE_LENGTH:,} characters. Save one row a line."
                    )
                if not line.isascii():
                    if _UNDECODED_BYTE.search(line):
                        if not guessed:
                            raise TableError(f"line {self._line} is not {text.encoding}. Set --encoding.")
                        line = self._as_windows_1252(line, warnings)
                    # Joined files have marks on later lines too, and macOS stores accents apart.
                    line = unicodedata.normalize("NFC", line.lstrip("\ufeff"))
                yield self._line, line
        self._finished = True

    def _as_windows_1252(self, line: str, warnings: list[str]) -> str:
        if not self._fell_back:
            self._fell_back = True
            warnings.append(
                f"Line {self._line} is not UTF-8; such lines are read as Windows-1252. "
                "If letters look wrong, set --encoding."
            )
        return line.encode(errors="surrogateescape").decode("cp1252", "replace")

    def _open_text(self, encoding: str | None) -> io.TextIOWrapper:
        head, stream = _peek(self._file)
        if head.startswith(b"\x1f\x8b"):
            head, stream = _peek(gzip.GzipFile(fileobj=stream))
        encoding = encoding or _detect_encoding(head)
        try:
            start = head.decode(encoding, "replace")
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise TableError(
                f"--encoding {encoding!r} is unknown. Use a name such as utf-8, utf-16 or cp1252."
            ) from None
        _refuse_other_formats(head, start.lstrip("\ufeff"))
        return text

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            fault = "cut short" if isinstance(error, EOFError) else "damaged"
            raise TableError(f"the gzip data is {fault} {self._place()}. Copy the file again.") from None
        except UnicodeError:
            raise TableError(f"the text cannot be decoded {self._place()}. Set --encoding.") from None
        except OSError as error:
            raise TableError(f"reading failed {self._place()} ({error}). Check the file's device.") from None

    def _place(self) -> str:
        return f"after line {self._line}" if self._line else "near its start"


class _Rejoined(io.RawIOBase):
    """Bytes already taken from a stream, followed by the rest of it. A pipe cannot seek back."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)


def _peek(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rejoined(head, stream))


def _detect_encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # In UTF-16, every other byte of ASCII text is zero.
    if head[1::2].count(0) > len(head) / 4:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) / 4 else "utf-8"


def _refuse_other_formats(head: bytes, start: str) -> None:
    found = [name for pattern, name in _BINARY_FORMATS.items() if re.match(pattern, head)]
    found += [name for pattern, name in _TEXT_FORMATS.items() if re.match(pattern, start)]
    if len(_CONTROL_CHARACTER.findall(start)) > len(start) / 100:
        found.append("binary, or text that needs another --encoding")
    if found:
        raise TableError(
            f"this is {found[0]}. Only delimited text, plain or gzipped, is read: save the table as CSV."
        )
