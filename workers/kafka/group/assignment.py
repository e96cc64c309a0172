"""Spreads a group's work over its workers, moving as little as it can."""

import math
from collections.abc import Callable, Mapping

import msgspec

from thalweg.workers.kafka.group.claims import Claim
from thalweg.workers.kafka.group.stage import Partition


class Job(msgspec.Struct, frozen=True, array_like=True):
    """Partitions that one worker must hold together: one of each topic, or all of them if None."""

    topics: tuple[str, ...]
    partition: int | None


class Offer(msgspec.Struct):
    """What a worker tells the group: the jobs of its configuration, and the partitions that it had."""

    jobs: list[Job]
    held: list[Partition]
    claims: list[Claim] = []


def assign(
    offers: Mapping[str, Offer], partitions_of: Callable[[str], set[int]]
) -> dict[str, list[Partition]]:
    """Balance learners, then sequencers, which do far less. A job goes only to a worker that offers it."""
    offered = {member: set(offer.jobs) for member, offer in offers.items()}
    held = {member: set(offer.held) for member, offer in offers.items()}
    jobs = sorted(set().union(*offered.values()), key=lambda job: (job.topics, job.partition or 0))
    assigned: dict[str, list[Partition]] = {member: [] for member in offers}
    total = dict.fromkeys(offers, 0)
    taken: set[Partition] = set()

    def partitions(job: Job) -> list[Partition]:
        if job.partition is not None:
            return [(topic, job.partition) for topic in job.topics]
        return [(topic, number) for topic in job.topics for number in sorted(partitions_of(topic))]

    def give(job: Job, member: str, load: dict[str, int]) -> None:
        # Configurations that disagree, as in a rolling change, must not get one partition twice.
        if taken.isdisjoint(partitions(job)):
            taken.update(partitions(job))
            assigned[member] += partitions(job)
            load[member] += 1
            total[member] += 1

    def has_shard_fed_by(job: Job, member: str) -> bool:
        journals = {claim.journal for claim in offers[member].claims if tuple(claim.inputs) == job.topics}
        return any(topic in journals for topic, _ in assigned[member])

    for sequencing in (False, True):
        batch = [job for job in jobs if (job.partition is None) == sequencing]
        load = dict.fromkeys(offers, 0)
        # A sequencer that moves holds up the shards that stay, so it takes more to move one.
        share = max(1, 2 * math.ceil(len(batch) / len(offers)) if sequencing else len(batch) // len(offers))
        for job in batch:
            for member in sorted(offers):
                keeps = job in offered[member] and not held[member].isdisjoint(partitions(job))
                if keeps and load[member] < share and (not sequencing or has_shard_fed_by(job, member)):
                    give(job, member, load)
        for job in batch:
            able = [member for member in sorted(offers) if job in offered[member]]
            moves = {member: held[member].isdisjoint(partitions(job)) for member in able}
            give(job, min(able, key=lambda member: (load[member], total[member], moves[member])), load)
    return assigned
