"""The settings to replay with: a configuration, flags, or both."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from thalweg.cli.options import choose_pipeline
from thalweg.cli.terminal import UsageError
from thalweg.schemas.acquisition import AcquisitionConfig
from thalweg.schemas.config.file import load_config
from thalweg.schemas.config.pipelines import EngineSettings, PipelineConfig, engine_settings


@dataclass(frozen=True)
class Variant:
    title: str
    flags: dict[str, Any]
    pipeline: PipelineConfig | None = None

    @classmethod
    def from_file(
        cls, path: Path, name: str | None, flags: dict[str, Any], usual_name: str = ""
    ) -> "Variant":
        config = load_config(path)
        if name is None and usual_name in config.pipelines:
            name = usual_name
        return cls(str(path), flags, config.pipelines[choose_pipeline(config, name)])

    @property
    def changes_nothing(self) -> bool:
        return self.pipeline is None and not self.flags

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
