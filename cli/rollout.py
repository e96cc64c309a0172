"""The artifacts of a live pipeline, as `thalweg model show` gives them."""

from typing import Any

from thalweg.cli.terminal import percent, say
from thalweg.models.embeddings.artifact import Artifact
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.programs.predict.program import TreeProgram
from thalweg.workers.engine.programs.predict.trial import EVIDENCE_NEEDED, Trial


def describe_rollout(shard: int, program: TreeProgram) -> list[dict[str, Any]]:
    """Each artifact comes with the comparison that is running, or that led to its promotion."""
    shared, promotion = program.shared, program.rollout.latest_promotion
    found = []
    if shared.serving is not None:
        found.append(_describe(shard, "serving", shared.serving))
        if promotion is not None and promotion.artifact == shared.serving.name:
            found[-1] |= {"promoted_at": iso_time(promotion.at), "automatic": promotion.automatic}
            found[-1] |= _describe_trial(promotion.trial)
    if shared.shadow is not None:
        found.append(_describe(shard, "shadow", shared.shadow) | _describe_trial(shared.trial))
    return found


def print_rollouts(artifacts: list[dict[str, Any]], sharded: bool) -> None:
    for item in artifacts:
        place = f" in shard {item['shard']}" if sharded else ""
        say(f"{item['role'].capitalize()}{place}: artifact {item['name']} ({item['method']})")
        if item.get("labels"):
            scores = f"{percent(item['accuracy'])} against {percent(item['rival_accuracy'])}"
            verdict = "significantly better" if item["significant"] else "not shown to be better"
            evidence = f"evidence {item['evidence']:.3g} of {EVIDENCE_NEEDED}"
            say(f"  In shadow: {scores} on {item['labels']:,} labels; {verdict} ({evidence})")


def _describe(shard: int, role: str, artifact: Artifact) -> dict[str, Any]:
    return {
        "shard": shard,
        "role": role,
        "name": artifact.name,
        "kind": artifact.kind,
        "method": artifact.method,
    }


def _describe_trial(trial: Trial) -> dict[str, Any]:
    return {
        "shadow_since": iso_time(trial.started_at),
        "labels": trial.labels,
        "accuracy": trial.shadow_hits / trial.labels if trial.labels else None,
        "rival_accuracy": trial.serving_hits / trial.labels if trial.labels else None,
        "evidence": trial.evidence,
        "significant": trial.is_significant,
    }
