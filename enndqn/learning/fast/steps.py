"""Adam's step, compiled: for a whole vector, or for the rows of the tables that a batch reads."""

import math

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.jit import entry
from enndqn.learning.fast.products import Inputs

Constants = tuple[float, float, float, float]  # β₁, β₂, the step's size and ε


@entry
def adam(weights: Array, mean: Array, square: Array, gradient: Array, constants: Constants) -> None:
    beta1, beta2, size, epsilon = constants
    for i in range(len(weights)):
        mean[i] = float32(beta1) * mean[i] + float32(1 - beta1) * gradient[i]
        square[i] = float32(beta2) * square[i] + float32(1 - beta2) * gradient[i] * gradient[i]
        weights[i] -= float32(size) * mean[i] / (np.sqrt(square[i]) + float32(epsilon))


@entry
def add_l2(gradient: Array, weights: Array, strength: float) -> float:
    """Returns the penalty."""
    penalty = 0.0
    for i in range(len(weights)):
        penalty += weights[i] ** 2
        gradient[i] += 2 * strength * weights[i]
    return strength * penalty


@entry
def catch_up(
    vector: Array, goal: Array, spans: Array, x: Inputs, stamps: Array, clock: float
) -> None:
    """`Tables.settled`, in place, for the rows that x reads."""
    for row, value in zip(x[0].ravel(), x[1].ravel()):  # noqa: B905  Numba has no `strict`.
        if value and stamps[row] != clock:
            kept, stamps[row] = float32(math.exp(clock - stamps[row])), clock
            for start, width in spans:
                own, aim = vector[start + row * width :], goal[start + row * width :]
                for i in range(width):
                    own[i] = aim[i] + kept * (own[i] - aim[i])


@entry
def adam_on_rows(
    weights: Array,
    square: Array,
    gradient: Array,
    constants: Constants,
    spans: Array,
    x: Inputs,
    stamps: Array,
    clock: float,
) -> None:
    """Adam and `Tables.spend_momentum`, for the rows that x reads. It zeroes their gradient."""
    _, beta2, size, epsilon = constants
    for row, value in zip(x[0].ravel(), x[1].ravel()):  # noqa: B905
        if value and stamps[row] != clock:
            kept, stamps[row] = float32(math.exp(clock - stamps[row])), clock
            for start, width in spans:
                at = start + row * width
                w, v, g = weights[at:], square[at:], gradient[at:]
                for i in range(width):
                    v[i] = kept * v[i] + float32(1 - beta2) * g[i] * g[i]
                    w[i] -= float32(size) * g[i] / (np.sqrt(v[i]) + float32(epsilon))
                    g[i] = 0
