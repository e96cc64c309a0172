"""The events that Thalweg reads and writes, one JSON object a record."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec

EventId = str | int | float
Label = str | bool | int | float
ChangeKind = Literal["level", "spread", "stuck", "missing", "range", "category", "relation"]
PlainName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9._:-]{1,100}\Z")]

HIGH_IMPACT = 0.1  # A new drift event with this much raises an alert.
MAX_LABEL_LENGTH = 150
MAX_LABEL_SIZE = 1e100  # of a regression's, so that squares and their sums stay finite


def label_number(given: Any) -> float:
    """Read a regression's label, which may be text. A `ValueError` completes the words "the label"."""
    number = math.nan
    # `float` also accepts booleans and "1_0".
    if not isinstance(given, bool) and not (isinstance(given, str) and "_" in given):
        with suppress(ValueError, OverflowError):
            number = float(given)
    if not math.isfinite(number):
        raise ValueError(f"{str(given)[:40]!r} is no finite number, which a regression needs")
    if abs(number) > MAX_LABEL_SIZE:
        raise ValueError(f"{number:g} is further from 0 than the limit of {MAX_LABEL_SIZE:g}")
    return number


class FeatureEvent(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """A row to predict. It may carry its label, which is learned after the prediction."""

    id: EventId
    features: dict[str, Any]
    label: Label | None = None
    time: Any = None
    max_cost: Any = None  # where features are bought, in place of the pipeline's


class LabelEvent(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """The true label of the row with this id. Its `time` is when it became known, for windows of labels."""

    id: EventId
    label: Label | None
    time: Any = None


class Identified(msgspec.Struct, kw_only=True, gc=False):
    """The parts of an input that name its row and model, which can be read even if the rest is wrong."""

    id: Any = None
    features: Any = None


class ArtifactChunk(msgspec.Struct, kw_only=True):
    """A piece of an artifact file, counted from 0. In JSON, `data` is base64."""

    index: Annotated[int, msgspec.Meta(ge=0)]
    data: bytes


class Forgetting(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What `forget` removes: whatever any field selects. The patterns are a shell's, such as `debug_*`."""

    features: list[str] = []
    features_like: list[str] = []
    unused_features: bool = False
    labels: list[Label] = []
    labels_like: list[str] = []
    rare_labels: bool = False


class ControlEvent(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A command to a pipeline's models. `name` is that of a checkpoint, a challenger or an artifact."""

    command: Literal[
        "freeze",
        "resume",
        "checkpoint",
        "rollback",
        "delete-checkpoint",
        "upload",
        "shadow",
        "promote",
        "drop-shadow",
        "forget",
    ]
    name: PlainName | None = None
    chunk: ArtifactChunk | None = None
    what: Forgetting | None = None


class PathStep(msgspec.Struct, kw_only=True):
    """A condition on the way to the leaf that answered. If `missing`, the row lacked the feature."""

    feature: str
    operator: str
    value: float | str | None
    missing: bool


class Reason(msgspec.Struct, gc=False):
    """Without the feature, the score or the value would be lower by `contribution`."""

    feature: str
    value: float | str | None
    contribution: float


class Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    """The answer to one feature event. `label`, or a regression's `value`, is null until one is learned."""

    event_id: str
    id: str
    key: str | None
    label: str | None
    probabilities: dict[str, float]
    model_version: int
    labels_learned: int
    warming_up: bool
    path: list[PathStep] | None = None
    artifact: str | None = None  # the trained embedding or student that answered
    read: list[str] | None = None  # the features that were bought for it, in order
    cost: str | None = None
    challenger: str | None = None  # on the challengers' topic, the one that answered
    reasons: list[Reason] | None = None
    # Only a regression has these three: its answer, and the ends of that answer's interval.
    value: float | msgspec.UnsetType | None = msgspec.UNSET
    lower: float | msgspec.UnsetType | None = msgspec.UNSET
    upper: float | msgspec.UnsetType | None = msgspec.UNSET
    derived: dict[str, float | None] | None = None
    incomplete: list[str] | None = None  # the features that it wanted to buy, and that never came


class LabelRequest(msgspec.Struct, gc=False):
    """Asks for the label of a row, which had the chance `propensity` of being asked for."""

    event_id: str
    id: str
    key: str | None
    propensity: float


class Position(msgspec.Struct, kw_only=True):
    """A feature event: its id, its time and its place in Kafka."""

    id: str
    time: str | None
    topic: str
    partition: int
    offset: int


class CategoryShare(msgspec.Struct, kw_only=True):
    """A category's share of the rows on both sides of a change."""

    category: str
    before: float
    after: float


class DriftedFeature(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A feature that changed. `before` and `after` are the figures that show that kind of `change`."""

    name: str
    score: float
    mean_before: float | None
    mean_after: float | None
    change: ChangeKind | None = None
    before: float | None = None
    after: float | None = None
    categories: list[CategoryShare] = []


class DriftEvent(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A change in the features (`input`), or a rise in the error rate (`performance`)."""

    event_id: str
    key: str | None
    kind: Literal["input", "performance"]
    onset: Position
    detection: Position
    features: list[DriftedFeature]
    localised: bool
    severity: float
    error_rate_before: float | None = None
    error_rate_after: float | None = None
    mae_before: float | None = None  # of a regression, whose error rate is the share of large errors
    mae_after: float | None = None
    # Only events that an earlier version wrote lack these three.
    summary: str | None = None
    recurring: bool | None = None  # This state was seen before.
    impact: float | None = None  # from 0 to 1: how much the change moves the model's answers
    ended: bool = False  # It reports the end of a fault.


class DeadLetter(msgspec.Struct, kw_only=True):
    """An input record that was refused. In JSON, `source_key`, `value` and the headers' values are base64."""

    event_id: str
    id: str | None
    key: str | None
    reason: str
    message: str
    topic: str
    partition: int
    offset: int
    source_key: bytes | None
    value: bytes | None
    truncated: bool
    headers: dict[str, bytes] | msgspec.UnsetType = msgspec.UNSET  # those that the pipeline reads
