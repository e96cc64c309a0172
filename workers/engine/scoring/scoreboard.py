"""Keeps the scores of one shard. Its keys share it, since a sheet for each would outweigh their models."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import NO_ANSWER
from thalweg.workers.engine.scoring import served
from thalweg.workers.engine.scoring.curves import BINS, Integers
from thalweg.workers.engine.scoring.scorecard import MISSING, OTHER, Scorecard, segment_for
from thalweg.workers.engine.scoring.sheet import Labelled, Sheet, Valued
from thalweg.workers.engine.scoring.values import Terms, ValueSums

_PART = "scores"
_FORMAT = 1
_BLOCK_LABELS = 5000  # What is recent is the last full block, and the one that is filling.
_QUEUED_LABELS = 4096
_MAX_CLASSES = 1000  # Keys may have different ones.
_CURVES, _CURVES_OF_SEGMENT = 16, 2  # The first classes have one, and so has the positive class.


@dataclass
class Queue:
    """Labelled rows as columns. Classes go by their places on the scoreboard."""

    steps: list[int] = field(default_factory=list)  # which put the keys' rows in the order of the stream
    served: list[bytes] = field(default_factory=list)
    true: list[int] = field(default_factory=list)
    decided: list[int] = field(default_factory=list)  # NO_ANSWER leaves the row out
    weights: list[int] = field(default_factory=list)  # and so does 0
    constant: list[float] = field(default_factory=list)
    terms: list[Terms] = field(default_factory=list)  # a regression's `served`, `true` and `constant`
    segments: dict[str, list[str | None]] = field(default_factory=lambda: defaultdict(list))


class _SavedSheet(msgspec.Struct, array_like=True):
    sums: tuple[int, int, int, int]
    classes: dict[str, tuple[int, int, int]]
    curves: dict[str | None, tuple[list[int], list[int]]]  # the bins that have rows, and how many
    values: list[str] = []
    labels: int | None = None  # None stands for as many as the rows


class _Saved(msgspec.Struct):
    classes: list[str]
    blocks: tuple[_SavedSheet, _SavedSheet, _SavedSheet]
    segments: dict[str, dict[str, _SavedSheet]]


class Scoreboard:
    """Models append to `queue`. The rest may be called only while none of them has work queued."""

    def __init__(self) -> None:
        self.queue = Queue()
        self.positive: str | None = None
        self.segment_features: list[str] = []
        self._places: dict[str, int] = {}
        self._older, self._last, self._filling = Sheet(), Sheet(), Sheet()
        self._segments: dict[str, dict[str, Sheet]] = {}
        self._unsaved = True

    def configure(self, positive: str | None, segment_features: Iterable[str]) -> None:
        self._fold()
        self.positive, self.segment_features = positive, list(dict.fromkeys(segment_features))

    def place(self, label: str) -> int:
        """It may be called at any time."""
        if label not in self._places:
            label = label if len(self._places) < _MAX_CLASSES else OTHER
            self._places.setdefault(label, len(self._places))
            self._unsaved = True
        return self._places[label]

    def forget(self, labels: set[str]) -> NDArray[np.bool_]:
        """Return which places remain. They are renumbered, and the sums over all classes stay."""
        self._fold()
        kept = [label not in labels for label in self._places]
        self._places = {label: place for place, label in enumerate(compress(self._places, kept))}
        by_segment = (sheet for sheets in self._segments.values() for sheet in sheets.values())
        for sheet in (self._older, self._last, self._filling, *by_segment):
            sheet.classes = {name: counts for name, counts in sheet.classes.items() if name not in labels}
            sheet.curves = {name: counts for name, counts in sheet.curves.items() if name not in labels}
        self._unsaved = True
        return np.array(kept, np.bool_)

    def clear(self) -> None:
        """The classes keep their places, by which waiting rows know them."""
        self._fold()
        self._older, self._last, self._filling, self._segments = Sheet(), Sheet(), Sheet(), {}
        self._unsaved = True

    def tidy(self) -> None:
        """Small frames are gathered, since NumPy's cost for each call would outweigh theirs."""
        if len(self.queue.steps) >= _QUEUED_LABELS:
            self._fold()

    def sums(self) -> Integers:
        """Those of the overall sheet, which are quicker to get than `card`."""
        self._fold()
        return self._older.sums + self._last.sums + self._filling.sums

    def card(self) -> Scorecard:
        self._fold()
        recent = Sheet().add(self._last).add(self._filling)
        segments = {
            feature: {value: Sheet().add(sheet) for value, sheet in self._segments.get(feature, {}).items()}
            for feature in self.segment_features
        }
        overall = Sheet().add(self._older).add(recent)
        return Scorecard(self.positive, overall=overall, recent=recent, segments=segments)

    def save(self, parts: Parts, everything: bool) -> None:
        self._fold()
        parts[_PART] = None
        if everything or self._unsaved:
            blocks = _pack(self._older), _pack(self._last), _pack(self._filling)
            segments = {
                feature: {value: _pack(sheet) for value, sheet in sheets.items()}
                for feature, sheets in self._segments.items()
            }
            parts[_PART] = pack_state(_PART, _FORMAT, _Saved(list(self._places), blocks, segments))
        self._unsaved &= everything

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Call it before the models are restored. A state of format 1 lacks this part."""
        if _PART in parts:
            saved, _ = unpack_state(parts[_PART], _PART, _FORMAT, _Saved)
            self._places = {label: place for place, label in enumerate(saved.classes)}
            self._older, self._last, self._filling = map(_unpack, saved.blocks)
            for feature, sheets in saved.segments.items():
                self._segments[feature] = {value: _unpack(sheet) for value, sheet in sheets.items()}

    def _fold(self) -> None:
        if not self.queue.steps:
            return
        queue, self.queue, self._unsaved = self.queue, Queue(), True
        names = list(self._places)
        true, decided, constant = np.array(queue.true), np.array(queue.decided), np.array(queue.constant)
        order = np.argsort(queue.steps, kind="stable")
        weights = np.array(queue.weights)
        order = order[(decided[order] != NO_ANSWER) & (weights[order] > 0)]
        while len(order):
            part, order = np.split(order, [_BLOCK_LABELS - self._filling.labels])
            numbers = part.tolist()
            rows: Labelled | Valued
            if queue.terms:
                rows = Valued([queue.terms[number] for number in numbers])
            else:
                probabilities = served.unpack([queue.served[number] for number in numbers], len(names))
                rows = Labelled(probabilities, true[part], decided[part], constant[part], weights[part])
            self._filling.add_rows(rows, names, self._curved(_CURVES))
            for feature, values in queue.segments.items():
                self._add_segments(feature, [values[number] for number in numbers], rows, names)
            if self._filling.labels == _BLOCK_LABELS:
                self._older.add(self._last)
                self._last, self._filling = self._filling, Sheet()

    def _add_segments(
        self, feature: str, values: list[str | None], rows: Labelled | Valued, names: list[str]
    ) -> None:
        sheets = self._segments.setdefault(feature, {})
        by_value = {v: segment_for(MISSING if v is None else v, sheets) for v in dict.fromkeys(values)}
        identities = np.array([id(by_value[value]) for value in values])
        for identity, sheet in {id(sheet): sheet for sheet in by_value.values()}.items():
            sheet.add_rows(rows.select(identities == identity), names, self._curved(_CURVES_OF_SEGMENT))

    def _curved(self, first: int) -> set[int]:
        return {*range(min(first, len(self._places))), self._places.get(self.positive or "", 0)}


def _pack(sheet: Sheet) -> _SavedSheet:
    classes = {name: tuple(counts.tolist()) for name, counts in sheet.classes.items()}
    curves = {
        name: ((bins := np.flatnonzero(counts)).tolist(), counts[bins].tolist())
        for name, counts in sheet.curves.items()
    }
    return _SavedSheet(tuple(sheet.sums.tolist()), classes, curves, sheet.values.save(), sheet.labels)


def _unpack(saved: _SavedSheet) -> Sheet:
    sheet = Sheet(np.array(saved.sums), {name: np.array(counts) for name, counts in saved.classes.items()})
    sheet.labels = sheet.count if saved.labels is None else saved.labels
    sheet.values = ValueSums.load(saved.values)
    for name, (bins, counts) in saved.curves.items():
        sheet.curves[name] = np.bincount(np.array(bins, np.intp), counts, 2 * BINS).astype(np.int64)
    return sheet
