"""Arrays that lie inside a block of bytes, for Python and for kernels alike.

In a kernel, NumPy's slicing, `view` and `reshape` would cost more than most steps of a case, and much of
the compilation. There, a view is the bare address: it is not checked, and must not outlive its block.
"""

from typing import Any, cast

import numpy as np
from numba import carray, types
from numba.extending import intrinsic, overload, register_jitable
from numpy.typing import NDArray

from thalweg.models.core.compiled import Function


def view(block: bytes | bytearray, start: int, dtype: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.ndarray(shape, dtype, block, start)


def for_both(function: Function) -> Function:
    """Leave a function as it is for Python, and inline it in kernels, where no call can return a record."""
    return cast(Function, register_jitable(inline="always", no_cfunc_wrapper=True)(function))


def _address(_context: Any, block: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(block)(context, builder, values[0]).data, [values[1]])

    return types.voidptr(block, types.int64), generate


_address_in = intrinsic(_address)


def _view_in_kernel(block, start, dtype, shape):  # type: ignore[no-untyped-def]  # numba compares signatures
    return lambda block, start, dtype, shape: carray(_address_in(block, start), shape, dtype)


overload(view, jit_options={"no_cfunc_wrapper": True})(_view_in_kernel)
