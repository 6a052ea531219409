"""Runs a list of layers forwards and backwards, on up to WIDTH observations at a time.

All activations are rows of one matrix, with a column for each observation, and their gradients are
the same rows of another. Gradients add up, and the layer that set a row clears its gradient.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from enndqn.learning.backends.kernel.jit import helper, inlined
from enndqn.learning.backends.kernel.products import (
    add,
    clear,
    fill,
    matrix,
    padded,
    product,
    relu,
    transpose,
)
from enndqn.learning.backends.kernel.simd import LANES, Matrix, fma, load, total, view
from enndqn.networks.layers import NORM_EPSILON

WIDTH = 128
STRIDE = WIDTH + 16  # At a power of two, a column's entries would share a few sets of the cache.

# Kinds of layer. THIN is RELU and then DENSE in one pass, for a few outputs.
DENSE, RELU, THIN, NORM, MIX, LOOK_UP = range(6)
TRAINED, PRIOR, FOLDED, INDEX, ZERO = range(5)  # the vectors that hold weights
NONE = -1


class Layer(NamedTuple):
    """`source` and `target` are first rows. The network's inputs are the rows from 0."""

    kind: int
    source: int
    target: int
    inputs: int
    outputs: int
    weight: int = NONE  # where it starts in its vector
    bias: int = NONE
    vector: int = TRAINED
    adds: bool = False  # to its target, which an earlier layer has set. It then has no bias.
    passes: bool = True  # a gradient to its source
    shift: int = NONE  # where the numbers start that a ReLU adds first
    patch: int = NONE  # where in `Space.patches` the inputs to copy to its source are listed


class Space(NamedTuple):
    values: Array  # [rows, STRIDE]
    gradients: Array
    by_row: Array  # [WIDTH, the widest layer]: room for a layer's outputs, transposed
    patches: Array


Inputs = tuple[Array, Array]  # columns and values [batch, slots]; or none, and x [batch, inputs]


@helper
def read_inputs(space: Space, x: Inputs, first: int, n: int, dense_rows: int) -> None:
    """Sparse inputs get `dense_rows` rows, which only a convolution needs."""
    (columns, values), out = x, matrix(space.values)
    if not len(columns):
        clear(out.at(0, padded(n) - LANES), values.shape[1], LANES)
        transpose(out, matrix(values).at(first, 0), n, values.shape[1])
    elif dense_rows:
        clear(out, dense_rows, n)
        for b in range(n):
            for slot in range(values.shape[1]):
                out[columns[first + b, slot], b] += values[first + b, slot]


@inlined
def _weights(layer: Any, vectors: Any) -> tuple[Matrix, Matrix, Matrix]:
    """The weight, the bias and the shift. Where a layer has none, it reads a 0 over and over."""
    data, zero = vectors[layer.vector].data, view(vectors[ZERO].data, 0, 0, 0)
    bias = zero if layer.bias == NONE else view(data, layer.bias, 0, 1)
    shift = zero if layer.shift == NONE else view(data, layer.shift, 0, 1)
    return view(data, layer.weight, layer.outputs, 1), bias, shift


@helper
def _gather(layer: Any, space: Space, n: int) -> None:
    values = matrix(space.values)
    for i in range(layer.inputs if layer.patch != NONE else 0):
        for b in range(0, n, LANES):
            values.at(layer.source + i, b)[0] = values.at(space.patches[layer.patch + i], b)[0]


@helper
def _one_hot_column(x: Inputs, row: int, first: int) -> int:
    """Where a row has its 1, or NONE if it is not one-hot from column `first` on."""
    (columns, values), found = x, NONE
    for slot in range(0 if len(columns) else first, values.shape[1]):
        column = columns[row, slot] if len(columns) else slot
        if values[row, slot] and column >= first:
            if found != NONE or values[row, slot] != 1:
                return NONE
            found = column
    return found


