"""The paper's bandits. An episode is one pull, and an observation has a row for each arm."""

from typing import Any

import gymnasium
import numpy as np

from enndqn.envs.generative import RandomClassifier
from enndqn.errors import require_between


class BernoulliBandit(gymnasium.Env):
    """Arms with fixed features and fixed chances of a reward of 1."""

    def __init__(self, features: np.ndarray, chances: np.ndarray) -> None:
        self.features = features.astype(np.float32)  # [arms, features]
        self.chances = chances  # [arms]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, features.shape, np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(chances))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.features.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(self.np_random.random() < self.chances[action])
        regret = float(self.chances.max() - self.chances[action])
        return self.features.copy(), reward, True, False, {"regret": regret}


class NeuralBandit(BernoulliBandit):
    """Section 5: standard normal arms, whose chances come from a random classifier."""

    default_episodes = 50_000

    def __init__(
        self,
        arms: int = 1000,
        input_dim: int = 100,
        temperature: float = 0.01,
        problem_seed: int = 0,
    ) -> None:
        require_between("arms", arms, 1)
        self.temperature = temperature
        rng = np.random.default_rng(problem_seed)
        classifier = RandomClassifier(input_dim, temperature, rng)
        features = rng.standard_normal((arms, input_dim))
        super().__init__(features, classifier.probability(features))


class OneUnknownArm(BernoulliBandit):
    """Example 1: every arm is a fair coin but the last, which pays always or never."""

    default_episodes = 1000

    def __init__(self, arms: int = 10, problem_seed: int = 0) -> None:
        require_between("arms", arms, 2)
        chances = np.full(arms, 0.5)
        chances[-1] = np.random.default_rng(problem_seed).integers(2)
        super().__init__(np.eye(arms), chances)
