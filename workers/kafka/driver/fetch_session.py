"""Asks one broker for records, in a way whose cost follows the partitions that have news.

Since Kafka 3.1 a fetch can name topics by their ids (version 13), and a session lets both sides leave out
what has not changed. aiokafka has neither, so its own request serves only the brokers that lack them.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.protocol.api import RequestHeader_v2, ResponseHeader_v1
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.types import CompactBytes, TaggedFields, UnsignedVarInt32

from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES
from thalweg.workers.kafka.group.stage import Partition

BY_ID = 13
_FETCH_BYTES = 50 * 2**20
# A longer silence would raise the doubt that the name now belongs to another topic.
_LONGEST_WAIT_BY_NAME_MS = 100
_UNKNOWN, _NO_TAGS, _NO_RACK = -1, b"\0", b"\1"
_REQUEST = struct.Struct(">iiiibii")  # replica, wait, fewest and most bytes, isolation, session, epoch
_ASKED = struct.Struct(">iiqiqix")  # partition, leader's epoch, offset, last epoch, log's start, bytes
_RESPONSE = struct.Struct(">ihi")  # throttling, error, session
_ANSWERED = struct.Struct(">ihqq8x")  # partition, error, end, stable end
_ABORTED = struct.Struct(">qq")  # producer, first offset


class Answer(NamedTuple):
    partition: Partition
    error: int
    end: int
    stable_end: int  # before any open transaction
    aborted: list[Any]  # transactions, each as its producer and first offset
    data: bytes


class FetchSession:
    """`ask`, send the session itself with aiokafka's client, and `read` what comes back."""

    def __init__(self) -> None:
        self._id = 0
        self.start({})

    def start(self, topic_ids: Mapping[str, bytes]) -> None:
        """A topic that has no id is left out of `topic_ids`."""
        self._topic_ids = topic_ids
        self._names = {topic_id: name for name, topic_id in topic_ids.items()}
        self._epoch = 0

    def ask(self, offsets: dict[Partition, int], wait_ms: int) -> "FetchSession":
        self._offsets, self.wait_ms = offsets, wait_ms
        return self

    def prepare(self, versions: Mapping[int, tuple[int, int]]) -> Any:
        """A connection calls this with the versions that its broker takes."""
        oldest, newest = versions[FetchRequest.API_KEY]
        # Until an answer is read, the broker's side of the session is in doubt, and so begins anew.
        self._asked_epoch, self._epoch = self._epoch, 0
        if not self._asked_epoch:
            self._told: dict[Partition, int] = {}
        changed = self._offsets.items() - self._told.items()
        self.is_by_id = oldest <= BY_ID <= newest and all(it in self._topic_ids for (it, _), _ in changed)
        if self.is_by_id:
            return _RequestById(self._encode(changed))
        self.wait_ms = min(self.wait_ms, _LONGEST_WAIT_BY_NAME_MS)
        topics = _by_topic(
            (at[0], (at[1], offset, MAX_MESSAGE_BYTES)) for at, offset in self._offsets.items()
        )
        return FetchRequest(self.wait_ms, 1, _FETCH_BYTES, READ_COMMITTED, [*topics.items()]).prepare(
            versions
        )

    def read(self, response: Any) -> tuple[list[Answer], bool]:
        """Return the answers, and whether the partitions that have none are as they were."""
        if not self.is_by_id:
            return list(_answers_by_name(response)), False
        throttling, error, self._id = _RESPONSE.unpack(response.read(_RESPONSE.size))
        if error and not self._asked_epoch:
            raise errors.for_code(error)()
        if error:  # The broker has dropped the session.
            return [], False
        if self._id:
            self._epoch, self._told = self._asked_epoch % (2**31 - 1) + 1, self._offsets
        # Over its quota, a client gets an empty answer whatever there is.
        return list(self._answers_by_id(response)), bool(self._asked_epoch and self._id and not throttling)

    def _encode(self, changed: Iterable[tuple[Partition, int]]) -> bytes:
        asked = (
            (topic, _ASKED.pack(number, _UNKNOWN, offset, _UNKNOWN, _UNKNOWN, MAX_MESSAGE_BYTES))
            for (topic, number), offset in changed
        )
        forgotten = (
            (topic, number.to_bytes(4)) for topic, number in self._told.keys() - self._offsets.keys()
        )
        limits = self.wait_ms, 1, _FETCH_BYTES, READ_COMMITTED
        head = _REQUEST.pack(_UNKNOWN, *limits, self._id, self._asked_epoch)
        return head + self._encode_topics(asked) + self._encode_topics(forgotten) + _NO_RACK + _NO_TAGS

    def _encode_topics(self, items: Iterable[tuple[str, bytes]]) -> bytes:
        topics = _by_topic(items).items()
        return _array([self._topic_ids[topic] + _array(own) + _NO_TAGS for topic, own in topics])

    def _answers_by_id(self, body: BytesIO) -> Iterator[Answer]:
        for _ in _elements(body):
            topic = self._names[body.read(16)]
            for _ in _elements(body):
                number, error, end, stable_end = _ANSWERED.unpack(body.read(_ANSWERED.size))
                aborted = [_ABORTED.unpack(body.read(_ABORTED.size)) for _ in _elements(body)]
                body.read(4)  # the replica that a client with a rack should prefer
                data = CompactBytes.decode(body) or b""
                yield Answer((topic, number), error, end, stable_end, aborted, data)


class _RequestById:
    """What aiokafka's connection needs of a request. Its answer is left for the session to decode."""

    API_KEY, API_VERSION = FetchRequest.API_KEY, BY_ID
    parse_response_header = ResponseHeader_v1.decode

    class RESPONSE_TYPE:  # noqa: N801
        decode = staticmethod(lambda body: body)

    def __init__(self, body: bytes) -> None:
        self._body = body

    def build_request_header(self, correlation_id: int, client_id: str) -> Any:
        return RequestHeader_v2(self, correlation_id, client_id)

    def encode(self) -> bytes:
        return self._body


def _answers_by_name(response: Any) -> Iterator[Answer]:
    aborted_at = -3 if response.API_VERSION >= 11 else -2
    for topic, partitions in response.topics:
        for number, error, end, stable_end, *fields in partitions:
            yield Answer((topic, number), error, end, stable_end, fields[aborted_at] or [], fields[-1] or b"")


def _by_topic(items: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    topics = defaultdict(list)
    for topic, item in items:
        topics[topic].append(item)
    return topics


def _array(items: list[bytes]) -> bytes:
    return b"".join([UnsignedVarInt32.encode(len(items) + 1), *items])


def _elements(body: BytesIO) -> Iterator[None]:
    """Yield while the caller reads each element of an array, and skip the tags that end it."""
    for _ in range(UnsignedVarInt32.decode(body) - 1):
        yield
        TaggedFields.decode(body)
