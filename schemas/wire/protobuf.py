"""Reads Protobuf records as plain values, with the names that their .proto file gives the fields.

Protobuf's own JSON would not do: it writes 64-bit integers as text, and leaves out a field that is zero.
"""

import base64
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from thalweg.schemas.wire.codec import MAX_DEPTH, EventError
from thalweg.schemas.wire.decimals import scaled

_MAX_NAME_CHARACTERS = 4_000_000  # An empty message takes two bytes, however many fields it has.
_MAX_VARINT_BYTES = 5
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def _milliseconds(seconds: int, nanos: int) -> int | float:
    whole, rest = divmod(nanos, 1_000_000)
    return seconds * 1000 + whole + (rest / 1e6 if rest else 0)


# Times become what Avro's usual types hold: milliseconds, or days since 1970.
_WELL_KNOWN: dict[str, Callable[[dict[str, Any]], Any]] = {
    **{f"google.protobuf.{kind}Value": lambda it: it["value"] for kind in _WRAPPERS},
    "google.protobuf.Timestamp": lambda it: _milliseconds(it["seconds"], it["nanos"]),
    "google.protobuf.Duration": lambda it: _milliseconds(it["seconds"], it["nanos"]),
    "google.protobuf.Struct": lambda it: it["fields"],
    "google.protobuf.ListValue": lambda it: it.get("values", []),
    "google.protobuf.Value": lambda it: next(
        (item for name, item in it.items() if item is not None and name != "null_value"), None
    ),
    "google.type.Date": lambda it: (
        (date(it["year"], it["month"], it["day"]) - date(1970, 1, 1)).days if all(it.values()) else None
    ),
    "google.type.TimeOfDay": lambda it: _milliseconds(
        it["hours"] * 3600 + it["minutes"] * 60 + it["seconds"], it["nanos"]
    ),
    "confluent.type.Decimal": lambda it: scaled(it["value"], it["scale"]),
}


def protobuf_reader(texts: Sequence[str], name: str) -> Callable[[bytes], Any]:
    """`texts` are file descriptors in base64, and end with the record's own, which messages call `name`."""
    pool = DescriptorPool()
    files = [FileDescriptorProto.FromString(base64.b64decode(text)) for text in texts]
    for file in files:
        pool.Add(file)
    classes: dict[tuple[int, ...], Any] = {}

    def read(data: bytes) -> Any:
        try:
            indexes, start = _message_indexes(data)
            if indexes not in classes:
                classes[indexes] = GetMessageClass(pool.FindMessageTypeByName(_type_at(files[-1], indexes)))
            return _Walk().message(classes[indexes].FromString(data[start:]), 1)
        except EventError:
            raise
        except (DecodeError, ValueError, KeyError, TypeError) as error:
            raise EventError("invalid_protobuf", f"it does not follow {name}: {_cause(error)}") from None

    return read


def _cause(error: Exception) -> str:
    """The libraries' words change with their versions, and a dead letter must not."""
    return str(error) if isinstance(error, _MismatchError) else "its bytes cannot be decoded"


class _MismatchError(ValueError):
    pass


def _message_indexes(data: bytes) -> tuple[tuple[int, ...], int]:
    """Return the way through the file to the record's type, and where the message starts."""
    numbers = _varints(data)
    count, end = next(numbers)
    if not 0 <= count <= MAX_DEPTH:
        raise _MismatchError("it does not start with the indexes of a message type")
    steps = [next(numbers) for _ in range(count)] or [(0, end)]
    return tuple(index for index, _ in steps), steps[-1][1]


def _varints(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield each zigzag number with its end."""
    number = length = 0
    for end, byte in enumerate(data, 1):
        number |= (byte & 0x7F) << 7 * length
        length += 1
        if byte < 0x80:
            yield (number >> 1) ^ -(number & 1), end
            number = length = 0
        elif length == _MAX_VARINT_BYTES:
            break
    raise _MismatchError("it does not start with the indexes of a message type")


def _type_at(file: FileDescriptorProto, indexes: tuple[int, ...]) -> str:
    names, choices = [file.package] if file.package else [], file.message_type
    for index in indexes:
        if not 0 <= index < len(choices):
            raise _MismatchError(f"it names message type {list(indexes)}, which that lacks")
        names.append(choices[index].name)
        choices = choices[index].nested_type
    return ".".join(names)


class _Walk:
    def __init__(self) -> None:
        self._room = _MAX_NAME_CHARACTERS

    def message(self, message: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise EventError("too_deep", f"messages are nested more than {MAX_DEPTH} deep")
        kind: Descriptor = message.DESCRIPTOR
        for stray in UnknownFieldSet(message):
            # The parser sets such a value aside, and the field would be read as zero.
            if (declared := kind.fields_by_number.get(stray.field_number)) is not None:
                raise _MismatchError(f"its field {declared.name} holds a value of another type")
        plain: dict[str, Any] = {}
        given = dict(message.ListFields())
        for field in kind.fields:
            name, inner = field.name, field.message_type
            self._room -= len(name)
            if inner is not None and inner.GetOptions().map_entry:
                # A map's own order differs from run to run.
                entries, item = given.get(field, {}), inner.fields_by_name["value"]
                plain[name] = {str(key): self._value(item, entries[key], depth) for key in sorted(entries)}
            elif field.is_repeated:
                if field in given:
                    plain[name] = [self._value(field, item, depth) for item in given[field]]
            elif field in given or field.has_default_value or not field.has_presence:
                plain[name] = self._value(field, given.get(field, field.default_value), depth)
            else:
                plain[name] = None
        if self._room < 0:
            raise EventError("too_long", f"its fields' names pass {_MAX_NAME_CHARACTERS:,} characters in all")
        simplify = _WELL_KNOWN.get(kind.full_name)
        return plain if simplify is None else simplify(plain)

    def _value(self, field: FieldDescriptor, value: Any, depth: int) -> Any:
        if field.message_type is not None:
            return self.message(value, depth + 1)
        if field.enum_type is None:
            return value
        symbol = field.enum_type.values_by_number.get(value)
        text = str(value) if symbol is None else symbol.name
        self._room -= len(text)
        return text
