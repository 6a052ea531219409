"""What the bandit makes of its errors on rewards that it had not yet learned from."""

from dataclasses import dataclass, field

import numpy as np

MEMORY = 3  # Errors fade over this part of all rewards, since the models go on improving.
DOUBT = 1.0  # standard errors that the network's share gives up
LEAST_PROPENSITY = 0.01


@dataclass
class Record:
    # With e the linear posterior's error, and d the network's difference from it: Σed, Σd², Σ(ed)².
    stacking: np.ndarray = field(default_factory=lambda: np.zeros(3))
    # For each arm, with w = 1 ÷ propensity and e the error of both together: Σw, Σwe, Σ(we)².
    weighted: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))

    def compare(self, errors: np.ndarray, differences: np.ndarray, count: int) -> None:
        kept, agreed = np.exp(-MEMORY * len(errors) / (count + 30)), errors * differences
        news = agreed.sum(), differences @ differences, agreed @ agreed
        self.stacking = self.stacking * (kept, kept, kept**2) + news

    @property
    def trust(self) -> float:
        """The network's share in the mix that would have had the least squared error."""
        agreed, differed, variance = self.stacking.tolist()
        return min(max((agreed - DOUBT * variance**0.5) / differed, 0), 1) if differed else 0.0

    def weigh(self, arms: np.ndarray, errors: np.ndarray, propensities: np.ndarray) -> None:
        weights = 1 / propensities.clip(LEAST_PROPENSITY)
        sums = weights, weights * errors, (weights * errors) ** 2
        news = np.array([np.bincount(arms, each, self.weighted.shape[1]) for each in sums])
        news[:, : self.weighted.shape[1]] += self.weighted
        self.weighted = news

    def biases(self, arms: int) -> np.ndarray:
        """A logger that knew more than the context says leaves an error in each arm's mean.

        Weighting by propensity shows it. Within three standard errors it is taken for luck.
        """
        total, error, variance = np.pad(self.weighted, [(0, 0), (0, arms - self.weighted.shape[1])])
        beyond = (1 - 9 * variance / np.maximum(error**2, 1e-300)).clip(0)
        return beyond * error / total.clip(1)
