"""Lines 4 and 8 of Algorithm 1: indices for each episode, and the best actions under them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.actions import Choice
from enndqn.envs.spaces import Observation
from enndqn.errors import Diverged, UserError
from enndqn.exploration import EXPLORATIONS, Exploration
from enndqn.heads import Heads
from enndqn.networks import ENN
from enndqn.settings.groups import Group, setting
from enndqn.storage.checkpoints import pack, unpack

LOOP = 16  # revisits in a row. With fewer, a game may only be standing still between its frames.
LONGEST_LOOP = 10_000  # observations that an episode remembers
LONG_EPISODE = 500  # steps. In a longer one, to come back may be the point, so revisits count less.
# A trained agent is sure of actions that a new task may have changed, so it tries others at first.
DOUBT, DOUBT_STEPS = 0.1, 5000
NOISY_STEPS = 10_000  # after which the variance of the noise on an entry falls as 1 / steps


@dataclass(frozen=True)
class ActorSettings(Group):
    exploration: Any = setting("thompson", "thompson, ucb, ids, or an Exploration of your own.")
    acting_indices: int = setting(1, "Indices in an episode, unless the rule needs more.", 1, 1000)
    revisit_epsilon: float = setting(
        0.0, "Chance of a random action where an episode that has looped has been before.", 0, 1
    )
    action_noise: float = setting(
        0.0, "Deviation of the noise on a continuous entry at first, as a share of its range.", 0, 1
    )
    random_steps: int = setting(100, "Steps at the start that take random actions.")
    epsilon: float = setting(0.0, "Chance of a random action.", 0, 1)
    epsilon_decay_steps: int = setting(0, "Steps over which that chance falls from 1 to epsilon.")

    def chance_of_random_action(self, step: int) -> float:
        if step < self.random_steps:
            return 1.0
        if step < self.epsilon_decay_steps:
            return 1 + (self.epsilon - 1) * step / self.epsilon_decay_steps
        return self.epsilon


class Actor:
    """Chooses actions for several copies of an environment, each under its own indices."""

    # The keys of its state that have a row for each.
    PER_COPY = "indices", "visited", "lengths", "revisits"

    def __init__(
        self,
        enn: ENN,
        settings: ActorSettings,
        heads: Heads,
        copies: int,
        seed: int,
        lasting: int = 0,
    ) -> None:
        self.settings, self._heads = settings, heads
        self._actions = np.arange(heads.sizes[0][0])
        self._lasting = lasting  # first inputs, from a memory, which even a loop does not repeat
        self.exploration: Exploration = EXPLORATIONS.make(settings.exploration)
        count = max(settings.acting_indices, self.exploration.indices)
        self._sample_index = partial(enn.sample_index, count)
        self.generator = torch.Generator().manual_seed(seed)
        self.rng = np.random.default_rng(seed)
        self.indices = torch.stack([self._sample_index(self.generator) for _ in range(copies)])
        self._visited: list[set[int]] = [set() for _ in range(copies)]  # observations' hashes
        self._lengths = [0] * copies  # of the episodes so far
        self._revisits = [0] * copies  # in a row, until they make a loop
        self.doubts_from: int | None = None  # the step at which it took over a trained network

    def begin_episode(self, copy: int) -> None:
        self.indices[copy] = self._sample_index(self.generator)
        self._visited[copy].clear()
        self._lengths[copy] = self._revisits[copy] = 0

    def act(
        self,
        observations: Sequence[Observation],
        values: Callable[[Sequence[Observation], Tensor], Sequence[np.ndarray]],
        step: int,
    ) -> list[Choice]:
        epsilon = self.settings.chance_of_random_action(step)
        if self.doubts_from is not None:
            epsilon = max(epsilon, DOUBT * (1 - (step - self.doubts_from) / DOUBT_STEPS))
        if epsilon == 1:
            return [self._choose(None, each.legal, step) for each in observations]
        q: Any = values(observations, self.indices)  # [copies, indices, actions]
        if epsilon:
            q = [None if self.rng.random() < epsilon else own for own in q]
        if self.settings.revisit_epsilon:
            q = [None if self._strays(i, x) else q[i] for i, x in enumerate(observations)]
        pairs = zip(q, observations, strict=True)
        return [self._choose(own, each.legal, step) for own, each in pairs]

    def _strays(self, copy: int, observation: Observation) -> bool:
        """An agent that has once been caught in a loop would go round again from any revisit."""
        visited, self._lengths[copy] = self._visited[copy], self._lengths[copy] + 1
        is_back = (key := observation.checksum(self._lasting)) in visited
        if not is_back and len(visited) >= LONGEST_LOOP:
            visited.clear()
        visited.add(key)
        if self._revisits[copy] < LOOP:
            self._revisits[copy] = (self._revisits[copy] + 1) * is_back
            return False
        fading = min(LONG_EPISODE / self._lengths[copy], 1)
        return is_back and self.rng.random() < self.settings.revisit_epsilon * fading

    def _choose(self, q: np.ndarray | None, legal: np.ndarray | None, step: int) -> Choice:
        """With no values, every legal action is a tie."""
        if not self._heads.is_one_choice:
            return self._draw_entries(legal) if q is None else self._choose_entries(q, legal, step)
        ties = self._actions if legal is None else legal.nonzero()[0]
        if q is not None:
            best = self._best(q if legal is None else q[:, ties]).nonzero()[0]
            ties = best if legal is None else ties[best]
        return self._any_of(ties)

    def _choose_entries(self, q: np.ndarray, legal: np.ndarray | None, step: int) -> np.ndarray:
        """Of too many actions to list, the rule scores each index's best, and their mean's."""
        candidates, values = self._heads.candidates(q, legal)
        entries = candidates[self._any_of(self._best(values).nonzero()[0])]
        # Indices soon agree on a peak, and only actions beside it show which way it should move.
        noise = self.settings.action_noise * min(NOISY_STEPS / max(step, 1), 1) ** 0.5
        levels, continuous = self._heads.table.T
        entries += self.rng.standard_normal(len(entries)) * (noise * continuous * (levels - 1))
        return entries.clip(0, levels - 1).astype(np.float32)

    def _draw_entries(self, legal: np.ndarray | None) -> np.ndarray:
        levels, continuous = self._heads.table.T
        entries = np.array(self.rng.integers(levels), np.float32)
        # Half stay on the levels, since a bound or the middle is often a case of its own.
        between = (continuous > 0) & (self.rng.random(len(levels)) < 0.5)
        entries[between] = self.rng.uniform(0, levels[between] - 1)
        if legal is not None:
            for head, own in enumerate(np.split(legal, levels.cumsum()[:-1])):
                entries[head] = (
                    entries[head] if continuous[head] else self._any_of(own.nonzero()[0])
                )
        return entries

    def _any_of(self, ties: np.ndarray) -> int:
        return ties.item(self.rng.integers(len(ties)) if len(ties) > 1 else 0)

    def _best(self, q: np.ndarray) -> np.ndarray:
        if not -np.inf < q.item(q.argmax()) < np.inf:
            raise Diverged("The action values are NaN or infinite")
        scores = np.asarray(self.exploration.scores(q, self.rng))
        if scores.shape != q.shape[1:] or (best := scores.item(scores.argmax())) != best:
            raise UserError(
                f"{type(self.exploration).__name__}.scores must return a number for each of the "
                f"{q.shape[1]} legal actions, not {scores}."
            )
        return scores == best

    def state_dict(self) -> dict[str, Any]:
        return {
            "indices": self.indices.clone(),
            "generator": self.generator.get_state(),
            "rng": self.rng.bit_generator.state,
            "visited": [sorted(each) for each in self._visited],
            "lengths": list(self._lengths),
            "revisits": list(self._revisits),
            "doubts_from": self.doubts_from,
            "exploration": pack(self.exploration.state_dict()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["indices"]) != len(self.indices):
            raise UserError(
                f"env.num_envs cannot change on resume. It was {len(state['indices'])}."
            )
        self.indices.copy_(state["indices"])
        self._visited = [set(each) for each in state["visited"]]
        self._lengths, self._revisits = list(state["lengths"]), list(state["revisits"])
        self.doubts_from = state["doubts_from"]
        self.generator.set_state(state["generator"])
        self.rng.bit_generator.state = state["rng"]
        self.exploration.load_state_dict(unpack(state["exploration"]))
