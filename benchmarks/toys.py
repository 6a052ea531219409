"""A small task that needs one ingredient of the default agent."""

from typing import Any

import gymnasium
import numpy as np


class Outlier(gymnasium.Env):
    """The right action is the sign of a cue."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0  # in all. An evaluation's own copy never gets as far as the faults.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.left = 10
        return self.look(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.steps, self.left = self.steps + 1, self.left - 1
        reward = 1e4 if self.steps == 500 else float(action == (self.cue > 0))
        return self.look(), reward, not self.left, False, {}

    def look(self) -> np.ndarray:
        self.cue = self.np_random.normal()
        return np.float32([1e6 if self.steps == 305 else self.cue, self.left / 10])


gymnasium.register("Outlier-v0", Outlier)
