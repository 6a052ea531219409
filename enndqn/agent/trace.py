"""The length and the memory of an episode in progress, for each copy of the environment."""

from typing import Any

import numpy as np

from enndqn.envs.actions import Choice
from enndqn.envs.spaces import Observation
from enndqn.memory import Memory


class Trace:
    """Puts a summary before each observation. With no `Memory`, observations pass as they are."""

    def __init__(self, memory: Memory | None) -> None:
        self._memory = memory
        self._at: Observation | None = None  # the latest observation
        self._state = self._vector = np.zeros(0, np.float32)  # there, and with its summary
        self.length = 0

    def recall(self, observation: Observation) -> Observation:
        """With its summary. Any observation but the latest is read as an episode's first."""
        return self._look(observation)[1] if self._memory else observation

    def _look(self, observation: Observation) -> tuple[np.ndarray, Observation]:
        assert self._memory is not None
        if observation is self._at or observation.is_like(self._at):
            return self._state, Observation(self._vector, *observation[1:])
        state = self._memory.at_first(observation)
        return state, Observation(self._with_summary(state, observation), *observation[1:])

    def _with_summary(self, state: np.ndarray, observation: Observation) -> np.ndarray:
        assert self._memory is not None
        return np.concatenate([self._memory.summary(state), observation.vector])

    def step(
        self, observation: Observation, action: Choice, reward: float, reached: Observation | None
    ) -> tuple[Observation, Observation | None]:
        """Move on. Returns both observations with their summaries."""
        self.length += 1
        if self._memory is None:
            return observation, reached
        state, before = self._look(observation)
        self._at = reached
        if reached is None:
            return before, None
        self._state = self._memory.after(state, action, reward, reached)
        self._vector = self._with_summary(self._state, reached)
        return before, Observation(self._vector, *reached[1:])

    def forget(self) -> None:
        self._at, self.length = None, 0

    def state_dict(self) -> dict[str, Any]:
        at = self._at and tuple(self._at)
        return {"at": at, "state": self._state, "vector": self._vector, "length": self.length}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._at = state["at"] and Observation(*state["at"])
        self._state, self._vector = state["state"], state["vector"]
        self.length = state.get("length", 0)
