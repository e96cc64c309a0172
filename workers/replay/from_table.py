"""Replays a table. Unless it is timed, the clock stands still, and no wait for a label ends."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import as_text
from thalweg.schemas.config.derived_rules import fields_read
from thalweg.schemas.config.kinds import ACQUIRE, SPEND, kind_of
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.pipelines import key_field_for
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import LONGEST_DURATION, suggest
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Identity
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.predict.misfit import own_misfits
from thalweg.workers.engine.warm_start import warm_start_frames
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.costs import costs_for
from thalweg.workers.lists.error_costs import error_costs_for, require_known
from thalweg.workers.own_model import expert_frames
from thalweg.workers.replay.asking.reviewer import Reviewer
from thalweg.workers.replay.feeding.column_events import column_events, columns_suffice
from thalweg.workers.replay.feeding.label_plan import LabelPlan
from thalweg.workers.replay.feeding.provider import Provider
from thalweg.workers.replay.feeding.row_events import RowEvent, row_events
from thalweg.workers.replay.feeding.topics import Numbering, on_the_clock, send_events
from thalweg.workers.replay.interrupts import uninterrupted
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.results import Results
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table
from thalweg.workers.tables.names import find_column

_BATCH_EVENTS = 4096


def start_engine(variant: Variant, table: Table, state_file: Path | None, reporter: Reporter) -> Engine:
    warm_start = variant.pipeline.warm_start if variant.pipeline else None
    try:
        if state_file is not None:
            return _continue(Engine.restore(unpack_parts(state_file.read_bytes())), variant, table, reporter)
        defaults = EngineSettings(model="none") if table.target is None else EngineSettings()
        settings = _settings(variant, defaults, table, reporter)
        engine = Engine(settings)
        _set_expert(engine, variant, table, reporter)
        if warm_start is not None:
            for _, frame in warm_start_frames(Path(warm_start).read_bytes(), settings):
                engine.process(frame)
    except StateError as error:
        raise UsageError(f"{state_file or warm_start}: {error}") from None
    return engine


def replay_table(
    table: Table,
    engine: Engine,
    label_delay: int,
    reporter: Reporter,
    out: Path | None,
    story: Story | None = None,
    keeps_label_wait: bool = True,
    checks_error_costs: bool = False,
) -> dict[str, Any]:
    """Without `keeps_label_wait`, a timed table's rows wait as long as its labels turn out to need."""
    settings, counters = engine.settings, engine.counters
    # What was bought is counted from the predictions.
    engine.context.wants_predictions = out is not None or settings.kind is ACQUIRE
    plan = LabelPlan(label_delay, None if table.is_timed else as_text(settings.default_label))
    if keeps_label_wait or settings.default_label is not None:
        plan.wait = engine.labelled_program.join.wait
        for warning in plan.forewarnings(settings, table.label_lag):
            reporter.warn(warning)
    if settings.task == "regression":
        table.expect_quantities()
    engine.context.known_categories = table.known_categories
    before = msgspec.structs.replace(counters)
    error_costs = settings.decision.error_costs if settings.decision else None
    checked = error_costs if checks_error_costs or settings.kind is ACQUIRE else None
    with Results(reporter, out, story, table) as results:
        if settings.labelling is not None and settings.default_label is None:
            results.reviewer = Reviewer(engine, results.reject)
        results.begin_engine(engine)
        labelled = results.reviewer.scores if results.reviewer else engine.labelled_program
        for _ in _feed(table, engine, plan, results):
            reporter.progress(table.fraction_read, counters.rows - before.rows)
            if checked:
                require_known(checked, labelled.label_counts(), is_complete=False)
        if checked and (labels := labelled.label_counts()):
            require_known(checked, labels, is_complete=True)
    if repeats := counters.rows_repeated - before.rows_repeated:
        reporter.warn(f"Rows that repeat an id are ignored, as a worker ignores them: {repeats:,}. See --id.")
    lost = counters.rows_overflowed - before.rows_overflowed
    if lost and (label_delay or table.is_timed) and settings.default_label is None:
        reporter.warn(
            f"Rows that were dropped while they waited for a label are neither scored nor learned: {lost:,}. "
            "Lower --label-delay, or raise max_pending or max_pending_megabytes."
        )
    if settings.label_settle and not lost and (late := counters.labels_late - before.labels_late):
        reporter.warn(f"Labels that came after label_wait, and corrected no earlier one: {late:,}.")
    for warning in plan.warnings(settings):
        reporter.warn(warning)
    stage = engine.labelled_program.stage
    for description in stage.describe_entities():
        reporter.warn(description)
    if stage.reads_labels and not (label_delay or table.is_timed):
        reporter.warn(
            "Each label reaches the derived features before the next row, which flatters the scores "
            "if your labels come late. Pass --label-delay or --label-time."
        )
    results.add_engine(engine)
    return results.summary(counters.rows - before.rows, len(table.feature_types))


