"""The settings to replay with: a configuration, flags, or both."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from thalweg.schemas.acquisition import AcquisitionConfig
from thalweg.schemas.config.pipelines import EngineSettings, PipelineConfig, engine_settings
from thalweg.workers.errors import UsageError


@dataclass(frozen=True)
class Variant:
    title: str
    flags: dict[str, Any]
    pipeline: PipelineConfig | None = None

    @property
    def changes_nothing(self) -> bool:
        return self.pipeline is None and not self.flags

    def model(self, otherwise: EngineSettings) -> str:
        return str(self.flags.get("model", (self.pipeline or otherwise).model))

    def settings(self, otherwise: EngineSettings, **forced: Any) -> EngineSettings:
        """Flags override the configuration, and the outcome is checked as a configuration is."""
        base = otherwise if self.pipeline is None else engine_settings(self.pipeline)
        fields = msgspec.structs.asdict(base) | self.flags | forced
        nested = {name: fields.pop(name) for name in AcquisitionConfig.__struct_fields__ if name in fields}
        fields["acquisition"] = msgspec.structs.asdict(base.acquisition) | nested
        if (nested or {"costs", "policy"} & set(self.flags)) and fields["model"] != "ufodt":
            raise UsageError(f"the flags for buying features need --model ufodt, not {fields['model']}")
        try:
            return msgspec.convert(fields, EngineSettings)
        except msgspec.ValidationError as error:
            raise UsageError(str(error)) from None


def key_field_for(column: str) -> str:
    """The events' field for the key in this column: its own name, if that can be one."""
    with suppress(msgspec.ValidationError):
        if column.isprintable():
            return str(msgspec.convert({"key_field": column}, EngineSettings).key_field)
    return "key"
