"""Types, labels and ids that can be used but look wrong, as the log, `model show` and `check` put it."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from thalweg.models.core.values.looks import FEW_VALUES, look_of, nearly_all, spelled_alike
from thalweg.models.core.values.written import is_number, says_no_type
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.config.derived_rules import entity_fields
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.inputs import split_name

Doubts = dict[str, tuple[int, str]]  # by cause, its size and a warning

PLACE_IDS = (
    'place them with fields.id and fields.feedback_id, where "@key.id" is a field of the Kafka key. '
    "For a key that is one value in JSON's quotes or in Avro, set fields.decode_key = true"
)

_SAMPLE = 40  # categories of a feature
_MANY_CLASSES = 100
_NAMES_SHOWN = 3
_WHOLE_NUMBER, _CLASS_NUMBER = re.compile(r"-?[0-9]+"), re.compile(r"[0-9]{1,3}")
_DECLARE = 'set {0} = "numeric". If they are categories, "categorical" ends this warning'
_CURES = {
    "numbers": _DECLARE,
    "dates": 'set {0} = "numeric" to have days since 1970, or leave them out with fields.ignore',
    "dates whose order is in doubt": "send them as 2026-01-31, or leave them out with fields.ignore",
    "bytes in base64": (
        "if Kafka Connect wrote them for decimals, set decimal.handling.mode=double in Debezium, or "
        'decimal.format=NUMERIC in the JSON converter, and then {0} = "numeric"'
    ),
}


@dataclass
class SeenValues:
    """Of any number of models."""

    categories: dict[str, list[str]] = field(default_factory=dict)
    mistyped: Counter[str] = field(default_factory=Counter)  # refused rows, by numeric feature

    def add_categories(self, features: FeatureSpace) -> None:
        for name, found in features.first_categories(_SAMPLE).items():
            if len(known := self.categories.setdefault(name, found)) < _SAMPLE and known is not found:
                self.categories[name] = list(dict.fromkeys(known + found))

    def doubt_features(self, settings: EngineSettings) -> Doubts:
        settled = {*settings.feature_types, *entity_fields(settings), settings.key_field}
        by_look: dict[str, list[str]] = {}
        for name, categories in self.categories.items():
            if name not in settled and (look := look_of(categories)):
                by_look.setdefault(look, []).append(name)
        doubts = {}
        for look, names in by_look.items():
            example = next(text for text in self.categories[names[0]] if not says_no_type(text))
            problem = f"{_features(names)} read as categories, but the values look like {look}"
            cure = _CURES[look].format(_setting(names[0]))
            doubts[f"{look} {min(names)}"] = len(names), f"{problem}, such as {example[:40]!r}: {cure}"
        cured = {name for name, kind in settings.feature_types.items() if kind == "categorical"}
        if names := [name for name, _ in self.mistyped.most_common() if name not in cured]:
            rows = sum(self.mistyped[name] for name in names)
            doubts["mistyped"] = (
                rows,
                f"{_features(names)} numeric, so rows with other values there were refused ({rows:,}): "
                f'if those are categories, set {_setting(names[0])} = "categorical"',
            )
        return doubts


def doubt_labels(labels: Collection[str], settings: EngineSettings) -> Doubts:
    """`labels` are distinct."""
    doubts: Doubts = {}
    if settings.task == "regression":
        return doubts
    if pair := spelled_alike(labels):
        doubts[f"spellings {pair}"] = (
            1,
            f"the labels {pair[0]!r} and {pair[1]!r} count as different classes. If they are one, send one "
            "spelling, and remove the other with `thalweg model forget --label`",
        )
    if marker := next(filter(says_no_type, labels), None):
        doubts[f"marker {marker}"] = (
            1,
            f"the label {marker!r} counts as a class. If it means that there is no label, send null or "
            "nothing, and remove it with `thalweg model forget --label`",
        )
    are_numbers = len(labels) > FEW_VALUES and nearly_all(map(is_number, labels))
    is_class = (_CLASS_NUMBER if len(labels) > _MANY_CLASSES else _WHOLE_NUMBER).fullmatch
    if are_numbers and not nearly_all(map(is_class, labels)):
        doubts["quantities"] = (
            len(labels),
            f"the labels are {len(labels):,} different numbers, such as {max(labels, key=len)!r}, and each "
            'is a class. To predict a number, create a pipeline with task = "regression"',
        )
    return doubts


def describe_strays(count: int, label_name: str, row_name: str, settings: EngineSettings) -> str:
    """The names are those of the join, which begin with the key if there is one."""
    label, row = (spell_name(name, settings) for name in (label_name, row_name))
    return (
        f"most labels have found no row ({count:,}), such as that for {label}, while a row waits as {row}. "
        f"If the ids are written differently, {PLACE_IDS}"
    )


def spell_name(name: str, settings: EngineSettings) -> str:
    if settings.key_field is None:
        return repr(name[:80])
    key, row_id = split_name(name)
    return f"{row_id[:80]!r} with the key {key[:40]!r}"


def _features(names: list[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN])
    more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
    return f"the feature {shown} is" if len(names) == 1 else f"the features {shown}{more} are"


def _setting(name: str) -> str:
    return f"feature_types.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else json.dumps(name)}"