def _feed(table: Table, engine: Engine, plan: LabelPlan, results: Results) -> Iterator[None]:
    """Yield after each batch."""
    prefix, first_row = Numbering.after(engine)
    provider = results.provider = Provider(engine) if engine.settings.kind is ACQUIRE else None
    if columns_suffice(table, engine):
        events = column_events(table, engine, results.add_bad_row, plan, prefix, first_row)
    else:
        withheld = provider.cells if provider else None
        events = row_events(table, engine.settings, results.add_bad_row, plan, prefix, first_row, withheld)
    send: Callable[[list[RowEvent]], Iterator[Outputs]] = partial(send_events, engine)
    if results.reviewer is not None:
        events, send = results.reviewer.noting_rows(events), results.reviewer.send
    if provider is not None and engine.settings.labelling is not None:  # The twin buys every label too.
        provider.twin.process(Framer(replace(provider.twin.settings, labelling=None), []).settings_frame())
    if table.is_timed:
        events = on_the_clock(events, engine, results.reporter.warn)
    while batch := list(islice(events, min(_BATCH_EVENTS, results.step))):
        with uninterrupted():
            for each in (engine, provider.twin) if provider else (engine,):
                _wait_at_least(plan.longest, each)
            for outputs in send(batch):
                results.add_outputs(outputs)
            if provider is not None:
                provider.finish_batch(batch)
        yield
    if table.is_timed and (engine.settings.default_label is not None or engine.settings.label_settle):
        end = Framer(engine.settings, []).idle_frame(engine.now + engine.labelled_program.join.wait)
        with uninterrupted():
            results.add_outputs(engine.process(end))
            if provider is not None:
                provider.twin.process(end)


def _wait_at_least(delay: int, engine: Engine) -> None:
    """A frame of settings would raise the predictions' model_version."""
    join = engine.labelled_program.join
    if delay >= join.wait:
        longer = f"{min(2 * delay, LONGEST_DURATION)}ms"
        engine.context.settings = msgspec.structs.replace(engine.settings, label_wait=longer)
        join.configure()


