"""The TD update of an epinet, differentiated by hand and compiled by Numba.

It covers a base with two hidden layers, an epinet with one and a linear prior. An MLP is the case
of an epinet with no units. Activations are [units, batch], so every inner loop runs along the
batch and vectorises. One compilation serves all sizes. Tests hold it to autograd.

This module imports nothing of the package's, since Numba's cache watches only this file.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy import float32
from numpy import ndarray as Array

# Sums may be reordered, but NaN and infinity must survive to be reported.
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
entry: Any = njit(cache=True, **_OPTIONS)
# A call would reach one copy of a helper in the process that compiles it, and another, which
# rounds differently, in those that load the cache. So helpers are inlined.
_NO_WRAPPERS: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # quicker to compile
helper: Any = njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)

# The order of the parameters in the flat vector, after the shortcut if there is one.
LAYOUT = [
    *(f"base.{layer}.{kind}" for layer in range(3) for kind in ("weight", "bias")),
    *(f"head.{name}" for name in ("from_index", "from_input", "from_features", "bias")),
    *("head.last.weight", "head.last.bias"),
]

Prior = tuple[Array, Array, Array]  # particles [index_dim, inputs, actions], shift [1], gain [1]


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
def _mix(out: Array, weight: Array, rows: Array) -> None:
    """out += weightᵀ @ rows. Blocks of 4 rows by 2 outputs save loads and stores."""
    count, batch = rows.shape
    for j in range(0, len(out), 2):
        k = min(j + 1, len(out) - 1)
        left, right = out[j], out[k]
        for i in range(0, count - 3, 4):
            p, q, r, s = weight[i, j], weight[i + 1, j], weight[i + 2, j], weight[i + 3, j]
            t, u, v, w = weight[i, k], weight[i + 1, k], weight[i + 2, k], weight[i + 3, k]
            for b in range(batch):
                c, d, e, f = rows[i, b], rows[i + 1, b], rows[i + 2, b], rows[i + 3, b]
                left[b] += p * c + q * d + r * e + s * f
                if k > j:
                    right[b] += t * c + u * d + v * e + w * f
    for j in range(len(out)):
        for i in range(count - count % 4, count):
            p = weight[i, j]
            for b in range(batch):
                out[j, b] += p * rows[i, b]


@helper
def _correlate(out: Array, left: Array, right: Array) -> None:
    """out = left @ rightᵀ, four rows of `left` at a time."""
    count, batch = left.shape
    for j in range(len(right)):
        for i in range(0, count - 3, 4):
            p = q = r = s = float32(0)
            for b in range(batch):
                p += left[i, b] * right[j, b]
                q += left[i + 1, b] * right[j, b]
                r += left[i + 2, b] * right[j, b]
                s += left[i + 3, b] * right[j, b]
            out[i, j], out[i + 1, j], out[i + 2, j], out[i + 3, j] = p, q, r, s
        for i in range(count - count % 4, count):
            p = float32(0)
            for b in range(batch):
                p += left[i, b] * right[j, b]
            out[i, j] = p


@helper
def _project(weight: Array, columns: Array, values: Array) -> Array:
    """weightᵀ @ x: [outputs, batch]. With no `columns`, x is dense and is `values` itself."""
    out = np.zeros((weight.shape[1], values.shape[1]), float32)
    if not columns.size:
        _mix(out, weight, values)
    for slot in range(len(columns)):
        for b in range(columns.shape[1]):
            column, value = columns[slot, b], values[slot, b]
            for j in range(len(out)):
                out[j, b] += weight[column, j] * value
    return out


@helper
def _project_backward(d_weight: Array, columns: Array, values: Array, d_out: Array) -> None:
    if not columns.size:
        _correlate(d_weight, values, d_out)
    for slot in range(len(columns)):
        for b in range(columns.shape[1]):
            column, value = columns[slot, b], values[slot, b]
            for j in range(len(d_out)):
                d_weight[column, j] += d_out[j, b] * value


@helper
def _only_one_hot(values: Array) -> Array:
    """`values`, with zeros in place of each observation that is not one-hot."""
    count, total = np.zeros(values.shape[1], float32), np.zeros(values.shape[1], float32)
    for slot in range(len(values)):
        for b in range(values.shape[1]):
            count[b] += float32(values[slot, b] != 0)
            total[b] += values[slot, b]
    kept = np.empty_like(values)
    for slot in range(len(values)):
        for b in range(values.shape[1]):
            kept[slot, b] = values[slot, b] * float32((count[b] == 1) & (total[b] == 1))
    return kept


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
def _fold(net: Net, z: Array) -> tuple[Array, Array]:
    """z folded into the epinet's bias [indices, units] and weights [indices, units, actions]."""
    biases = np.zeros((len(z), len(net.bias)), float32)
    weights = np.zeros((len(z), len(net.last)), float32)
    _mix(biases, z.T.copy(), net.from_index)
    _mix(weights, z.T.copy(), net.last.T.copy())
    _add_to_rows(biases, net.bias)
    return biases, weights.reshape(len(z), len(net.bias), len(net.b3))


