"""Builds the events that answer rows."""

from collections.abc import Iterable
from itertools import repeat

from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.key_model import Shared


def make_predictions(
    shared: Shared,
    challenger: str | None,
    artifact: str | None,
    rows: list[Row],
    labels: Iterable[str | None],
    probabilities: Iterable[dict[str, float]],
    labels_learned: Iterable[int],
    warming_up: Iterable[bool],
) -> list[Prediction]:
    series = "prediction" if challenger is None else f"challenger.{challenger}"
    tags, origins = shared.context.partitions.tags, [row.origin for row in rows]
    event_ids = [f"{series}-{tags[it.source]}-{it.offset}" for it in origins]
    names = event_ids, [it.id for it in origins], [row.key for row in rows]
    version = repeat(shared.version)
    predictions = list(map(Prediction, *names, labels, probabilities, version, labels_learned, warming_up))
    for prediction in predictions if artifact or challenger else ():
        prediction.artifact, prediction.challenger = artifact, challenger
    return predictions
