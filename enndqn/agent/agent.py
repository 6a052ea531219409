"""The agent as a user's own loop drives it."""

import copy
import os
from pathlib import Path
from typing import Any, Self

import gymnasium
import torch

from enndqn.agent import logs, state
from enndqn.agent.actor import Actor
from enndqn.agent.algorithm import Algorithm
from enndqn.agent.continuity import Continuity
from enndqn.agent.settings import Settings
from enndqn.envs.contract import as_flag, as_reward
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.runtime.cpu import TorchMode
from enndqn.storage import checkpoints


class Agent(Algorithm):
    """Explores by Thompson sampling on an epistemic Q-network. Call `act`, `observe`, `update`.

    Args:
        config: The shipped config that it starts from, such as bsuite/epinet.
        settings: Any `model` setting, `seed`, or an argument of the network such as `prior_scale`.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        config: str = "recommended",
        device: str | torch.device = "cpu",
        **settings: Any,
    ) -> None:
        chosen = Settings.of_config(config, settings)
        self._build(
            Spaces.of(observation_space, action_space, chosen.reading), chosen, torch.device(device)
        )

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings, device: torch.device, **context: Any) -> Self:
        """For a Trainer or a checkpoint. The `context` is `Algorithm`'s."""
        agent = cls.__new__(cls)
        agent._build(spaces, settings, device, **context)
        return agent

    def _build(
        self, spaces: Spaces, settings: Settings, device: torch.device, **context: Any
    ) -> None:
        super().__init__(spaces, settings, device, **context)
        self.torch_mode = TorchMode(settings.threads)
        self._asked: Observation | None = None  # what `act` was last given, with its mask
        self._reached: Observation | None = None  # where the episode has got to
        # The user's object for the present state, and what it held before the environment's step,
        # which may change it in place.
        self._current: tuple[Any, Observation] | None = None
        self._continuity = Continuity()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to take while learning. For the greedy one, use `policy()`."""
        self._asked = self.spaces.encode(observation, action_mask)
        if self._asked.is_dead_end:
            raise UserError("The action_mask allows no action.")
        self._current = observation, self._asked
        with self.torch_mode:
            return self.spaces.choices.decode(self.choose([self._asked])[0])

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        next_action_mask: Any = None,
    ) -> None:
        """Record a step. The action need not be the one that `act` chose."""
        spaces, (given, seen) = self.spaces, self._current or (None, None)
        if seen is None or observation is not given:
            seen = spaces.encode(observation)
        choice, reward = spaces.choices.encode(action), as_reward(reward)
        terminated, truncated = as_flag("terminated", terminated), as_flag("truncated", truncated)
        reached = None if terminated else spaces.encode(next_observation, next_action_mask)
        if reached is not None and reached.is_dead_end:
            if not truncated:
                raise UserError("The next_action_mask allows no action in mid-episode.")
            reached = None
        if self.memory:
            self._continuity.check(self._reached, seen)
        if seen.is_like(self._asked):
            seen = self._asked or seen
        if not seen.is_like(self._reached):  # The loop has reset the environment, or has several.
            if self.replay.in_episode(0):
                self.end_episode(0)
        elif seen.legal is not None:
            self.replay.set_legal(0, self.traces[0].recall(seen))
        self.remember(0, seen, choice, reward, reached)
        if terminated or truncated:
            self.end_episode(0)
        self._reached = None if truncated else reached
        self._current = self._reached and (next_observation, self._reached)
        with self.torch_mode:
            self.count_steps(1)

    def add_transitions(self, **arrays: Any) -> None:
        """Learn from recorded steps as well, for good. The arrays have a row for each:

        `observations`, `actions`, `rewards`, `next_observations`, `terminations`, `truncations`,
        and optionally `action_masks` and `next_action_masks`.
        """
        with self.torch_mode:
            self.remember_logs(logs.transitions(self.spaces, arrays))

    def update(self) -> float | None:
        """One update, and its loss. None until there is enough data."""
        if not self.ready:
            return None
        with self.torch_mode:
            return self.learn(self.sample())

    def state_dict(self) -> dict[str, Any]:
        """Everything, as tensors and plain containers. As in torch, the tensors are not copies."""
        loop = [each and tuple(each) for each in (self._asked, self._reached)]
        own = checkpoints.pack({"loop": loop, "environment": self.environment()})
        return state.state_of(self) | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = checkpoints.up_to_date(state_dict, "The state")
        state.restore(self, saved)
        loop = checkpoints.unpack(saved["loop"])
        self._asked, self._reached = (each and Observation(*each) for each in loop)
        self._current = None

    def __reduce__(self) -> Any:
        """A copy is built afresh. Copied one by one, the views of the weights would come apart."""
        if self.ranks.size > 1:  # Saving would wait for the others, and no copy can train alone.
            return object.__new__, (type(self),), vars(self)
        settings = copy.deepcopy(vars(self.settings))  # with any parts made in Python
        return self.of_checkpoint, (self.state_dict(), self.device, settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `Agent.load`, whose policy `enndqn.load` reads."""
        checkpoints.write(self.state_dict(), Path(path))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: str | torch.device = "cpu", **settings: Any
    ) -> Self:
        """The agent in a file from `save`, or in a run's checkpoint. `settings` replace its own."""
        return cls.of_checkpoint(checkpoints.read(Path(path)), torch.device(device), settings)

    @classmethod
    def of_checkpoint(
        cls, checkpoint: dict[str, Any], device: torch.device, settings: dict[str, Any]
    ) -> Self:
        state.require_whole(checkpoint)
        saved = checkpoint["enndqn"]
        actor = saved["ranks"][0]["actor"]
        for each in Actor.PER_COPY:  # A loop has one copy of the environment.
            actor[each] = actor[each][:1]
        agent = cls.of(
            Spaces.from_data(saved["description"]["spaces"]),
            Settings.of(checkpoints.settings_of(checkpoint), settings),
            device,
            temperature=saved["temperature"],
            environment=checkpoints.unpack(checkpoint["environment"] or {}).copy,
        )
        agent.load_state_dict(checkpoint)
        return agent
