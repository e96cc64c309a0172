"""From bytes to lines of text, whatever the encoding and the line ends."""

import codecs
import io
import re
import unicodedata
from typing import Self

from thalweg.workers.tables.terms import TableError
from thalweg.workers.tables.text.source import Source

_MAX_LINE_LENGTH = 1 << 22
_BLOCK_CHARACTERS = 1 << 19

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LINE = re.compile(rb".*\n")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class Lines:
    """Gives each line with its number, ended by "\\n". Lines can also be taken many at a time.

    `number` is that of the last line taken, and `start` shows how the text begins.
    """

    def __init__(self, source: Source, encoding: str | None, warnings: list[str]) -> None:
        self.number = 0
        self._source = source
        self._warnings = warnings
        chosen = encoding or _detect_encoding(source.head)
        try:
            self.start = source.head.decode(chosen, "replace").lstrip("\ufeff")
            self._text = io.TextIOWrapper(source.stream, chosen, errors="surrogateescape")
        except (LookupError, UnicodeError):
            raise TableError(
                f"--encoding {chosen!r} is unknown. Use a name such as utf-8, utf-16 or cp1252."
            ) from None
        self._guessed = encoding is None and chosen == "utf-8"
        self._fell_back = False
        self._ahead = memoryview(b"")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, str]:
        if ahead := _LINE.match(self._ahead):
            self.skip(1, ahead.end())
            return self.number, ahead[0].decode()
        try:
            line = self._text.readline(_MAX_LINE_LENGTH)
        except Exception:
            with self._source.explaining_failures(lambda: self.number):
                raise
        if not line:
            raise StopIteration
        self.number += 1
        return self.number, self._cleaned(line, self.number)

    def peek(self) -> memoryview:
        """Show some of the next lines, whole and in UTF-8. At the end of the text there are none."""
        if not self._ahead:
            with self._source.explaining_failures(lambda: self.number):
                text = self._text.read(_BLOCK_CHARACTERS) + self._text.readline(_MAX_LINE_LENGTH)
            if len(text) >= _MAX_LINE_LENGTH or not text.isascii():
                lines = enumerate(text.split("\n"), self.number + 1)
                text = "\n".join([self._cleaned(line, number) for number, line in lines])
            self._ahead = memoryview((text if text[-1:] in ("", "\n") else text + "\n").encode())
        return self._ahead

    def skip(self, lines: int, size: int) -> None:
        """Take the first lines that `peek` showed, which have `size` bytes."""
        self.number += lines
        self._ahead = self._ahead[size:]

    def _cleaned(self, line: str, number: int) -> str:
        if len(line) >= _MAX_LINE_LENGTH:
            raise TableError(f"line {number} passes {_MAX_LINE_LENGTH:,} characters. Save one row a line.")
        if line.isascii():
            return line
        if _UNDECODED_BYTE.search(line):
            line = self._as_windows_1252(line, number)
        # Joined files have marks on later lines too, and macOS stores accents apart.
        return unicodedata.normalize("NFC", line.lstrip("\ufeff"))

    def _as_windows_1252(self, line: str, number: int) -> str:
        if not self._guessed:
            raise TableError(f"line {number} is not {self._text.encoding}. Set --encoding.")
        if not self._fell_back:
            self._fell_back = True
            self._warnings.append(
                f"Line {number} is not UTF-8; such lines are read as Windows-1252. "
                "If letters look wrong, set --encoding."
            )
        return line.encode(errors="surrogateescape").decode("cp1252", "replace")


def _detect_encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # In UTF-16, every other byte of ASCII text is zero.
    if head[1::2].count(0) > len(head) / 4:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) / 4 else "utf-8"
