"""Where the parts of an input stand in events that were not written for Thalweg."""

from typing import Any

import msgspec

from thalweg.schemas.events import FeatureEvent
from thalweg.schemas.section import Section, require_plain_text
from thalweg.schemas.wire import connect
from thalweg.schemas.wire.codec import PASSED_OVER, EventDecoder, EventError
from thalweg.schemas.wire.headers import Headers
from thalweg.schemas.wire.keys import key_as_id, key_fields, key_text

FieldPath = str | list[str]

WHOLE_EVENT = "."
KAFKA_KEY, HEADER = "@key", "@header"

# By role, the fields of our event and the settings that place them.
_SETTINGS_BY_ROLE = {
    "features": {"id": "id", "time": "time", "label": "label", "max_cost": "max_cost"},
    "labels": {"id": "feedback_id", "label": "label", "time": "time"},
    "answers": {"id": "feedback_id", "feature": "feature", "value": "value"},
    "requests": {"id": "id", "context": "context", "eligible": "eligible"},
    "outcomes": {"id": "feedback_id", "reward": "reward", "cost": "cost", "declined": "declined"},
}
_MAY_BE_OUTSIDE = ("id", "feedback_id", "key", "time", "label")  # in a header, or in a field of the key
IS_UPDATE = "@update"
_ABSENT: Any = object()
# Each name repeats those of the objects around it, so a small record could flatten to gigabytes.
_MAX_PATH_LENGTH = 1024

Steps = tuple[str, ...]


