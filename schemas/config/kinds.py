"""What sets each kind of pipeline apart in a configuration and on Kafka. Its logic is a `Program`."""

from typing import Any, NamedTuple

from thalweg.schemas.acquisition import AcquisitionConfig, Answer
from thalweg.schemas.budget import SentOutcome, SentRequest
from thalweg.schemas.events import FeatureEvent, LabelEvent


class PipelineKind(NamedTuple):
    """Topics go by their use, which is a field of `TopicNames`."""

    family: str  # as `PipelineConfig.family` gives it
    job: str  # completes "the pipeline …"
    inputs: dict[str, Any]  # each with its event type, in the order that breaks a tie in time
    outputs: tuple[str, ...]
    waits: dict[str, str]  # by use, the setting that says how long a topic's records are waited for
    event_fields: tuple[str, ...]  # which therefore cannot be the key_field
    settings: tuple[str, ...]  # those that it takes, of the ones that some kind does not
    parameters: dict[str, str]  # the entries of `params` that are settings too, each with its place there


_ROW_FIELDS = ("id", "features", "label", "time", "max_cost")
_ROW_SETTINGS = (
    *("label_wait", "feature_types", "drift_params", "performance_drift", "warm_start"),
    *("max_pending_megabytes", "max_features", "min_feature_rows", "max_classes"),
)
_LEARNER_SETTINGS = ("leaves", "max_categories", "max_model_megabytes", "drift_on")
_LABEL_SETTINGS = ("default_label", "label_settle", "positive_label", "labelling")
_STAGE_SETTINGS = ("entities", "derived", "max_entity_megabytes")
_LABEL_WAITS = dict.fromkeys(("features", "labels", "journal"), "label_wait")

PREDICT = PipelineKind(
    family="tree",
    job="predicts with a learner",
    inputs={"features": FeatureEvent, "labels": LabelEvent},
    outputs=("predictions", "drift"),
    waits=_LABEL_WAITS,
    event_fields=_ROW_FIELDS,
    settings=(
        *_ROW_SETTINGS,
        *_LEARNER_SETTINGS,
        *_LABEL_SETTINGS,
        *_STAGE_SETTINGS,
        *("explain", "auto_promote", "training", "challengers", "segments", "decision", "shared_model"),
    ),
    parameters={"feature_types": "feature_types"},
)
WATCH = PipelineKind(
    family="none",
    job="only watches for drift",
    inputs={"features": FeatureEvent},
    outputs=("drift",),
    waits={},
    event_fields=_ROW_FIELDS,
    settings=(*_ROW_SETTINGS, *_LEARNER_SETTINGS),
    parameters={},
)
ACQUIRE = PipelineKind(
    family="ufodt",
    job="buys its features",
    inputs={"features": FeatureEvent, "answers": Answer, "labels": LabelEvent},
    outputs=("queries", "predictions", "drift"),
    waits=_LABEL_WAITS | {"answers": "acquisition.longest_answer_wait"},
    event_fields=(*_ROW_FIELDS, "feature", "value"),
    settings=(
        *_ROW_SETTINGS,
        *_LABEL_SETTINGS,
        *_STAGE_SETTINGS,
        "costs",
        "policy",
        "acquisition",
        "decision",
    ),
    parameters={name: name for name in ("costs", "policy", "feature_types", "seed")}
    | {"derived": "derived"}
    | {name: f"acquisition.{name}" for name in AcquisitionConfig.__struct_fields__},
)
SPEND = PipelineKind(
    family="bandit",
    job="spends a budget",
    inputs={"requests": SentRequest, "outcomes": SentOutcome},
    outputs=("decisions", "alerts"),
    waits=dict.fromkeys(("requests", "outcomes", "journal"), "spending.outcome_wait"),
    event_fields=(*_ROW_FIELDS, "reward", "cost"),
    settings=("budget", "arms", "spending", "feature_types", "max_features", "max_categories"),
    parameters={"arms": "arms", "seed": "seed"}
    | {name: f"spending.{name}" for name in ("rho", "variance_floor", "discount", "randomise")},
)

KINDS = (PREDICT, WATCH, ACQUIRE, SPEND)
# Any other model is a learner of the registry.
KINDS_BY_MODEL = {"ufodt": ACQUIRE, "omega-ucb": SPEND, "omega-star-ucb": SPEND, "none": WATCH}


def kind_of(model: str) -> PipelineKind:
    return KINDS_BY_MODEL.get(model, PREDICT)
