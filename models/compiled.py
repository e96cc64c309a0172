"""The one way that kernels are compiled and cached."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function on first use, without the GIL and without fast-math (NaN means missing)."""
    return _compile(function)


def kernel_with(**options: Any) -> Callable[[Function], Function]:
    """Like `kernel`, with further numba options such as `inline="always"`."""
    return lambda function: _compile(function, **options)


def _compile(function: Function, **options: Any) -> Function:
    # Numba picks a function's cache folder at decoration, so the user's own functions are unaffected.
    configured = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(configured, Path(inspect.getfile(function)).parent)
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    finally:
        numba.config.CACHE_DIR = configured


@cache
def _cache_folder(configured: str, package: Path) -> str:
    """Name the cache after the whole package: numba misses a change to a callee in another file."""
    digest = hashlib.blake2b(digest_size=8)
    for source in [Path(__file__), *sorted(package.glob("*.py"))]:
        digest.update(source.read_bytes())
    root = configured or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return str(Path(root, "thalweg", "kernels", digest.hexdigest()))
