"""A shard's slots and trials, as `thalweg model show`, replay and the metrics give them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.core.program import Metrics
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.rollout import Rollout
from thalweg.workers.engine.programs.predict.slots import Slot
from thalweg.workers.engine.programs.predict.trial import Trial
from thalweg.workers.engine.scoring.sheet import LOSS_UNIT
from thalweg.workers.engine.scoring.values import ValueSums

_OF_CLASSES = (
    "accuracy",
    "rival_accuracy",
    "log_loss",
    "rival_log_loss",
    "rare_labels",
    "found",
    "rival_found",
)
_OF_VALUES = ("mae", "rmse", "r2", "coverage")
_TREE_METRICS = {"nodes": "tree_nodes", "tree_bytes": "tree_bytes", "restructurings": "tree_restructurings"}
_SHARES_SHOWN = 50


def figures_of(slot: Slot, models: Iterable[PredictModel]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for model in models:
        totals.update(model.by_slot[slot.number].learner.figures())
    return dict(totals)


def _shares_of(slot: Slot, models: Iterable[PredictModel]) -> dict[str, dict[str, float]]:
    """The means over the keys, by how much each has learned; the largest first."""
    learners = [model.by_slot[slot.number] for model in models]
    total, found = sum(mine.labels + 1 for mine in learners), defaultdict[str, Any](Counter)
    for mine in learners:
        for kind, shares in mine.learner.shares().items():
            found[kind].update({name: share * (mine.labels + 1) / total for name, share in shares.items()})
    return {kind: dict(shares.most_common(_SHARES_SHOWN)) for kind, shares in found.items()}


def describe_slots(
    shared: PredictShared, rollout: Rollout, models: list[PredictModel]
) -> dict[str, list[Any]]:
    """An artifact comes with the comparison that is running, or that led to its promotion."""
    slots, promotion, settings = shared.slots, rollout.latest_promotion, shared.context.settings
    found: dict[str, list[Any]] = {"serving": [], "challengers": [], "artifacts": []}
    for slot in slots.all:
        is_serving, comparison = slot is slots.serving, {}
        if not is_serving:
            comparison = _describe_trial(slots.trials[slot.number], settings)
        elif promotion is not None and promotion.slot == slot.number:
            comparison = {"promoted_at": iso_time(promotion.at), "automatic": promotion.automatic}
            comparison |= _describe_trial(promotion.trial, settings)
            if not promotion.trial.totals.scored:  # It was judged by its right answers, if at all.
                wins = promotion.trial.wins
                comparison |= {"evidence": wins.evidence, "significant": wins.is_significant}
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
            entry |= _shares_of(slot, models)
            entry |= shared.common.describe(slot, models) if shared.common else {}
            entry["labels_learned"] = sum(model.by_slot[slot.number].labels for model in models)
            if not is_serving:
                entry["takes_over"] = slot.name == slots.successor
                entry["keys_not_ready"] = sum(not model.is_ready(slot) for model in models)
            found["serving" if is_serving else "challengers"].append(entry)
    if (expert := shared.expert) is not None:
        about = {"name": expert.name, "kind": expert.kind, "method": expert.method}
        found["artifacts"].append({"role": "expert", **about})
    return found


def slot_metrics(shared: PredictShared, models: Iterable[PredictModel]) -> Metrics:
    slots = shared.slots
    yield "serving_model", (slots.serving.name, slots.serving.design.model), 1
    for name, value in figures_of(slots.serving, models).items():
        if name in _TREE_METRICS:
            yield _TREE_METRICS[name], (), value
    for slot in slots.challengers:
        trial = _describe_trial(slots.trials[slot.number], shared.context.settings)
        role, labels = ("shadow", ()) if slot.is_shadow else ("challenger", (slot.name,))
        yield f"{role}_labels", labels, trial["labels"]
        yield f"{role}_evidence", labels, trial["evidence"]
        if trial["accuracy"] is not None:
            yield f"{role}_accuracy_ratio", (*labels, role), trial["accuracy"]
            yield f"{role}_accuracy_ratio", (*labels, "serving"), trial["rival_accuracy"]
        if trial["log_loss"] is not None:
            yield f"{role}_log_loss", (*labels, role), trial["log_loss"]
            yield f"{role}_log_loss", (*labels, "serving"), trial["rival_log_loss"]
        for score in ("mae", "rmse") if trial.get("mae") is not None and not slot.is_shadow else ():
            yield "challenger_error", (slot.name, "challenger", score), trial[score]
            yield "challenger_error", (slot.name, "serving", score), trial[f"rival_{score}"]


def _describe_trial(trial: Trial, settings: EngineSettings) -> dict[str, Any]:
    described: dict[str, Any] = {"shadow_since": iso_time(trial.started_at or -1)}
    for prefix, totals in (("", trial.totals), ("recent_", trial.recent)):
        labels, units = totals.labels, totals.scored * LOSS_UNIT
        figures = {
            "labels": labels,
            "accuracy": (labels - totals.challenger_errors) / labels if labels else None,
            "rival_accuracy": (labels - totals.serving_errors) / labels if labels else None,
            "log_loss": totals.challenger_loss / units if units else None,
            "rival_log_loss": totals.serving_loss / units if units else None,
            "rare_labels": totals.rare,
            "found": totals.challenger_found,
            "rival_found": totals.serving_found,
            "finds_too_few": totals.finds_too_few(settings),
        }
        if settings.task == "regression":
            losses = {"relative_loss": totals.challenger_loss, "rival_relative_loss": totals.serving_loss}
            figures |= dict.fromkeys(_OF_CLASSES)
            figures |= {
                name: loss / totals.constant_loss if totals.constant_loss else None
                for name, loss in losses.items()
            }
        described |= {prefix + name: value for name, value in figures.items()}
    if settings.task == "regression":
        described["judged_by"] = trial.judged_by
        for prefix, saved in zip(("rival_", ""), trial.values, strict=True):
            scores = ValueSums.load(saved).summary()
            described |= {prefix + name: scores[name] for name in _OF_VALUES}
    return described | {
        "evidence": trial.evidence.value,
        "significant": trial.has_lower_loss and not described["finds_too_few"],
        "no_worse": trial.recent.is_no_worse and not described["recent_finds_too_few"],
    }