@helper
def forward(layers: Array, vectors: Any, space: Space, x: Inputs, first: int, n: int) -> None:
    """For the n observations of x from `first` on."""
    (columns, entries), values, by_row = x, matrix(space.values), matrix(space.by_row)
    for layer in layers:
        source, out = values.at(layer.source, 0), values.at(layer.target, 0)
        (weight, bias, shift), outputs = _weights(layer, vectors), layer.outputs
        if layer.kind == DENSE and len(columns) and not layer.source:
            for b in range(padded(n)):
                for j in range(0, outputs, LANES):
                    sums = load(bias.at(0, j), outputs - j if layer.bias != NONE else 0)
                    for slot in range(columns.shape[1] if b < n else 0):
                        row = load(weight.at(columns[first + b, slot], j), outputs - j)
                        sums = fma(row, entries[first + b, slot], sums)
                    by_row.at(b, j)[0] = sums
            transpose(out, by_row, padded(n), outputs)
        elif layer.kind == DENSE:
            _gather(layer, space, n)
            if not layer.adds:
                fill(out, bias, outputs, n)
            product(out, weight.T, source, outputs, layer.inputs, padded(n))
        elif layer.kind == RELU:
            for i in range(outputs):
                for b in range(0, n, LANES):
                    out.at(i, b)[0] = relu(source.at(i, b)[0] + shift[0, i])
        elif layer.kind == THIN:
            for b in range(0, n, LANES):
                _thin(out.at(0, b), source.at(0, b), weight, bias, shift, layer.inputs, outputs)
        elif layer.kind == NORM:
            for b in range(0, n, LANES):
                _normalise(out.at(0, b), outputs)
        elif layer.kind == MIX:  # Σᵢ weightᵢ × the source's i-th block of rows
            for b in range(0, n, LANES):
                for j in range(outputs):
                    sums = load(out.at(j, b), LANES * layer.adds)
                    for i in range(layer.inputs):
                        sums = fma(source.at(i * outputs + j, b)[0], weight[0, i], sums)
                    out.at(j, b)[0] = sums
        else:  # LOOK_UP, for one-hot inputs past the first `layer.inputs`
            for b in range(n):
                column = _one_hot_column(x, first + b, layer.inputs)
                for j in range(outputs if column != NONE else 0):
                    out[j, b] += weight[column, j]


@inlined
def _thin(
    out: Matrix,
    source: Matrix,
    weight: Matrix,
    bias: Matrix,
    shift: Matrix,
    inputs: int,
    count: int,
) -> None:
    for j in range(0, count, 3):
        k, m = min(j + 1, count - 1), min(j + 2, count - 1)
        p = q = r = load(out, 0)
        for i in range(inputs):
            h = relu(source[i] + shift[0, i])
            p, q, r = fma(h, weight[i, j], p), fma(h, weight[i, k], q), fma(h, weight[i, m], r)
        out[j], out[k], out[m] = p + bias[0, j], q + bias[0, k], r + bias[0, m]


@inlined
def _thin_backward(
    d_row: Matrix,
    d_weight: Matrix,
    row: Matrix,
    weight: Matrix,
    shift: float,
    d_out: Matrix,
    count: int,
    n: int,
) -> float:
    """For one input. Returns the gradient by its shift."""
    d_shift, zero = load(row, 0), np.float32(0)
    for j in range(0, count, 3):
        k, m = min(j + 1, count - 1), min(j + 2, count - 1)
        u, v, w = weight[0, j], weight[0, k] if k > j else zero, weight[0, m] if m > k else zero
        p = q = r = load(row, 0)
        for b in range(0, n, LANES):
            h, d = relu(row.at(0, b)[0] + shift), d_out.at(0, b)
            p, q, r = fma(h, d[j], p), fma(h, d[k], q), fma(h, d[m], r)
            passed = torch.where(h > 0, fma(d[j], u, fma(d[k], v, d[m] * w)), 0)
            add(d_row.at(0, b), LANES, passed)
            d_shift += passed
        sums = d_weight[0, j] + total(p), d_weight[0, k] + total(q), d_weight[0, m] + total(r)
        d_weight[0, j], d_weight[0, k], d_weight[0, m] = sums
    return total(d_shift)


