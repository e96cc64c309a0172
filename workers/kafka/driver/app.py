"""The Faust app class that puts the other parts of the driver together."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import faust
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError
from faust.app import BootStrategy
from faust.auth import Credentials, OAuthCredentials, SASLCredentials, SSLCredentials
from faust.types import TP

from thalweg.schemas.config.kafka import KafkaConfig, SaslConfig
from thalweg.workers.errors import RemediableError
from thalweg.workers.kafka.clients.security import sasl_password, tls_context, token_source
from thalweg.workers.kafka.driver.assignor import Assignor
from thalweg.workers.kafka.driver.consumer import Consumer, Transport
from thalweg.workers.kafka.driver.feeding import Fetch
from thalweg.workers.kafka.group.assignment import Job
from thalweg.workers.kafka.group.claims import Claim
from thalweg.workers.kafka.group.stage import Partition, Stage
from thalweg.workers.kafka.group.stages import Stages


class PassThrough(faust.Schema[Any, Any]):
    """Leaves keys and values as they are."""

    def loads_key(self, app: Any, message: Any, **options: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class Keeping(PassThrough):
    """For a changelog: the table gets what `keep` makes of each value."""

    def __init__(self, keep: Callable[[bytes], Any]) -> None:
        super().__init__()
        self._keep = keep

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value and self._keep(message.value)


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _WithoutProducer
    consumer: Consumer

    def __init__(self, group: str, stages: Stages, **settings: Any) -> None:
        super().__init__(group, PartitionAssignor=Assignor, **settings)
        self.stages = stages
        self.inboxes: dict[Stage, asyncio.Queue[Fetch]] = {}
        self.jobs: list[Job] = []
        self.claims: list[Claim] = []
        self.on_changelog_loss: dict[str, Callable[[], None]] = {}  # by topic
        self._own_ends: dict[Partition, int] = {}  # where changelogs end if only this worker has written
        self._needs_folder = "datadir" in settings

    def add_agent(self, stage: Stage) -> None:
        async def agent(stream: Any) -> None:
            self.inboxes[stage] = stream.channel.queue  # Faust's way to it makes an event of every value.
            async for fetch in stream:
                await self.stages.handle(stage, fetch.term, fetch.runs)
                fetch.on_handled()

        self.stages.add(stage)
        # Stages commit for themselves, so Faust has nothing to acknowledge.
        self.agent(self.topic(*stage.topics, schema=PassThrough(), acks=False), name=stage.name)(agent)

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)

    async def on_first_start(self) -> None:
        if self._needs_folder:
            await super().on_first_start()

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        self.consumer.on_recovered()

    def reread_changelog(self, topic: str) -> None:
        """The next recovery would otherwise go on at offsets that belong to a topic that is gone."""
        offsets = self.tables.recovery.active_offsets  # type: ignore[attr-defined]
        for tp in [tp for tp in offsets if tp.topic == topic]:
            offsets[tp] = None

    def note_changelog_writes(self, partition: Partition, count: int) -> None:
        """So many records are now in both the changelog and the table."""
        read = self.tables.recovery.active_offsets.get(partition)  # type: ignore[attr-defined]
        if read is not None:
            self._own_ends[partition] = self._own_ends.get(partition, read + 1) + count

    def note_changelog_ends(self, ends: Mapping[TP, int]) -> None:
        """Faust would stop at a changelog that has become shorter, and the table would be lost too."""
        offsets = self.tables.recovery.active_offsets  # type: ignore[attr-defined]
        own_ends, self._own_ends = self._own_ends, {}
        for tp, end in ends.items():
            if (offset := offsets.get(tp)) is not None and offset >= end:
                self.reread_changelog(tp.topic)
                self.on_changelog_loss[tp.topic]()
            elif offset is not None and own_ends.get(tp) == end:
                offsets[tp] = end - 1  # There is nothing to read that the table lacks.

    def forget_unowned(self, owned: set[Partition]) -> None:
        """Faust drops only the entries that it recovered itself, not those that this worker wrote."""
        for table in self.tables.values():
            topic = table.changelog_topic.get_topic_name()
            prefixes = tuple(b"%d/" % number for name, number in owned if name == topic)
            for key in [key for key in table.data if not (key or b"").startswith(prefixes)]:
                del table.data[key]


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: SaslConfig) -> None:
        self._source = token_source(sasl)

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._source.current)).text
        except RemediableError as error:
            raise KafkaConnectionError(error.problem) from None  # so that aiokafka tries again

    def extensions(self) -> dict[str, str]:
        return self._source.extensions


def faust_credentials(kafka: KafkaConfig) -> Credentials | None:
    """The `[kafka]` section's security settings, as Faust takes them."""
    context = None if kafka.tls is None else tls_context(kafka.tls)
    if (sasl := kafka.sasl) is None:
        return None if context is None else SSLCredentials(context)
    if sasl.uses_tokens:
        return OAuthCredentials(oauth_cb=_Tokens(sasl), ssl_context=context)
    return SASLCredentials(
        username=sasl.username, password=sasl_password(sasl), ssl_context=context, mechanism=sasl.mechanism
    )
