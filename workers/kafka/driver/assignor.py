"""Puts `assignment.assign` in the place of Faust's assignor."""

from collections.abc import Collection
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.assignor import PartitionAssignor

from thalweg.workers.kafka.group.assignment import Offer, assign
from thalweg.workers.kafka.group.claims import Verdict, judge
from thalweg.workers.kafka.group.stage import Partition


class Assignor(PartitionAssignor):
    """Faust's own splits a pipeline's inputs across workers, and piles small topics on one."""

    app: Any

    def metadata(self, topics: set[str]) -> ConsumerProtocolMemberMetadata:
        held = [(tp.topic, tp.partition) for tp in self.assigned_actives()]
        offer = Offer(self.app.jobs, held, self.app.claims)
        return ConsumerProtocolMemberMetadata(0, list(topics), msgspec.msgpack.encode(offer))

    def assign(self, cluster: Any, member_metadata: Any) -> dict[str, ConsumerProtocolMemberAssignment]:
        offers = {
            name: msgspec.msgpack.decode(item.user_data, type=Offer) for name, item in member_metadata.items()
        }
        incumbents = [member for member, offer in offers.items() if offer.held]
        verdicts = judge({member: offer.claims for member, offer in offers.items()}, incumbents)
        admitted = {member: offer for member, offer in offers.items() if verdicts[member].refusal is None}
        assigned = assign(admitted, lambda topic: cluster.partitions_for_topic(topic) or set())
        return {
            member: ConsumerProtocolMemberAssignment(
                0, sorted(_by_topic(assigned.get(member, ())).items()), msgspec.msgpack.encode(verdict)
            )
            for member, verdict in verdicts.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self._assignment.actives = _by_topic(assignment.partitions())
        if assignment.user_data:
            self.app.stages.note_verdict(msgspec.msgpack.decode(assignment.user_data, type=Verdict))

    @property
    def name(self) -> str:
        return "thalweg"


def _by_topic(partitions: Collection[Partition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, number in partitions:
        topics.setdefault(topic, []).append(number)
    return topics
