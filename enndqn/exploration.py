"""Rules that lead from an ENN's action values, under several indices, to an action."""

from abc import ABC, abstractmethod

import numpy as np

from enndqn.errors import require_between
from enndqn.settings.parts import Kind, Part

__all__ = ["IDS", "UCB", "Exploration", "Thompson"]


class Exploration(Part, ABC):
    """Scores the legal actions at an observation. The agent takes the best, with ties at random."""

    indices: int = 1  # the fewest that the rule needs; model.acting_indices may ask for more

    @abstractmethod
    def scores(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[indices, legal actions] -> [legal actions]. Draw any randomness from `rng`."""


class Thompson(Exploration):
    """Line 8 of Algorithm 1. With several indices, an action has its best value under any."""

    def scores(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return values[0] if len(values) == 1 else values.max(0)


class UCB(Exploration):
    """An upper confidence bound: the mean over indices, plus `beta` standard deviations."""

    def __init__(self, beta: float = 1.0, indices: int = 16) -> None:
        require_between("model.exploration.beta", beta, 0)
        require_between("model.exploration.indices", indices, 2, 1000)
        self.beta, self.indices = beta, indices

    def scores(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return values.mean(0) + self.beta * values.std(0)


class IDS(Exploration):
    """Variance-based information-directed sampling (Russo and Van Roy, 2014).

    It draws from the mix of actions with the least regret² ÷ information. An action's information
    is the variance of its expected value given which action is the best.
    """

    def __init__(self, indices: int = 32) -> None:
        require_between("model.exploration.indices", indices, 2, 1000)
        self.indices = indices

    def scores(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = values.astype(np.float64)
        best, mean = values.argmax(1), values.mean(0)
        winners, wins = np.unique(best, return_counts=True)
        if len(winners) == 1:  # There is nothing to learn.
            return mean
        regret = values.max(1).mean() - mean
        given = (best == winners[:, None]) @ values / wins[:, None]  # [winners, actions]
        information = wins / len(values) @ (given - mean) ** 2
        return np.arange(len(mean)) == _draw(regret, information, rng)


def _draw(regret: np.ndarray, information: np.ndarray, rng: np.random.Generator) -> int:
    """The best mix has two actions at most, and no other action beats either in both respects."""
    order = np.argsort(regret, kind="stable")
    kept = order[information[order] == np.maximum.accumulate(information[order])]
    r, v = regret[kept], information[kept]
    dr, dv = r[:, None] - r, v[:, None] - v  # [first of the pair, second]
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num(r / dr - 2 * v / dv).clip(0, 1)  # where the ratio's slope is 0
        ratio = np.nan_to_num((r + share * dr) ** 2 / (v + share * dv), nan=np.inf)
    first, second = np.unravel_index(ratio.argmin(), ratio.shape)
    return kept[first if rng.random() < share[first, second] else second]


EXPLORATIONS = Kind(
    "model.exploration", Exploration, __name__, {"thompson": "Thompson", "ucb": "UCB", "ids": "IDS"}
)
