"""Where compiled kernels are kept: in a folder named after their sources, wherever those are installed."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numba
import numpy
from numba.core.caching import UserProvidedCacheLocator


class Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Numba's own adds the sources' path, and falls back on folders that ignore changes to callees."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return ""


@contextmanager
def caching(package: str, sources: Path) -> Iterator[bool]:
    """Direct the kernels that are declared meanwhile to their cache. Yield whether there can be one."""
    # Numba reads these at decoration, so the user's own functions are unaffected.
    before = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
    folder = _writable_folder(before[0], package, sources)
    numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = folder or "", f"{__name__}.Locator"
    try:
        yield folder is not None
    finally:
        numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = before


@cache
def _writable_folder(configured: str, package: str, sources: Path) -> str | None:
    # The name covers the whole package, since numba misses a change to a callee in another file.
    digest = hashlib.blake2b(f"{package} {numba.__version__} {numpy.__version__}".encode(), digest_size=8)
    for source in [Path(__file__).with_name("compiled.py"), *sorted(sources.glob("*.py"))]:
        digest.update(source.read_bytes())
    for root in _roots(configured):
        with suppress(OSError):
            folder = root / "kernels" / digest.hexdigest()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None


def _roots(configured: str) -> Iterator[Path]:
    with suppress(RuntimeError):  # A user in a container may have no home.
        yield Path(configured or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "thalweg")
    if hasattr(os, "getuid"):
        with suppress(OSError):
            spare = Path(tempfile.gettempdir(), f"thalweg-{os.getuid()}")
            spare.mkdir(mode=0o700, exist_ok=True)
            # What is in a cache gets run, so nobody else may be able to write there.
            found = spare.lstat()
            if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022:
                yield spare
