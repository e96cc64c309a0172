"""The settings to replay with: a configuration, flags, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from thalweg.models.core.state import StateError
from thalweg.models.external.own_model import OwnModel, UnnamedFeaturesError
from thalweg.schemas.acquisition import AcquisitionConfig
from thalweg.schemas.config.expert import check_expert
from thalweg.schemas.config.kinds import PREDICT
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.parameters import with_parameters_placed
from thalweg.schemas.config.pipelines import PipelineConfig, engine_settings
from thalweg.schemas.config.rules import check_settings
from thalweg.schemas.config.settings import DEFAULT_TREE, EngineSettings
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.error_costs import error_costs_for
from thalweg.workers.own_model import read_own_model

_OF_EXPERT = ("expert", "expert_features", "expert_classes")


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
        flags = {name: value for name, value in self.flags.items() if name not in _OF_EXPERT}
        fields = msgspec.structs.asdict(base) | flags | forced
        fields["model_is_named"] |= "model" in self.flags
        if (
            not fields["model_is_named"]
            and fields["task"] == "classification"
            and (fields["key_field"] or "leaves" in self.flags)
        ):
            fields["model"] = DEFAULT_TREE
        # A state's or a recording's parameters are those of its own model.
        inherited = base.params if self.pipeline or fields["model"] == base.model else {}
        fields["params"] = {name: inherited[name] for name in inherited if name not in self.flags} | params
        fields["drift_params"] = msgspec.structs.asdict(base.drift_params) | self.flags.get(
            "drift_params", {}
        )
        if self.flags.get("drift") == "off" and "drift_params" not in self.flags:
            del fields["drift_params"]
        fields["bare_alarms"] &= "drift_params" not in self.flags
        if "labelling" in self.flags:
            fields["labelling"] = _labelling(base.labelling, self.flags["labelling"])
        if "leaves" in params and "leaves" not in self.flags:
            del fields["leaves"]
        if "error_costs" in fields:
            costs = error_costs_for(fields.pop("error_costs"), str)
            if fields["model"] != "ufodt" and any(it not in costs for row in costs.values() for it in row):
                raise UsageError('the decision "refer" in --error-costs needs --model ufodt')
            fields["decision"] = {"error_costs": costs}
        nested = {name: fields.pop(name) for name in AcquisitionConfig.__struct_fields__ if name in fields}
        fields["acquisition"] = msgspec.structs.asdict(base.acquisition) | nested
        if (nested or {"costs", "policy"} & set(self.flags)) and fields["model"] != "ufodt":
            raise UsageError(f"the flags for buying features need --model ufodt, not {fields['model']}")
        try:
            settings = with_parameters_placed(msgspec.convert(fields, EngineSettings), overriding=True)
            check_settings(settings)
        except ValueError as error:
            raise UsageError(str(error).removesuffix(" - at `$.labelling`")) from None
        return settings

    @property
    def keeps_expert(self) -> bool:
        """Whether that of a state or a recording stays."""
        return self.pipeline is None and self.flags.keys().isdisjoint(_OF_EXPERT)

    def expert(
        self, settings: EngineSettings, warn: Callable[[str], None], columns: Sequence[str] = ()
    ) -> OwnModel | None:
        """Without a configuration, a model that names no features gets a table's `columns`, if they fit."""
        path, features, classes = (
            self.flags.get(name, getattr(self.pipeline, name, None)) for name in _OF_EXPERT
        )
        try:
            check_expert(settings, path is not None, bool(features or classes))
            if path is None:
                return None
            try:
                return read_own_model(path, features or (), classes or (), settings)
            except UnnamedFeaturesError as error:
                if self.pipeline is not None or error.count != len(columns):
                    raise
            warn(f"{path} does not name its features, so it gets the table's in order: {', '.join(columns)}")
            return read_own_model(path, columns, classes or (), settings)
        except StateError as error:
            raise UsageError(f"{path}: {error}") from None
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _base(self, otherwise: EngineSettings) -> EngineSettings:
        """A configuration that names no model has that of the recording or the state."""
        settings = otherwise if self.pipeline is None else engine_settings(self.pipeline)
        if settings.model_is_named and self.pipeline is not None:
            return settings
        if (task := self.flags.get("task", settings.task)) != otherwise.task and settings.kind is PREDICT:
            otherwise = EngineSettings(task=task)  # The model of another task is no use.
            if self.pipeline is None:
                settings = msgspec.structs.replace(settings, params={}, challengers={})
        if settings.kind is not otherwise.kind or (not otherwise.model_is_named and task == settings.task):
            return settings
        return msgspec.structs.replace(
            settings, model=otherwise.model, model_is_named=otherwise.model_is_named
        )


def _labelling(configured: LabellingConfig | None, given: Any) -> Any:
    """A rate takes the place of any budget."""
    if not isinstance(given, dict):
        return given
    if configured is None and given.keys() == {"policy"}:
        raise UsageError("--label-policy needs --label-budget, or a configuration with a [labelling] section")
    kept = msgspec.structs.asdict(configured) if configured else {}
    if "rate" in given:
        kept = {name: kept[name] for name in kept.keys() & {"policy", "random_share"}}
    return kept | given
