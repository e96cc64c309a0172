"""The one way that kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from thalweg.models.core.kernel_cache import caching

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function on first use, without the GIL and without fast-math (NaN means missing)."""
    return _compile(function)


def kernel_with(**options: Any) -> Callable[[Function], Function]:
    """Like `kernel`, with further numba options such as `inline="always"`."""
    return lambda function: _compile(function, **options)


def _compile(function: Function, **options: Any) -> Function:
    with caching(function.__module__) as cached:
        return cast(Function, numba.njit(cache=cached, nogil=True, error_model="numpy", **options)(function))
