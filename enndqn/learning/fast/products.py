"""The kernel's matrices and their products."""

from typing import Any

import numpy as np
from numba import extending, types
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.jit import helper
from enndqn.learning.fast.simd import (
    LANES,
    SIDE,
    add_product,
    filled,
    load,
    relu_of_sum,
    store,
    transpose_block,
    where_greater,
)

DEPTH = 128  # rows that a product takes at a time, so that they stay in the nearest cache

Inputs = tuple[Array, Array]  # columns and values [batch, slots]; or none, and x [batch, inputs]
Patches = tuple[Array, Array, Array]  # stands for the matrix source[rows[i] + columns[j]]


@helper
def scratch(rows: int, columns: int) -> Array:
    """An unset matrix that starts at a cache line, since a load across two costs double."""
    raw = np.empty(rows * columns + 16, float32)
    start = 16 - np.int64(raw.ctypes.data) // 4 % 16
    return raw[start : start + rows * columns].reshape(rows, columns)


@helper
def blank(rows: int, columns: int) -> Array:
    out = scratch(rows, columns)
    out.fill(0)
    return out


@helper
def transposed(matrix: Array) -> Array:
    rows, columns = matrix.shape
    out, in_blocks = scratch(columns, rows), min(rows, columns) >= SIDE
    for i in range(0, rows if in_blocks else 0, SIDE):
        for j in range(0, columns, SIDE):  # The last blocks overlap those before them.
            transpose_block(out, matrix, min(i, rows - SIDE), min(j, columns - SIDE))
    for i in range(0 if in_blocks else rows):
        for j in range(columns):
            out[j, i] = matrix[i, j]
    return out


def _entry(weight: Array | Patches, i: int, j: int) -> float:
    raise NotImplementedError("Only compiled code calls this.")


@extending.overload(_entry, jit_options={"forceinline": True})
def _entry_by_type(weight: Any, i: Any, j: Any) -> Any:
    def of_matrix(weight: Any, i: Any, j: Any) -> Any:
        return weight[i, j]

    def of_patches(weight: Any, i: Any, j: Any) -> Any:
        return weight[0][weight[1][i] + weight[2][j]]

    return of_matrix if isinstance(weight, types.Array) else of_patches


@helper
def mix(out: Array, weight: Array | Patches, rows: Array, bias: Array | None = None) -> None:
    """out += weightᵀ @ rows; or with a bias for each of the rows, weightᵀ @ ReLU(rows + bias)."""
    last, blocks = len(out) - 1, -(-out.shape[1] // LANES)
    for part in range(-(-len(rows) // DEPTH) * blocks):
        first, b = part // blocks * DEPTH, part % blocks * LANES
        for j in range(0, len(out), 4):  # Four sums at once, since each waits for its last step.
            k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            p, q, r, s = load(out, j, b), load(out, k, b), load(out, m, b), load(out, n, b)
            for i in range(np.uint64(first), np.uint64(min(first + DEPTH, len(rows)))):
                row = load(rows, i, b)
                if bias is not None:
                    row = relu_of_sum(row, bias[i])
                p = add_product(p, _entry(weight, i, j), row)
                q = add_product(q, _entry(weight, i, k), row)
                r = add_product(r, _entry(weight, i, m), row)
                s = add_product(s, _entry(weight, i, n), row)
            store(out, j, b, p)
            store(out, k, b, q)
            store(out, m, b, r)
            store(out, n, b, s)


@helper
def product(weight: Array, rows: Array) -> Array:
    """weightᵀ @ rows."""
    out = blank(weight.shape[1], rows.shape[1])
    mix(out, weight, rows)
    return out


@helper
def across(x: Inputs) -> Inputs:
    """x as `project` reads it: [inputs, batch] if it is dense."""
    return x[0], x[1] if len(x[0]) else transposed(x[1])


@helper
def project(weight: Array, x: Inputs) -> Array:
    """weightᵀ @ x: [outputs, batch]."""
    columns, values = x
    if not len(columns):
        return product(weight, values)
    rows, last = scratch(len(values), weight.shape[1]), len(values) - 1
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        used = 0
        while used < columns.shape[1] and (
            values[a, used] or values[b, used] or values[c, used] or values[d, used]
        ):
            used += 1
        for j in range(0, rows.shape[1], LANES):
            p = q = r = s = filled(0)
            for slot in range(used):
                p = add_product(p, values[a, slot], load(weight, columns[a, slot], j))
                q = add_product(q, values[b, slot], load(weight, columns[b, slot], j))
                r = add_product(r, values[c, slot], load(weight, columns[c, slot], j))
                s = add_product(s, values[d, slot], load(weight, columns[d, slot], j))
            store(rows, a, j, p)
            store(rows, b, j, q)
            store(rows, c, j, r)
            store(rows, d, j, s)
    return transposed(rows)


@helper
def project_backward(d_weight: Array, x: Inputs, d_out: Array) -> None:
    """d_weight += xᵀ @ d_out, where both are [batch, ·]."""
    columns, values = x
    if not len(columns):
        mix(d_weight, values, d_out)
        return
    for b in range(len(d_out)):
        for j in range(0, d_weight.shape[1], LANES):
            row = load(d_out, b, j)
            for slot in range(columns.shape[1]):
                column, value = columns[b, slot], values[b, slot]
                if not value:
                    break
                store(d_weight, column, j, add_product(load(d_weight, column, j), value, row))


@helper
def add_rows(total: Array, rows: Array) -> None:
    """total += rows.sum(0), of as many columns as the total has."""
    mix(total.reshape(1, len(total)), np.ones((len(rows), 1), float32), rows)


@helper
def pass_relu(d_out: Array, out: Array) -> None:
    """Takes a gradient back through the ReLU that gave `out`."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            passed = where_greater(load(out, i, j), filled(0), load(d_out, i, j), filled(0))
            store(d_out, i, j, passed)
