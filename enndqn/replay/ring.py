"""A ring of transitions, sampled uniformly with replacement."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from enndqn.batch import Batch
from enndqn.envs.spaces import Observation
from enndqn.errors import require_between
from enndqn.replay.observations import ObservationStore
from enndqn.settings import Settings
from enndqn.sparse import Inputs

NO_SUCCESSOR = -1


class Replay:
    """Each observation is stored once, in an entry that links to the entry of the next one.

    Entries are numbered from the start of the run, and entry n lies in row n % rows. An entry
    that ends in termination links to itself. One that has no action yet, or is the last of a
    truncated episode, has no successor and is never sampled. Links point to newer entries, so
    overwriting the oldest never breaks one.
    """

    def __init__(
        self,
        settings: Settings,
        width: int,
        pixels: int,
        copies: int,
        device: torch.device,
        seed: int,
    ) -> None:
        require_between("model.replay_size", settings.replay_size, 4 * copies)
        self.settings = settings
        self.rows = settings.replay_size + copies
        self.observations = ObservationStore(self.rows, width, pixels, device)
        self.rng = np.random.default_rng(seed)
        self._oldest = self._count = 0
        self._waiting: dict[int, int] = {}  # each copy's entry for its current observation

    @cached_property
    def _transitions(self) -> dict[str, np.ndarray]:
        """Allocated after the observations, which check that everything fits."""
        types = {"action": np.int64, "reward": np.float64, "successor": np.int64}
        return {name: np.zeros(self.rows, dtype) for name, dtype in types.items()}

    def add(
        self,
        copy: int,
        observation: Observation,
        action: int,
        reward: float,
        reached: Observation | None,
    ) -> None:
        """Record a step of a copy of the environment. `reached` is None after termination."""
        entry = self._waiting.pop(copy) if copy in self._waiting else self._append(observation)
        successor = entry
        if reached is not None:
            successor = self._waiting[copy] = self._append(reached)
        for column, value in zip(
            self._transitions.values(), (action, reward, successor), strict=True
        ):
            column[entry % self.rows] = value

    def end_episode(self, copy: int) -> None:
        self._waiting.pop(copy, None)

    def _append(self, observation: Observation) -> int:
        entry, row = self._count, self._count % self.rows
        self.observations.write(row, observation)
        self._transitions["successor"][row] = NO_SUCCESSOR
        self._count += 1
        self._oldest = max(self._oldest, self._count - self.rows)
        return entry

    def sample(self) -> Batch:
        settings, (actions, _, successors) = self.settings, self._transitions.values()
        first = self._draw(settings.batch_size) % self.rows
        reward, last = self._reward(first), successors[first] % self.rows
        discount = np.where(last == first, 0.0, settings.discount)
        for _ in range(settings.n_steps - 1):
            successor = successors[last]
            goes_on = (discount > 0) & (successor != NO_SUCCESSOR)
            reward += np.where(goes_on, discount * self._reward(last), 0.0)
            following = np.where(goes_on, successor % self.rows, last)
            discount *= np.where(goes_on, settings.discount * (following != last), 1.0)
            last = following
        device = self.observations.device
        return Batch(
            self.observations.inputs(first),
            torch.as_tensor(actions[first], device=device),
            torch.as_tensor(reward.astype(np.float32), device=device),
            torch.as_tensor(discount.astype(np.float32), device=device),
            self.observations.inputs(last),
            self.observations.legal(last),
        )

    def _draw(self, size: int) -> np.ndarray:
        entries = self.rng.integers(self._oldest, self._count, size)
        incomplete = self._transitions["successor"][entries % self.rows] == NO_SUCCESSOR
        if again := np.count_nonzero(incomplete):
            entries[incomplete] = self._draw(int(again))
        return entries

    def _reward(self, rows: np.ndarray) -> np.ndarray:
        reward = self._transitions["reward"][rows]
        return np.maximum(np.minimum(reward, 1.0), -1.0) if self.settings.clip_rewards else reward

    def newest_inputs(self, limit: int) -> Inputs:
        return self.observations.inputs(self._live_rows()[-limit:])

    def _live_rows(self) -> np.ndarray:
        return np.arange(self._oldest, self._count) % self.rows

    def state_dict(self) -> dict[str, Any]:
        rows = self._live_rows()
        return {
            "count": self._count,
            "waiting": dict(self._waiting),
            "rng": self.rng.bit_generator.state,
            "observations": self.observations.state_dict(rows),
            "transitions": {name: column[rows] for name, column in self._transitions.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A smaller replay than the saved one keeps the newest entries."""
        saved = len(state["transitions"]["action"])
        self._count, self._waiting = state["count"], dict(state["waiting"])
        self._oldest = self._count - min(saved, self.rows)
        self.rng.bit_generator.state = state["rng"]
        rows = self._live_rows()
        self.observations.load_state_dict(state["observations"], rows)
        for name, column in self._transitions.items():
            column[rows] = state["transitions"][name][saved - len(rows) :]


class Stream:
    """Endless batches, each sampled only when it is asked for."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay

    def __iter__(self) -> Iterator[Batch]:
        while True:
            yield self.replay.sample()

    def __len__(self) -> int:
        # Given no length, Lightning would fetch a batch ahead: a stale one, and lost on resume.
        return 10**12
