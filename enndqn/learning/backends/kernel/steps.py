"""Adam's step, for a whole vector or for the rows of the tables that a batch reads."""

import math

from numpy import float32
from numpy import ndarray as Array

from enndqn.learning import update
from enndqn.learning.backends.kernel.jit import entry
from enndqn.learning.backends.kernel.layers import Inputs
from enndqn.learning.backends.kernel.products import matrix
from enndqn.learning.backends.kernel.simd import LANES, fma, load, store, total


@entry
def adam(
    weights: Array, mean: Array, square: Array, gradient: Array, step: tuple[float, ...]
) -> float:
    """With the L2 penalty, which it returns."""
    (l2, size, epsilon), penalty = step, load(matrix(weights), 0)
    for i in range(0, len(weights), LANES):
        w, m, v, count = (
            matrix(weights).at(0, i),
            matrix(mean).at(0, i),
            matrix(square).at(0, i),
            len(weights) - i,
        )
        theta = load(w, count)
        g, penalty = (
            fma(theta, 2 * l2, load(matrix(gradient).at(0, i), count)),
            fma(theta, theta, penalty),
        )
        moved = update.adam(theta, load(m, count), load(v, count), g, size, epsilon, update.BETA1)
        store(w, count, moved[0])
        store(m, count, moved[1])
        store(v, count, moved[2])
    return l2 * total(penalty) if l2 else 0.0


@entry
def catch_up(
    vector: Array, goal: Array, spans: Array, x: Inputs, stamps: Array, clock: float
) -> None:
    """`Tables.settled`, in place, for the rows that x reads."""
    for row, value in zip(x[0].ravel(), x[1].ravel()):  # noqa: B905  Numba has no `strict`.
        if value and stamps[row] != clock:
            kept, stamps[row] = float32(math.exp(clock - stamps[row])), clock
            for start, width in spans:
                for j in range(0, width, LANES):
                    at, count = start + row * width + j, width - j
                    own, aim = matrix(vector).at(0, at), load(matrix(goal).at(0, at), count)
                    store(own, count, fma(load(own, count) - aim, kept, aim))


@entry
def adam_on_rows(
    weights: Array,
    square: Array,
    gradient: Array,
    step: tuple[float, ...],
    spans: Array,
    x: Inputs,
    stamps: Array,
    clock: float,
) -> None:
    """Adam with no momentum, for the rows that x reads. It zeroes their gradient."""
    for row, value in zip(x[0].ravel(), x[1].ravel()):  # noqa: B905
        if value and stamps[row] != clock:
            faded, stamps[row] = float32(math.exp(clock - stamps[row]) / update.BETA2), clock
            for start, width in spans:
                for j in range(0, width, LANES):
                    at, count = start + row * width + j, width - j
                    w, v, g = (
                        matrix(weights).at(0, at),
                        matrix(square).at(0, at),
                        matrix(gradient).at(0, at),
                    )
                    slope, before = load(g, count), load(v, count) * faded
                    moved = update.adam(load(w, count), slope, before, slope, step[1], step[2], 0.0)
                    store(w, count, moved[0])
                    store(v, count, moved[2])
                    store(g, count, 0.0)
