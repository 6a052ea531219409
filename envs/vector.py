"""A user's own vector environment, behind the methods that a `Pool` has."""

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import DictInfoToList

from enndqn.envs.actions import Choice
from enndqn.envs.contract import as_flag, as_reward, with_keys
from enndqn.envs.copies import MASK, Episode, Failure, Step
from enndqn.envs.spaces import Observation, Reading, Spaces
from enndqn.errors import UserError


class VectorPool:
    """Its copies cannot be reached one by one, so a resumed run starts new episodes."""

    default_episodes = temperature = None

    def __init__(self, env: VectorEnv, seed: int, reading: Reading, info_keys: list[str]) -> None:
        self.spaces = Spaces.of(env.single_observation_space, env.single_action_space, reading)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._env, self._seed, self._info_keys = DictInfoToList(env), seed, info_keys
        self._steps = 0
        self._episodes: list[Episode | None] = []  # None for a copy whose next step only resets

    def call(self, method: str, each: Sequence[Any] | None = None) -> list[Any]:
        return getattr(self, method)() if each is None else getattr(self, method)(each)

    def begin(self) -> list[Observation]:
        self._episodes = [Episode()] * self._env.num_envs
        return self._reset(seed=(self._seed + self._steps * self._env.num_envs) % 2**30)

    def _reset(self, **arguments: Any) -> list[Any]:
        batch, infos = self._env.reset(**arguments)
        wanted = arguments.get("options", {}).get("reset_mask", [True] * len(infos))
        rows = zip(iterate(self._env.observation_space, batch), infos, wanted, strict=True)
        return [self._encode(raw, info) if own else None for raw, info, own in rows]

    def _encode(self, raw: Any, info: Any, must_act: bool = True) -> Any:
        return self.spaces.encode_next(raw, info.get("action_mask"), must_act, MASK)

    def advance(self, actions: Sequence[Choice]) -> Sequence[Step | Observation | Failure]:
        """A copy that has only been reset gives its first observation."""
        try:
            return self._advance(actions)
        except UserError as error:
            return [Failure(f"{error} Mend the environment.", fatal=True)]
        except Exception:
            return [Failure(traceback.format_exc(), fatal=False)]

    def _advance(self, actions: Sequence[Choice]) -> list[Any]:
        env: Any = self._env
        space = env.single_action_space
        decoded = list(map(self.spaces.choices.decode, actions))
        room: Any = create_empty_array(space, len(decoded))
        batch, *rest = env.step(concatenate(space, decoded, room))
        rows = zip(iterate(env.observation_space, batch), *rest, strict=True)
        steps, self._steps = (
            [self._step(copy, *row) for copy, row in enumerate(rows)],
            self._steps + 1,
        )
        ended = np.array([episode is None for episode in self._episodes])
        if self._mode == AutoresetMode.DISABLED and ended.any():
            firsts = self._reset(options={"reset_mask": ended.copy()})
            for copy in np.flatnonzero(ended):
                steps[copy], self._episodes[copy] = (
                    steps[copy]._replace(current=firsts[copy]),
                    Episode(),
                )
        return steps

    def _step(
        self, copy: int, raw: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Any:
        if (episode := self._episodes[copy]) is None:
            self._episodes[copy] = Episode()
            return self._encode(raw, info)
        terminated, truncated = as_flag("terminated", terminated), as_flag("truncated", truncated)
        reward, current, ends = as_reward(reward), self.spaces.blank, terminated or truncated
        if restarted := ends and self._mode == AutoresetMode.SAME_STEP:
            current, raw, info = (
                self._encode(raw, info),
                info["final_obs"],
                info.get("final_info", {}),
            )
        reached: Any = None if terminated else self._encode(raw, info, must_act=not truncated)
        episode = episode.after(reward, with_keys(info, self._info_keys) if ends else info, ends)
        self._episodes[copy] = Episode() if restarted else None if ends else episode
        return Step(reward, reached, current if ends else reached, episode if ends else None)

    def state_dict(self) -> list[dict[str, Any]]:
        return [{"steps": self._steps}] * self._env.num_envs

    def restore(self, states: Sequence[dict[str, Any]]) -> list[tuple[Observation, bool]]:
        self._steps = states[0].get("steps", 1)  # so that the new episodes are not the first ones
        return [(observation, False) for observation in self.begin()]

    def wrapper_states(self) -> list[list[Any]]:
        return [[]]

    def take_back(self) -> None:
        """There is no state to take back."""

    def close(self) -> None:
        """Whoever made the environment closes it."""
