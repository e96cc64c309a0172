"""A shard's models by key, and what steers them all: freezing, checkpoints, rollback and a warm start."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, Generic, TypeVar

import msgspec

from thalweg.models.core.cut import Cut
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError
from thalweg.schemas.events import ControlEvent, DriftEvent
from thalweg.workers.engine.core.inputs import require_room_for_key
from thalweg.workers.engine.core.journal import Chunk
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.learning.key_model import KeyModel, Shared
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel, pack_models, unpack_models
from thalweg.workers.engine.learning.task import Task

Model = TypeVar("Model", bound=KeyModel)

MAX_CHECKPOINTS = 10
BEFORE_PROMOTION = "before promotion"  # The space keeps this checkpoint apart from those of users.
_FORMAT = 1
_COMMON_PART = "models/shared"
# Few enough that one busy key rewrites little, and enough that small models do not flood the table.
_MODELS_PER_PART = 8
_MOST_FALLING_ASLEEP = 1000  # in one snapshot, since rows wait meanwhile


class Checkpoint(msgspec.Struct):
    taken_at: int
    labels_learned: int


class SavedModelSet(msgspec.Struct):
    version: int
    frozen: bool
    checkpoints: dict[str, Checkpoint]
    groups: int
    incoming_chunks: int


class ModelSet(Generic[Model]):
    def __init__(
        self, shared: Shared, make_model: Callable[[str | None, Any, SavedModel | None], Model]
    ) -> None:
        self.by_key: dict[str | None, Model] = {}
        self.common: Model | None = None  # the one that the keys share
        self.checkpoints: dict[str, Checkpoint] = {}
        self._shared = shared
        self._make_model = make_model
        self._checkpoint_data: dict[str, bytes] = {}
        self._unsaved_checkpoints: set[str] = set()
        self._incoming: list[bytes] = []
        self._drifts_told = 0

    @property
    def everyone(self) -> Mapping[str | None, Model]:
        return self.by_key if self.common is None else self.by_key | {None: self.common}

    def new_model(self, key: str | None) -> Model:
        """The caller passes it to `add` once its first row has been accepted."""
        require_room_for_key(len(self.by_key), self._shared.context.settings.max_keys)
        return self._make_model(key, self._shared, None)

    def add(self, model: Model, first_features: Mapping[str, Any]) -> None:
        self.by_key[model.key], model.has_begun = model, True
        model.newcomers.announce(first_features)

    def flush(self) -> None:
        self._shared.flush()

    def catch_up(self) -> list[tuple[int, DriftEvent]]:
        self.flush()
        told, self._drifts_told = self._drifts_told, len(self._shared.drifts)
        return self._shared.drifts[told:]

    def task_of(self, row: Row) -> Task:
        return self.by_key[row.key].task

    def publish(self) -> None:
        """Flush, and hand on the models' outputs in the order of the records."""
        self.flush()
        shared = self._shared
        shared.context.outputs.predictions += _in_order(shared.predictions)
        shared.context.outputs.challenger_predictions += _in_order(shared.challenger_predictions)
        shared.context.outputs.drifts += _in_order(shared.drifts)
        self._drifts_told = 0

    def reconfigure(self) -> None:
        self._shared.version += 1
        self.configure_models()

    def configure_models(self) -> None:
        for model in self.everyone.values():
            model.configure()
            model.changed = True
            model.sleep_if_idle()

    def obey(self, event: ControlEvent, now: int) -> None:
        """Every shard gets every command, and refuses the same ones."""
        self.flush()
        if event.command in ("freeze", "resume"):
            self._shared.frozen = event.command == "freeze"
        elif event.command not in ("checkpoint", "rollback", "delete-checkpoint"):
            raise InputError("invalid_command", "only a pipeline with a tree takes trained artifacts")
        elif event.name is None:
            raise InputError("invalid_command", f"{event.command} needs the name of a checkpoint")
        elif event.command == "checkpoint":
            self._require_room(event.name)
            self.take_checkpoint(event.name, now)
        elif event.name not in self.checkpoints:
            known = ", ".join(self.checkpoints) or "none"
            raise InputError("invalid_command", f"there is no checkpoint {event.name!r}; there are: {known}")
        elif event.command == "rollback":
            self._roll_back(event.name)
        else:
            self.delete_checkpoint(event.name)

    def take_checkpoint(self, name: str, now: int) -> None:
        learned = [model.learned() for model in self.everyone.values()]
        self._write_checkpoint(name, learned)
        self.checkpoints[name] = Checkpoint(now, sum(item.labels for item in learned[: len(self.by_key)]))

    def delete_checkpoint(self, name: str) -> None:
        del self.checkpoints[name], self._checkpoint_data[name]

    def cut_checkpoints(self, cuts: Mapping[str | None, Cut]) -> None:
        """A rollback must not bring back what has been forgotten."""
        for name in self._checkpoint_data:
            learned = self._read_checkpoint(name)
            for item in learned:
                item.cuts += [cuts[item.key]] if item.key in cuts else []
            self._write_checkpoint(name, learned)

    def keep_only(self, share: Share) -> None:
        for key in [key for key in self.by_key if not share.has_key(key)]:
            del self.by_key[key]
        for name, checkpoint in self.checkpoints.items():
            learned = [it for it in self._read_checkpoint(name) if it.key is None or share.has_key(it.key)]
            self._write_checkpoint(name, learned)
            checkpoint.labels_learned = sum(item.labels for item in learned if item.key is not None)

    def receive_chunk(self, chunk: Chunk) -> bytes | None:
        """Return a warm start once it is whole. A sequencer that crashed sends it again from the start."""
        if chunk.index == 0:
            self._incoming = []
        if chunk.index == len(self._incoming):
            self._incoming.append(chunk.data)
        if len(self._incoming) < chunk.count:
            return None
        data, self._incoming = b"".join(self._incoming), []
        return data

    def save(self, parts: Parts, everything: bool) -> SavedModelSet:
        models = list(self.by_key.values())
        if not everything:
            self._let_idle_keys_sleep()
        groups = [
            models[start : start + _MODELS_PER_PART] for start in range(0, len(models), _MODELS_PER_PART)
        ]
        for number, group in enumerate(groups):
            changed = everything or any(model.changed for model in group)
            parts[f"models/{number}"] = pack_models([model.save() for model in group]) if changed else None
        if (common := self.common) is not None:
            parts[_COMMON_PART] = pack_models([common.save()]) if everything or common.changed else None
            models.append(common)
        for name, data in self._checkpoint_data.items():
            parts[f"checkpoints/{name}"] = data if everything or name in self._unsaved_checkpoints else None
        parts.update({f"incoming/{index}": data for index, data in enumerate(self._incoming)})
        if not everything:
            self._unsaved_checkpoints.clear()
            for model in models:
                model.changed = False
        version, frozen = self._shared.version, self._shared.frozen
        return SavedModelSet(version, frozen, self.checkpoints, len(groups), len(self._incoming))

    def restore(self, saved: SavedModelSet, parts: Mapping[str, bytes]) -> None:
        self._shared.version, self._shared.frozen = saved.version, saved.frozen
        self.checkpoints = saved.checkpoints
        for number in range(saved.groups):
            self.add_saved(parts[f"models/{number}"])
        if _COMMON_PART in parts:
            self.add_saved(parts[_COMMON_PART])
        for model in self.everyone.values():
            model.changed = False
        self._checkpoint_data = {name: parts[f"checkpoints/{name}"] for name in saved.checkpoints}
        self._incoming = [parts[f"incoming/{index}"] for index in range(saved.incoming_chunks)]

    def add_saved(self, data: bytes) -> None:
        for model in unpack_models(data):
            if (key := model.learned.key) is None and self._shared.context.settings.key_field:
                self.common = self.common or self._make_model(None, self._shared, model)
            elif key not in self.by_key:
                self.by_key[key] = self._make_model(key, self._shared, model)
                self.by_key[key].sleep_if_idle()

    def _let_idle_keys_sleep(self) -> None:
        """Each is saved once more, so that it sleeps after a restart too."""
        asleep = 0
        for model in self.by_key.values():
            model.quiet_snapshots += 1
            if asleep < _MOST_FALLING_ASLEEP and model.sleep_if_idle():
                model.changed, asleep = True, asleep + 1

    def _require_room(self, name: str) -> None:
        if name in self.checkpoints:
            raise InputError("invalid_command", f"checkpoint {name!r} exists: delete it, or use another name")
        if len(self.checkpoints.keys() - {BEFORE_PROMOTION}) >= MAX_CHECKPOINTS:
            raise InputError(
                "invalid_command", f"the limit is {MAX_CHECKPOINTS} checkpoints: delete one first"
            )

    def _read_checkpoint(self, name: str) -> list[Learned]:
        return unpack_state(self._checkpoint_data[name], "checkpoint", _FORMAT, list[Learned])[0]

    def _write_checkpoint(self, name: str, learned: list[Learned]) -> None:
        self._checkpoint_data[name] = pack_state("checkpoint", _FORMAT, learned)
        self._unsaved_checkpoints.add(name)

    def _roll_back(self, name: str) -> None:
        by_key = {item.key: item for item in self._read_checkpoint(name)}
        for key, model in self.everyone.items():
            model.roll_back(by_key.get(key))
            model.sleep_if_idle()
        self._shared.version += 1


def _in_order(stepped: list[tuple[int, Any]]) -> list[Any]:
    events = [event for _, event in sorted(stepped, key=itemgetter(0))]
    stepped.clear()
    return events
