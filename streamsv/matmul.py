"""A float32 matrix product whose every row comes out the same, to the bit, whatever rows lie beside it.

BLAS chooses its kernel by the shape of the batch, so a call's score would depend on the other calls; it also
repacks the weights on each use, which halves its speed on the few rows of one call. Here weights are packed once,
and one register tile, compiled for the processor at hand, serves every row.

`pack` cuts the weights into panels of LANES output columns. `_tile` computes TILE_ROWS rows of one panel:

    sums[row] = bias                        one vector register for each row
    for k in range(n_in):
        sums[row] += x[row, k] * weights[k]     one load of weights, then one fused multiply-add for each row
    out[row] = sums[row]

Each output is thus summed in the order of k, whatever the batch. Written as a numba loop, the sums do not stay in
registers, so `_tile` emits the LLVM instructions itself. That rests on numba's `cgutils` and `codegen`, which are not
public, so pyproject.toml gives numba and llvmlite upper bounds. Raise them once tests/test_matmul.py passes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE_ROWS = 9 if "+avx512f" in _FEATURES else 6
"""As many as there are registers for. It changes no result."""
LANES = 16


def pack(weights: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """Lay out `weights` (n_in, n_out) and `bias` (n_out,) as (n_panels, n_in + 1, LANES), zero-padded."""
    n_in, n_out = weights.shape
    padded = np.zeros((n_in + 1, -(-n_out // LANES) * LANES), np.float32)
    padded[:n_in, :n_out] = weights
    if bias is not None:
        padded[n_in, :n_out] = bias
    return np.ascontiguousarray(padded.reshape(n_in + 1, -1, LANES).transpose(1, 0, 2))


@intrinsic
def _tile(_: Any, x: Any, first_row: Any, packed: Any, panel: Any, out: Any) -> Any:
    """Fill TILE_ROWS rows and LANES columns of `out`. Rows past the end repeat the last one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x, packed, out = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4))
        index = context.get_value_type(types.intp)
        vector = ir.VectorType(ir.FloatType(), LANES)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )

        def at(array: Any, row: Any, width: Any, column: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

        def weights(k: Any) -> Any:
            start = at(packed, builder.add(builder.mul(args[3], depth), k), index(LANES), index(0))
            return builder.load(builder.bitcast(start, vector.as_pointer()), align=4)

        n_rows, x_width = cgutils.unpack_tuple(builder, x.shape)
        depth = builder.extract_value(packed.shape, 1)
        out_width = builder.extract_value(out.shape, 1)
        n_in = builder.sub(depth, index(1))
        last = builder.sub(n_rows, index(1))
        rows = [builder.add(args[1], index(r)) for r in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sums = [cgutils.alloca_once_value(builder, weights(n_in)) for _ in rows]
        with cgutils.for_range(builder, n_in) as loop:
            weight = weights(loop.index)
            for row, total in zip(rows, sums, strict=True):
                value = builder.load(at(x, row, x_width, loop.index))
                value = builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
                value = builder.shuffle_vector(value, value, lane_zero)
                builder.store(builder.call(fma, [value, weight, builder.load(total)]), total)
        for row, total in zip(rows, sums, strict=True):
            start = at(out, row, out_width, builder.mul(args[3], index(LANES)))
            builder.store(builder.load(total), builder.bitcast(start, vector.as_pointer()), align=4)

    if any(array.layout != "C" or array.dtype != types.float32 for array in (x, packed, out)):
        return None
    return types.void(x, types.intp, packed, types.intp, out), generate


@njit(cache=True, nogil=True)
def affine(x: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Return `x[:, :n_in] @ weights + bias` for C-ordered float32 `x`, with the padding columns of `pack`."""
    if x.shape[1] < packed.shape[1] - 1:
        raise ValueError("the rows are shorter than the weights expect")
    out = np.empty((len(x), len(packed) * LANES), np.float32)
    for top in range(0, len(x), 8 * TILE_ROWS):  # few enough rows to stay in cache while the panels pass
        for panel in range(len(packed)):
            for row in range(top, min(top + 8 * TILE_ROWS, len(x)), TILE_ROWS):
                _tile(x, row, packed, panel, out)
    return out
