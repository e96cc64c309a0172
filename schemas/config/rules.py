"""The rules that hold between the settings that a user gives. Each raises a `ValueError` with a remedy."""

import msgspec

from thalweg.schemas.acquisition import check_acquisition
from thalweg.schemas.budget import check_budget
from thalweg.schemas.config.derived_rules import check_derived
from thalweg.schemas.config.drift import check_drift_params
from thalweg.schemas.config.kinds import ACQUIRE, KINDS, PREDICT, SPEND, WATCH
from thalweg.schemas.config.labelling import check_labelling
from thalweg.schemas.config.parameters import check_models, find_learner, with_parameters_placed
from thalweg.schemas.config.purchases import policy_of
from thalweg.schemas.config.settings import MAX_SEGMENTS, EngineSettings
from thalweg.schemas.events import MAX_LABEL_LENGTH, label_number
from thalweg.schemas.section import milliseconds, require_plain_text

_DEFAULTS = msgspec.structs.asdict(EngineSettings())
_OF_SOME_KINDS = dict.fromkeys(name for kind in KINDS for name in kind.settings)
_ONLY_FOR_CLASSES = {
    "decision": "it chooses among classes",
    "positive_label": "it names a class",
    "training": "embeddings and students are trained on classes",
    "drift_on": "embeddings are trained on classes",
}


def check_settings(given: EngineSettings) -> None:
    milliseconds(given.label_wait, "label_wait")
    if given.label_settle is not None:
        milliseconds(given.label_settle, "label_settle")
    if given.task == "regression":
        _check_regression(given)
    for name in _OF_SOME_KINDS:
        is_usual = getattr(given, name, None) == _DEFAULTS.get(name) or (name, given.policy) == (
            "policy",
            "ec2",
        )
        if name not in given.kind.settings and not is_usual:
            if given.kind is PREDICT:
                find_learner("", given.model, given.task)  # An unknown name is the likelier mistake.
            raise ValueError(f'{name} does not go with model = "{given.model}": leave it out')
    settings = with_parameters_placed(given)
    check_models(settings)
    if settings.kind is ACQUIRE:
        watches_errors = settings.performance_drift and settings.drift != "off"
        check_acquisition(settings.costs, settings.acquisition, settings.feature_types, watches_errors)
    elif settings.kind is SPEND:
        if settings.drift not in ("off", _DEFAULTS["drift"]):
            raise ValueError("a bandit has no drift detector: leave out drift, and see spending.discount")
        check_budget(settings.budget, settings.arms, settings.spending, settings.key_field is not None)
    elif settings.kind is WATCH and settings.drift == "off":
        raise ValueError('model = "none" with drift = "off" leaves nothing to do')
    if settings.drift_on == "embedding" and settings.drift == "off":
        raise ValueError('drift_on = "embedding" needs a detector, but drift is "off"')
    check_drift_params(settings.drift_params, settings.drift)
    if settings.labelling is not None:
        check_labelling(settings.labelling, settings.shards)
    _check_key(settings)
    check_derived(settings)
    if settings.kind is ACQUIRE:
        policy_of(settings)
    _check_label("default_label", settings.default_label)
    _check_label("positive_label", settings.positive_label)
    if len(settings.segments) > MAX_SEGMENTS:
        raise ValueError(f"there are {len(settings.segments)} segments, and the limit is {MAX_SEGMENTS}")
    require_plain_text(settings.key_field, *settings.feature_types, *settings.segments)


def _check_regression(settings: EngineSettings) -> None:
    if settings.kind is not PREDICT:
        raise ValueError(
            f'task = "regression" does not go with model = "{settings.model}", whose pipeline '
            f"{settings.kind.job} and predicts no number: leave out one of the two"
        )
    for name, cause in _ONLY_FOR_CLASSES.items():
        if getattr(settings, name) != _DEFAULTS[name] and (name, settings.drift_on) != ("drift_on", "all"):
            raise ValueError(f'{name} does not go with task = "regression", as {cause}: leave it out')
    if settings.default_label is not None:
        try:
            label_number(settings.default_label)
        except ValueError as error:
            raise ValueError(f"default_label {error}") from None


def _check_key(settings: EngineSettings) -> None:
    field = settings.key_field
    if settings.shards > 1 and field is None:
        raise ValueError("shards above 1 needs a key_field, because one model lives in one shard")
    if field in settings.kind.event_fields or any(letter < " " or letter in '"\\' for letter in field or ""):
        raise ValueError(f"key_field cannot be {field!r}: name a field such as 'customer'")
    if settings.fields and settings.fields.key and field is None:
        raise ValueError("fields.key says where the key is, but there is no key_field to name it")
    if settings.shared_model and field is None:
        raise ValueError("shared_model needs a key_field: without one, all rows share a model already")
    flags_a_class = settings.decision is not None and settings.decision.error_costs is None
    if settings.shared_model and flags_a_class and settings.positive_label is None:
        raise ValueError(
            "shared_model with this decision needs a positive_label, as a new key has no labels that tell "
            "which class to flag"
        )


def _check_label(setting: str, label: object) -> None:
    if label != label or len(str(label)) > MAX_LABEL_LENGTH:
        raise ValueError(f"{setting} must be a label of at most {MAX_LABEL_LENGTH} characters, and not nan")
    if isinstance(label, int) and abs(label) >= 2**63:
        raise ValueError(f"{setting} is too large a number: put it in quotes")
    require_plain_text(label)
