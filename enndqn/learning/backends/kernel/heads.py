"""`enndqn.heads`, for a vector of sequences at a time. A row is an output or a head."""

import numpy as np
import torch
from numpy import ndarray as Array

from enndqn.heads import BEST_SHARE, COARSE, level_weight, parabola_peak
from enndqn.learning.backends.kernel.jit import helper
from enndqn.learning.backends.kernel.simd import Matrix, Vector, fma, load


@helper
def greedy_actions(actions: Matrix, q: Matrix, barred: Matrix, heads: Array) -> None:
    """As `Heads.greedy`. `barred` is −∞ at an illegal output."""
    start = 0
    for j in range(len(heads)):
        levels, continuous = heads[j, 0], heads[j, 1]
        best = load(q, 0)
        top = best - np.inf
        for level in range(continuous, levels, 1 + continuous):
            row, offset = start + level, load(q, 0)
            if continuous:
                offset, value = parabola_peak(q[row - 1], q[row], q[row + 1])
            else:
                value = q[row] + barred[row]
            best, top = (
                torch.where(value > top, offset + level, best),
                torch.where(value > top, value, top),
            )
        actions[j], start = best, start + levels


@helper
def value_of(q: Matrix, actions: Matrix, heads: Array) -> Vector:
    """As `Heads.value`."""
    value, row = load(q, 0), 0
    for j in range(len(heads)):
        for level in range(heads[j, 0]):
            value = fma(level_weight(actions[j], level, heads[j, 1]), q[row], value)
            row += 1
    return value * (1 / len(heads))


@helper
def spread_of(q: Matrix, best: Vector, barred: Matrix, heads: Array) -> Vector:
    """As `Heads.spread`."""
    spread = count = zero = load(q, 0)
    row, continuous = 0, 0
    for j in range(len(heads)):
        continuous |= heads[j, 1]
        for _ in range(heads[j, 0]):
            illegal = barred[row] < 0
            spread = torch.where(illegal, spread, spread + best - q[row])
            count, row = torch.where(illegal, count, count + 1), row + 1
    return spread * (1 / count) if continuous else zero


@helper
def value_backward(d_q: Matrix, d_value: Vector, actions: Matrix, heads: Array) -> None:
    d_value, row = d_value * (1 / len(heads)), 0
    for j in range(len(heads)):
        for level in range(heads[j, 0]):
            d_q[row] = level_weight(actions[j], level, heads[j, 1]) * d_value
            row += 1


@helper
def shortfall_backward(
    d_q: Matrix,
    d_shortfall: Vector,
    q: Matrix,
    actions: Matrix,
    best: Matrix,
    barred: Matrix,
    heads: Array,
) -> None:
    """Of `Heads.shortfall`. Adds to `d_q`."""
    start, zero = 0, load(q, 0)
    for j in range(len(heads)):
        levels, continuous, taken = heads[j, 0], heads[j, 1], actions[j]
        rivals = (levels - 1) * COARSE if continuous else levels
        value, raised, share = zero, zero, d_shortfall * (1 / (rivals * len(heads)))
        moved = zero  # the gradient by the best entry's value
        for level in range(levels):
            value = fma(level_weight(taken, level, continuous), q[start + level], value)
        for rival in range(rivals):
            entry = zero + ((rival + 0.5) / COARSE if continuous else rival)
            first, end = (0, levels) if continuous else (rival, rival + 1)
            if continuous:
                rivalry = (entry - taken) * (entry - taken) * (4 / (levels - 1) ** 2)
            else:
                rivalry = 1 + barred[start + rival]
            for level in range(first, end):
                rivalry = fma(level_weight(entry, level, continuous), q[start + level], rivalry)
            push = torch.where(rivalry > value, share, 0.0)
            for level in range(first, end):
                d_level = level_weight(entry, level, continuous) * push
                d_q[start + level] += d_level
                moved = fma(level_weight(best[j], level, continuous), d_level, moved)
            raised += push
        for level in range(levels):
            d_level = level_weight(taken, level, continuous) * raised
            d_q[start + level] -= d_level
            moved -= level_weight(best[j], level, continuous) * d_level
        if not continuous:
            held_back = moved * (1 - BEST_SHARE)
            for level in range(levels):
                d_q[start + level] -= level_weight(best[j], level, continuous) * held_back
        start += levels
