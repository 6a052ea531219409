"""The TD update of an epinet, differentiated by hand and compiled by Numba.

It covers a base with two hidden layers, an epinet with one and a linear prior. An MLP is the case
of an epinet with no units. Activations are [units, batch], so every inner loop runs along the
batch and vectorises. One compilation serves all sizes. Tests hold it to autograd.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.jit import entry, helper
from enndqn.learning.fast.products import (
    Inputs,
    correlate,
    mix,
    project,
    project_backward,
    transposed,
)

# The order of the parameters in the flat vector, after the shortcut if there is one.
LAYOUT = [
    *(f"base.{layer}.{kind}" for layer in range(3) for kind in ("weight", "bias")),
    *(f"head.{name}" for name in ("from_index", "from_input", "from_features", "bias")),
    *("head.last.weight", "head.last.bias"),
]

Prior = tuple[Array, Array, Array]  # particles [index_dim, inputs, actions], shift [1], gain [1]
Trail = tuple[Array, Array, Array]  # actions, rewards and discounts, as in the replay's own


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
    last: Array  # [units × actions, index_dim]
    last_bias: Array  # [actions, index_dim]


@helper
def _unpack(vector: Array, sizes: Array) -> Net:
    inputs, h1, h2, actions, units, dim, shortcuts = sizes
    base = [inputs * h1, h1, h1 * h2, h2, h2 * actions, actions]
    head = [dim * units, inputs * units, h2 * units, units, units * actions * dim, actions * dim]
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
        parts[10].reshape(units * actions, dim),
        parts[11].reshape(actions, dim),
    )


@helper
def _one_hot_rows(x: Inputs) -> tuple[Inputs, bool]:
    """x as sparse inputs, less each observation that is not one-hot; and whether any is left."""
    columns, values = x
    rows = values if len(columns) else values.T
    where, ones = np.zeros((len(rows), 1), np.int64), np.zeros((len(rows), 1), float32)
    for b in range(len(rows)):
        for slot in range(rows.shape[1]):
            if rows[b, slot]:
                if ones[b, 0] or rows[b, slot] != 1:
                    ones[b, 0] = 0
                    break
                where[b, 0], ones[b, 0] = columns[b, slot] if len(columns) else slot, 1
    return (where, ones), bool(ones.any())


@helper
def _activate(out: Array, rows: Array, bias: Array) -> None:
    """out = ReLU(rows + bias)."""
    for j in range(len(rows)):
        offset = bias[j]
        for b in range(rows.shape[1]):
            total = rows[j, b] + offset
            out[j, b] = float32(0) if total < 0 else total


@helper
def _activate_backward(d_rows: Array, d_bias: Array, d_out: Array, out: Array) -> None:
    """Adds to `d_rows` and sets `d_bias`."""
    for j in range(len(out)):
        total = float32(0)
        for b in range(out.shape[1]):
            incoming = d_out[j, b]
            passed = incoming if out[j, b] > 0 else float32(0)
            d_rows[j, b] += passed
            total += passed
        d_bias[j] = total


@helper
def _add_to_rows(out: Array, row: Array) -> None:
    for k in range(len(out)):
        for i in range(len(row)):
            out[k, i] += row[i]


@helper
def _dots(out: Array, left: Array, right: Array) -> None:
    """out = left @ rightᵀ, for a `right` with too few rows to fill a vector."""
    for i in range(len(left)):
        for j in range(len(right)):
            total = float32(0)
            for b in range(left.shape[1]):
                total += left[i, b] * right[j, b]
            out[i, j] = total


@helper
def _fold(net: Net, z: Array) -> tuple[Array, Array]:
    """z folded into the epinet's bias [indices, units] and weights [indices, units, actions]."""
    biases = np.zeros((len(z), len(net.bias)), float32)
    weights = np.zeros((len(z), len(net.last)), float32)
    mix(biases, z.T, net.from_index)
    mix(weights, z.T, transposed(net.last))
    _add_to_rows(biases, net.bias)
    return biases, weights.reshape(len(z), len(net.bias), len(net.b3))


