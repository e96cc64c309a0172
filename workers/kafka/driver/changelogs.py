"""Keeps aiokafka's fetcher to the changelogs that a recovery is reading, and asleep otherwise."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer import consumer, fetcher

from thalweg.workers.kafka.driver.record_batches import RecordBatch, read_batches
from thalweg.workers.kafka.group.stage import Fetched

_PATIENCE_SECONDS = 0.05


class Fetcher(fetcher.Fetcher):  # type: ignore[misc]
    _wanted: frozenset[Any] = frozenset()

    def want(self, partitions: frozenset[Any]) -> None:
        self._wanted = partitions
        self._notify(self._wait_consume_future)

    def _get_actions_per_node(self, assignment: Any) -> Any:
        """Return the fetches and resets to send, how long to wait, whether to refresh, and what to await."""
        if not (wanted := self._wanted & assignment.tps):
            return [], {}, None, False, []
        return super()._get_actions_per_node(SimpleNamespace(tps=wanted, state_value=assignment.state_value))


async def fetch_briefly(reading: AIOKafkaConsumer, partitions: frozenset[Any]) -> dict[Any, Fetched]:
    """Unlike aiokafka, read nothing for an empty set, and never outlast a rebalance."""
    reading._fetcher.want(partitions)
    batches: dict[Any, list[RecordBatch]] = {}
    with suppress(TimeoutError):
        async with asyncio.timeout(2 * _PATIENCE_SECONDS):
            if partitions:
                batches = await reading._fetcher.fetched_records(partitions, _PATIENCE_SECONDS)
    return {tp: read_batches(found) for tp, found in batches.items()}


def install() -> None:
    consumer.Fetcher = Fetcher
