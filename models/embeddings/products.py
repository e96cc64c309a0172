"""A matrix product whose every entry is summed in index order, so that no row depends on its batch.

BLAS picks its order by the batch and the CPU. This is as fast, as it keeps a tile of sums in registers.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from thalweg.models.core.compiled import kernel

Floats = NDArray[np.float64]
Classes = NDArray[np.int32]  # a class number for each row

LARGEST = 1e100  # a larger magnitude is a missing value, as it is to the trees
# Twelve 256-bit registers of sums, which leaves AVX2 four for the operands.
_TILE_ROWS = 6
_TILE_BYTES = 64  # of each row


class Multiplier:
    """Computes `rows @ weights + offsets`. An entry past `LARGEST` becomes 0, so nothing overflows later.

    Single weights give single precision. A `fused` product is faster, but rounds differently without FMA.
    """

    def __init__(
        self, weights: NDArray[Any], offsets: NDArray[Any] | None = None, fused: bool = True
    ) -> None:
        (depth, width), self._fused = weights.shape, fused
        dtype = np.dtype(np.float32 if weights.dtype == np.float32 else np.float64)
        columns = _TILE_BYTES // dtype.itemsize
        panels = -(-width // columns)
        padded = np.zeros((depth, panels * columns), dtype)
        padded[:, :width] = weights
        self._panels = padded.reshape(depth, panels, columns).transpose(1, 0, 2).copy()
        self._offsets = np.zeros(width, dtype) if offsets is None else offsets.astype(dtype)

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        if rows.shape[1] != self._panels.shape[1]:
            raise ValueError(f"expected {self._panels.shape[1]} columns, got {rows.shape[1]}")
        out = np.empty((len(rows), len(self._offsets)), self._panels.dtype)
        _multiply(for_kernel(rows, out.dtype), self._panels, self._offsets, self._fused, out)
        return out


def for_kernel(rows: NDArray[Any], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Any other kind of array would compile a kernel once more."""
    return rows if rows.dtype == dtype and rows.flags.carray else np.array(rows, dtype, order="C")


@kernel
def _multiply(rows: Floats, panels: Floats, offsets: Floats, fused: bool, out: Floats) -> None:
    (n_rows, width), columns = out.shape, panels.shape[2]
    tile = np.empty((_TILE_ROWS, columns), out.dtype)
    for panel in range(len(panels)):
        left = panel * columns
        for top in range(0, n_rows, _TILE_ROWS):
            _fill_tile(rows, top, panels, panel, tile, fused)
            for row in range(min(_TILE_ROWS, n_rows - top)):
                for column in range(min(columns, width - left)):
                    target = np.uint64(left + column)
                    value = tile[row, column] + offsets[target]
                    out[np.uint64(top + row), target] = value if abs(value) <= LARGEST else 0.0


@intrinsic  # type: ignore[untyped-decorator]
def _fill_tile(_: Any, *arguments: Any) -> Any:
    """tile = rows[top : top + _TILE_ROWS] @ panels[panel], with the last row repeated past the end."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed[0])
        top, panel, fused = values[1::2]
        rows, panels, tile = (
            context.make_array(arguments[index])(context, builder, values[index]) for index in (0, 2, 4)
        )
        n_rows, depth = cgutils.unpack_tuple(builder, rows.shape)
        bits = arguments[0].dtype.bitwidth
        columns = 8 * _TILE_BYTES // bits
        vector = ir.VectorType(context.get_value_type(arguments[0].dtype), columns)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{columns}f{bits}"
        )
        first_lane = ir.VectorType(ir.IntType(32), columns)(None)

        def vector_at(array: Any, index: Any) -> Any:
            start = builder.gep(array.data, [builder.mul(index, top.type(columns))])
            return builder.bitcast(start, vector.as_pointer())

        starts, sums = [], []
        for offset in range(_TILE_ROWS):
            row = builder.add(top, top.type(offset))
            row = builder.select(builder.icmp_signed("<", row, n_rows), row, builder.sub(n_rows, top.type(1)))
            starts.append(builder.gep(rows.data, [builder.mul(row, depth)]))
            sums.append(cgutils.alloca_once_value(builder, vector(None)))

        def accumulate(step: Any) -> None:
            with cgutils.for_range(builder, depth) as loop:
                position = builder.add(builder.mul(panel, depth), loop.index)
                weights = builder.load(vector_at(panels, position), align=4)
                for start, total in zip(starts, sums, strict=True):
                    cell = builder.load(builder.gep(start, [loop.index]))
                    lane = builder.insert_element(vector(None), cell, ir.IntType(32)(0))
                    spread = builder.shuffle_vector(lane, lane, first_lane)
                    builder.store(step(spread, weights, builder.load(total)), total)

        with builder.if_else(fused) as (in_one_step, in_two_steps):
            with in_one_step:
                accumulate(lambda *terms: builder.call(multiply_add, terms))
            with in_two_steps:
                accumulate(lambda cell, weights, total: builder.fadd(builder.fmul(cell, weights), total))
        for offset, total in enumerate(sums):
            builder.store(builder.load(total), vector_at(tile, top.type(offset)), align=4)

    return numba.types.void(numba.types.StarArgTuple.from_types(arguments)), generate
