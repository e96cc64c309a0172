"""Where compiled kernels are kept: in a folder named after their sources, wherever those are installed.

Numba builds callees and constants into a kernel, but notices changes only in the kernel's own file. So the
folder's name covers that file and all that it imports from its package at the top level, directly or not.
"""

import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import numba
import numpy
from numba.core.caching import UserProvidedCacheLocator

# Parsing every source instead would slow each start.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


class Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Numba's own adds the sources' path, and falls back on folders that ignore changes to callees."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return ""


@contextmanager
def caching(module: str) -> Iterator[bool]:
    """Direct the kernels that are declared meanwhile to their cache. Yield whether there can be one."""
    # Numba reads these at decoration, so the user's own functions are unaffected.
    before = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
    folder = _writable_folder(before[0], module)
    numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = folder or "", f"{__name__}.Locator"
    try:
        yield folder is not None
    finally:
        numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = before


@cache
def _writable_folder(configured: str, module: str) -> str | None:
    digest = hashlib.blake2b(f"{module} {numba.__version__} {numpy.__version__}".encode(), digest_size=8)
    for name in sorted(_dependencies(module)):
        digest.update(_source(name).encode())
    for root in _roots(configured):
        with suppress(OSError):
            folder = root / "kernels" / digest.hexdigest()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None


def _dependencies(module: str) -> set[str]:
    """The module, and those of its own package or of Thalweg that it imports, directly or not."""
    packages, found, unread = {"thalweg", module.partition(".")[0]}, {module}, [module]
    while unread:
        new = {name for name in _imports(unread.pop()) - found if name.partition(".")[0] in packages}
        found |= new
        unread += new
    return found


@cache
def _imports(module: str) -> set[str]:
    """A kernel is declared after its module's imports have run, so `sys.modules` has them all."""
    found: set[str] = set()
    for origin, listed in _IMPORT.findall(_source(module)):
        origin = resolve_name(origin, sys.modules[module].__package__)
        for name in re.findall(r"[\w.*]+", listed):
            whole_name = f"{origin}.{name}" if origin else name
            found.add(whole_name if whole_name in sys.modules else origin)
    return {name for name in found if name in sys.modules}


@cache
def _source(module: str) -> str:
    path = getattr(sys.modules[module], "__file__", None)  # A namespace package has none.
    return Path(path).read_text("utf-8") if path else ""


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
