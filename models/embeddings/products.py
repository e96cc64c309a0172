"""A matrix product whose every entry is summed in index order, so that no row depends on its batch.

BLAS picks its order by the shape of the batch. This is as fast, as it keeps a tile of sums in registers.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from thalweg.models.core.compiled import kernel

Floats = NDArray[np.float64]
Classes = NDArray[np.int32]  # a class number for each row

LARGEST = 1e100  # a larger magnitude is a missing value, as it is to the trees
# Twelve 256-bit registers of sums, which leaves AVX2 four for the operands.
_TILE_ROWS = 6
_TILE_COLUMNS = 8


class Multiplier:
    """Computes `rows @ weights + offsets`. An entry past `LARGEST` becomes 0, so nothing overflows later."""

    def __init__(self, weights: Floats, offsets: Floats | None = None) -> None:
        depth, width = weights.shape
        padded = np.pad(weights, ((0, 0), (0, -width % _TILE_COLUMNS)))
        self._panels = padded.reshape(depth, -1, _TILE_COLUMNS).transpose(1, 0, 2).copy()
        self._offsets = np.zeros(width) if offsets is None else offsets.copy()

    def __call__(self, rows: Floats) -> Floats:
        if rows.shape[1] != self._panels.shape[1]:
            raise ValueError(f"expected {self._panels.shape[1]} columns, got {rows.shape[1]}")
        out = np.empty((len(rows), len(self._offsets)))
        _multiply(for_kernel(rows), self._panels, self._offsets, out)
        return out


def for_kernel(rows: Floats) -> Floats:
    """Any other kind of array would compile a kernel once more."""
    return rows if rows.dtype == np.float64 and rows.flags.carray else np.array(rows, np.float64, order="C")


@kernel
def _multiply(rows: Floats, panels: Floats, offsets: Floats, out: Floats) -> None:
    n_rows, width = out.shape
    tile = np.empty((_TILE_ROWS, _TILE_COLUMNS))
    for panel in range(len(panels)):
        left = panel * _TILE_COLUMNS
        for top in range(0, n_rows, _TILE_ROWS):
            _fill_tile(rows, top, panels, panel, tile)
            for row in range(min(_TILE_ROWS, n_rows - top)):
                for column in range(min(_TILE_COLUMNS, width - left)):
                    target = np.uint64(left + column)
                    value = tile[row, column] + offsets[target]
                    out[np.uint64(top + row), target] = value if abs(value) <= LARGEST else 0.0


@intrinsic  # type: ignore[untyped-decorator]
def _fill_tile(_: Any, *arguments: Any) -> Any:
    """tile = rows[top : top + _TILE_ROWS] @ panels[panel], with the last row repeated past the end."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed[0])
        top, panel = values[1], values[3]
        rows, panels, tile = (
            context.make_array(arguments[index])(context, builder, values[index]) for index in (0, 2, 4)
        )
        n_rows, depth = cgutils.unpack_tuple(builder, rows.shape)
        vector = ir.VectorType(ir.DoubleType(), _TILE_COLUMNS)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_TILE_COLUMNS}f64"
        )
        first_lane = ir.VectorType(ir.IntType(32), _TILE_COLUMNS)(None)

        def vector_at(array: Any, index: Any) -> Any:
            start = builder.gep(array.data, [builder.mul(index, top.type(_TILE_COLUMNS))])
            return builder.bitcast(start, vector.as_pointer())

        starts, sums = [], []
        for offset in range(_TILE_ROWS):
            row = builder.add(top, top.type(offset))
            row = builder.select(builder.icmp_signed("<", row, n_rows), row, builder.sub(n_rows, top.type(1)))
            starts.append(builder.gep(rows.data, [builder.mul(row, depth)]))
            sums.append(cgutils.alloca_once_value(builder, vector(None)))
        with cgutils.for_range(builder, depth) as loop:
            position = builder.add(builder.mul(panel, depth), loop.index)
            weights = builder.load(vector_at(panels, position), align=8)
            for start, total in zip(starts, sums, strict=True):
                cell = builder.load(builder.gep(start, [loop.index]))
                lane = builder.insert_element(vector(None), cell, ir.IntType(32)(0))
                spread = builder.shuffle_vector(lane, lane, first_lane)
                builder.store(builder.call(multiply_add, [spread, weights, builder.load(total)]), total)
        for offset, total in enumerate(sums):
            builder.store(builder.load(total), vector_at(tile, top.type(offset)), align=8)

    return numba.types.void(numba.types.StarArgTuple.from_types(arguments)), generate
