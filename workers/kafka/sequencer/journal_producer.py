"""The producer that the sequencers of several pipelines share."""

from collections.abc import Mapping

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.clients.publisher import PIPELINED, Publisher

# A request carries one partition, and five can be under way. So more would queue up on a long link.
JOURNALS_PER_PRODUCER = 10


class JournalProducer:
    """It fails for good when any of its journals is deleted, and so all its sequencers start again."""

    def __init__(self, kafka: KafkaConfig, journals: list[str]) -> None:
        self.journals = journals
        self._kafka = kafka
        self._ids: list[str] = []

    def publisher(self, facts: Mapping[str, TopicFacts]) -> Publisher:
        """Return the one for the journals as they are now."""
        if (ids := [facts[name].id for name in self.journals]) != self._ids:
            waits = self._publisher.waits if self._ids else 0
            # A frame is a batch already, so lingering for another would only delay it.
            self._publisher: Publisher = Publisher(
                self._kafka, gapless=True, reports_offsets=True, linger_ms=0, sending=PIPELINED
            )
            self._ids, self._publisher.waits = ids, waits
        return self._publisher
