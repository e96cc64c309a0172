"""The journal's frames: input records in their final order, with the clock and the settings."""

import msgspec

from thalweg.models.core.state import StateError
from thalweg.schemas.config.kinds import kind_of
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.wire.headers import Headers
from thalweg.schemas.wire.registered import RegisteredSchema
from thalweg.workers.engine.core.machine import Machine
from thalweg.workers.engine.core.stored_settings import StoredSettings, load_settings, store_settings

FORMAT = 2
_MAGIC = b"THWJ"
_PREFIX = _MAGIC + bytes([FORMAT])
_READABLE = (_MAGIC + bytes([1]), _PREFIX)  # Format 1 differs only in its record of the settings.
_CHUNK_BYTES = 512_000
NO_GROUP = ""  # that of the frames which a restore writes


class Source(msgspec.Struct, frozen=True, array_like=True):
    """An input partition. The topic's id tells a recreated topic from its namesake.

    The journal's id keeps apart the event ids of two pipelines that read the same topic.
    """

    role: str
    topic: str
    topic_id: str
    partition: int
    journal_id: str = ""
    tag: str = ""  # A restore sets it where a copy of a topic keeps the original's event ids.


class Writer(msgspec.Struct, frozen=True, array_like=True):
    """The group that appended a frame, and the journal that it was meant for."""

    group: str
    journal_id: str


class Slack(msgspec.Struct, frozen=True, array_like=True):
    """By how many milliseconds a wait is longer for now, and until when by the wall clock it will be."""

    length: int
    until: int


class Identity(msgspec.Struct, frozen=True):
    """What is fixed when a pipeline is created. Every frame carries it, so retention cannot lose it."""

    model: str  # Only its kind of pipeline is fixed.
    key_field: str | None
    shards: int
    routing: str = "crc32"
    task: str = "classification"
    n_thresholds: int = 9  # UFODT's

    @classmethod
    def of(cls, settings: EngineSettings) -> "Identity":
        n_thresholds = settings.acquisition.n_thresholds
        return cls(
            settings.model, settings.key_field, settings.shards, task=settings.task, n_thresholds=n_thresholds
        )

    def differences(self, wanted: "Identity", ignore: str = "") -> str:
        """Say how `wanted` departs from this identity; empty if it does not."""
        pairs = (
            (name, getattr(self, name), getattr(wanted, name))
            for name in self.__struct_fields__
            if name != ignore and (name != "model" or kind_of(self.model) is not kind_of(wanted.model))
        )
        return ", ".join(f"{name} = {old!r} (not {new!r})" for name, old, new in pairs if old != new)


class Records(msgspec.Struct, omit_defaults=True):
    """Input records as parallel columns. Times are milliseconds since 1970."""

    sources: list[int] = []  # indices into the frame's sources
    offsets: list[int] = []
    timestamps: list[int] = []  # as Kafka had them, or -1; only reported
    clocks: list[int] = []  # the time that waits run on when the record is applied
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers | None] = []  # empty if no record has one that the pipeline reads

    def __len__(self) -> int:
        return len(self.offsets)

    def headers_at(self, place: int) -> Headers | None:
        return self.headers[place] if self.headers else None

    def slice(self, start: int, stop: int) -> "Records":
        return Records(*(column[start:stop] for column in msgspec.structs.astuple(self)))

    def select(self, indices: list[int]) -> "Records":
        columns = msgspec.structs.astuple(self)
        return Records(*([column[i] for i in indices] if column else [] for column in columns))


class Chunk(msgspec.Struct, array_like=True):
    index: int
    count: int
    data: bytes


def chunks_of(data: bytes) -> list[Chunk]:
    starts = range(0, len(data), _CHUNK_BYTES)
    return [Chunk(index, len(starts), data[at : at + _CHUNK_BYTES]) for index, at in enumerate(starts)]


class Frame(msgspec.Struct, omit_defaults=True):
    """One record of the journal. `now` applies after its records, and all else before them."""

    identity: Identity
    now: int
    settings: EngineSettings | None = None
    sources: list[Source] = []
    records: Records = msgspec.field(default_factory=Records)
    oversized: dict[int, int] = {}  # the full size of each record that was truncated, by index
    warm_start: Chunk | None = None
    shard: int = 0  # set where there are records
    schema: RegisteredSchema | None = None
    sequenced_at: int = 0  # by the wall clock, which `now` trails in a backlog
    without_registry: bool = False  # set beside the settings
    without_expert: bool = False  # likewise
    expert: Chunk | None = None
    machine: Machine | None = None  # the sequencer's, set beside the settings
    writer: Writer | None = None
    heard_at: int = 0  # when the brokers had last answered for all the inputs, by the wall clock
    slack: dict[str, Slack] = {}  # by the role of the topic that is waited for
    reached: list[tuple[Source, int]] = []  # The shard has had all its records before these offsets.
    continues: bool = False  # The pipeline has a state from before this frame, so no engine starts with it.

    def belongs_to(self, journal_id: str) -> bool:
        """A frame that was on its way when the journal was recreated may follow others that are lost."""
        return self.writer is None or self.writer.journal_id == journal_id

    def slice(self, start: int, stop: int) -> "Frame":
        oversized = {index - start: size for index, size in self.oversized.items() if start <= index < stop}
        return msgspec.structs.replace(self, records=self.records.slice(start, stop), oversized=oversized)

    @property
    def is_idle(self) -> bool:
        """Whether it only says how far the clock and the inputs have come."""
        return not (self.records or self.settings or self.warm_start or self.schema or self.expert)


class _StoredFrame(Frame):
    settings: StoredSettings | None = None  # type: ignore[assignment]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_StoredFrame).decode


def encode_frame(frame: Frame) -> bytes:
    if frame.settings is not None:
        frame = msgspec.structs.replace(frame, settings=store_settings(frame.settings))
    return _PREFIX + _encode(frame)


def decode_frame(data: bytes | None) -> Frame:
    if data is None or len(data) <= len(_PREFIX) or not data.startswith(_MAGIC):
        raise StateError("this is not a journal frame: only Thalweg may write to the journal")
    if not data.startswith(_READABLE):
        raise StateError(
            f"the frame has format {data[len(_MAGIC)]}, and this version of Thalweg reads format {FORMAT}: "
            "use the version that wrote it, or a later one"
        )
    try:
        stored = _decode(memoryview(data)[len(_PREFIX) :])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StateError(f"the frame is damaged: {error}") from None
    frame = Frame(*msgspec.structs.astuple(stored))
    frame.settings = None if stored.settings is None else load_settings(stored.settings)
    return frame
