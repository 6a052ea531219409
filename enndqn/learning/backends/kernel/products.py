"""Products and copies of the kernel's matrices."""

from typing import Any

import numpy as np
import torch
from numba import extending

from enndqn.learning.backends.kernel.jit import helper, inlined
from enndqn.learning.backends.kernel.simd import (
    INLINE,
    LANES,
    MATRIX,
    SIDE,
    Matrix,
    Vector,
    fma,
    load,
    store,
    transpose_block,
    view,
)

# A product goes in parts of this depth and height, so that what it reads again stays in the cache.
DEPTH, HEIGHT = 256, 258


@inlined
def matrix(array: np.ndarray) -> Matrix:
    """A row for each of the array's, whatever its number of axes."""
    return view(array, 0, array.shape[-1], 1)


@inlined
def padded(count: int) -> int:
    return -(-count // LANES) * LANES


@inlined
def relu(vector: Vector) -> Vector:
    return torch.where(vector < 0, 0, vector)  # NaN stays NaN.


@inlined
def add(out: Matrix, count: int, vector: Vector) -> None:
    store(out, count, load(out, count) + vector)


def _entry(left: Any, i: int, k: int) -> float:
    raise NotImplementedError("Only compiled code calls this.")


@extending.overload(_entry, **INLINE)
def _entry_by_type(left: Any, i: Any, k: Any) -> Any:
    if left == MATRIX:
        return lambda left, i, k: left[i, k]
    return lambda left, i, k: left[0][0, left[1][np.uint64(i)] + left[2][np.uint64(k)]]


@inlined
def _tile(
    out: Matrix, left: Any, right: Matrix, i: int, last: int, depths: Any, count: int
) -> None:
    """Up to six rows of `out`: as many sums as stay in registers and keep the CPU busy."""
    j, k, m, n, o = min(i + 1, last), min(i + 2, last), i + 3, min(i + 4, last), min(i + 5, last)
    a = b = c = d = e = f = load(right, 0)
    if m > last:
        for depth in range(*depths):
            row = right[depth]
            a = fma(row, _entry(left, i, depth), a)
            b = fma(row, _entry(left, j, depth), b)
            c = fma(row, _entry(left, k, depth), c)
    else:
        for depth in range(*depths):
            row = right[depth]
            a = fma(row, _entry(left, i, depth), a)
            b = fma(row, _entry(left, j, depth), b)
            c = fma(row, _entry(left, k, depth), c)
            d = fma(row, _entry(left, m, depth), d)
            e = fma(row, _entry(left, n, depth), e)
            f = fma(row, _entry(left, o, depth), f)
    sums = a, b, c, d, e, f
    for offset in range(6):
        if i + offset <= last:
            add(out.at(i + offset, 0), count, sums[offset])


@helper
def product(out: Matrix, left: Any, right: Matrix, rows: int, depth: int, columns: int) -> None:
    """out += left @ right. The rows of `right` must be readable to a whole number of vectors.

    `left` may be (source, starts, offsets), for the matrix source[0, starts[i] + offsets[k]].
    """
    for first in range(0, depth, DEPTH):
        depths = first, min(first + DEPTH, depth)
        for top in range(0, rows, HEIGHT):
            for j in range(0, columns, LANES):
                for i in range(top, min(top + HEIGHT, rows), 6):
                    _tile(out.at(0, j), left, right.at(0, j), i, rows - 1, depths, columns - j)


@helper
def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Of a source [rows, columns]."""
    if min(rows, columns) < SIDE:
        for j in range(columns):
            for i in range(rows):
                out[j, i] = source[i, j]
        return
    for first in range(0, rows, SIDE):
        for second in range(0, columns, SIDE):  # The last blocks overlap those before them.
            i, j = min(first, rows - SIDE), min(second, columns - SIDE)
            transpose_block(out.at(j, i), source.at(i, j))


@helper
def fill(out: Matrix, numbers: Matrix, rows: int, columns: int) -> None:
    """Each row with its number, to a whole number of vectors."""
    for i in range(rows):
        number = numbers[0, i]
        for j in range(0, columns, LANES):
            out.at(i, j)[0] = number


@helper
def clear(out: Matrix, rows: int, columns: int) -> None:
    for j in range(0, columns, LANES):
        for i in range(rows):
            out.at(i, j)[0] = 0.0
