"""A trained agent that needs neither a Trainer nor an environment."""

import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import default_collate

from enndqn.decisions import Decisions, Prediction, Widening, in_blocks
from enndqn.envs.actions import Choice
from enndqn.envs.contract import as_reward
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError, require_between
from enndqn.learning.observation_scale import ObservationScale
from enndqn.learning.reward_scale import Units
from enndqn.losses import Loss
from enndqn.memory import Memory
from enndqn.networks import ENN
from enndqn.replay.batch import to_inputs
from enndqn.replay.tensors import as_tensor, batch_of, flatten, legal_of
from enndqn.storage import checkpoints

MEAN_OVER = 100  # indices behind the greedy policy's mean
BLOCK = 2**15  # rows × their width, in a block of a batch

log = logging.getLogger(__name__)
_say_once = cache(log.warning)


class _Past(NamedTuple):
    state: np.ndarray | None  # of the memory, at the last observation
    action: Choice
    reward: float | None


class Policy(nn.Module):
    """Acts greedily on the mean of the action values over a fixed set of indices.

    Get one from `enndqn.load` or `agent.policy()`. Observations are as the environment gives them.

    With memory, `act` keeps a state until `reset`. The methods for batches take a `state` and the
    last `reward` instead, and return the next state beside their result.
    """

    indices: Tensor
    _past: _Past | None
    _steps: int

    def __init__(
        self,
        enn: ENN,
        scale: ObservationScale,
        units: Units,
        description: dict[str, Any],
        loss: Loss,
        indices: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.enn = enn.eval().requires_grad_(False)
        self.scale, self._units = scale, units  # of the network's inputs and of its outputs
        self.environment: dict[str, Any] | None = None  # the recipe of the one it trained on
        self.settings: dict[str, Any] = {}  # of the agent that it came from
        self.gaps: dict[str, Any] = {"advantage": 0.0, "limit": 0.0, "masked": False}
        self._description = description
        self.spaces = Spaces.from_data(description["spaces"])
        self.memory = Memory(self.spaces) if description.get("memory") else None
        self.usual_reward = 0.0  # which stands in for one that it is not told
        self.longest_episode = 0  # in training, in steps; 0 if none ended
        self.reset()
        self._loss = loss  # which says what the network's outputs mean
        self._decisions = Decisions(self.spaces.choices)
        self.register_buffer("indices", self._draw(MEAN_OVER, 0) if indices is None else indices)
        self.eval()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best action, or with a mask the best legal one."""
        values, legal, state = self._values(observation, self.indices, action_mask)
        if legal is None and self.gaps["masked"]:
            _say_once("This policy was trained with action masks, and `act` was given none.")
        (chosen,) = self._decisions.best(values, legal).cpu().numpy()
        choice = int(chosen[0]) if self.spaces.choices.joint else chosen
        self._past, self._steps = _Past(state, choice, None), self._steps + 1
        if self.memory and self.longest_episode and self._steps == 2 * self.longest_episode + 1:
            log.warning(
                "This policy has acted %d times with no reset, and no episode in its training was "
                "over %d steps. Its memory needs policy.reset() before each episode.",
                *(self._steps, self.longest_episode),
            )
        return self.spaces.choices.decode(choice)

    def observe(self, action: Any, reward: float) -> None:
        """Tell a memory which action followed the last `act`, and what it earned."""
        if self._past is None:
            raise UserError("observe follows act, and this episode has had no act yet.")
        self._past = _Past(self._past.state, self.spaces.choices.encode(action), as_reward(reward))

    def reset(self) -> None:
        """Begin an episode."""
        self._past, self._steps = None, 0

    def initial_state(self, batch: int = 1) -> Tensor:
        """Zeros [batch, state size]. A row of them begins an episode."""
        if self.memory is None:
            raise UserError("This policy has no state: it was trained without model.memory.")
        return self.indices.new_zeros(batch, self.memory.entries + self.memory.state_size).float()

    def sample(self, seed: int | None = None) -> "Policy":
        """One Thompson sample: the policy of a single index. Keep it for a whole episode."""
        index = self._draw(1, seed).to(self.indices.device)
        policy = Policy(self.enn, self.scale, self._units, self._description, self._loss, index)
        policy.longest_episode = self.longest_episode
        policy.environment, policy.gaps = self.environment, self.gaps
        policy.settings, policy.usual_reward = self.settings, self.usual_reward
        return policy

    def q_values(
        self, observation: Any, num_samples: int = 100, seed: int = 0, action_mask: Any = None
    ) -> np.ndarray:
        """The action values under `num_samples` new indices: [samples, actions].

        Advantage learning widens each action's gap to the best legal one. That is undone here,
        unless the task has masks and none is given. A memory is read as `act` would, and not moved.

        Where actions are too many to list, each entry's levels take their place, in turn. A level's
        value is that of the action that takes it and is otherwise the best.
        """
        require_between("num_samples", num_samples, 1)
        q, legal, _ = self._values(observation, self._draw(num_samples, seed), action_mask)
        values = self._decisions.table(q, legal, self._widening(legal))[:, 0]
        return self._units.restored(values).cpu().numpy()

    def forward(
        self, observations: Any, action_mask: Any = None, state: Any = None, reward: Any = None
    ) -> Any:
        """`act` for a batch, in tensors only, so that `torch.export` can trace it."""
        actions, *state = self._in_blocks(self._choose, observations, action_mask, state, reward)
        return (actions, *state) if state else actions

    def predict(
        self, observations: Any, action_mask: Any = None, state: Any = None, reward: Any = None
    ) -> Any:
        """A batch's actions, with how sure of them the network is. Tensors give tensors.

        The values of illegal actions mean nothing.
        """
        if isinstance(observations, list) and self.spaces.fields[0].path:  # of dicts or tuples
            observations = tree_map(Tensor.numpy, default_collate(observations))
        parts = self._in_blocks(self._predict, observations, action_mask, state, reward)
        if not isinstance(self.spaces.fields[0].of(observations), Tensor):
            parts = tree_map(lambda each: each.cpu().numpy(), parts)
        return parts[0] if self.memory is None else tuple(parts)

    def _choose(self, q: Tensor, legal: Tensor | None, chosen: Tensor) -> Any:
        return self._decisions.actions(chosen)

    def _predict(self, q: Tensor, legal: Tensor | None, chosen: Tensor) -> Prediction:
        return self._decisions.predict(q, legal, chosen, self._widening(legal), self._units)

    def predictor(self) -> nn.Module:
        """`predict` as a module to export. It returns the four parts and any state as a tuple."""
        return _Predictor(self).eval()

    def _in_blocks(
        self, read: Callable[..., Any], observations: Any, mask: Any, *past: Any
    ) -> list[Any]:
        """What `read` makes of a batch's values, and then any memory's next state.

        A row's activations under all the indices are some 50 KB, so rows go a block at a time.
        """
        spaces, device = self.spaces, self.indices.device
        fields = spaces.vector_fields + spaces.image_fields
        parts = [batch_of(field, observations, device) for field in fields]
        legal, past = legal_of(spaces, observations, mask, parts[0]), self._past_of(parts[0], *past)

        def block(rows: slice) -> list[Any]:
            x = torch.cat(
                [flatten(f, each[rows]) for f, each in zip(fields, parts, strict=True)], 1
            )
            allowed = None if legal is None else legal[rows]
            if self.memory is not None:
                state = self.memory.after_batch(x, *(each[rows] for each in past))
                x = torch.cat([self.memory.summary(state), x], dim=1)
            q = self._loss.values(self.enn, self.scale(x), self.indices)
            result = read(q, allowed, chosen := self._decisions.best(q, allowed))
            return [result] if self.memory is None else [result, torch.cat([chosen + 1, state], 1)]

        size = max(BLOCK // max(64, spaces.actions, spaces.size // 16), 1)
        return in_blocks(block, parts[0].shape[0], size)

    def _past_of(self, batch: Tensor, state: Any, reward: Any) -> tuple[Tensor, ...]:
        if self.memory is None:
            if state is not None or reward is not None:
                raise UserError(
                    "state and reward are for a policy that was trained with model.memory."
                )
            return ()
        if state is None:
            raise UserError("This policy has memory. Begin with state=policy.initial_state(batch).")
        if reward is None:
            reward = torch.full(batch.shape[:1], self._assumed_reward())
        state, reward = (as_tensor(each, batch.device).float() for each in (state, reward))
        self.memory.check_batch(batch.shape[0], state, reward)
        return state, reward

    def _assumed_reward(self) -> float:
        if not torch.compiler.is_compiling():
            _say_once(
                "This policy remembers rewards. It was given none, so it assumes their mean in "
                "training. Call policy.observe(action, reward), or give a batch its `reward`."
            )
        return self.usual_reward

    def _widening(self, legal: Tensor | None) -> Widening:
        """What to undo. Without its mask, a state's best action is unknown."""
        known = legal is not None or not self.gaps["masked"]
        return Widening(self.gaps["advantage"] * known, self.gaps["limit"])

    def make_env(self, **kwargs: Any) -> gymnasium.Env:
        """The environment that it trained on, with what its wrappers had learned, frozen."""
        from enndqn.envs.recipe import Recipe  # bsuite takes a while to import

        if not self.environment:
            raise UserError("This policy names no environment: its own was made in Python.")
        return Recipe(**self.environment).make(**kwargs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `enndqn.load`, with no replay or optimiser in it."""
        own = {
            "weights": {},
            "units": tuple(self._units),
            "indices": self.indices,
            "gaps": self.gaps,
            "usual_reward": self.usual_reward,
            "longest_episode": self.longest_episode,
        }
        checkpoint = {
            "format_version": checkpoints.FORMAT,
            "enndqn": {"description": self._description, "settings": self.settings, "policy": own},
            "state_dict": {
                name: each.clone() for name, each in self.state_dict().items() if name != "indices"
            },
            "environment": checkpoints.pack(self.environment),
        }
        checkpoints.write(checkpoint, Path(path))

    def _draw(self, n: int, seed: int | None) -> Tensor:
        generator = torch.Generator()
        generator.manual_seed(generator.seed() if seed is None else seed)
        return self.enn.sample_index(n, generator)

    def _values(
        self, observation: Any, z: Tensor, action_mask: Any = None
    ) -> tuple[Tensor, Tensor | None, np.ndarray | None]:
        """The values and the mask of a batch of one, and the memory's state."""
        vector, pixels, legal = seen = self.spaces.encode(observation, action_mask)
        if legal is not None and not legal.any():
            raise UserError("The action_mask allows no action.")
        device, memory, past, state = self.indices.device, self.memory, self._past, None
        if memory is not None:
            if past is None:
                state = memory.at_first(seen)
            else:
                reward = self._assumed_reward() if past.reward is None else past.reward
                state = memory.after(past.state, past.action, reward, seen)
            vector = np.concatenate([memory.summary(state), vector])
        x = to_inputs(*(torch.tensor(each[None], device=device) for each in (vector, pixels)))
        values = self._loss.values(self.enn, self.scale(x), z.to(device))
        return values, None if legal is None else torch.tensor(legal[None], device=device), state


class _Predictor(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(
        self, observations: Any, action_mask: Any = None, state: Any = None, reward: Any = None
    ) -> tuple[Tensor, ...]:
        return tuple(tree_leaves(self.policy.predict(observations, action_mask, state, reward)))