@helper
def _forward(
    net: Net, prior: Prior, columns: Array, values: Array, z: Array
) -> tuple[Array, Array, Array, Array]:
    """Q [indices, actions, batch], and the activations that do not depend on the index."""
    particles, shift, gain = prior[0], prior[1][0], prior[2][0]
    actions, batch = len(net.b3), values.shape[1]
    first = _project(net.w1, columns, values)
    h1 = np.empty_like(first)
    _activate(h1, first, net.b1)
    second = np.zeros((len(net.b2), batch), float32)
    _mix(second, net.w2, h1)
    h2 = np.empty_like(second)
    _activate(h2, second, net.b2)
    base = np.zeros((actions, batch), float32)
    _mix(base, net.w3, h2)
    shared = _project(net.from_input, columns, values)
    _mix(shared, net.from_features, h2)

    slopes = np.empty((len(particles), actions * batch), float32)  # of the terms linear in z
    for i in range(len(particles)):
        particle = _project(particles[i], columns, values)
        for a in range(actions):
            for b in range(batch):
                slopes[i, a * batch + b] = gain * particle[a, b] + net.last_bias[a, i]
    if net.shortcut.size:
        learned = _project(net.shortcut, columns, _only_one_hot(values))
        _add_to_rows(slopes.reshape(1, slopes.size), learned.ravel())
    for a in range(actions):
        for b in range(batch):
            base[a, b] += net.b3[a] - gain * shift
    flat = np.zeros((len(z), actions * batch), float32)
    _mix(flat, z.T.copy(), slopes)
    _add_to_rows(flat, base.ravel())

    q, hidden = flat.reshape(len(z), actions, batch), np.empty_like(shared)
    biases, weights = _fold(net, z)
    for k in range(len(z)):
        _activate(hidden, shared, biases[k])
        _mix(q[k], weights[k], hidden)
    return q, h1, h2, shared


@helper
def _backward(
    d: Net,
    net: Net,
    columns: Array,
    values: Array,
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
        _correlate(d_weights[k], hidden, dq[k])
        d_hidden.fill(0)
        _mix(d_hidden, weights[k].T.copy(), dq[k])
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
    _mix(d.from_index, z, d_biases)
    _correlate(d.last, d_weights.reshape(len(z), len(d.last)).T.copy(), z.T.copy())
    _project_backward(d.from_input, columns, values, d_shared)
    _correlate(d.from_features, h2, d_shared)  # and no further: sg[φ] of eq. 5
    if net.shortcut.size:
        d_slopes = np.zeros((z.shape[1], actions * batch), float32)
        _mix(d_slopes, z, dq.reshape(len(z), actions * batch))
        _project_backward(d.shortcut, columns, _only_one_hot(values), d_slopes.reshape(-1, batch))

    _correlate(d.w3, h2, d_base)
    d_h2, d_second = np.zeros_like(h2), np.zeros_like(h2)
    _mix(d_h2, net.w3.T.copy(), d_base)
    _activate_backward(d_second, d.b2, d_h2, h2)
    _correlate(d.w2, h1, d_second)
    d_h1, d_first = np.zeros_like(h1), np.zeros_like(h1)
    _mix(d_h1, net.w2.T.copy(), d_second)
    _activate_backward(d_first, d.b1, d_h1, h1)
    _project_backward(d.w1, columns, values, d_first)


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


@entry
def td_gradient(
    gradient: Array,
    online: Array,
    target: Array,
    sizes: Array,
    prior: Prior,
    x: tuple[Array, Array],
    action: Array,
    reward: Array,
    discount: Array,
    next_x: tuple[Array, Array],
    next_legal: Array,
    z: Array,
    l2: float,
    double_q: bool,
    huber: bool,
) -> float:
    """Fill `gradient` and return the loss. Arrays of the batch have it as their first axis."""
    net = _unpack(online, sizes)
    now, then = (x[0].T.copy(), x[1].T.copy()), (next_x[0].T.copy(), next_x[1].T.copy())
    passes = [(net, now), (_unpack(target, sizes), then), (net, then)][: 3 if double_q else 2]
    results = [_forward(own, prior, seen[0], seen[1], z) for own, seen in passes]
    best = _best(results[1][0], results[-1][0], next_legal.T.copy())
    q, h1, h2, shared = results[0]

    loss, dq, share = 0.0, np.zeros_like(q), float32(1 / best.size)
    for k in range(len(z)):
        for b in range(len(action)):
            error = q[k, action[b], b] - (reward[b] + discount[b] * best[k, b])
            slope = min(max(error, float32(-1)), float32(1)) if huber else float32(2) * error
            loss += slope * (error - slope / 2) if huber else error * error
            dq[k, action[b], b] = slope * share
    loss /= best.size
    gradient.fill(0)
    _backward(_unpack(gradient, sizes), net, now[0], now[1], z, dq, h1, h2, shared)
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
    """One dense observation's values: [indices, actions]."""
    columns, values, found = np.zeros((len(x), 1), np.int64), np.zeros((len(x), 1), float32), 0
    for i in range(len(x)):
        if x[i]:
            columns[found, 0], values[found, 0] = i, x[i]
            found += 1
    q = _forward(_unpack(online, sizes), prior, columns[:found], values[:found], z)[0]
    return q.reshape(len(z), q.shape[1])
