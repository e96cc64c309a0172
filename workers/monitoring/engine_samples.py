"""The figures that an engine's state holds."""

from collections.abc import Iterator
from typing import Any

import msgspec

from thalweg.schemas.money import MILLIONTHS
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.acquire.program import AcquisitionProgram
from thalweg.workers.engine.programs.predict.program import TreeProgram
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.programs.spend.totals import Totals
from thalweg.workers.monitoring.board import Sample

_JOIN_CASES = ("labels_", "rows_")
_MAX_ARMS_SHOWN = 200  # Each key may have arms of its own.
_ENGINE_EVENTS = ("ids_forgotten", "categories_overflowed", "records_redelivered", "settings_refused")
# Prometheus sees no rise in a series that begins at 1, so the usual reasons begin at 0.
_USUAL_REASONS = ("empty", "invalid_json", "invalid_event", "invalid_utf8", "wrong_type", "too_large")


def engine_samples(engine: Engine) -> Iterator[Sample]:
    counters, program = engine.counters, engine.program
    yield Sample("pending", engine.pending)
    yield from _each("dead_letters_total", dict.fromkeys(_USUAL_REASONS, 0) | counters.dead_letters)
    yield from _each("engine_events_total", {name: getattr(counters, name) for name in _ENGINE_EVENTS})
    if isinstance(program, BudgetProgram):
        yield from _budget_samples(program)
        return
    yield Sample("rows_total", counters.rows)
    yield Sample("keys", len(engine.models))
    yield Sample("model_version", engine.model_set.version)
    yield Sample("frozen", engine.model_set.frozen)
    cases = {name: n for name, n in msgspec.structs.asdict(counters).items() if name.startswith(_JOIN_CASES)}
    yield from _each("join_cases_total", cases)
    drifts = {
        "input": counters.drifts - counters.performance_drifts,
        "performance": counters.performance_drifts,
    }
    yield from _each("drift_events_total", drifts)
    if isinstance(program, TreeProgram):
        yield from _tree_samples(program)
    elif isinstance(program, AcquisitionProgram):
        yield from _each("acquisition_events_total", program.counts())
        yield Sample("acquisition_open_cases", program.open_cases)
        yield Sample("feature_spend_total", program.spent / MILLIONTHS)


def _tree_samples(program: TreeProgram) -> Iterator[Sample]:
    yield from _each("engine_events_total", program.counts())
    if trees := [model.tree for model in program.models.values() if model.tree is not None]:
        yield Sample("tree_nodes", sum(tree.n_nodes for tree in trees))
        yield Sample("tree_bytes", sum(tree.nbytes for tree in trees))
        yield Sample("tree_restructurings", sum(tree.n_restructurings for tree in trees))
    trial = program.shared.trial
    if program.shared.shadow is not None:
        yield Sample("shadow_labels", trial.labels)
        yield Sample("shadow_evidence", trial.evidence)
        if trial.labels:
            hits = {"shadow": trial.shadow_hits, "serving": trial.serving_hits}
            yield from _each("shadow_accuracy_ratio", {name: n / trial.labels for name, n in hits.items()})


def _budget_samples(program: BudgetProgram) -> Iterator[Sample]:
    totals = Totals().add(program.accounts.by_key.values())
    parts = {name: getattr(totals, name) for name in ("budget", "spent", "reserved", "left")}
    parts["over"] = totals.over_budget
    yield Sample("keys", totals.keys)
    yield from _each("spending_events_total", program.counts())
    yield from _each("budget_amount", {name: amount / MILLIONTHS for name, amount in parts.items()})
    yield Sample("budget_spent_total", totals.spent_ever / MILLIONTHS)
    yield Sample("budget_overcharged_total", totals.overcharged / MILLIONTHS)
    yield Sample("budget_reward", totals.reward)
    yield from _each("arm_pulls", dict(totals.pulls.most_common(_MAX_ARMS_SHOWN)))


def _each(name: str, by_label: dict[str, Any]) -> Iterator[Sample]:
    return (Sample(name, value, (label,)) for label, value in by_label.items())
