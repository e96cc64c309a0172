"""Where the parts of an input stand in events that were not written for Thalweg."""

from typing import Any

import msgspec

from thalweg.schemas.section import Section, require_plain_text
from thalweg.schemas.wire.codec import EventDecoder, EventError

FieldPath = str | list[str]

WHOLE_EVENT = "."
KAFKA_KEY = "@key"

# By role, the fields of our event and the settings that place them.
_SETTINGS_BY_ROLE = {
    "features": {"id": "id", "time": "time", "label": "label"},
    "labels": {"id": "feedback_id", "label": "label", "time": "time"},
    "answers": {"id": "feedback_id", "feature": "feature", "value": "value"},
    "requests": {"id": "id", "context": "context", "eligible": "eligible"},
    "outcomes": {"id": "feedback_id", "reward": "reward", "cost": "cost", "declined": "declined"},
}
_ABSENT: Any = object()
# Each name repeats those of the objects around it, so a small record could flatten to gigabytes.
_MAX_PATH_LENGTH = 1024

_Steps = tuple[str, ...]


class FieldPaths(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.fields]` section. A path is "a.b", or ["a", "b"] where a name holds a dot."""

    id: FieldPath = "id"
    feedback_id: FieldPath | None = None
    time: FieldPath = "time"
    key: FieldPath | None = None
    features: FieldPath = "features"
    ignore: list[FieldPath] = []
    label: FieldPath = "label"
    feature: FieldPath = "feature"
    value: FieldPath = "value"
    reward: FieldPath = "reward"
    cost: FieldPath = "cost"
    context: FieldPath = "context"
    eligible: FieldPath = "eligible"
    declined: FieldPath = "declined"

    def __post_init__(self) -> None:
        paths = [(name, path) for name, path in msgspec.structs.asdict(self).items() if name != "ignore"]
        for name, path in paths + [("ignore", path) for path in self.ignore]:
            if path == WHOLE_EVENT and name != "features":
                raise ValueError(f'{name} cannot be ".", the whole event: name a field')
            if path == KAFKA_KEY and name not in ("id", "feedback_id", "key"):
                raise ValueError(f'{name} cannot be "@key": only ids and the key can be the Kafka key')
            if path is not None and path != WHOLE_EVENT:
                if not all(_steps(path) or [""]):
                    raise ValueError(f'{name} is {path!r}: give a path such as "order.id"')
                require_plain_text(*_steps(path))
        if len({_steps(path) for path in (self.id, self.features, self.label)}) < 3:
            raise ValueError("id, features and label need three different paths")
        outer = () if self.features == WHOLE_EVENT else _steps(self.features)
        for path in self.ignore:
            if _steps(path)[:-1][: len(outer)] != outer:
                raise ValueError(
                    f"ignore holds {path!r}, which is not among the features: give the path from the top "
                    f"of the event, such as {'.'.join((*outer, _steps(path)[-1]))!r}"
                )


class Reshaper:
    """Turns an event of the configured shape into ours, and back. Nested features get dotted names."""

    def __init__(self, paths: FieldPaths, key_field: str | None) -> None:
        given = msgspec.structs.asdict(paths) | {"feedback_id": paths.feedback_id or paths.id}
        key = {} if key_field is None else {key_field: _steps(paths.key or [key_field])}
        self._paths = {
            role: {field: _steps(given[setting]) for field, setting in settings.items()} | key
            for role, settings in _SETTINGS_BY_ROLE.items()
        }
        self._features = () if paths.features == WHOLE_EVENT else _steps(paths.features)
        self._not_features = {*self._paths["features"].values(), *map(_steps, paths.ignore)}
        self._key_field = key_field
        self._decode = EventDecoder(dict).decode

    def inward(self, role: str, kafka_key: bytes | None, value: bytes | None) -> bytes:
        given, event = self._decode(value), {}
        for field, steps in self._paths[role].items():
            found = _key_text(kafka_key) if steps == (KAFKA_KEY,) else _find(given, steps)
            if found is not _ABSENT:
                event[field] = found
            elif field == "id" or (role, field) == ("labels", "label"):
                raise EventError("invalid_event", f"the event has no {'.'.join(steps)}, which is its {field}")
        if role == "features":
            features = _find(given, self._features)
            if not isinstance(features, dict):
                raise EventError("invalid_event", f"the event has no object {'.'.join(self._features)}")
            self._flatten(features, self._features, event.setdefault("features", {}))
        if self._key_field is not None and self.id_in_kafka_key(role):
            self._require_key(self._key_field, role, event)
        return msgspec.json.encode(event)

    def outward(self, role: str, value: bytes) -> bytes:
        event = self._decode(value)
        shaped: dict[str, Any] = {}
        if role == "features":
            shaped = {name: cell for name, cell in event["features"].items() if self.is_feature(name)}
            for name in reversed(self._features):
                shaped = {name: shaped}
        for field, steps in self._paths[role].items():
            if field in event and steps != (KAFKA_KEY,):
                _place(shaped, steps, event[field])
        return msgspec.json.encode(shaped)

    def id_in_kafka_key(self, role: str) -> bool:
        return self._paths[role]["id"] == (KAFKA_KEY,)

    def is_feature(self, flat_name: str) -> bool:
        """Sent as it is, a column at the label's path would pass for the label."""
        steps = (*self._features, *flat_name.split("."))
        outer = (steps[:length] for length in range(len(self._features) + 1, len(steps) + 1))
        return self._not_features.isdisjoint([*outer, (*self._features, flat_name)])

    def _require_key(self, key_field: str, role: str, event: dict[str, Any]) -> None:
        """The Kafka key is the id here. If it stood in for a missing key, each id would get a model."""
        if event.get(key_field) is None and event.get("features", {}).get(key_field) is None:
            path = ".".join(self._paths[role][key_field])
            raise EventError("missing_key", f"the event has no {path}, and its Kafka key is its id")

    def _flatten(self, nested: dict[str, Any], place: _Steps, flat: dict[str, Any]) -> None:
        for name, cell in nested.items():
            steps = (*place, name)
            if steps in self._not_features:
                continue
            flat_name = ".".join(steps[len(self._features) :])
            if len(flat_name) > _MAX_PATH_LENGTH:
                raise EventError("too_long", f"feature name {flat_name[:40] + '…'!r} is too long")
            if isinstance(cell, dict):
                self._flatten(cell, steps, flat)
                continue
            if flat_name in flat:
                raise EventError("invalid_event", f"two of its features are both named {flat_name[:100]!r}")
            flat[flat_name] = cell


def _steps(path: FieldPath) -> _Steps:
    return tuple(path.split(".") if isinstance(path, str) else path)


def _find(event: Any, steps: _Steps) -> Any:
    for name in steps:
        event = event.get(name, _ABSENT) if isinstance(event, dict) else _ABSENT
    return event


def _place(event: dict[str, Any], steps: _Steps, value: object) -> None:
    for name in steps[:-1]:
        if not isinstance(event.get(name), dict):
            event[name] = {}
        event = event[name]
    event[steps[-1]] = value


def _key_text(kafka_key: bytes | None) -> Any:
    try:
        return kafka_key.decode() if kafka_key else _ABSENT
    except UnicodeDecodeError:
        raise EventError("invalid_key", "the Kafka key is not UTF-8 text") from None
