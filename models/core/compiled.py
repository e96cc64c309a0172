"""The one way that kernels are compiled and cached, and the arrays that they take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.kernel_cache import caching

Function = TypeVar("Function", bound=Callable[..., Any])
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Records = NDArray[Any]


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function on first use, without the GIL and without fast-math (NaN means missing)."""
    with caching(function.__module__) as cached:
        usual = {"cache": cached, "nogil": True, "error_model": "numpy"}
        return cast(Function, numba.njit(**usual | options)(function))


def kernel_with(**options: Any) -> Callable[[Function], Function]:
    """Like `kernel`, with further numba options such as `inline="always"`."""
    return lambda function: kernel(function, **options)


# These never allocate, so they do without reference counts, which would cost more than their work.
entry = kernel_with(_nrt=False, no_cfunc_wrapper=True)
holding_gil = kernel_with(_nrt=False, no_cfunc_wrapper=True, nogil=False)
# Only kernels can call these two kinds; leaving out the Python wrapper shortens compilation.
inner = kernel_with(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)
inlined = kernel_with(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)
# For a large step with one caller. As a kernel of its own, all that it calls would be optimised once more.
spliced = kernel_with(inline="always")
