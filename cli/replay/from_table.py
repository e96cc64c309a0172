"""Replays a table. Its times are only reported, so the clock stands still and no wait for a label ends."""

from pathlib import Path
from typing import Any

from thalweg.cli.costs_file import costs_for
from thalweg.cli.options import key_field_for
from thalweg.cli.replay.as_events import replay_events
from thalweg.cli.replay.results import Results
from thalweg.cli.replay.variant import Variant
from thalweg.cli.reports.story import Story
from thalweg.cli.start import loading
from thalweg.cli.terminal import UsageError, row_progress, warn
from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Identity
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.preparation import prepare_kernels
from thalweg.workers.engine.warm_start import warm_start_frames
from thalweg.workers.tables import Table


def start_engine(variant: Variant, table: Table, state_file: Path | None) -> Engine:
    warm_start = variant.pipeline.warm_start if variant.pipeline else None
    try:
        if state_file is not None:
            return _continue(Engine.restore(unpack_parts(state_file.read_bytes())), variant, table)
        defaults = EngineSettings(model="none") if table.target is None else EngineSettings()
        engine = Engine(_settings(variant, defaults, table))
        if warm_start is not None:
            for _, frame in warm_start_frames(Path(warm_start).read_bytes(), engine.settings):
                engine.process(frame)
    except StateError as error:
        raise UsageError(f"{state_file or warm_start}: {error}") from None
    return engine


def replay_table(
    table: Table,
    engine: Engine,
    label_delay: int,
    out: Path | None,
    story: Story | None = None,
) -> dict[str, Any]:
    counters = engine.counters
    rows_before, repeats_before, lost_before = counters.rows, counters.rows_repeated, counters.rows_overflowed
    with loading():
        prepare_kernels(engine.settings)
    with Results(out, story) as results, row_progress("Replaying") as show:
        results.begin_engine(engine)
        for _ in replay_events(table, engine, label_delay, results):
            show(table.fraction_read, counters.rows - rows_before)
    if repeats := counters.rows_repeated - repeats_before:
        warn(f"Rows that repeat an id are ignored, as a worker ignores them: {repeats:,}. See --id.")
    if label_delay and (lost := counters.rows_overflowed - lost_before):
        warn(
            f"Rows that were dropped while they waited for a label are neither scored nor learned: {lost:,}. "
            "Lower --label-delay, or raise max_pending or max_pending_megabytes."
        )
    results.add_engine(engine)
    return results.summary(counters.rows - rows_before, len(table.feature_types))


def _settings(variant: Variant, otherwise: EngineSettings, table: Table) -> EngineSettings:
    base = variant.pipeline or otherwise
    model = variant.flags.get("model", base.model)
    if model.startswith("omega"):
        raise UsageError("a bandit decides on requests, which a table does not have: try `thalweg simulate`")
    # Keys are independent, so one shard serves for all. Row numbers never repeat, so none need be kept.
    remembered = (variant.pipeline or EngineSettings()).max_remembered_ids if table.roles.id else 1
    forced: dict[str, Any] = {"shards": 1, "fields": None, "max_remembered_ids": remembered}
    if table.roles.key is not None and base.key_field is None:
        forced["key_field"] = key_field_for(table.roles.key.name)
    if model == "ufodt" and ("costs" in variant.flags or not base.costs):
        features = [name for name in table.feature_types if name != base.key_field]
        forced["costs"] = costs_for(features, variant.flags.get("costs") or dict.fromkeys(features, 1))
    return variant.settings(otherwise, **forced)


def _continue(engine: Engine, variant: Variant, table: Table) -> Engine:
    settings = _settings(variant, engine.settings, table)
    if differences := Identity.of(engine.settings).differences(Identity.of(settings)):
        raise UsageError(f"the state was saved with {differences}: keep that, or leave out --load-state")
    engine.process(Framer(settings, []).settings_frame())
    return engine
