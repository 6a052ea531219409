"""An epinet's values and gradient, differentiated by hand and compiled by Numba.

It covers a base with two hidden layers, an epinet with one and a linear prior. An MLP is the case
of an epinet with no units. One compilation serves all sizes. Tests hold it to autograd.

The forward pass has activations as [units, batch], and the backward pass as [batch, units]. That
way neither has to sum across the lanes of a vector.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from enndqn.learning.fast.jit import entry, helper
from enndqn.learning.fast.products import (
    Inputs,
    across,
    add_rows,
    blank,
    mix,
    pass_relu,
    product,
    project,
    project_backward,
    scratch,
    transposed,
)
from enndqn.learning.fast.simd import (
    LANES,
    add_product,
    borrowed,
    filled,
    load,
    relu_of_sum,
    store,
    where_greater,
)

# The order of the parameters in the flat vector, after the shortcut if there is one.
LAYOUT = [
    *(f"base.{layer}.{kind}" for layer in range(3) for kind in ("weight", "bias")),
    *(f"head.{name}" for name in ("from_index", "from_input", "from_features", "bias")),
    *("head.last.weight", "head.last.bias"),
]

Prior = tuple[Array, Array, Array]  # particles [inputs, index_dim × actions], shift [1], gain [1]
Head = tuple[Array, Array]  # for each index: biases [units] and weights [actions × units]
Activations = tuple[Array, Array, Array]  # the two hidden layers, and the epinet's before its bias


class Net(NamedTuple):
    shortcut: Array  # [inputs, index_dim × actions], or [inputs, 0]
    w1: Array  # [inputs, hidden 1]
    b1: Array
    w2: Array  # [hidden 1, hidden 2]
    b2: Array
    w3: Array  # [hidden 2, actions]
    b3: Array
    from_index: Array  # [index_dim, units]
    from_input: Array  # [inputs, units]
    from_features: Array  # [hidden 2, units]
    bias: Array  # [units]
    last: Array  # [units, actions × index_dim]
    last_bias: Array  # [actions, index_dim]
    summary: int  # inputs that the shortcut does not read


@helper
def unpack(flat: Array, sizes: Array) -> Net:
    """Views, which last only while the caller's caller holds the vector."""
    vector = borrowed(flat)
    inputs, h1, h2, actions, units, dim, shortcuts, summary = sizes
    base = (inputs * h1, h1, h1 * h2, h2, h2 * actions, actions)
    head = (dim * units, inputs * units, h2 * units, units, units * actions * dim, actions * dim)
    parts, start = [], inputs * shortcuts
    for count in base + head:
        parts.append(vector[start : start + count])
        start += count
    return Net(
        vector[: inputs * shortcuts].reshape(inputs, shortcuts),
        parts[0].reshape(inputs, h1),
        parts[1],
        parts[2].reshape(h1, h2),
        parts[3],
        parts[4].reshape(h2, actions),
        parts[5],
        parts[6].reshape(dim, units),
        parts[7].reshape(inputs, units),
        parts[8].reshape(h2, units),
        parts[9],
        parts[10].reshape(units, actions * dim),
        parts[11].reshape(actions, dim),
        summary,
    )


@helper
def fold(net: Net, z: Array) -> Head:
    """z, folded into the epinet's two layers."""
    (dim, units), actions = net.from_index.shape, len(net.b3)
    biases, last = product(z.T, net.from_index), scratch(dim, actions * units)
    mix(biases, np.ones((1, len(z)), np.float32), net.bias.reshape(1, units))
    for j in range(units):
        for a in range(actions):
            for i in range(dim):
                last[i, a * units + j] = net.last[j, a * dim + i]
    return biases, product(z.T, last)


@helper
def _one_hot_column(x: Inputs, b: int, first: int) -> int:
    """Where row b has its 1, or −1 if it is not one-hot from column `first` on."""
    columns, values = x
    found = -1
    for slot in range(0 if len(columns) else first, values.shape[1]):
        column = columns[b, slot] if len(columns) else slot
        if values[b, slot] and column >= first:
            if found >= 0 or values[b, slot] != 1:
                return -1
            found = column
    return found


@helper
def _add_shortcut(slopes: Array, shortcut: Array, x: Inputs, first: int) -> None:
    for b in range(slopes.shape[1]):
        column = _one_hot_column(x, b, first)
        if column >= 0:
            for i in range(len(slopes)):
                slopes[i, b] += shortcut[column, i]


@helper
def _activate(rows: Array, bias: Array) -> Array:
    for j in range(len(rows)):
        for b in range(0, rows.shape[1], LANES):
            store(rows, j, b, relu_of_sum(load(rows, j, b), bias[j]))
    return rows


@helper
def forward(
    net: Net, head: Head, prior: Prior, x: Inputs, prior_x: Inputs, z: Array
) -> tuple[Array, Activations]:
    """Q [indices, actions, batch], and the activations that do not depend on the index."""
    shift, gain, read = prior[1][0], prior[2][0], across(x)
    h1 = _activate(project(net.w1, read), net.b1)
    h2 = _activate(product(net.w2, h1), net.b2)
    base, shared = product(net.w3, h2), project(net.from_input, read)
    mix(shared, net.from_features, h2)

    (actions, dim), batch = net.last_bias.shape, h1.shape[1]
    slopes = project(prior[0], across(prior_x))  # of the terms linear in z
    for i in range(dim):
        for a in range(actions):
            row, offset = np.uint64(i * actions + a), net.last_bias[a, i]
            for b in range(batch):
                slopes[row, b] = gain * slopes[row, b] + offset
    if net.shortcut.size:
        _add_shortcut(slopes, net.shortcut, x, net.summary)
    q = scratch(len(z), actions * batch).reshape(len(z), actions, batch)
    for a in range(actions):
        offset = net.b3[a] - gain * shift
        for b in range(batch):
            base[a, b] += offset
    flat, common = q.reshape(len(z), actions * batch), base.reshape(1, actions * batch)
    for b in range(0, actions * batch, LANES):
        start = load(common, 0, b)
        for k in range(len(z)):
            store(flat, k, b, start)
    mix(flat, z.T, slopes.reshape(dim, actions * batch))
    biases, weights = borrowed(head[0]), borrowed(head[1]).reshape(len(z), actions, len(shared))
    for k in range(len(z)):
        mix(borrowed(q)[k], weights[k].T, borrowed(shared), biases[k])
    return q, (h1, h2, shared)


