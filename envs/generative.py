"""The random classifier behind the Neural Testbed and the neural bandit (section 4.1)."""

from itertools import pairwise

import numpy as np
from scipy.special import expit
from scipy.stats import truncnorm

from enndqn.errors import require_between, require_positive


class RandomClassifier:
    """An MLP input_dim → 50 → 50 → 2 whose logits are divided by a temperature."""

    def __init__(self, input_dim: int, temperature: float, rng: np.random.Generator) -> None:
        require_between("input_dim", input_dim, 1)
        require_positive("temperature", temperature)
        self.temperature = temperature
        self.weights = [
            truncnorm.rvs(-2, 2, size=shape, random_state=rng) / shape[0] ** 0.5
            for shape in pairwise([input_dim, 50, 50, 2])
        ]
        self.bias = rng.standard_normal(50) / input_dim**0.5

    def logits(self, x: np.ndarray) -> np.ndarray:
        """[..., input_dim] -> [..., 2]."""
        first, second, last = self.weights
        hidden = np.maximum(np.maximum(x @ first + self.bias, 0) @ second, 0)
        return hidden @ last / self.temperature

    def probability(self, x: np.ndarray) -> np.ndarray:
        """The chance of class 1: [..., input_dim] -> [...]."""
        logits = self.logits(x)
        return expit(logits[..., 1] - logits[..., 0])
