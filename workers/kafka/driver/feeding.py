"""Hands what a reader has fetched to the agents of the stages that it concerns."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, NoReturn

from thalweg.workers.kafka.driver.reader import Place, Reader, wall_ms
from thalweg.workers.kafka.group.stage import Beat, Membership, Partition, Run, Stage, all_caught_up
from thalweg.workers.kafka.group.stages import Stages

# One fetch is being handled while the next waits.
_UNHANDLED_FETCHES = 2


class Fetch(NamedTuple):
    """What an agent finds in its stream."""

    term: int  # of the stages
    runs: dict[Partition, Run]
    on_handled: Callable[[], None]


class TopicsChangedError(Exception):
    """The stages must start again, on the topics as they are now."""


class Feeder:
    """Serves the stages of one kind. One that is busy or idle costs the others nothing."""

    def __init__(
        self,
        stages: Stages,
        kind: type[Stage],
        membership: Membership,
        reader: Reader,
        inboxes: Mapping[Stage, asyncio.Queue[Fetch]],
    ) -> None:
        self._stages, self._kind, self._membership = stages, kind, membership
        self._reader, self._inboxes, self._term = reader, inboxes, stages.term
        self._partitions = {
            stage: own for stage, own in stages.running.items() if type(stage) is kind and own
        }
        self._owners = {partition: stage for stage, own in self._partitions.items() for partition in own}
        self._unhandled = dict.fromkeys(self._partitions, 0)
        self._due: dict[Stage, None] = {}  # in order
        self._unsettled = set(self._partitions)  # Any answer may be what these are waiting for.
        self._held_back: dict[Stage, Collection[Partition]] = {}

    async def run(self, offsets: Mapping[Partition, int]) -> NoReturn:
        places = {
            partition: Place(offsets[partition], stage.topic_ids[partition[0]], stage.quickest_refill_ms)
            for partition, stage in self._owners.items()
        }
        beat = Beat(self._kind.beat_phase)
        async with asyncio.TaskGroup() as tasks:
            self._reader.start(places, self, tasks, self._kind.pace_seconds)
            while True:
                await beat.wait()
                self._reader.find_leaders()
                doubted = [partition for partition, place in places.items() if place.is_doubted]
                if topics := self._stages.seemingly_replaced_topics() | {topic for topic, _ in doubted}:
                    await self._confirm(topics, doubted)
                self._due |= dict.fromkeys(self._partitions)
                await self.take(())
                self._stages.note_turn(None)
        raise AssertionError("unreachable")

    def unwanted(self) -> Collection[Partition]:
        return {partition for own in self._held_back.values() for partition in own}

    async def take(self, moved: Collection[Partition]) -> None:
        # A stage that is at work gets no empty fetches, which would keep its partitions held back.
        waiting = (stage for stage in self._unsettled if not self._unhandled[stage])
        self._due |= dict.fromkeys([*map(self._owners.__getitem__, moved), *waiting])
        for stage in list(self._due):
            own, places = self._partitions[stage], self._reader.places
            while doubted := [at for at in own if places[at].is_doubted and places[at].batches]:
                await self._confirm({topic for topic, _ in doubted}, doubted)
            if stage in self._due and self._unhandled[stage] < _UNHANDLED_FETCHES:
                self._hand_over(stage)
            elif stage in self._due:
                self._held_back[stage] = own

    async def offset_is_gone(self, partition: Partition) -> None:
        place = self._reader.places[partition]
        offset, held = place.position, await self._membership.log_range(partition)
        await self._confirm({partition[0]}, ())
        # Otherwise a broker that was no longer the leader denied it.
        if place.position == offset and not held.start <= offset <= held.stop:
            place.position = self._owners[partition].offset_is_gone(partition, offset, held)

    async def _confirm(self, topics: set[str], doubted: Collection[Partition]) -> None:
        places = [self._reader.places[partition] for partition in doubted]
        heard = [place.heard_at for place in places]
        if not await self._stages.topics_are_unchanged(topics):
            raise TopicsChangedError
        for place, heard_at in zip(places, heard, strict=True):
            # What has come since the question may be from a later topic.
            place.is_doubted &= place.heard_at != heard_at

    def _hand_over(self, stage: Stage) -> None:
        del self._due[stage]
        self._unsettled.discard(stage)
        wall, places = wall_ms(), self._reader.places
        runs = {at: places[at].take_run(stage.header_names, wall) for at in self._partitions[stage]}
        self._stages.health.note_fetch(runs, self._held_back.get(stage, ()))
        self._unhandled[stage] += 1
        if self._unhandled[stage] == _UNHANDLED_FETCHES:
            self._held_back[stage] = self._partitions[stage]
        on_handled = partial(self._note_handled, stage, all_caught_up(runs))
        self._inboxes[stage].put_nowait(Fetch(self._term, runs, on_handled))

    def _note_handled(self, stage: Stage, was_caught_up: bool) -> None:
        if self._term != self._stages.term:
            return
        self._unhandled[stage] -= 1
        if stage.is_waiting or not was_caught_up:
            self._unsettled.add(stage)
        before = self._held_back.pop(stage, ())
        if full := stage.full_partitions():
            self._held_back[stage] = full
        if set(before).difference(full):
            self._reader.resume()
