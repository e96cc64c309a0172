"""How a pipeline's derived features must fit its other settings."""

import difflib

from thalweg.schemas.config.derived import MAX_ENTITIES, OF_NUMBERS, Definition, check_definitions, in_order
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import check_names

_LIKE_A_TYPO = 0.8


def following_purchases(settings: EngineSettings) -> dict[str, Definition]:
    """The ratios and differences that need a priced feature, in order. The model works these out itself."""
    following: dict[str, Definition] = {}
    for name in in_order(settings.derived) if settings.costs else ():
        if any(field in settings.costs or field in following for field in settings.derived[name].operands):
            following[name] = settings.derived[name]
    return following


def fields_read(settings: EngineSettings) -> dict[str, str]:
    """The events' features that the definitions read, each with a setting that names it."""
    read = {field: f"derived.{name}" for name, item in settings.derived.items() for field in item.fields}
    read |= dict.fromkeys(settings.entities, "entities")
    return {field: setting for field, setting in read.items() if field not in settings.derived}


def entity_fields(settings: EngineSettings) -> list[str]:
    """The features that only tell entities apart, and so are categories unless they are declared numeric."""
    definitions = settings.derived.values()
    by = dict.fromkeys([*settings.entities, *(field for item in definitions for field in item.by_fields)])
    others = {*settings.derived, *_numbers_read(settings)}
    return [field for field in by if field not in others and settings.feature_types.get(field) != "numeric"]


def check_derived(settings: EngineSettings) -> None:
    check_definitions(settings.derived)
    check_names("the entity", *settings.entities)
    if len(settings.entities) > MAX_ENTITIES:
        raise ValueError(f"there are {len(settings.entities)} entities, and the limit is {MAX_ENTITIES}")
    for name, definition in settings.derived.items():
        if name in (*settings.feature_types, *settings.costs, *settings.entities, settings.key_field):
            raise ValueError(f"derived.{name} has the name of one of the events' features: rename it")
        if definition.aggregate == "label_rate" and settings.task == "regression":
            raise ValueError(f'derived.{name}: a regression has no label_rate: use aggregate = "label_mean"')
        if definition.aggregate is not None:
            _require_one_shard(f"derived.{name}", definition.by_fields, settings)
    for entity in settings.entities:
        _require_one_shard(f"the entity {entity!r}", [entity], settings)
    known = [*settings.feature_types, *settings.derived]
    bought = {*settings.costs, *following_purchases(settings)}
    windows = {f"derived.{name}": it.fields for name, it in settings.derived.items() if not it.operands}
    for setting, fields in (windows | {"entities": settings.entities}).items():
        for field in (field for field in fields if field in bought):
            raise ValueError(
                f"{setting} reads {field!r}, which has a price: only a ratio or a difference can"
            )
    for field, setting in fields_read(settings).items():
        if field not in (*known, *bought) and (
            near := difflib.get_close_matches(field, known, 2, _LIKE_A_TYPO)
        ):
            for name in [name for name in near if f"derived.{name}" != setting and field not in name]:
                raise ValueError(
                    f"{setting} reads the unknown field {field!r}: did you mean {name!r}? "
                    "If the events do have it, declare it in feature_types"
                )


def _numbers_read(settings: EngineSettings) -> list[str]:
    return [
        field
        for item in settings.derived.values()
        for field in ([str(item.of)] if item.aggregate in OF_NUMBERS else item.operands)
    ]


def _require_one_shard(what: str, by: list[str], settings: EngineSettings) -> None:
    if settings.shards > 1 and settings.key_field not in by:
        raise ValueError(
            f"{what} would see only the events of one of the {settings.shards} shards: "
            f"set shards = 1, or define windows whose `by` includes the key, {settings.key_field!r}"
        )
