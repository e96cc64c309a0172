"""From bytes to lines of text, whatever the encoding and the line ends."""

import io
import re
import unicodedata
from collections import deque
from itertools import count, islice
from typing import Self

from thalweg.workers.tables.terms import TableError
from thalweg.workers.tables.text.source import Source

_MAX_LINE_LENGTH = 1 << 22
_BLOCK_CHARACTERS = 1 << 20
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class Lines:
    """Gives each line with its number, ended by "\\n". Lines can also be taken many at a time.

    `number` is that of the last line taken, and `start` shows how the text begins.
    """

    def __init__(self, source: Source, encoding: str | None, warnings: list[str]) -> None:
        self.number = 0
        self._source = source
        self._warnings = warnings
        chosen = encoding or _unicode_form(source.head)
        try:
            self.start = source.head.decode(chosen, "replace").lstrip("\ufeff")
            self._text = io.TextIOWrapper(source.stream, chosen, errors="surrogateescape")
        except (LookupError, UnicodeError):
            raise TableError(
                f"--encoding {chosen!r} is unknown. Use a name such as utf-8, utf-16 or cp1252."
            ) from None
        self._guessed = encoding is None and chosen == "utf-8"
        self._fell_back = False
        self._ahead: deque[str] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, str]:
        line = self._ahead.popleft() if self._ahead else self._cleaned(self._read(0), self.number + 1)
        if not line:
            raise StopIteration
        self.number += 1
        return self.number, line

    def peek(self, most: int) -> list[str]:
        """Show some of the next lines. At the end of the text there are none."""
        if not self._ahead:
            block = self._read(_BLOCK_CHARACTERS)
            lines, is_clean = io.StringIO(block), block.isascii() and len(block) < _MAX_LINE_LENGTH
            self._ahead.extend(lines if is_clean else map(self._cleaned, lines, count(self.number + 1)))
        return list(islice(self._ahead, most))

    def skip(self, lines: int) -> None:
        """Take the first lines that `peek` showed."""
        self.number += lines
        self._ahead = deque(islice(self._ahead, lines, None))

    def _read(self, characters: int) -> str:
        """Read so many characters, and on to the end of the line."""
        try:
            return self._text.read(characters) + self._text.readline(_MAX_LINE_LENGTH)
        except Exception:
            with self._source.explaining_failures(self.number):
                raise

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
        """No detector can tell this from the start of a stream, since the first such byte may come last."""
        if not self._guessed:
            raise TableError(f"line {number} is not {self._text.encoding}. Set --encoding.")
        if not self._fell_back:
            self._fell_back = True
            self._warnings.append(
                f"Line {number} is not UTF-8; such lines are read as Windows-1252. "
                "If letters look wrong, set --encoding."
            )
        return line.encode(errors="surrogateescape").decode("cp1252", "replace")


def _unicode_form(head: bytes) -> str:
    import chardet  # here, so that a command without a table starts sooner

    return chardet.detect(head, include_encodings=_UNICODE, no_match_encoding="utf-8")["encoding"] or "utf-8"
