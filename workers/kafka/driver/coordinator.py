"""Makes aiokafka notice that a coordinator has refused to say what is committed, or to take a commit."""

from typing import Any

from aiokafka import errors
from aiokafka.consumer import consumer, group_coordinator
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest


class Coordinator(group_coordinator.GroupCoordinator):  # type: ignore[misc]
    async def _send_req(self, request: Any) -> Any:
        response = await super()._send_req(request)
        # aiokafka reads only the partitions' errors, so it takes a refusal for a group without offsets.
        if isinstance(request, OffsetFetchRequest) and (code := getattr(response, "error_code", 0)):
            error = errors.for_code(code)
            if error in (errors.NotCoordinatorForGroupError, errors.GroupCoordinatorNotAvailableError):
                self.coordinator_dead()
            raise error()
        if isinstance(request, OffsetCommitRequest):
            codes = {code for _, partitions in response.topics for _, code in partitions}
            if errors.UnknownTopicOrPartitionError.errno in codes:  # aiokafka would try for ever.
                raise errors.CommitFailedError("a topic was deleted")
        return response


def install() -> None:
    consumer.GroupCoordinator = Coordinator