def _settings(
    variant: Variant, otherwise: EngineSettings, table: Table, reporter: Reporter
) -> EngineSettings:
    base, model = variant.pipeline or otherwise, variant.model(otherwise)
    if kind_of(model) is SPEND:
        raise UsageError("a bandit decides on requests, which a table does not have: try `thalweg simulate`")
    # One shard serves for all keys. Row numbers never repeat, so none need be kept.
    remembered = (variant.pipeline or EngineSettings()).max_remembered_ids if table.roles.id else 1
    forced: dict[str, Any] = {"shards": 1, "fields": None, "max_remembered_ids": remembered}
    forced["first_rules"] = forced["bare_alarms"] = forced["strict_values"] = False
    if table.roles.key is not None and base.key_field is None:
        forced["key_field"] = key_field_for(table.roles.key.name)
    names = [column.name for column in filter(None, (*table.roles.features, table.roles.key))]
    for setting, flag in ("segments", "--segment"), ("entities", "--entity"):
        if setting in variant.flags:
            known = [*names, *base.derived] if setting == "segments" else names
            forced[setting] = list(
                dict.fromkeys(known[find_column(it, known, flag)] for it in variant.flags[setting])
            )
    if model == "ufodt" and ("costs" in variant.flags or not base.costs):
        free = {base.key_field, *fields_read(base), *base.derived, *forced.get("entities", ())}
        free -= {
            it
            for item in base.derived.values()
            for it in item.operands
            if it in variant.flags.get("costs", ())
        }
        features = [name for name in table.feature_types if name not in free]
        forced["costs"] = costs_for(
            features, variant.flags.get("costs") or dict.fromkeys(features, 1), reporter.warn
        )
    if base.shards > 1 and (base.shared_model or "shared_model" in variant.flags):
        reporter.warn(f"all keys share one model here, whereas each of the {base.shards} shards has its own.")
    if base.label_settle is not None and not table.is_timed:
        forced["label_settle"] = None
        reporter.warn(
            "label_settle is left out, as no time passes: pass --label-time, or a delay such as 1h."
        )
    if "positive_label" in variant.flags and table.roles.target is not None:
        forced["positive_label"] = table.roles.target.read_text(variant.flags["positive_label"])
    if "error_costs" in variant.flags and table.roles.target is not None:
        forced["error_costs"] = error_costs_for(variant.flags["error_costs"], table.roles.target.read_text)
    settings = variant.settings(otherwise, **forced)
    if settings.labelling is not None:
        _check_labelling(settings, settings.labelling, "labelling" in variant.flags, table, reporter)
    for name in settings.drift_params.ignore:
        if name not in (*table.feature_types, *settings.derived):
            reporter.warn(
                f"drift_params.ignore names {name!r}, which is no feature column: {suggest(name, names)}"
            )
    for name in settings.segments:
        if name not in (*table.feature_types, *settings.derived, settings.key_field):
            raise UsageError(
                f"the segment {name!r} is no feature column: {suggest(name, table.feature_types)}"
            )
    return settings


def _check_labelling(
    settings: EngineSettings, labelling: LabellingConfig, is_flag: bool, table: Table, reporter: Reporter
) -> None:
    if settings.default_label is not None:
        if is_flag:
            raise UsageError("--label-budget withholds labels that default_label would fill in: drop one")
        reporter.warn("With default_label every row gets a label, so the model is given all of the table's.")
    if labelling.renew_interval is not None and not table.is_timed:
        raise UsageError(
            "labelling.renew_interval spreads a budget over time, and none passes here: "
            "pass --label-time, a --label-delay such as 1h, or --label-budget"
        )


def _continue(engine: Engine, variant: Variant, table: Table, reporter: Reporter) -> Engine:
    saved, model = engine.settings, variant.model(engine.settings)
    if kind_of(model) is not saved.kind:  # First, since the saved settings may make no sense for that model.
        raise _another_state(f"model = {saved.model!r} (not {model!r})")
    if (task := variant.flags.get("task", (variant.pipeline or saved).task)) != saved.task:
        raise _another_state(f"task = {saved.task!r} (not {task!r})")
    settings = _settings(variant, saved, table, reporter)
    if differences := Identity.of(saved).differences(Identity.of(settings)):
        raise _another_state(differences)
    for warning in engine.process(Framer(settings, []).settings_frame()).warnings:
        reporter.warn(warning)
    if not (variant.keeps_expert and engine.program.expert):
        _set_expert(engine, variant, table, reporter)
    return engine


def _set_expert(engine: Engine, variant: Variant, table: Table, reporter: Reporter) -> None:
    settings, columns = engine.settings, list(table.feature_types)
    if (expert := variant.expert(settings, reporter.warn, columns)) is None:
        engine.program.receive_expert(None)
    elif misfits := own_misfits(expert, engine.models.values(), settings, [*columns, *settings.derived]):
        raise UsageError(f"the expert does not fit the table: {'; '.join(misfits.values())}")
    for frame in expert_frames(expert, settings) if expert else ():
        for warning in engine.process(frame).warnings:
            reporter.warn(warning)


def _another_state(differences: str) -> UsageError:
    return UsageError(f"the state was saved with {differences}: keep that, or leave out --load-state")
