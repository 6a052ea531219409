"""Lines 4 and 8 of Algorithm 1: an index for each episode, and greedy actions under it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.errors import UserError
from enndqn.networks import ENN


class Actor:
    """Chooses actions for several copies of an environment, each under its own index.

    With several indices for each copy, an action's value is its best under any of them.
    """

    def __init__(self, enn: ENN, actions: int, copies: int, seed: int, indices: int = 1) -> None:
        self._sample_index, self._actions = partial(enn.sample_index, indices), actions
        self.generator = torch.Generator().manual_seed(seed)
        self.rng = np.random.default_rng(seed)
        self.indices = torch.stack([self._sample_index(self.generator) for _ in range(copies)])

    def begin_episode(self, copy: int) -> None:
        self.indices[copy] = self._sample_index(self.generator)

    def act(
        self,
        observations: Sequence[Observation],
        values: Callable[[Sequence[Observation], Tensor], np.ndarray],
        epsilon: float,
    ) -> list[int]:
        # Equal values make every legal action a tie.
        flat = np.zeros((len(observations), self._actions)) if epsilon == 1 else None
        q = values(observations, self.indices) if flat is None else flat
        if 0 < epsilon < 1:
            q[self.rng.random(len(q)) < epsilon] = 0
        return [self._best(row, each.legal) for row, each in zip(q, observations, strict=True)]

    def _best(self, q: np.ndarray, legal: np.ndarray | None) -> int:
        if legal is not None:
            q = np.where(legal, q, -np.inf)
        best = q[q.argmax()]
        if not -np.inf < best < np.inf:
            raise UserError("The action values are NaN or infinite.")
        ties = (q == best).nonzero()[0]
        return int(ties[self.rng.integers(len(ties)) if len(ties) > 1 else 0])

    def state_dict(self) -> dict[str, Any]:
        return {
            "indices": self.indices.clone(),
            "generator": self.generator.get_state(),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.indices.copy_(state["indices"])
        self.generator.set_state(state["generator"])
        self.rng.bit_generator.state = state["rng"]
