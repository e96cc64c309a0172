"""The settings to replay with: a configuration, flags, or both."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from thalweg.schemas.acquisition import AcquisitionConfig
from thalweg.schemas.config.kinds import PREDICT
from thalweg.schemas.config.parameters import with_parameters_placed
from thalweg.schemas.config.pipelines import PipelineConfig, engine_settings
from thalweg.schemas.config.rules import check_settings
from thalweg.schemas.config.settings import EngineSettings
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
        return str(self.flags.get("model", self._base(otherwise).model))

    def settings(self, otherwise: EngineSettings, **forced: Any) -> EngineSettings:
        """Flags override the configuration, and the outcome is checked as a configuration is."""
        base, params = self._base(otherwise), self.flags.get("params", {})
        fields = msgspec.structs.asdict(base) | self.flags | forced
        fields["model_is_named"] |= "model" in self.flags
        # A state's or a recording's parameters are those of its own model.
        inherited = base.params if self.pipeline or fields["model"] == base.model else {}
        fields["params"] = {name: inherited[name] for name in inherited if name not in self.flags} | params
        if "leaves" in params and "leaves" not in self.flags:
            del fields["leaves"]
        nested = {name: fields.pop(name) for name in AcquisitionConfig.__struct_fields__ if name in fields}
        fields["acquisition"] = msgspec.structs.asdict(base.acquisition) | nested
        if (nested or {"costs", "policy"} & set(self.flags)) and fields["model"] != "ufodt":
            raise UsageError(f"the flags for buying features need --model ufodt, not {fields['model']}")
        try:
            settings = with_parameters_placed(msgspec.convert(fields, EngineSettings), overriding=True)
            check_settings(settings)
        except ValueError as error:
            raise UsageError(str(error)) from None
        return settings

    def _base(self, otherwise: EngineSettings) -> EngineSettings:
        """A configuration that names no model has that of the recording or the state."""
        settings = otherwise if self.pipeline is None else engine_settings(self.pipeline)
        if settings.model_is_named and self.pipeline is not None:
            return settings
        if (task := self.flags.get("task", settings.task)) != otherwise.task and settings.kind is PREDICT:
            otherwise = EngineSettings(task=task)  # The model of another task is no use.
            if self.pipeline is None:
                settings = msgspec.structs.replace(settings, params={}, challengers={})
        if settings.kind is not otherwise.kind:
            return settings
        return msgspec.structs.replace(
            settings, model=otherwise.model, model_is_named=otherwise.model_is_named
        )


def key_field_for(column: str) -> str:
    """The events' field for the key in this column: its own name, if that can be one."""
    with suppress(msgspec.ValidationError):
        if column.isprintable():
            return str(msgspec.convert({"key_field": column}, PipelineConfig).key_field)
    return "key"