@inlined
def _normalise(rows: Matrix, count: int) -> None:
    """In place. The row after them keeps 1 ÷ their standard deviation."""
    mean = square = load(rows, 0)
    for i in range(count):
        mean += rows[i]
    mean /= count
    for i in range(count):
        square = fma(rows[i] - mean, rows[i] - mean, square)
    rows[count] = inverse = 1 / torch.sqrt(square / count + NORM_EPSILON)
    for i in range(count):
        rows[i] = (rows[i] - mean) * inverse


@inlined
def _normalise_backward(d_rows: Matrix, rows: Matrix, count: int) -> None:
    mean = along = load(rows, 0)
    for i in range(count):
        mean, along = mean + d_rows[i], fma(d_rows[i], rows[i], along)
    mean, along, inverse = mean / count, along / count, rows[count]
    for i in range(count):
        d_rows[i] = (d_rows[i] - mean - along * rows[i]) * inverse


@helper
def backward(
    layers: Array, vectors: Any, d_vectors: Any, space: Space, x: Inputs, first: int, n: int
) -> None:
    """Adds to `d_vectors`, after `forward` on the same observations."""
    values, gradients = matrix(space.values), matrix(space.gradients)
    for place in range(len(layers) - 1, -1, -1):
        layer = layers[place]
        source, out = values.at(layer.source, 0), values.at(layer.target, 0)
        d_source, d_out = gradients.at(layer.source, 0), gradients.at(layer.target, 0)
        (weight, _, shift), outputs = _weights(layer, vectors), layer.outputs
        d_weight, d_bias, d_shift = _weights(layer, d_vectors)
        if layer.kind == DENSE:
            _gather(layer, space, n)
            _weight_gradient(d_weight, layer, source, d_out, matrix(space.by_row), x, first, n)
            if layer.passes:
                product(d_source, weight, d_out, layer.inputs, outputs, padded(n))
        elif layer.kind == THIN:
            for i in range(layer.inputs):
                rows = d_source.at(i, 0), d_weight.at(i, 0), source.at(i, 0), weight.at(i, 0)
                d_shift[0, i] += _thin_backward(*rows, shift[0, i], d_out, outputs, n)
        elif layer.kind == RELU:
            for j in range(outputs):
                sums = load(d_out, 0)
                for b in range(0, n, LANES):
                    passed = torch.where(out.at(j, b)[0] > 0, d_out.at(j, b)[0], 0)
                    d_out.at(j, b)[0] = 0.0  # first, since it may work in place
                    add(d_source.at(j, b), LANES, passed)
                    sums += passed
                d_shift[0, j] += total(sums)
        elif layer.kind == NORM:
            for b in range(0, n, LANES):
                _normalise_backward(d_out.at(0, b), out.at(0, b), outputs)
        elif layer.kind == MIX:
            for i in range(layer.inputs if layer.passes else 0):
                for j in range(outputs):
                    for b in range(0, n, LANES):
                        add(
                            d_source.at(i * outputs + j, b), LANES, d_out.at(j, b)[0] * weight[0, i]
                        )
        else:
            for b in range(n):
                column = _one_hot_column(x, first + b, layer.inputs)
                for j in range(outputs if column != NONE else 0):
                    d_weight[column, j] += d_out[j, b]
        for j in range(outputs if layer.bias != NONE else 0):
            sums = load(d_out, 0)
            for b in range(0, n, LANES):
                sums += d_out.at(j, b)[0]
            d_bias[0, j] += total(sums)
        if layer.kind in (DENSE, THIN, MIX) and not layer.adds:
            clear(d_out, outputs, n)


@inlined
def _weight_gradient(
    out: Matrix,
    layer: Any,
    source: Matrix,
    d: Matrix,
    by_row: Matrix,
    x: Inputs,
    first: int,
    n: int,
) -> None:
    (columns, entries), outputs = x, layer.outputs
    sparse = len(columns) and not layer.source
    transpose(by_row, d, outputs, n)
    if not sparse:
        product(out, source, by_row, layer.inputs, n, outputs)
    for b in range(n if sparse else 0):
        for slot in range(columns.shape[1]):
            entry = entries[first + b, slot]
            for j in range(0, outputs if entry else 0, LANES):
                add(out.at(columns[first + b, slot], j), outputs - j, by_row.at(b, j)[0] * entry)