@helper
def _forward(net: Net, prior: Prior, x: Inputs, z: Array) -> tuple[Array, Array, Array, Array]:
    """Q [indices, actions, batch], and the activations that do not depend on the index."""
    particles, shift, gain = prior[0], prior[1][0], prior[2][0]
    first = project(net.w1, x)
    actions, batch = len(net.b3), first.shape[1]
    h1 = np.empty_like(first)
    _activate(h1, first, net.b1)
    second = np.zeros((len(net.b2), batch), float32)
    mix(second, net.w2, h1)
    h2 = np.empty_like(second)
    _activate(h2, second, net.b2)
    base = np.zeros((actions, batch), float32)
    mix(base, net.w3, h2)
    shared = project(net.from_input, x)
    mix(shared, net.from_features, h2)

    slopes = np.empty((len(particles), actions * batch), float32)  # of the terms linear in z
    for i in range(len(particles)):
        particle = project(particles[i], x)
        for a in range(actions):
            for b in range(batch):
                slopes[i, a * batch + b] = gain * particle[a, b] + net.last_bias[a, i]
    one_hot, any_is = _one_hot_rows(x)
    if net.shortcut.size and any_is:
        learned = project(net.shortcut, one_hot)
        _add_to_rows(slopes.reshape(1, slopes.size), learned.ravel())
    for a in range(actions):
        for b in range(batch):
            base[a, b] += net.b3[a] - gain * shift
    flat = np.zeros((len(z), actions * batch), float32)
    mix(flat, z.T, slopes)
    _add_to_rows(flat, base.ravel())

    q, hidden = flat.reshape(len(z), actions, batch), np.empty_like(shared)
    biases, weights = _fold(net, z)
    for k in range(len(z)):
        _activate(hidden, shared, biases[k])
        mix(q[k], weights[k], hidden)
    return q, h1, h2, shared


@helper
def _backward(
    d: Net,
    net: Net,
    x: Inputs,
    z: Array,
    dq: Array,
    h1: Array,
    h2: Array,
    shared: Array,
) -> None:
    """Fill the zeroed gradient `d`, given the loss's gradient `dq` with respect to Q."""
    actions, batch = dq.shape[1:]
    d_base, d_shared = np.zeros((actions, batch), float32), np.zeros_like(shared)
    hidden, d_hidden = np.empty_like(shared), np.empty_like(shared)
    biases, weights = _fold(net, z)
    d_biases, d_weights = np.empty_like(biases), np.empty_like(weights)
    for k in range(len(z)):
        _activate(hidden, shared, biases[k])  # cheaper to redo than to keep for every index
        _dots(d_weights[k], hidden, dq[k])
        d_hidden.fill(0)
        mix(d_hidden, weights[k].T, dq[k])
        _activate_backward(d_shared, d_biases[k], d_hidden, hidden)
        _add_to_rows(d.bias.reshape(1, len(d.bias)), d_biases[k])
        for a in range(actions):
            total = float32(0)
            for b in range(batch):
                d_base[a, b] += dq[k, a, b]
                total += dq[k, a, b]
            d.b3[a] += total
            for i in range(z.shape[1]):
                d.last_bias[a, i] += z[k, i] * total
    mix(d.from_index, z, d_biases)
    mix(d.last, d_weights.reshape(len(z), len(d.last)), z)
    project_backward(d.from_input, x, d_shared)
    correlate(d.from_features, h2, d_shared)  # and no further: sg[φ] of eq. 5
    one_hot, any_is = _one_hot_rows(x)
    if net.shortcut.size and any_is:
        d_slopes = np.zeros((z.shape[1], actions * batch), float32)
        mix(d_slopes, z, dq.reshape(len(z), actions * batch))
        project_backward(d.shortcut, one_hot, d_slopes.reshape(-1, batch))

    _dots(d.w3, h2, d_base)
    d_h2, d_second = np.zeros_like(h2), np.zeros_like(h2)
    mix(d_h2, net.w3.T, d_base)
    _activate_backward(d_second, d.b2, d_h2, h2)
    correlate(d.w2, h1, d_second)
    d_h1, d_first = np.zeros_like(h1), np.zeros_like(h1)
    mix(d_h1, net.w2.T, d_second)
    _activate_backward(d_first, d.b1, d_h1, h1)
    project_backward(d.w1, x, d_first)


@helper
def _best(next_q: Array, chooser: Array, legal: Array) -> Array:
    """`next_q` at the legal action that `chooser` ranks first: [indices, batch]."""
    indices, actions, batch = next_q.shape
    top = np.full((indices, batch), -np.inf, float32)
    best = np.full((indices, batch), np.nan, float32)
    for k in range(indices):
        for a in range(actions):
            for b in range(batch):
                rank, value, old_rank, old = (
                    chooser[k, a, b],
                    next_q[k, a, b],
                    top[k, b],
                    best[k, b],
                )
                better = legal[a, b] & (rank > old_rank)
                top[k, b] = rank if better else old_rank
                best[k, b] = value if better else old
    return best


@helper
def _rows(x: tuple[Array, Array], step: int, batch: int) -> Inputs:
    """One step's inputs."""
    columns, values = (
        x[0][step * batch : (step + 1) * batch],
        x[1][step * batch : (step + 1) * batch],
    )
    return columns, values if len(columns) else transposed(values)


