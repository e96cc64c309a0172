"""A shard's slots and trials, as `thalweg model show`, replay and the metrics give them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.core.program import Metrics
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.rollout import Rollout
from thalweg.workers.engine.programs.predict.slots import Slot, Slots
from thalweg.workers.engine.programs.predict.trial import Trial

_TREE_METRICS = {"nodes": "tree_nodes", "tree_bytes": "tree_bytes", "restructurings": "tree_restructurings"}


def figures_of(slot: Slot, models: Iterable[PredictModel]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for model in models:
        totals.update(model.by_slot[slot.number].learner.figures())
    return dict(totals)


def describe_slots(
    shared: PredictShared, rollout: Rollout, models: list[PredictModel]
) -> dict[str, list[Any]]:
    """An artifact comes with the comparison that is running, or that led to its promotion."""
    slots, promotion = shared.slots, rollout.latest_promotion
    found: dict[str, list[Any]] = {"serving": [], "challengers": [], "artifacts": []}
    for slot in slots.all:
        is_serving, comparison = slot is slots.serving, {}
        if not is_serving:
            comparison = _describe_trial(slots.trials[slot.number])
        elif promotion is not None and promotion.slot == slot.number:
            comparison = {"promoted_at": iso_time(promotion.at), "automatic": promotion.automatic}
            comparison |= _describe_trial(promotion.trial)
        if slot.artifact and (is_serving or slot.is_shadow):
            artifact = shared.artifacts[slot.artifact]
            about = {"name": artifact.name, "kind": artifact.kind, "method": artifact.method}
            found["artifacts"].append({"role": "serving" if is_serving else "shadow", **about, **comparison})
        if not slot.is_shadow:
            entry: dict[str, Any] = {
                "name": slot.name,
                "model": slot.design.model,
                "params": slot.design.params,
            }
            entry |= {"artifact": slot.artifact, "figures": figures_of(slot, models), **comparison}
            entry["labels_learned"] = sum(model.by_slot[slot.number].labels for model in models)
            if not is_serving:
                entry["takes_over"] = slot.name == slots.successor
                entry["keys_not_ready"] = sum(not model.is_ready(slot) for model in models)
            found["serving" if is_serving else "challengers"].append(entry)
    return found


def slot_metrics(slots: Slots, models: Iterable[PredictModel]) -> Metrics:
    yield "serving_model", (slots.serving.name, slots.serving.design.model), 1
    for name, value in figures_of(slots.serving, models).items():
        if name in _TREE_METRICS:
            yield _TREE_METRICS[name], (), value
    for slot in slots.challengers:
        trial = _describe_trial(slots.trials[slot.number])
        role, labels = ("shadow", ()) if slot.is_shadow else ("challenger", (slot.name,))
        yield f"{role}_labels", labels, trial["labels"]
        yield f"{role}_evidence", labels, trial["evidence"]
        if trial["labels"]:
            yield f"{role}_accuracy_ratio", (*labels, role), trial["accuracy"]
            yield f"{role}_accuracy_ratio", (*labels, "serving"), trial["rival_accuracy"]


def _describe_trial(trial: Trial) -> dict[str, Any]:
    described: dict[str, Any] = {"shadow_since": iso_time(trial.started_at or -1)}
    for prefix, losses in (("", trial.losses), ("recent_", trial.recent)):
        described[f"{prefix}labels"] = labels = losses.labels
        described[f"{prefix}accuracy"] = (labels - losses.challenger) / labels if labels else None
        described[f"{prefix}rival_accuracy"] = (labels - losses.serving) / labels if labels else None
    return described | {
        "evidence": trial.evidence,
        "significant": trial.is_significant,
        "no_worse": trial.is_no_worse,
    }
