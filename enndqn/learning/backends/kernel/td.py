"""A network's values, and `TemporalDifference.loss` with its gradient."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.backends.kernel.heads import (
    greedy_actions,
    shortfall_backward,
    spread_of,
    value_backward,
    value_of,
)
from enndqn.learning.backends.kernel.jit import allocating, entry, inlined
from enndqn.learning.backends.kernel.layers import (
    NONE,
    WIDTH,
    Inputs,
    Space,
    backward,
    forward,
    read_inputs,
)
from enndqn.learning.backends.kernel.products import clear, matrix, padded, product, transpose
from enndqn.learning.backends.kernel.program import Program
from enndqn.learning.backends.kernel.simd import (
    LANES,
    Matrix,
    Vector,
    keep,
    load,
    total,
    view,
)
from enndqn.returns import td_loss, td_target

# The roles of a pass: double Q's choice, the target's, and the loss.
CHOOSE, VALUE, LEARN = range(3)


class Network(NamedTuple):
    weights: Array
    prior: Array
    folded: Array  # [indices, ·]
    z: Array  # [indices, index_dim + 1], ending in 1
    zero: Array  # [1]


class Columns(NamedTuple):
    """The part of a batch that is in hand, with a column for each sequence."""

    actions: Array  # [heads, steps + 1, WIDTH]
    rewards: Array  # [steps, WIDTH]
    discounts: Array
    noise: Array  # [indices, WIDTH]
    share: Array  # [WIDTH]: of the loss; 0 past the batch's end
    caution: Array  # [WIDTH], or empty
    barred: Array  # [outputs, WIDTH]: −∞ where illegal, at one step
    greedy: Array  # [indices, heads, WIDTH], at one step
    best: Array  # [indices, steps + 1, WIDTH]: the values that `td_target` takes
    taken: Array


@allocating
def _network(weights: Array, prior: Array, folding: Array, index: Array) -> Network:
    (terms, size), z = folding.shape, np.ones((len(index), len(folding)), float32)
    for k, i in np.ndindex(index.shape):
        z[k, i] = index[k, i]
    gathered = np.zeros((terms, padded(size)), float32)
    for i in range(terms):
        for j in range(size):
            gathered[i, j] = weights[np.uint64(folding[i, j])] if folding[i, j] != NONE else 0
    folded = np.zeros((len(z), padded(size)), float32)
    product(matrix(folded), matrix(z), matrix(gathered), len(z), terms, padded(size))
    keep(gathered)
    return Network(weights, prior, folded, z, np.zeros(1, float32))


@allocating
def _unfold(d: Network, folding: Array) -> None:
    sums = np.zeros((len(folding), d.folded.shape[1]), float32)
    product(matrix(sums), matrix(d.z).T, matrix(d.folded), len(folding), len(d.z), sums.shape[1])
    for i in range(len(folding)):
        for j in range(folding.shape[1]):
            if folding[i, j] != NONE:
                d.weights[np.uint64(folding[i, j])] += sums[i, j]


@inlined
def _under(net: Network, k: int) -> Any:
    """The vectors that the layers read, under index k."""
    folded, z = matrix(net.folded).at(k, 0), matrix(net.z).at(k, 0)
    return matrix(net.weights), matrix(net.prior), folded, z, matrix(net.zero)


@entry
def q_values(
    out: Array, program: Any, space: Any, weights: Array, prior: Array, xs: Any, index: Array
) -> None:
    """Fills [indices, batch, outputs]. `xs` are the prior's inputs, and the network's."""
    program, space = Program(*program), Space(*space)
    net, q = _network(weights, prior, program.folding, index), matrix(space.values).at(program.q, 0)
    for first in range(0, out.shape[1], WIDTH):
        n = min(WIDTH, out.shape[1] - first)
        for layers, x in ((program.prior, xs[0]), (program.trunk, xs[1])):
            read_inputs(space, x, first, n, program.dense_rows)
            forward(layers, _under(net, 0), space, x, first, n)
        for k in range(len(index)):
            forward(program.head, _under(net, k), space, xs[1], first, n)
            transpose(matrix(out).at(k * out.shape[1] + first, 0), q, program.outputs, n)
    keep(net)


@inlined
def _actions(part: Columns, step: int, b: int) -> Matrix:
    """A row for each head."""
    return view(part.actions, step * WIDTH + b, part.actions.shape[1] * WIDTH, 1)


@allocating
def _columns(batch: Any, z: Array, outputs: int, start: int, n: int) -> Columns:
    actions, rewards, discounts, _, noise, caution = batch
    (length, size, heads), indices = actions.shape, len(z)
    part = Columns(
        np.zeros((heads, length, WIDTH), float32),
        np.zeros((length, WIDTH), float32),
        np.zeros((length, WIDTH), float32),
        np.zeros((indices, WIDTH), float32),
        np.zeros(WIDTH, float32),
        np.zeros(WIDTH if len(caution) else 0, float32),
        np.zeros((outputs, WIDTH), float32),
        np.zeros((indices, heads, WIDTH), float32),
        np.zeros((indices, length, WIDTH), float32),
        np.zeros((indices, length, WIDTH), float32),
    )
    for step in range(length):
        transpose(_actions(part, step, 0), matrix(actions).at(step * size + start, 0), n, heads)
    for b in range(n):
        part.share[b] = 1 / (size * indices)
        if len(caution):
            part.caution[b] = caution[start + b] / (size * indices)
        for step in range(length - 1):
            part.rewards[step, b] = rewards[step, start + b]
            part.discounts[step, b] = discounts[step, start + b]
        for i in range(noise.shape[1]):
            for k in range(indices):
                part.noise[k, b] += z[k, i] * noise[start + b, i]
    return part


@inlined
def _loss(
    d_q: Matrix, q: Matrix, part: Columns, heads: Array, k: int, b: int, settings: Any
) -> Vector:
    """Of a vector of sequences under index k. It sets the gradient by their values."""
    cut_gap, advantage, limit, ceiling, _, huber = settings
    length, share = len(part.rewards), matrix(part.share).at(0, b)[0]
    best, taken = matrix(part.best).at(k * length, b), matrix(part.taken).at(k * length, b)
    rewards, discounts = matrix(part.rewards).at(0, b), matrix(part.discounts).at(0, b)
    steps = best, taken, matrix(part.actions).at(0, b), rewards, discounts
    barred = matrix(part.barred).at(0, b)
    widening = advantage, limit * len(heads), spread_of(q, best[0], barred, heads)
    target = td_target(*steps, length - 1, cut_gap, *widening, ceiling)
    error = value_of(q, _actions(part, 0, b), heads) - target - matrix(part.noise).at(0, b)[k]
    cost, slope = td_loss(error, huber)
    value_backward(d_q, slope * share, _actions(part, 0, b), heads)
    if len(part.caution):
        caution = matrix(part.caution).at(0, b)[0]
        greedy = matrix(part.greedy).at(k * len(heads), b)
        shortfall_backward(d_q, caution, q, _actions(part, 0, b), greedy, barred, heads)
    return cost * share


@entry
def td_gradient(
    gradient: Array,
    d_x: Array,
    program: Any,
    space: Any,
    weights: tuple[Array, Array, Array],
    xs: tuple[Inputs, Inputs, Inputs],
    batch: tuple[Array, ...],
    heads: Array,
    z: Array,
    settings: tuple[float, float, float, float, bool, bool],
) -> float:
    """Adds to `gradient`, and fills `d_x` unless that is empty. Returns the loss.

    `weights` and `xs` are the online network's, the target's and the prior's. The three inputs
    differ only after a torso, which is when there is a `d_x`.
    """
    program, space, double_q = Program(*program), Space(*space), settings[4]
    online = _network(weights[0], weights[2], program.folding, z)
    target = _network(weights[1], weights[2], program.folding, z)
    d = Network(
        gradient, online.prior, np.zeros_like(online.folded), online.z, np.zeros(1, float32)
    )
    q, d_q = matrix(space.values).at(program.q, 0), matrix(space.gradients).at(program.q, 0)
    (length, size, _), discounts, masks, loss = batch[0].shape, batch[2], batch[3], load(q, 0)
    for start in range(0, size, WIDTH):
        n = min(WIDTH, size - start)
        part = _columns(batch, z, program.outputs, start, n)
        for step in range(length - 1, -1, -1):
            if step and not discounts[step - 1].any():  # as in a bandit
                continue
            first, chooser = step * size + start, (CHOOSE if double_q else VALUE) if step else LEARN
            for b, j in np.ndindex(n if len(masks) else 0, program.outputs):
                part.barred[j, b] = 0 if masks[first + b, j] else -np.inf
            read_inputs(space, xs[2], first, n, program.dense_rows)
            forward(program.prior, _under(online, 0), space, xs[2], first, n)
            for role in range(chooser, LEARN if step else LEARN + 1):
                net, x = (target, xs[1]) if role == VALUE else (online, xs[0])
                if len(d_x):
                    read_inputs(space, x, first, n, program.dense_rows)
                forward(program.trunk, _under(net, 0), space, x, first, n)
                for k in range(len(z)):
                    forward(program.head, _under(net, k), space, x, first, n)
                    for b in range(0, n, LANES):
                        values, greedy = q.at(0, b), matrix(part.greedy).at(k * len(heads), b)
                        if role == chooser:
                            greedy_actions(greedy, values, matrix(part.barred).at(0, b), heads)
                        if role != CHOOSE:
                            row, taken = k * length + step, _actions(part, step, b)
                            matrix(part.best).at(row, b)[0] = value_of(values, greedy, heads)
                            matrix(part.taken).at(row, b)[0] = value_of(values, taken, heads)
                        if role == LEARN:
                            loss += _loss(d_q.at(0, b), values, part, heads, k, b, settings)
                    if role == LEARN:
                        backward(program.head, _under(net, k), _under(d, k), space, x, first, n)
        backward(program.trunk, _under(online, 0), _under(d, 0), space, xs[0], start, n)
        if len(d_x):
            transpose(matrix(d_x).at(start, 0), matrix(space.gradients), d_x.shape[1], n)
            clear(matrix(space.gradients), d_x.shape[1], n)
        keep(part)
    _unfold(d, program.folding)
    keep((online, target, d))
    return total(loss)
