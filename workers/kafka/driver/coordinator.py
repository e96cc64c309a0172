"""Makes aiokafka notice that a coordinator has refused to say what is committed."""

from typing import Any

from aiokafka import errors
from aiokafka.consumer import consumer, group_coordinator
from aiokafka.protocol.commit import OffsetFetchRequest


class Coordinator(group_coordinator.GroupCoordinator):  # type: ignore[misc]
    async def _send_req(self, request: Any) -> Any:
        response = await super()._send_req(request)
        # aiokafka reads only the partitions' errors, so it takes a refusal for a group without offsets.
        if isinstance(request, OffsetFetchRequest) and (code := getattr(response, "error_code", 0)):
            error = errors.for_code(code)
            if error in (errors.NotCoordinatorForGroupError, errors.GroupCoordinatorNotAvailableError):
                self.coordinator_dead()
            raise error()
        return response


def install() -> None:
    consumer.GroupCoordinator = Coordinator
