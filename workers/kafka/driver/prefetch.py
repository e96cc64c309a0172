"""Lets a worker that has caught up put off aiokafka's next fetch until it is ready for the answer.

In a backlog, fetching ahead hides the round trip. At the end of the log it only cuts the next batch
off early, so that every record waits for one more turn of the worker.
"""

import time
from typing import Any

from aiokafka.consumer import consumer, fetcher

# A hold ends by itself, so nothing that waits on the fetcher, such as a rebalance, needs to know of it.
HOLD_SECONDS = 0.05


class Fetcher(fetcher.Fetcher):  # type: ignore[misc]
    _held_until = 0.0
    _has_had_a_turn = True

    def hold(self) -> None:
        # Another broker's answer may have been lying ready, so that nothing was asked since the last hold.
        if self._has_had_a_turn:
            self._held_until = time.monotonic() + HOLD_SECONDS

    def release(self) -> None:
        if time.monotonic() < self._held_until:
            self._held_until, self._has_had_a_turn = 0.0, False
            self._notify(self._wait_consume_future)

    def _get_actions_per_node(self, assignment: Any) -> Any:
        """Return the fetches and resets to send, how long to wait, whether to refresh, and what to await."""
        if (seconds_left := self._held_until - time.monotonic()) > 0:
            return [], {}, seconds_left, False, []
        self._has_had_a_turn = True
        return super()._get_actions_per_node(assignment)


def install() -> None:
    consumer.Fetcher = Fetcher
