"""Batched matrix products with any strides.

torch's BLAS uses half of AVX-512's width on AMD processors, and is slow to start on the small
matrices of tiles. Here a panel of B stays in the first-level cache while rows of A stream past it.
"""

from typing import Any

from inr_cli.kernels.cpu.linalg import scratch
from inr_cli.kernels.cpu.simd import LANES, inline, kernel, load, peek, read, splat, store, write

Array = Any  # the first element of a float32 tensor; the others are found by its strides
Strides = tuple[int, int, int]

_ROWS = 6  # of C at a time: 12 accumulators, which with the operands fill AVX2's 16 registers
_DEPTH = 256


@inline
def _pack(b: Array, first: int, strides: Strides, depth: int, columns: int, panel: Array) -> None:
    if strides[2] == 1:
        for k in range(depth):
            store(panel, k * LANES, read(b, first + k * strides[1], columns))
        return
    for j in range(min(columns, LANES)):
        for k in range(depth):
            panel[k * LANES + j] = peek(b, first + k * strides[1] + j * strides[2])


@inline
def _strip(a: Array, first: int, strides: Strides, rows: int, depth: int, panel: Array) -> Any:
    """Six rows of A times the panel. Past the last of `rows`, that one is repeated."""
    step, last = strides[1], rows - 1
    o1, o2, o3 = step * min(1, last), step * min(2, last), step * min(3, last)
    o4, o5 = step * min(4, last), step * min(5, last)
    c0 = c1 = c2 = c3 = c4 = c5 = splat(0.0)
    for k in range(depth):
        at, b = first + k * strides[2], load(panel, k * LANES)
        c0, c1, c2 = c0 + b * peek(a, at), c1 + b * peek(a, at + o1), c2 + b * peek(a, at + o2)
        c3, c4, c5 = c3 + b * peek(a, at + o3), c4 + b * peek(a, at + o4), c5 + b * peek(a, at + o5)
    return c0, c1, c2, c3, c4, c5


@kernel
def matmul(
    a: Array, along_a: Strides, b: Array, along_b: Strides, depth: int, bias: Array, out: Array
) -> None:
    """out[n] = A[n]·B[n] + bias[n, :, None], for contiguous `out` and a flat `bias`. With an empty
    bias, the product is added to `out`."""
    count, rows, columns = out.shape
    panel = scratch(1, min(depth, _DEPTH) * LANES)[0]
    for n in range(count):
        for k in range(0, depth, _DEPTH):
            part, fresh = min(_DEPTH, depth - k), k == 0 and bias.size > 0
            for j in range(0, columns, LANES):
                left = columns - j
                _pack(
                    b, n * along_b[0] + k * along_b[1] + j * along_b[2], along_b, part, left, panel
                )
                for i in range(0, rows, _ROWS):
                    first = n * along_a[0] + i * along_a[1] + k * along_a[2]
                    sums = _strip(a, first, along_a, rows - i, part, panel)
                    for r in range(_ROWS):
                        if i + r < rows:
                            at = (n * rows + i + r) * columns + j
                            before = (
                                splat(peek(bias, n * rows + i + r))
                                if fresh
                                else read(out, at, left)
                            )
                            write(out, at, left, before + sums[r])
