"""The agent as a user's own loop drives it."""

import copy
import os
from pathlib import Path
from typing import Any, Self

import gymnasium
import torch
from gymnasium.vector import AutoresetMode

from enndqn.agent import loop, state
from enndqn.agent.algorithm import Algorithm
from enndqn.agent.loop import Place, rows_of
from enndqn.agent.settings import Settings
from enndqn.envs.contract import as_flag, as_reward
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.logs.sources import Source
from enndqn.logs.steps import Logged, transitions
from enndqn.runtime.cpu import TorchMode
from enndqn.storage import checkpoints


class Agent(Algorithm):
    """Explores by Thompson sampling on an epistemic Q-network. Call `act`, `observe`, `update`.

    Args:
        num_envs: The copies in a vector environment. `act` and `observe` then take its batches,
            and the spaces are one copy's.
        autoreset_mode: That environment's, if it is not Gymnasium's default.
        config: The shipped config that it starts from, such as bsuite/epinet.
        settings: Any `model` setting, `seed`, or an argument of the network such as `prior_scale`.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        num_envs: int | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        config: str = "recommended",
        device: str | torch.device = "cpu",
        **settings: Any,
    ) -> None:
        chosen = Settings.of_config(config, settings)
        spaces = Spaces.of(observation_space, action_space, chosen.reading)
        mode = loop.autoreset_of(num_envs, autoreset_mode)
        self._build(spaces, chosen, torch.device(device), mode, copies=int(num_envs or 1))

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings, device: torch.device, **context: Any) -> Self:
        """For a Trainer or a checkpoint. The `context` is `Algorithm`'s."""
        agent = cls.__new__(cls)
        agent._build(spaces, settings, device, **context)
        return agent

    def _build(
        self,
        spaces: Spaces,
        settings: Settings,
        device: torch.device,
        autoreset: AutoresetMode | None = None,
        **context: Any,
    ) -> None:
        super().__init__(spaces, settings, device, **context)
        self.torch_mode, self._autoreset = TorchMode(settings.threads), autoreset
        self._places = [Place() for _ in range(len(self.traces) if autoreset else 1)]
        # The user's object for the present state, and what it held before the environment's step,
        # which may change it in place.
        self._current: tuple[Any, list[Any]] | None = None

    def _rows(self, **batches: Any) -> list[tuple[Any, ...]]:
        """The arguments of each copy."""
        if self._autoreset is None:
            return [tuple(batches.values())]
        return list(
            zip(*(rows_of(*each, len(self._places)) for each in batches.items()), strict=True)
        )

    def _read(self, rows: list[tuple[Any, ...]]) -> list[Observation | None]:
        """Observations with their masks. None for a copy whose next step only resets it."""
        return [
            None if place.is_resetting(self.spaces, row[0]) else self.spaces.encode(*row)
            for place, row in zip(self._places, rows, strict=True)
        ]

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to take while learning. For the greedy one, use `policy()`."""
        asked = self._read(self._rows(observation=observation, action_mask=action_mask))
        if any(each and each.is_dead_end for each in asked):
            raise UserError("The action_mask allows no action.")
        for place, each in zip(self._places, asked, strict=True):
            place.asked = each
        self._current = observation, asked
        with self.torch_mode:
            chosen = self.choose([each or self.spaces.blank for each in asked])
        actions = list(map(self.spaces.choices.decode, chosen))
        return loop.stacked(actions) if self._autoreset else actions[0]

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        next_action_mask: Any = None,
        final_observation: Any = None,
    ) -> None:
        """Record a step. The action need not be the one that `act` chose.

        Args:
            final_observation: `info.get("final_obs")`, where episodes reset in the same step.
        """
        if final_observation is not None and self._autoreset != AutoresetMode.SAME_STEP:
            raise UserError("final_observation needs an Agent whose autoreset_mode is SameStep.")
        given, seen = self._current or (None, [])
        if not seen or observation is not given:
            seen = self._read(self._rows(observation=observation))
        rows = self._rows(
            action=action,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            next_observation=next_observation,
            next_action_mask=next_action_mask,
            final_observation=final_observation,
        )
        # All are checked before any is kept.
        steps = [self._checked(own, *row) for own, row in zip(seen, rows, strict=True)]
        for number, (place, step, row) in enumerate(zip(self._places, steps, rows, strict=True)):
            if step is None:
                self.end_episode(number)
            else:
                self._record(number, place, step)
            resets = step and step.ends and self._autoreset == AutoresetMode.NEXT_STEP
            place.final = loop.checksum(self.spaces, row[4]) if resets else None
        reached = [place.reached for place in self._places]
        self._current = (next_observation, reached) if all(reached) else None
        with self.torch_mode:
            self.count_steps(len(steps) - steps.count(None))

    def _checked(
        self, seen: Observation | None, action: Any, reward: Any, *outcome: Any
    ) -> Logged | None:
        terminated, truncated, raw, mask, final = outcome
        terminated, truncated = as_flag("terminated", terminated), as_flag("truncated", truncated)
        reward = as_reward(reward)
        if seen is None:
            if reward or terminated or truncated:
                raise UserError(
                    "After an episode's end, the next step should only reset that copy. Give the "
                    'Agent this environment\'s autoreset_mode=envs.metadata["autoreset_mode"].'
                )
            return None
        if truncated and not terminated and self._autoreset == AutoresetMode.SAME_STEP:
            if final is None:
                raise UserError('A truncated episode needs final_observation=info["final_obs"].')
            raw, mask = final, None
        reached = None
        if not terminated:
            reached = self.spaces.encode_next(raw, mask, not truncated, "The next_action_mask")
        return Logged(
            seen, self.spaces.choices.encode(action), reward, reached, terminated or truncated
        )

    def _record(self, number: int, place: Place, step: Logged) -> None:
        seen = step.observation
        if self.memory:
            place.continuity.check(place.reached, seen)
        if seen.is_like(place.asked):
            seen = place.asked
        if not seen.is_like(place.reached):  # The loop has reset the environment, or has several.
            if self.replay.in_episode(number):
                self.end_episode(number)
        elif seen.legal is not None:
            self.replay.set_legal(number, self.traces[number].recall(seen))
        self.remember(number, seen, step.action, step.reward, step.reached)
        if step.ends:
            self.end_episode(number)
        place.reached = None if step.ends else step.reached

    def add_transitions(self, source: Any = None, /, **arrays: Any) -> None:
        """Learn from recorded steps as well, for good. The arrays have a row for each:

        `observations`, `actions`, `rewards`, `next_observations`, `terminations`, `truncations`,
        and optionally `action_masks`, `next_action_masks` and `episodes`. In their place, give a
        DataFrame, or anything that `fit --data` takes.
        """
        if source is not None and arrays:
            raise UserError("Give add_transitions a table or arrays, not both.")
        spaces = self.spaces
        steps = transitions(spaces, arrays) if source is None else Source(source).steps(spaces)
        with self.torch_mode:
            self.remember_logs(steps)

    def update(self) -> float | None:
        """One update, and its loss. None until there is enough data."""
        if not self.ready:
            return None
        with self.torch_mode:
            return self.learn(self.sample())

    def state_dict(self) -> dict[str, Any]:
        """Everything, as tensors and plain containers. As in torch, the tensors are not copies."""
        mode, places = self._autoreset, [place.state() for place in self._places]
        own = {"autoreset": mode and mode.value, "places": places}
        own = checkpoints.pack({"loop": own, "environment": self.environment()})
        return state.state_of(self) | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = checkpoints.up_to_date(state_dict, "The state")
        state.restore(self, saved)
        places = checkpoints.unpack(saved["loop"]["places"])
        places += [()] * len(self._places)  # for those that were not saved
        self._places = [Place(*each) for each in places[: len(self._places)]]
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
        """The agent in a file from `save`, or in a run's checkpoint. `settings` replace its own.

        With another `num_envs`, or None for a lone environment, its episodes start anew.
        """
        return cls.of_checkpoint(checkpoints.read(Path(path)), torch.device(device), settings)

    @classmethod
    def of_checkpoint(
        cls, checkpoint: dict[str, Any], device: torch.device, settings: dict[str, Any]
    ) -> Self:
        state.require_whole(checkpoint)
        saved = checkpoint["enndqn"]
        settings, before = dict(settings), checkpoint["loop"]
        num_envs = settings.pop("num_envs", before["autoreset"] and len(before["places"]))
        mode = settings.pop("autoreset_mode", num_envs and before["autoreset"])
        agent = cls.of(
            Spaces.from_data(saved["description"]["spaces"]),
            Settings.of(checkpoints.settings_of(checkpoint), settings),
            device,
            autoreset=loop.autoreset_of(num_envs, mode),
            copies=int(num_envs or 1),
            temperature=saved["temperature"],
            environment=checkpoints.unpack(checkpoint["environment"] or {}).copy,
        )
        if len(agent.traces) != len(saved["ranks"][0]["actor"]["indices"]):
            state.forget_episodes(checkpoint, agent)
        agent.load_state_dict(checkpoint)
        return agent
