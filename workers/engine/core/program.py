"""What the engine and the logic of one kind of pipeline expect of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, SupportsBytes

from thalweg.models.external.own_model import OwnModel
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.inputs import Input, Shortcut
from thalweg.workers.engine.core.journal import Chunk
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.core.partitions import InputPartitions
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Counters, Origin
from thalweg.workers.engine.core.share import Share

Handler = Callable[[Input], None]
Metrics = Iterator[tuple[str, tuple[str, ...], float]]  # a name in the catalogue, its own labels, and a value


def by_label(name: str, values: Mapping[str, float]) -> Metrics:
    return ((name, (label,), value) for label, value in values.items())


@dataclass
class Context:
    """The engine replaces `settings` when they change, and `outputs` after every frame."""

    settings: EngineSettings
    counters: Counters
    partitions: InputPartitions
    quarantine: set[tuple[str, int, int]]
    outputs: Outputs = field(default_factory=Outputs)
    wants_predictions: bool = True  # A replay that only scores has no use for the events.
    wants_labels: bool = False  # Only a replay that writes its predictions asks how they turned out.
    # These three are those of the frame in hand.
    shard: int = 0
    sequenced_at: int = 0
    heard_at: int = 0
    # The counters, clocks and ids that have been warned of, so that many keys give one warning.
    unwatched: set[str] = field(default_factory=set)
    known_categories: Collection[str] = ()  # A replay's flags may say so, in place of feature_types.
    keep: Callable[[bytes], SupportsBytes] = bytes  # A worker may put what is seldom read out of memory.

    def is_quarantined(self, origin: Origin) -> bool:
        source = self.partitions.all[origin.source]
        return (source.topic, source.partition, origin.offset) in self.quarantine


class Program(ABC):
    """It refuses a record or a command with an `InputError` or `EventError`, having changed nothing."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @classmethod
    @abstractmethod
    def compile_kernels(cls) -> None: ...

    @property
    @abstractmethod
    def now(self) -> int: ...

    @property
    @abstractmethod
    def pending(self) -> int:
        """How many rows or decisions wait for their feedback."""

    @abstractmethod
    def configure(self) -> None:
        """The context has new settings."""

    @abstractmethod
    def follow_upgrade(self) -> None:
        """The context has new settings, but only such as change no model."""

    @abstractmethod
    def advance(self, now: int) -> None:
        """Move the clock forward, and end the waits that are over."""

    @abstractmethod
    def extend_waits(self, slack: Mapping[str, int]) -> None:
        """Until the next call, wait so many milliseconds longer for the records of these roles."""

    def shortcut(self, role: str) -> Shortcut | None:
        """Offer a quicker way to decode this role's plain JSON, for the frame about to be applied."""
        return None

    @abstractmethod
    def handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        """Return what applies one record of this role. `inputs` are those of the frame in hand."""

    @abstractmethod
    def read_command(self, value: bytes | None) -> Any:
        """Decode a control record into an event with a `command` and a `name`."""

    @abstractmethod
    def obey(self, event: Any) -> str | None:
        """Return a warning for whoever sent the command, if there is one."""

    @property
    def expert(self) -> OwnModel | None:
        return None

    def receive_expert(self, chunk: Chunk | None) -> None:  # noqa: B027
        """Take a piece of the user's own model, or None for its removal, if it has a use for one."""

    def reporting_shard(self, value: bytes | None) -> int:
        """Every shard gets each command. Only this one writes its dead letter."""
        return 0

    @abstractmethod
    def flush(self) -> None:
        """Finish whatever was queued, at the end of a frame."""

    def counts(self) -> dict[str, int]:
        """Return the counters that it keeps besides those of the context."""
        return {}

    @abstractmethod
    def metrics(self) -> Metrics: ...

    def slots(self, models: list[Any]) -> dict[str, list[dict[str, Any]]]:
        """Describe what serves these of its models, the challengers and the artifacts, if it has such."""
        return {}

    @abstractmethod
    def keep_only(self, share: Share) -> None:
        """Drop the keys of the other new shards, or raise a `ValueError` that says what stands in the way."""

    @abstractmethod
    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        """Add to `parts`, and return its fields of `SavedEngine`, if it has any."""

    @abstractmethod
    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        """Fill a new program. `saved` is the `SavedEngine`."""
