"""The registry's schemas as part of a shard's state, so that neither recovery nor replay needs a registry."""

from collections.abc import Mapping

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.schemas.wire.registered import RegisteredSchema, SchemaBook
from thalweg.workers.engine.core.parts import Parts

_FORMAT = 1
_PART = "schemas"


class KnownSchemas(SchemaBook):
    _changed = False

    def add(self, schema: RegisteredSchema) -> None:
        self._changed |= self.by_id.get(schema.place) != schema
        super().add(schema)

    def save(self, parts: Parts, everything: bool) -> None:
        if self.by_id:
            wanted = everything or self._changed
            parts[_PART] = pack_state("schema list", _FORMAT, list(self.by_id.values())) if wanted else None
            self._changed &= everything

    def restore(self, parts: Mapping[str, bytes]) -> None:
        if _PART in parts:
            schemas, _ = unpack_state(parts[_PART], "schema list", _FORMAT, list[RegisteredSchema])
            self.by_id = {schema.place: schema for schema in schemas}
