"""`TemporalDifference.loss` and its gradient, for the compiled epinet."""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.epinet import Prior, backward, fold, forward, unpack
from enndqn.learning.fast.jit import entry, helper
from enndqn.learning.fast.products import Inputs, blank, mix, scratch, transposed
from enndqn.learning.fast.simd import LANES, borrowed, filled, load, store, where_greater

Trail = tuple[Array, Array, Array]  # actions, rewards and discounts, as in the replay's own


@helper
def _of_step(x: Inputs, step: int, batch: int) -> Inputs:
    start, end = step * batch, (step + 1) * batch
    return borrowed(x[0])[start:end], borrowed(x[1])[start:end]


@helper
def _best(q: Array, chooser: Array, legal: Array, step: int) -> Array:
    """q at the legal action that `chooser` ranks first: [indices, batch]."""
    indices, actions, batch = q.shape
    if len(legal):
        chooser = chooser.copy()
        for b in range(batch):
            for a in range(actions):
                for k in range(0 if legal[step * batch + b, a] else indices):
                    chooser[k, a, b] = -np.inf
    best = scratch(indices, batch)
    values, ranks = q.reshape(indices * actions, batch), chooser.reshape(indices * actions, batch)
    for k in range(indices):
        for b in range(0, batch, LANES):
            top, value = filled(-np.inf), filled(np.nan)
            for row in range(k * actions, (k + 1) * actions):
                rank = load(ranks, row, b)
                value = where_greater(rank, top, load(values, row, b), value)
                top = where_greater(rank, top, rank, top)
            store(best, k, b, value)
    return best


@helper
def _select(q: Array, action: Array) -> Array:
    """[indices, batch]. An action of −1 reads the first."""
    taken, flat = scratch(len(q), len(action)), q.reshape(len(q), q.shape[1] * len(action))
    places = np.empty(len(action), np.uint64)
    for b in range(len(action)):
        places[b] = max(action[b], 0) * len(action) + b
    for k in range(len(q)):
        for b in range(len(action)):
            taken[k, b] = flat[k, places[b]]
    return taken


@helper
def _follow(
    worth: Array, q: Array, best: Array, trail: Trail, step: int, cut_gap: float, advantage: float
) -> None:
    """Put in `best` what the state of `step` is worth, given the `worth` of the next."""
    actions, rewards, discounts = trail
    taken, is_last, row = _select(q, actions[step]), step == len(rewards), step % len(rewards)
    for k in range(len(best)):
        for b in range(best.shape[1]):
            value, gap = best[k, b], best[k, b] - taken[k, b]
            onwards = rewards[row, b] + discounts[row, b] * worth[k, b]
            own = taken[k, b] + float32(advantage) * gap
            small = gap < float32(cut_gap) * (float32(1) + value)
            follows = (actions[step, b] >= 0) & (value > 0) & small
            best[k, b] = (own if is_last else onwards) if follows else value


@entry
def td_gradient(
    gradient: Array,
    d_x: Array,
    online: Array,
    target: Array,
    sizes: Array,
    prior: Prior,
    x: Inputs,
    target_x: Inputs,
    prior_x: Inputs,
    legal: Array,
    trail: Trail,
    z: Array,
    signature: Array,
    strengths: tuple[float, float, float],
    double_q: bool,
    huber: bool,
) -> float:
    """Adds to `gradient`, and to `d_x` unless that is empty. Returns the loss.

    The inputs and `legal` have the batch's states, and then those of each later step. The three
    inputs differ only after a torso.
    """
    (cut_gap, advantage, ceiling), (steps, batch) = strengths, trail[1].shape
    action, reward, discount = trail[0][0], trail[1][0], trail[2][0]
    nets, inputs = (unpack(online, sizes), unpack(target, sizes)), (x, target_x)
    heads = [fold(net, z) for net in nets]
    q = [np.empty((0, 0, 0), float32)] * (2 * steps + 2)  # each step's online and target values
    kept = heads[0][0], heads[0][0], heads[0][0]
    for i in range(len(q) - 1, -1, -1):  # One call, because each is compiled on its own.
        step, old = divmod(i, 2)
        if (step > 0 or advantage > 0) if old else (step == 0 or double_q):
            own, fixed = _of_step(inputs[old], step, batch), _of_step(prior_x, step, batch)
            q[i], kept = forward(nets[old], heads[old], prior, own, fixed, z)

    worth = blank(len(z), batch)  # of the next state
    for step in range(steps, 0, -1):
        best = _best(q[2 * step + 1], q[2 * step + (not double_q)], legal, step)
        if step < len(trail[0]):
            _follow(worth, q[2 * step + 1], best, trail, step, cut_gap, advantage)
        for k in range(len(z)):
            for b in range(batch):
                worth[k, b] = float32(ceiling) if best[k, b] > float32(ceiling) else best[k, b]
    errors = _select(q[0], action)
    if advantage:
        best, taken = _best(q[1], q[1], legal, 0), _select(q[1], action)
        for k in range(len(z)):
            for b in range(batch):
                errors[k, b] += float32(advantage) * (best[k, b] - taken[k, b])
    for b in range(len(signature)):
        for k in range(len(z)):
            for i in range(z.shape[1]):
                errors[k, b] -= z[k, i] * signature[b, i]

    loss, dq, share = 0.0, scratch(len(z), batch), float32(1 / errors.size)
    for k in range(len(z)):
        for b in range(batch):
            error = errors[k, b] - (reward[b] + discount[b] * worth[k, b])
            slope = min(max(error, float32(-1)), float32(1)) if huber else float32(2) * error
            loss += slope * (error - slope / float32(2)) if huber else error * error
            dq[k, b] = slope * share
    now = _of_step(x, 0, batch)
    d_first = backward(unpack(gradient, sizes), nets[0], heads[0], now, z, action, dq, kept)
    if len(d_x):
        mix(d_x, d_first.T, transposed(nets[0].w1))
    return loss / errors.size
