"""Adds each row's time and true label to the predictions that a table's replay writes."""

import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

import msgspec

from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.outputs import Outputs

_CODE_BYTES = 4
_UNKNOWN = b"null}\n"

_encode = msgspec.json.Encoder().encode


class TrueLabels:
    """A label comes long after its prediction was written, so it waits on disk until the end."""

    def __init__(self, scratch: BinaryIO) -> None:
        self._by_row = scratch  # each label's code, at the place of its row
        self._codes: dict[str | None, int] = {None: 0}
        self._times: dict[int, str | None] = {}

    def take(self, outputs: Outputs) -> None:
        self._times = {row.origin.offset: row.origin.time for row in outputs.answered}
        for row, label in outputs.labelled:
            if row.origin.timestamp < 0:  # or else it has waited in a state from Kafka
                self._by_row.seek(_CODE_BYTES * row.origin.offset)
                self._by_row.write(self._codes.setdefault(label, len(self._codes)).to_bytes(_CODE_BYTES))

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
        if len(self._codes) == 1 or not path.is_file():
            return
        endings = [_encode(label) + b"}\n" for label in self._codes]
        with path.open("r+b") as file, tempfile.TemporaryFile(dir=path.parent) as filled:
            for line in file:
                event_id = line.partition(b'",')[0]
                self._by_row.seek(_CODE_BYTES * int(event_id.rpartition(b"-")[2]))
                filled.write(
                    line.removesuffix(_UNKNOWN) + endings[int.from_bytes(self._by_row.read(_CODE_BYTES))]
                )
            filled.seek(0)
            file.seek(0)
            shutil.copyfileobj(filled, file)
            file.truncate()
