"""A model's `params`: which there are, and how they meet the settings that say the same."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from thalweg.schemas.config.decision import DecisionConfig
from thalweg.schemas.config.kinds import ACQUIRE, KINDS_BY_MODEL, PREDICT, SPEND
from thalweg.schemas.config.settings import MAIN, MAX_CHALLENGERS, RETIRING, EngineSettings
from thalweg.schemas.section import suggest

_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")


def with_parameters_placed(given: EngineSettings, overriding: bool = False) -> EngineSettings:
    """Move each parameter that is a setting too into that setting. A learner's own stay in `params`."""
    fields = {name: getattr(given, name) for name in EngineSettings.__struct_fields__}
    params = fields["params"] = dict(given.params)
    if given.kind is SPEND and "estimate_variance" in params:
        if not isinstance(estimates := params.pop("estimate_variance"), bool):
            raise ValueError("params.estimate_variance must be true or false")
        fields["model"] = "omega-star-ucb" if estimates else "omega-ucb"
    if given.kind is ACQUIRE and "error_costs" in params:
        if given.decision is not None and not overriding:
            raise ValueError("params.error_costs and decision are one setting: give only one of them")
        fields["decision"] = msgspec.convert({"error_costs": params.pop("error_costs")}, DecisionConfig)
    settings, defaults = EngineSettings(**fields), EngineSettings()
    for name in [name for name in params if name in given.kind.parameters]:
        place, value = given.kind.parameters[name], params.pop(name)
        section = place.rpartition(".")[0]
        owner, usual = (getattr(item, section) if section else item for item in (settings, defaults))
        if getattr(owner, name) != getattr(usual, name) and not overriding:
            raise ValueError(f"params.{name} and {place} are one setting: give only one of them")
        try:
            placed = msgspec.convert(msgspec.structs.asdict(owner) | {name: value}, type(owner))
        except msgspec.ValidationError as error:
            raise ValueError(f"params.{name}: {str(error).replace(f' - at `$.{name}`', '')}") from None
        settings = msgspec.structs.replace(settings, **{section: placed}) if section else placed
    if types := given.drift_params.feature_types:
        if settings.feature_types not in ({}, types) and not overriding:
            raise ValueError(
                "drift_params.feature_types and feature_types are one setting: give only one of them"
            )
        drift_params = msgspec.structs.replace(given.drift_params, feature_types={})
        settings = msgspec.structs.replace(settings, feature_types=types, drift_params=drift_params)
    return msgspec.structs.replace(settings, params=params)


def learner_parameters(settings: EngineSettings) -> dict[str, Any]:
    """The setting `leaves` is short for the parameter of that name."""
    return ({} if settings.leaves == "adaptive" else {"leaves": settings.leaves}) | settings.params


def check_models(settings: EngineSettings) -> None:
    """The parameters must have been placed."""
    if settings.kind is not PREDICT:
        known = [*settings.kind.parameters, *(["estimate_variance"] if settings.kind is SPEND else [])]
        _check_names("params", settings.model, settings.params, known)
        return
    if settings.params.get("leaves", settings.leaves) != settings.leaves != "adaptive":
        raise ValueError("params.leaves and leaves are one setting: give only one of them")
    _check_learner("", settings.model, learner_parameters(settings), settings.task)
    if len(settings.challengers) > MAX_CHALLENGERS:
        raise ValueError(
            f"there are {len(settings.challengers)} challengers, and the limit is {MAX_CHALLENGERS}"
        )
    for name, challenger in settings.challengers.items():
        if not _NAME.fullmatch(name) or name in (MAIN, RETIRING):
            raise ValueError(
                f"{name!r} cannot name a challenger: use up to 100 of A-Z a-z 0-9 . _ -, "
                f"and neither {MAIN!r} nor {RETIRING!r}"
            )
        if challenger.model in KINDS_BY_MODEL:
            raise ValueError(
                f"challengers.{name}.model cannot be {challenger.model!r}, whose pipeline "
                f"{KINDS_BY_MODEL[challenger.model].job}: give that a pipeline of its own"
            )
        if "feature_types" in challenger.params:
            raise ValueError(f"challengers.{name}.params.feature_types holds for all: set it in the pipeline")
        model = challenger.model or settings.model
        _check_learner(f"challengers.{name}.", model, challenger.params, settings.task)


def find_learner(place: str, model: str, task: str) -> Any:
    from thalweg.models import registry  # numba is slow to load, and `--help` needs none of it

    learners = registry.learners_for(task)
    if model not in learners:
        choices = learners if place or task == "regression" else [*learners, *KINDS_BY_MODEL]
        remedy = suggest(model, choices)
        if model in registry.LEARNERS:
            remedy = f'it predicts classes, and task = "regression" takes {" or ".join(learners)}'
        elif model in registry.REGRESSORS:
            remedy = 'it predicts numbers, which needs task = "regression"'
        elif "." in model:
            remedy = 'to run a file of your own, give it as the expert, and the model "expert"'
        raise ValueError(f"{place}model cannot be {model!r}: {remedy}")
    return learners[model]


def _check_learner(place: str, model: str, params: Mapping[str, Any], task: str) -> None:
    learner = find_learner(place, model, task)
    _check_names(f"{place}params", model, params, list(learner.defaults))
    try:
        learner(**{**learner.defaults, **params})
    except ValueError as error:
        raise ValueError(f"{place}params.{error}") from None


def _check_names(place: str, model: str, params: Mapping[str, Any], known: list[str]) -> None:
    for name in params:
        if name not in known:
            remedy = suggest(name, known) if known else "it takes none"
            raise ValueError(f"{place}.{name} is no parameter of {model}: {remedy}")
