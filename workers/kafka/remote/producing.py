"""Sends a table to a pipeline's input topics."""

import secrets
import time
from typing import Any

from thalweg.models.core.values.reading import as_text
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import milliseconds
from thalweg.schemas.wire.fields import Reshaper
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients import send_order
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.replay.feeding.label_plan import LabelPlan
from thalweg.workers.replay.feeding.row_events import RowEvent, row_events
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.tables import BadRow, Table

_CHECK_EVERY_ROWS = 500


class EventSender:
    """Numbers its records, so that the sequencer can restore their order across topics and partitions."""

    def __init__(self, config: Config, pipeline: str) -> None:
        settings = config.pipelines[pipeline]
        paths = settings.fields
        self._reshaper = None if paths is None else Reshaper(paths, settings.key_field)
        if self._reshaper is not None and self._reshaper.overfills_key:
            raise UsageError('only one can be "@key", the whole Kafka key: give the id or the key a field')
        Cluster(config).prepare_inputs(pipeline)
        self.rows = self.labels = 0
        self._topics = config.topics(pipeline)
        self._publisher = Publisher(config.kafka)
        self._run = 1 + secrets.randbits(62)

    def send(self, event: RowEvent) -> None:
        role, key, value = "features" if event.label is None else "labels", event.key, event.value
        headers = send_order.header(self._run, self.rows + self.labels)
        if self._reshaper is not None:
            key, placed = self._reshaper.outside(role, value, key)
            value, headers = self._reshaper.outward(role, value), [*headers, *placed.items()]
        self._publisher.send_now(getattr(self._topics, role), value, key, headers=headers)
        if event.label is not None:
            self.labels += 1
            return
        self.rows += 1
        if self.rows % _CHECK_EVERY_ROWS == 0:
            self._publisher.check()

    def flush(self) -> None:
        self._publisher.flush_now()


def send_table(
    table: Table,
    config: Config,
    pipeline: str,
    label_delay: int,
    rate: float | None,
    id_prefix: str,
    reporter: Reporter,
    with_labels: bool = True,
) -> dict[str, Any]:
    """A worker's clock is Kafka's. So a timed table's waits are ended here, by what is sent and when."""
    if config.pipelines[pipeline].task == "regression":
        table.expect_quantities()
    sender, settings, plan = EventSender(config, pipeline), config.pipelines[pipeline], LabelPlan(label_delay)
    if table.is_timed:
        plan.default, plan.wait = as_text(settings.default_label), milliseconds(settings.label_wait)
        if settings.label_settle is not None:
            reporter.warn(
                f'The worker will hold each label for label_settle = "{settings.label_settle}" of real time.'
            )
    started, rejected, interrupted = time.monotonic(), 0, False

    def reject(row: BadRow) -> None:
        nonlocal rejected
        rejected += 1
        reporter.reject(f"line {row.line}", row.problem)

    try:
        for event in row_events(table, settings, reject, plan, id_prefix):
            if event.label is None:
                if rate is not None and (early := started + sender.rows / rate - time.monotonic()) > 0:
                    time.sleep(early)
                if rate is not None or sender.rows % _CHECK_EVERY_ROWS == 0:
                    reporter.progress(table.fraction_read, sender.rows)
            if with_labels or event.label is None:
                sender.send(event)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        # What was queued before a file turned out to be damaged, or before Ctrl-C, is still sent.
        sender.flush()
    for warning in plan.warnings(settings):
        reporter.warn(warning)
    return {"rows": sender.rows, "labels": sender.labels, "rejected": rejected, "interrupted": interrupted}
