"""Adds each row's time and true label to the predictions that a table's replay writes."""

import shutil
import struct
import tempfile
from pathlib import Path
from typing import BinaryIO

import msgspec

from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.outputs import Outputs

_ENTRY = struct.Struct("=Id")  # a class's code, or `_NUMBER` and a regression's label
_NUMBER = 2**32 - 1
_UNKNOWN = b"null}\n"

_encode = msgspec.json.Encoder().encode


class TrueLabels:
    """A label comes long after its prediction was written, so it waits on disk until the end."""

    def __init__(self, scratch: BinaryIO) -> None:
        self._by_row = scratch  # each label's entry, at the place of its row
        self._codes: dict[str | None, int] = {None: 0}
        self._has_labels = False
        self._times: dict[int, str | None] = {}

    def take(self, outputs: Outputs) -> None:
        self._times = {row.origin.offset: row.origin.time for row in outputs.answered}
        for row, label in outputs.labelled:
            if row.origin.timestamp < 0:  # or else it has waited in a state from Kafka
                self._has_labels = True
                self._by_row.seek(_ENTRY.size * row.origin.offset)
                if isinstance(label, str):
                    self._by_row.write(_ENTRY.pack(self._codes.setdefault(label, len(self._codes)), 0))
                else:
                    self._by_row.write(_ENTRY.pack(_NUMBER, label))

    def lines(self, predictions: list[Prediction]) -> bytes:
        """They must be of the outputs that were taken last."""
        return b"".join(
            b'%b,"time":%b,"true_label":%b'
            % (
                _encode(event)[:-1],
                _encode(self._times.get(int(event.event_id.rpartition("-")[2]))),
                _UNKNOWN,
            )
            for event in predictions
        )

    def fill_in(self, path: Path) -> None:
        if not self._has_labels or not path.is_file():
            return
        endings = [_encode(label) + b"}\n" for label in self._codes]
        with path.open("r+b") as file, tempfile.TemporaryFile(dir=path.parent) as filled:
            for line in file:
                event_id = line.partition(b'",')[0]
                self._by_row.seek(_ENTRY.size * int(event_id.rpartition(b"-")[2]))
                code, number = _ENTRY.unpack(self._by_row.read(_ENTRY.size) or bytes(_ENTRY.size))
                ending = _encode(number) + b"}\n" if code == _NUMBER else endings[code]
                filled.write(line.removesuffix(_UNKNOWN) + ending)
            filled.seek(0)
            file.seek(0)
            shutil.copyfileobj(filled, file)
            file.truncate()
