"""Makes aiokafka replace a connection before the broker ends its SASL session, as it cannot sign in again.

The broker would otherwise close it on a request, which then fails.
"""

import math
import time
from collections.abc import Awaitable
from typing import Any

from aiokafka import conn
from aiokafka.protocol.admin import SaslAuthenticateRequest

_USED_SHARE = 0.8


class Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    _due_at = math.inf

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        return self._note_session(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    def connected(self) -> bool:
        """The client asks before each request, and opens another connection if this one is closed."""
        if time.monotonic() >= self._due_at and not self._requests:
            self.close(reason=conn.CloseReason.IDLE_DROP)
        return bool(super().connected())

    async def _note_session(self, answer: Awaitable[Any]) -> Any:
        response = await answer
        if lifetime := getattr(response, "session_lifetime_ms", 0):
            self._due_at = time.monotonic() + _USED_SHARE * lifetime / 1000
        return response


def install() -> None:
    conn.AIOKafkaConnection = Connection
