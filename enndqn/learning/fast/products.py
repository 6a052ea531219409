"""The kernel's matrix products. Activations are [units, batch]."""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.jit import helper
from enndqn.learning.fast.simd import LANES, add_product, load, store, zeros

Inputs = tuple[Array, Array]  # columns and values [batch, slots]; or none, and x [inputs, batch]


@helper
def transposed(matrix: Array) -> Array:
    out = np.empty((matrix.shape[1], matrix.shape[0]), float32)
    for i in range(matrix.shape[1]):
        for j in range(matrix.shape[0]):
            out[i, j] = matrix[j, i]
    return out


@helper
def mix(out: Array, weight: Array, rows: Array) -> None:
    """out += weightᵀ @ rows, with the sums of several rows of `out` in registers."""
    count, whole = len(rows), len(out) - len(out) % 5
    for b in range(0, rows.shape[1], LANES):
        for j in range(0, whole, 5):
            p, q, r = load(out, j, b), load(out, j + 1, b), load(out, j + 2, b)
            s, t = load(out, j + 3, b), load(out, j + 4, b)
            for i in range(count):
                row = load(rows, i, b)
                p = add_product(p, weight[i, j], row)
                q = add_product(q, weight[i, j + 1], row)
                r = add_product(r, weight[i, j + 2], row)
                s = add_product(s, weight[i, j + 3], row)
                t = add_product(t, weight[i, j + 4], row)
            store(out, j, b, p)
            store(out, j + 1, b, q)
            store(out, j + 2, b, r)
            store(out, j + 3, b, s)
            store(out, j + 4, b, t)
        for j in range(whole, len(out), 2):
            k = min(j + 1, len(out) - 1)  # An odd last row is its own partner.
            p, q = load(out, j, b), load(out, k, b)
            for i in range(count):
                row = load(rows, i, b)
                p, q = add_product(p, weight[i, j], row), add_product(q, weight[i, k], row)
            store(out, j, b, p)
            store(out, k, b, q)


@helper
def correlate(out: Array, left: Array, right: Array) -> None:
    """out += left @ rightᵀ."""
    mix(out, left.T, transposed(right))


@helper
def project(weight: Array, x: Inputs) -> Array:
    """weightᵀ @ x: [outputs, batch]."""
    columns, values = x
    if not len(columns):
        out = np.zeros((weight.shape[1], values.shape[1]), float32)
        mix(out, weight, values)
        return out
    rows = np.empty((len(values), weight.shape[1]), float32)
    last = len(rows) - 1
    for a in range(0, len(rows), 4):  # Four sums at once, since each waits for its last step.
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        used = 0
        while used < columns.shape[1] and (
            values[a, used] or values[b, used] or values[c, used] or values[d, used]
        ):
            used += 1
        for j in range(0, rows.shape[1], LANES):
            p = q = r = s = zeros()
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
    columns, values = x
    if not len(columns):
        correlate(d_weight, values, d_out)
        return
    rows = transposed(d_out)
    for b in range(len(rows)):
        for j in range(0, rows.shape[1], LANES):
            row = load(rows, b, j)
            for slot in range(columns.shape[1]):
                column, value = columns[b, slot], values[b, slot]
                if not value:
                    break
                store(d_weight, column, j, add_product(load(d_weight, column, j), value, row))
