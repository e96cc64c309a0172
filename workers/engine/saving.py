"""The engine's saved form: named parts for snapshots, and all of them in one file for `replay`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from thalweg.models.core.state import Migrations, StateError, pack_state, unpack_state
from thalweg.workers.engine.core.partitions import InputPartition
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Command, Counters
from thalweg.workers.engine.core.stored_settings import StoredSettings
from thalweg.workers.engine.learning.model_set import SavedModelSet
from thalweg.workers.engine.waiting.join import SavedJoin

_FORMAT = 2
_MIGRATIONS: Migrations = {1: lambda root: root}  # The settings and the other parts have their own formats.


class SavedEngine(msgspec.Struct):
    """The root part, which says what the others are."""

    settings: StoredSettings
    counters: Counters
    partitions: list[InputPartition]
    commands: list[Command]
    join: SavedJoin | None = None
    models: SavedModelSet | None = None


def add_root(parts: Parts, saved: SavedEngine) -> Parts:
    parts["engine"] = pack_state("engine", _FORMAT, saved)
    return parts


@contextmanager
def reading(parts: Mapping[str, bytes]) -> Iterator[SavedEngine]:
    """Whatever goes wrong while the parts are put together becomes a `StateError`."""
    try:
        yield unpack_state(parts["engine"], "engine", _FORMAT, SavedEngine, _MIGRATIONS)[0]
    except KeyError as error:
        raise StateError(f"the saved engine lacks its part {error}") from None
    except StateError:
        raise
    except ValueError as error:
        raise StateError(f"the parts of the saved engine do not fit together: {error}") from None