@helper
def _grouped(action: Array, actions: int) -> tuple[Array, Array]:
    """The batch's rows in the order of their actions, and where each action's rows start."""
    order, ends = np.empty(len(action), np.uint64), np.zeros(actions + 2, np.uint64)
    for a in action:
        ends[a + 2] += 1
    for a in range(actions):
        ends[a + 2] += ends[a + 1]
    for b, a in enumerate(action):
        order[ends[a + 1]] = b
        ends[a + 1] += 1
    return order, ends


@helper
def _output_backward(
    rows: Array, biases: Array, weights: Array, action: Array, dq: Array
) -> tuple[Array, Array, Array]:
    """Of q[k, b] = weights[k × actions + action[b]] · ReLU(rows[b] + biases[k]), by each array."""
    width, actions = rows.shape[1], len(weights) // len(biases)
    # With spare columns, since a load waits long for a store of part of a vector.
    d_rows, d_biases = blank(len(rows), -(-width // LANES) * LANES), blank(len(biases), width)
    d_weights, (order, ends) = blank(len(weights), width), _grouped(action, actions)
    for j in range(0, width, LANES):
        for a in range(actions):  # An action at a time, so that its sums stay in registers.
            for k in range(len(biases) if ends[a + 1] > ends[a] else 0):
                bias, weight = load(biases, k, j), load(weights, k * actions + a, j)
                d_bias, d_weight = load(d_biases, k, j), filled(0)
                for i in range(ends[a], ends[a + 1]):
                    b = order[i]
                    hidden, slope = relu_of_sum(load(rows, b, j), bias), dq[k, b]
                    passed = where_greater(hidden, filled(0), weight, filled(0))
                    d_bias = add_product(d_bias, slope, passed)
                    d_weight = add_product(d_weight, slope, hidden)
                    store(d_rows, b, j, add_product(load(d_rows, b, j), slope, passed))
                store(d_biases, k, j, d_bias)
                store(d_weights, k * actions + a, j, d_weight)
    return d_rows, d_biases, d_weights


@helper
def backward(
    d: Net, net: Net, head: Head, x: Inputs, z: Array, action: Array, dq: Array, kept: Activations
) -> Array:
    """Adds to the gradient `d`, given the loss's by the values taken, `dq` [indices, batch].

    Returns the gradient by the first hidden layer before its ReLU: [batch, hidden 1].
    """
    (h1, h2, shared), (actions, dim), units = kept, net.last_bias.shape, len(net.bias)
    weights = head[1].reshape(len(z) * actions, units)
    d_shared, d_biases, d_weights = _output_backward(
        transposed(shared), head[0], weights, action, dq
    )
    add_rows(d.bias, d_biases)
    mix(d.from_index, z, d_biases)
    d_last = product(z, d_weights.reshape(len(z), actions * units))
    for j in range(units):
        for a in range(actions):
            for i in range(dim):
                d.last[j, a * dim + i] += d_last[i, a * units + j]
    project_backward(d.from_input, x, d_shared)
    mix(d.from_features, h2.T, d_shared)  # and no further: sg[φ] of eq. 5

    d_base, d_slopes = blank(1, len(action)), product(z, dq)
    add_rows(d_base[0], dq)
    for b in range(len(action)):
        d.b3[action[b]] += d_base[0, b]
        column = _one_hot_column(x, b, net.summary) if net.shortcut.size else -1
        for i in range(dim):
            d.last_bias[action[b], i] += d_slopes[i, b]
            if column >= 0:
                d.shortcut[column, i * actions + action[b]] += d_slopes[i, b]

    d_second, d_b2, d_w3 = _output_backward(
        transposed(h2), blank(1, len(h2)), transposed(net.w3), action, d_base
    )
    add_rows(d.b2, d_b2)
    for j in range(len(h2)):
        for a in range(actions):
            d.w3[j, a] += d_w3[a, j]
    mix(d.w2, h1.T, d_second)
    d_first = product(d_second.T, transposed(net.w2))  # which reads no spare column
    pass_relu(d_first, transposed(h1))
    add_rows(d.b1, d_first)
    project_backward(d.w1, x, d_first)
    return d_first


@helper
def _without_zeros(x: Array) -> Inputs:
    most = 0
    for b in range(len(x)):
        count = 0
        for i in range(x.shape[1]):
            count += x[b, i] != 0
        most = max(most, count)
    columns, values = np.zeros((len(x), most), np.int64), blank(len(x), most)
    for b in range(len(x)):
        found = 0
        for i in range(x.shape[1]):
            if x[b, i]:
                columns[b, found], values[b, found] = i, x[b, i]
                found += 1
    return columns, values


@entry
def q_values(
    out: Array, online: Array, sizes: Array, prior: Prior, x: Array, prior_x: Array, z: Array
) -> None:
    """[batch, inputs] -> [indices, batch, actions]."""
    net = unpack(online, sizes)
    q = forward(net, fold(net, z), prior, _without_zeros(x), _without_zeros(prior_x), z)[0]
    for k, b, a in np.ndindex(out.shape):
        out[k, b, a] = q[k, a, b]