class FieldPaths(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.fields]` section. A path is "a.b", or ["a", "b"] where a name holds a dot."""

    id: FieldPath = "id"
    feedback_id: FieldPath | None = None
    time: FieldPath = "time"
    key: FieldPath | None = None
    features: FieldPath = "features"
    ignore: list[FieldPath] = []
    label: FieldPath = "label"
    max_cost: FieldPath | None = None
    feature: FieldPath = "feature"
    value: FieldPath = "value"
    reward: FieldPath = "reward"
    cost: FieldPath = "cost"
    context: FieldPath = "context"
    eligible: FieldPath = "eligible"
    declined: FieldPath = "declined"
    decode_key: bool = False  # whether "@key" is the value that the Kafka key encodes, and not its very text

    def __post_init__(self) -> None:
        paths = msgspec.structs.asdict(self)
        del paths["ignore"], paths["decode_key"]
        for name, path in [*paths.items(), *(("ignore", path) for path in self.ignore)]:
            if path == WHOLE_EVENT and name != "features":
                raise ValueError(f'{name} cannot be ".", the whole event: name a field')
            if path == KAFKA_KEY and name not in ("id", "feedback_id", "key"):
                raise ValueError(f'{name} cannot be "@key": only ids and the key can be the Kafka key')
            if path is not None and path != WHOLE_EVENT:
                if not all(steps_of(path) or [""]):
                    raise ValueError(f'{name} is {path!r}: give a path such as "order.id"')
                require_plain_text(*steps_of(path))
                if steps_of(path) == (HEADER,):
                    raise ValueError(f'{name} is "@header": name one, as in "@header.trace-id"')
                if len(steps_of(path)) > 1 and _is_outside(steps_of(path)) and name not in _MAY_BE_OUTSIDE:
                    raise ValueError(
                        f"{name} is {path!r}, but only ids, the key, time and label can be there"
                    )
        if len({steps_of(path) for path in (self.id, self.features, self.label)}) < 3:
            raise ValueError("id, features and label need three different paths")
        outer = () if self.features == WHOLE_EVENT else steps_of(self.features)
        for path in self.ignore:
            if steps_of(path)[:-1][: len(outer)] != outer:
                raise ValueError(
                    f"ignore holds {path!r}, which is not among the features: give the path from the top "
                    f"of the event, such as {'.'.join((*outer, steps_of(path)[-1]))!r}"
                )


class ReshapedRow(FeatureEvent, kw_only=True, gc=False):
    """What a `Reshaper` makes of a feature event."""

    is_update: bool = msgspec.field(default=False, name=IS_UPDATE)


class Reshaper:
    """Turns an event of the configured shape into ours, and back. Nested features get dotted names.

    A `strict` one does not know Kafka Connect, as earlier versions did not.
    """

    def __init__(self, paths: FieldPaths, key_field: str | None, strict: bool = False) -> None:
        given = msgspec.structs.asdict(paths) | {"feedback_id": paths.feedback_id or paths.id}
        key = {} if key_field is None else {key_field: steps_of(paths.key or [key_field])}
        self._paths = {
            role: {field: steps_of(given[setting]) for field, setting in settings.items() if given[setting]}
            | key
            for role, settings in _SETTINGS_BY_ROLE.items()
        }
        self._features = () if paths.features == WHOLE_EVENT else steps_of(paths.features)
        self._not_features = {*self._paths["features"].values(), *map(steps_of, paths.ignore)}
        self._not_at_top = {steps[-1] for steps in self._not_features if steps[:-1] == self._features}
        self._key_field = key_field
        self._strict, self._decodes_key = strict, paths.decode_key
        self._decode = EventDecoder(dict).decode
        everywhere = {steps for placed in self._paths.values() for steps in placed.values()}
        self.header_names = sorted(steps[1] for steps in everywhere if steps[0] == HEADER)
        self.roles_that_decode_keys = {
            role
            for role, placed in self._paths.items()
            if any(it[0] == KAFKA_KEY and (len(it) > 1 or paths.decode_key) for it in placed.values())
        }

    def inward(
        self,
        role: str,
        kafka_key: bytes | None,
        value: bytes | None,
        headers: Headers | None = None,
        had_schema: bool = False,
    ) -> bytes:
        """A record that says nothing of a row, such as a delete, is refused as `PASSED_OVER`."""
        if value is None and kafka_key and not self._strict:
            raise EventError(PASSED_OVER, "it is a tombstone")
        given, operation, event = self._decode(value), None, {}
        if not self._strict and (had_schema or not given.keys().isdisjoint(connect.MARKS)):
            given, operation = self._unwrap(role, given, had_schema, b'"scale"' in (value or b""))
        for field, steps in self._paths[role].items():
            if steps[0] == KAFKA_KEY:
                found = self._in_key(field, steps, kafka_key)
            else:
                found = _header_text(headers, steps[1]) if steps[0] == HEADER else _find(given, steps)
            if operation is not None and found is None and (role, field) == ("labels", "label"):
                raise EventError(PASSED_OVER, "the row has no label yet")
            if found is not _ABSENT:
                event[field] = found
            elif field == "id" or (role, field) == ("labels", "label"):
                problem = f"the event has no {'.'.join(steps)}, which is its {field}"
                if operation and "after" in given and "after" not in steps:
                    problem += ": in a change event, the row is under `after`"
                raise EventError("invalid_event", problem)
        if role == "features":
            features = _find(given, self._features)
            if not isinstance(features, dict):
                raise EventError("invalid_event", f"the event has no object {'.'.join(self._features)}")
            if dict in map(type, features.values()) or max(map(len, features), default=0) > _MAX_PATH_LENGTH:
                self._flatten(features, self._features, event.setdefault("features", {}))
            else:  # the usual case, and far quicker
                skipped = self._not_at_top
                event["features"] = {name: cell for name, cell in features.items() if name not in skipped}
            if operation == connect.UPDATE:
                event[IS_UPDATE] = True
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
            if field in event and not _is_outside(steps):
                _place(shaped, steps, event[field])
        return msgspec.json.encode(shaped)

    def outside(self, role: str, value: bytes, usual_key: bytes | None) -> tuple[bytes | None, Headers]:
        """The Kafka key and the headers that go with what `outward` makes of this event."""
        event, placed = self._decode(value), self._paths[role]
        key: dict[str, Any] = {}
        headers = {}
        for field in placed.keys() & event.keys():
            if placed[field][0] == HEADER:
                headers[placed[field][1]] = str(event[field]).encode()
        for field, steps in placed.items():
            if field in event and steps[0] == KAFKA_KEY:
                _place(key, steps, event[field])
        found = key.get(KAFKA_KEY)
        if found is None:
            return usual_key, headers
        return msgspec.json.encode(found) if isinstance(found, dict) else found.encode(), headers

    def name_of(self, field: str) -> str:
        """What a table would call the column at this field's path."""
        steps = self._paths["features"][field]
        is_inside = steps[: len(self._features)] == self._features
        return field if _is_outside(steps) else ".".join(steps[len(self._features) if is_inside else 0 :])

    @property
    def overfills_key(self) -> bool:
        """Whether some field is the whole Kafka key, and another is to be written there too."""
        in_key = ([it for it in placed.values() if it[0] == KAFKA_KEY] for placed in self._paths.values())
        return any(len(paths) > 1 and (KAFKA_KEY,) in paths for paths in in_key)

    def id_in_kafka_key(self, role: str) -> bool:
        return self._paths[role]["id"][0] == KAFKA_KEY

    def is_feature(self, flat_name: str) -> bool:
        """Sent as it is, a column at the label's path would pass for the label."""
        steps = (*self._features, *flat_name.split("."))
        outer = (steps[:length] for length in range(len(self._features) + 1, len(steps) + 1))
        return self._not_features.isdisjoint([*outer, (*self._features, flat_name)])

    def _unwrap(
        self, role: str, given: dict[str, Any], had_schema: bool, has_scales: bool
    ) -> tuple[dict[str, Any], str | None]:
        """Return the event in which the paths are to be found, and what happened to its row, if it says."""
        body, is_wrapped = given, connect.is_envelope(given)
        if is_wrapped:
            body = connect.payload_of(given) if has_scales else given["payload"]
            if body is None:
                raise EventError(PASSED_OVER, "it is a tombstone")
            if not isinstance(body, dict):
                return given, None
        operation = connect.operation_of(body)
        if operation == connect.DELETE and not self._reads_deletes(role):
            raise EventError(PASSED_OVER, "it is a delete")
        if has_scales and not is_wrapped and (had_schema or operation):
            body = connect.with_variable_decimals(body)
        return given | {"payload": body} if is_wrapped and self._starts_at_envelope(role) else body, operation

    def _reads_deletes(self, role: str) -> bool:
        """Whether the paths ask for the row as it was, or take what happened to it for the label."""
        placed = self._paths[role]
        row = (*placed["id"], *(self._features if role == "features" else placed.get("label", ())))
        return "before" in row or not connect.OPERATION_MARKS.isdisjoint(placed.get("label", ())[-1:])

    def _starts_at_envelope(self, role: str) -> bool:
        """The id decides, since a row may have a column that is named "payload"."""
        placed = self._paths[role]
        paths = [*placed.values(), *([self._features, *self._not_features] if role == "features" else [])]
        deciding = paths if _is_outside(placed["id"]) else [placed["id"]]
        return any(steps[:1] in (("payload",), ("schema",)) for steps in deciding)

    def _in_key(self, field: str, steps: Steps, kafka_key: bytes | None) -> Any:
        if not kafka_key:
            return _ABSENT
        if len(steps) == 1:  # A model's key stays as it is written, since models are stored under it.
            return key_as_id(kafka_key) if field == "id" and self._decodes_key else key_text(kafka_key)
        fields = key_fields(kafka_key)
        found = _find(fields, steps[1:])
        return _find(fields, steps[2:]) if found is _ABSENT and steps[1] == "payload" else found

    def _require_key(self, key_field: str, role: str, event: dict[str, Any]) -> None:
        """The Kafka key is the id here. If it stood in for a missing key, each id would get a model."""
        if event.get(key_field) is None and event.get("features", {}).get(key_field) is None:
            path = ".".join(self._paths[role][key_field])
            raise EventError("missing_key", f"the event has no {path}, and its Kafka key is its id")

    def _flatten(self, nested: dict[str, Any], place: Steps, flat: dict[str, Any]) -> None:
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


def steps_of(path: FieldPath) -> Steps:
    steps = tuple(path.split(".") if isinstance(path, str) else path)
    return (HEADER, ".".join(steps[1:])) if len(steps) > 2 and steps[0] == HEADER else steps


def spell_path(steps: Steps) -> FieldPath:
    return list(steps) if any("." in name for name in steps) else ".".join(steps)


def _is_outside(steps: Steps) -> bool:
    return steps[0] in (KAFKA_KEY, HEADER)


def _find(event: Any, steps: Steps) -> Any:
    for name in steps:
        event = event.get(name, _ABSENT) if isinstance(event, dict) else _ABSENT
    return event


def _place(event: dict[str, Any], steps: Steps, value: object) -> None:
    for name in steps[:-1]:
        if not isinstance(event.get(name), dict):
            event[name] = {}
        event = event[name]
    event[steps[-1]] = value


def _header_text(headers: Headers | None, name: str) -> Any:
    try:
        return headers[name].decode() if headers and name in headers else _ABSENT
    except UnicodeDecodeError:
        raise EventError("invalid_event", f"the header {name} is not UTF-8 text") from None
