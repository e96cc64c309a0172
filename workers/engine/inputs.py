"""Reads the id, the model key and the label of an input record."""

from typing import Any

from thalweg.models.vocabulary import MAX_LABEL_LENGTH, InputError, as_text
from thalweg.schemas.codec import EventDecoder, EventError
from thalweg.schemas.events import ControlEvent, FeatureEvent, Identified, LabelEvent

MAX_ID_LENGTH = 1024


class InputReader:
    """The sequencer routes by the same key that the engine reads, so both use this class."""

    def __init__(self, key_field: str | None) -> None:
        self._key_field = key_field
        self.decode_features = EventDecoder(FeatureEvent, key_field).decode
        self.decode_label = EventDecoder(LabelEvent, key_field).decode
        self._decode_names = EventDecoder(Identified, key_field).decode
        self.decode_control = EventDecoder(ControlEvent).decode

    def model_key(self, event: Any, features: object, kafka_key: bytes | None) -> str | None:
        """Look in the top-level field, then among the features, then at the Kafka key."""
        if self._key_field is None:
            return None
        found = event.key
        if found is None and isinstance(features, dict):
            found = features.get(self._key_field)
        try:
            key = as_text(kafka_key.decode() if found is None and kafka_key else found)
        except (UnicodeDecodeError, InputError):
            raise InputError("invalid_key", "the key must be UTF-8 text, a number or a boolean") from None
        if key is None:
            raise InputError("missing_key", f"the event has no {self._key_field!r}, and no Kafka key")
        if len(key) > MAX_ID_LENGTH:
            raise InputError("too_long", f"the key passes {MAX_ID_LENGTH} characters")
        return key

    def identify(
        self, role: str, kafka_key: bytes | None, value: bytes | None
    ) -> tuple[str | None, str | None]:
        """Return a record's id and model key, as far as they can be read."""
        if role == "control":
            return None, None
        row_id = None
        try:
            event = self._decode_names(value)
            row_id = id_text(event.id)
            return row_id, self.model_key(event, event.features if role == "features" else None, kafka_key)
        except (EventError, InputError):
            return row_id, None


def id_text(given: object) -> str:
    text = given if type(given) is str else as_text(given)
    if not text:
        raise InputError("invalid_event", "the id is empty")
    if len(text) > MAX_ID_LENGTH:
        raise InputError("too_long", f"the id passes {MAX_ID_LENGTH} characters")
    return text


def label_text(given: object) -> str:
    text = given if type(given) is str else as_text(given)
    if text is None:
        raise InputError("missing_label", "the label is null")
    if len(text) > MAX_LABEL_LENGTH:
        raise InputError("too_long", f"the label passes {MAX_LABEL_LENGTH} characters")
    return text
