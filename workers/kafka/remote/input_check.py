"""Reads each input's latest records as a worker would, and says what would be refused or would not join."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from thalweg.models.core.values.reading import FeatureType, InputError
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.config.derived_rules import entity_fields
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import label_number
from thalweg.schemas.times import read_time
from thalweg.schemas.wire.codec import PASSED_OVER, EventError
from thalweg.schemas.wire.fields import WHOLE_EVENT, steps_of
from thalweg.schemas.wire.registered import SchemaBook
from thalweg.workers.engine.core import doubts
from thalweg.workers.engine.core.inputs import Input, InputReader, Refusal, id_text, label_text
from thalweg.workers.engine.core.journal import Records
from thalweg.workers.engine.programs.spend.reading import read_outcome
from thalweg.workers.kafka.admin.findings import Finding
from thalweg.workers.kafka.remote.sampling import Sample

_ENOUGH_RECORDS = 10  # Fewer may all be someone's trials.
_REFUSED = (
    "Each becomes a dead letter. Correct the producer, or the fields: `thalweg init --topic` guesses them"
)
_WOULD_RUN = "A worker would run all the same"


class InputCheck:
    """It goes by the samples alone, and not by the types that a running model has settled."""

    def __init__(self, settings: EngineSettings, schemas: SchemaBook) -> None:
        self._settings, self._schemas = settings, schemas
        self._reader = InputReader(settings, schemas)
        entities: dict[str, FeatureType] = dict.fromkeys(entity_fields(settings), "categorical")
        self._features = FeatureSpace(entities | settings.feature_types, settings.max_features)
        self._values = doubts.SeenValues()
        self._labels: dict[str, None] = {}

    def findings(self, samples: Mapping[str, tuple[str, Sample]]) -> Iterator[Finding]:
        """`samples` has, by role, a topic and its records."""
        read: dict[str, list[Input]] = {}
        for role, (topic, sample) in samples.items():
            outcomes = self._read(role, sample.records)
            read[role] = [item for item in outcomes if isinstance(item, Input)]
            yield from _refusals(topic, sample.records, outcomes)
        first, *feedback = self._settings.kind.inputs
        if first not in samples:
            return
        topic = samples[first][0]
        self._values.add_categories(self._features)
        found = self._values.doubt_features(self._settings) | doubts.doubt_labels(
            self._labels, self._settings
        )
        for _, text in found.values():
            yield Finding("warning", "records", topic, text, _WOULD_RUN)
        if not (rows := read.get(first)):
            return
        if first == "features":
            yield from self._repeats(topic, rows)
            yield from self._misspellings(topic, rows, samples[first][1].records)
        for role in feedback:
            if read.get(role):
                yield from self._join(samples[role][0], read[role], rows, samples[first][1].is_whole)
        updates = sum(getattr(row.event, "is_update", False) for row in rows)
        if "labels" in feedback and updates >= _ENOUGH_RECORDS and not self._labels:
            problem = f"none of the {updates:,} latest updates in topic {topic} has a label"
            yield Finding("warning", "records", topic, problem, "If they should, correct fields.label")

    def _repeats(self, topic: str, rows: list[Input]) -> Iterator[Finding]:
        new = [row.name for row in rows if not getattr(row.event, "is_update", False)]
        if (repeats := len(new) - len(set(new))) >= max(_ENOUGH_RECORDS, len(new) / 10):
            problem = f"of the latest {len(new):,} rows in topic {topic}, {repeats:,} repeat an id"
            remedy = 'They get no prediction. For a composite key, set fields.id = "@key" and decode_key'
            yield Finding("warning", "records", topic, problem, remedy)
        labels = {(row.name, str(row.event.label)) for row in rows if row.event.label is not None}
        changed = len(labels) - len({name for name, _ in labels})
        if changed and self._settings.label_settle is None and len(new) < len(rows):
            problem = f"in topic {topic}, {changed:,} updates change a label, but only the first counts"
            yield Finding("warning", "records", topic, problem, "To learn the later one, set label_settle")

    def _misspellings(self, topic: str, rows: list[Input], records: Records) -> Iterator[Finding]:
        """A name that no record has may be yet to come, so this tells only of one that resembles another."""
        settings, present = self._settings, set(self._features.names)
        named = {name: f"feature_types.{name}" for name in settings.feature_types}
        if paths := settings.fields:
            unfiltered = InputCheck(replace(settings, fields=replace(paths, ignore=[])), self._schemas)
            read = unfiltered._read("features", records)
            present = {name for row in read if isinstance(row, Input) for name in row.event.features}
            depth = 0 if paths.features == WHOLE_EVENT else len(steps_of(paths.features))
            unfound = [it for it in ("label", "time") if all(getattr(row.event, it) is None for row in rows)]
            places = [*((it, getattr(paths, it)) for it in unfound), *(("ignore", it) for it in paths.ignore)]
            named |= {".".join(steps_of(path)[depth:]): f"fields.{setting}" for setting, path in places}
        by_fold = {name.casefold(): name for name in present - named.keys()}
        for name, setting in named.items():
            is_there = any(f"{it}.".startswith(f"{name}.") for it in present)
            for near in () if is_there else difflib.get_close_matches(name.casefold(), by_fold, 1, 0.85):
                problem = f"{setting} names {name!r}, which none of the latest records in topic {topic} has"
                yield Finding("warning", "records", topic, problem, f"Did you mean {by_fold[near]!r}?")

    def _read(self, role: str, records: Records) -> list[Input | Refusal]:
        places, numbers = list(range(len(records))), list(range(max(records.sources, default=0) + 1))
        events = self._reader.decode(role, records, places, None)
        outcomes = self._reader.name_events(role, events, records, places, numbers)
        for place, item in enumerate(outcomes):
            try:
                self._require_small(len(records.keys[place] or b"") + len(records.values[place] or b""))
                if isinstance(item, Input):
                    self._use(role, item.event)
            except (EventError, InputError) as refusal:
                outcomes[place] = refusal
                if isinstance(refusal, InputError) and refusal.mistyped is not None:
                    self._values.mistyped[refusal.mistyped] += 1
        return outcomes

    def _require_small(self, size: int) -> None:
        if size > (limit := self._settings.max_record_bytes):
            raise EventError("too_large", f"{size} bytes pass the limit of {limit} (max_record_bytes)")

    def _use(self, role: str, event: Any) -> None:
        if role == "outcomes":
            read_outcome(event, may_decline=True)
        is_learned = "labels" in self._settings.kind.inputs
        if role == "labels" or (role == "features" and event.label is not None and is_learned):
            self._labels[self._read_label(event.label)] = None
        if role == "features":
            if self._settings.derives and event.time not in (None, ""):
                read_time(event.time)
            self._features.encode(event.features)

    def _read_label(self, label: object) -> str:
        if self._settings.task != "regression" or label is None:
            return label_text(label)
        try:
            return str(label_number(label))
        except ValueError as error:
            raise InputError("wrong_type", f"the label {error}") from None

    def _join(self, topic: str, feedback: list[Input], rows: list[Input], has_all: bool) -> Iterator[Finding]:
        """The latest feedback may be for rows from before the sample, so the ids' forms are compared too."""
        if not {item.name for item in rows}.isdisjoint(item.name for item in feedback):
            return
        ids, row_ids = ({id_text(item.event.id) for item in items} for items in (feedback, rows))
        its, rows_own = (doubts.spell_name(items[-1].name, self._settings) for items in (feedback, rows))
        problem = f"none of the latest records in topic {topic} is for a sampled row: one is for {its}"
        if has_all or ids & row_ids or set(map(_form, ids)).isdisjoint(map(_form, row_ids)):
            remedy = f"If the ids or the keys are written differently, {doubts.PLACE_IDS}"
            yield Finding("warning", "records", topic, f"{problem}, and a row is {rows_own}", remedy)
        else:
            yield Finding("note", "records", topic, problem, "The ids look alike, so its row may be older")


def _refusals(topic: str, records: Records, outcomes: list[Input | Refusal]) -> Iterator[Finding]:
    """Never an error: where `check` guards a start, a producer's bad spell must not keep the workers down."""
    refused = {place: it for place, it in enumerate(outcomes) if not isinstance(it, Input)}
    reasons = Counter(refusal.reason for refusal in refused.values())
    del reasons[PASSED_OVER]
    latest = {refusal.reason: place for place, refusal in refused.items()}
    for reason, count in reasons.most_common():
        place = latest[reason]
        problem = (
            f"of the latest {len(outcomes):,} records in topic {topic}, {count:,} would be refused as "
            f"{reason}, such as offset {records.offsets[place]} of partition {records.sources[place]}: "
            f"{refused[place]}"
        )
        yield Finding("warning", "records", topic, problem, _REFUSED)


def _form(text: str) -> str:
    return "9" if text.isdigit() else re.sub(r"[A-Za-z0-9]+", "a", text)
