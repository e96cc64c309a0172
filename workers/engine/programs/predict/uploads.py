"""Puts artifacts together from the chunks that come over the control topic."""

from collections.abc import Mapping

import msgspec

from thalweg.models.core.values.reading import InputError
from thalweg.models.embeddings.artifact import MAX_BYTES
from thalweg.schemas.events import ArtifactChunk
from thalweg.workers.engine.core.parts import Parts

_MAX_UPLOADS = 2
_MAX_CHUNKS = 200_000
_PATIENCE_MS = 3_600_000


class SavedUpload(msgspec.Struct):
    started_at: int
    chunks: int


class _Upload(msgspec.Struct):
    started_at: int
    chunks: list[bytes] = []
    size: int = 0
    chunks_saved: int = 0


class Uploads:
    """A sender may die at any point, so an unfinished upload gives way to newer ones, and expires."""

    def __init__(self) -> None:
        self._by_name: dict[str, _Upload] = {}

    def add(self, name: str, chunk: ArtifactChunk, now: int) -> None:
        """A chunk out of turn is passed over. If the upload stays incomplete, `take` will say so."""
        self._expire(now)
        if chunk.index == 0:
            self._by_name.pop(name, None)
            if len(self._by_name) == _MAX_UPLOADS:
                del self._by_name[next(iter(self._by_name))]
            self._by_name[name] = _Upload(now)
        upload = self._by_name.get(name)
        if upload is None or chunk.index != len(upload.chunks):
            return
        if upload.size + len(chunk.data) > MAX_BYTES or chunk.index == _MAX_CHUNKS:
            del self._by_name[name]
            limits = f"{MAX_BYTES:,} bytes or {_MAX_CHUNKS:,} chunks"
            raise InputError("invalid_artifact", f"artifact {name} passes the limit of {limits}")
        upload.chunks.append(chunk.data)
        upload.size += len(chunk.data)

    def take(self, name: str, now: int) -> bytes:
        self._expire(now)
        if name not in self._by_name:
            raise InputError("invalid_artifact", f"no artifact {name} has been uploaded in the last hour")
        return b"".join(self._by_name.pop(name).chunks)

    def save(self, parts: Parts, everything: bool, now: int) -> dict[str, SavedUpload]:
        self._expire(now)
        for name, upload in self._by_name.items():
            for index, data in enumerate(upload.chunks):
                parts[f"uploads/{name}/{index}"] = (
                    data if everything or index >= upload.chunks_saved else None
                )
            if not everything:
                upload.chunks_saved = len(upload.chunks)
        return {name: SavedUpload(item.started_at, len(item.chunks)) for name, item in self._by_name.items()}

    def restore(self, saved: dict[str, SavedUpload], parts: Mapping[str, bytes]) -> None:
        for name, item in saved.items():
            chunks = [parts[f"uploads/{name}/{index}"] for index in range(item.chunks)]
            self._by_name[name] = _Upload(item.started_at, chunks, sum(map(len, chunks)), len(chunks))

    def _expire(self, now: int) -> None:
        self._by_name = {
            name: upload for name, upload in self._by_name.items() if now < upload.started_at + _PATIENCE_MS
        }