@helper
def _follow(
    worth: Array,
    q: Array,
    best: Array,
    trail: Trail,
    step: int,
    cut_gap: float,
    advantage: float,
    ceiling: float,
) -> None:
    """Move `worth` back to the state of `step`, as `TemporalDifference.targets` does."""
    actions, rewards, discounts = trail
    for k in range(len(best)):
        for b in range(best.shape[1]):
            value = best[k, b]
            if step < len(actions) and actions[step, b] >= 0 and value > 0:
                taken = q[k, actions[step, b], b]
                if value - taken < float32(cut_gap) * (float32(1) + value):
                    if step < len(rewards):
                        value = rewards[step, b] + discounts[step, b] * worth[k, b]
                    else:
                        value = taken + float32(advantage) * (value - taken)
            worth[k, b] = float32(ceiling) if value > ceiling else value


@entry
def td_gradient(
    gradient: Array,
    online: Array,
    target: Array,
    sizes: Array,
    prior: Prior,
    x: tuple[Array, Array],
    legal: Array,
    trail: Trail,
    next_x: tuple[Array, Array],
    next_legal: Array,
    z: Array,
    signature: Array,
    strengths: tuple[float, float, float],
    ceiling: float,
    double_q: bool,
    huber: bool,
) -> float:
    """Fill `gradient` and return the loss. The arrays are shaped as in a `Trail`."""
    (l2, cut_gap, advantage), (steps, batch) = strengths, trail[1].shape
    action, reward, discount = trail[0][0], trail[1][0], trail[2][0]
    net, old, now = _unpack(online, sizes), _unpack(target, sizes), _rows(x, 0, batch)
    passes = [(net, now)]
    for step in range(steps * 2 if double_q else steps):
        passes.append((old if step < steps else net, _rows(next_x, step % steps, batch)))
    if advantage:
        passes.append((old, now))
    results = [_forward(own, prior, seen, z) for own, seen in passes]
    q, h1, h2, shared = results[0]

    best = np.zeros((len(z), batch), float32)  # what the next state is worth
    for step in range(steps - 1, -1, -1):
        next_q, chooser = results[1 + step][0], results[1 + step + steps * double_q][0]
        value = _best(next_q, chooser, next_legal[step * batch : (step + 1) * batch].T.copy())
        _follow(best, next_q, value, trail, step + 1, cut_gap, advantage, ceiling)
    if advantage:  # Raising the value has the same error as lowering its target.
        old_q = results[-1][0]
        value = _best(old_q, old_q, legal.T.copy())
        for k in range(len(z)):
            for b in range(batch):
                q[k, action[b], b] += float32(advantage) * (value[k, b] - old_q[k, action[b], b])
    for b in range(len(signature)):
        for k in range(len(z)):
            for i in range(z.shape[1]):
                q[k, action[b], b] -= z[k, i] * signature[b, i]

    loss, dq, share = 0.0, np.zeros_like(q), float32(1 / best.size)
    for k in range(len(z)):
        for b in range(len(action)):
            error = q[k, action[b], b] - (reward[b] + discount[b] * best[k, b])
            slope = min(max(error, float32(-1)), float32(1)) if huber else float32(2) * error
            loss += slope * (error - slope / 2) if huber else error * error
            dq[k, action[b], b] = slope * share
    loss /= best.size
    gradient.fill(0)
    _backward(_unpack(gradient, sizes), net, now, z, dq, h1, h2, shared)
    if l2:
        for i in range(len(online)):
            loss += l2 * online[i] ** 2
            gradient[i] += 2 * l2 * online[i]
    return loss


@entry
def adam_step(
    weights: Array,
    mean: Array,
    square: Array,
    gradient: Array,
    constants: tuple[float, float, float, float],
) -> None:
    beta1, beta2, size, epsilon = constants
    for i in range(len(weights)):
        mean[i] = float32(beta1) * mean[i] + float32(1 - beta1) * gradient[i]
        square[i] = float32(beta2) * square[i] + float32(1 - beta2) * gradient[i] * gradient[i]
        weights[i] -= float32(size) * mean[i] / (np.sqrt(square[i]) + float32(epsilon))


@entry
def q_values(online: Array, sizes: Array, prior: Prior, x: Array, z: Array) -> Array:
    """[batch, inputs] -> [indices, actions, batch]."""
    columns, values = np.zeros(x.shape, np.int64), np.zeros(x.shape, float32)
    for b in range(len(x)):
        found = 0
        for i in range(x.shape[1]):
            if x[b, i]:
                columns[b, found], values[b, found] = i, x[b, i]
                found += 1
    return _forward(_unpack(online, sizes), prior, (columns, values), z)[0]
