"""One running copy of an environment, which resets itself and can be saved mid-episode."""

import traceback
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from enndqn.envs.bsuite_env import BsuiteEnv
from enndqn.envs.spaces import Observation, Spaces, as_reward
from enndqn.errors import UserError


class Episode(NamedTuple):
    """An episode so far."""

    total_reward: float = 0.0
    length: int = 0
    regret: float | None = None
    bsuite: dict[str, float] | None = None  # what it added to bsuite's counters


class Step(NamedTuple):
    reward: float
    reached: Observation | None  # None after termination
    current: Observation  # where the next action is taken: after a reset, if the episode ended
    finished: Episode | None


class Failure(NamedTuple):
    """An exception, as text that can cross to another process."""

    text: str
    bad_data: bool  # the environment gave something unusable, rather than raising


class Copy(gymnasium.Wrapper):
    """Steps an environment, and remembers enough to put a new one in the same state.

    bsuite is seeded once and saved attribute by attribute. Any other environment gets a new seed
    for each episode, so that replaying the episode's actions restores it.
    """

    def __init__(
        self, env: gymnasium.Env, seed: int, position: int = 0, grids: bool = False
    ) -> None:
        super().__init__(env)
        self.spaces = Spaces.of(env.observation_space, env.action_space, grids)
        self._position = position
        self._bsuite = env if isinstance(env, BsuiteEnv) else None
        self._first_seed = seed
        self._seed_bits = 32 if self._bsuite else 31  # Many simulators take a C int.
        self._resets = 0
        self._actions: list[int] = []
        self._episode = Episode()
        self._current: Observation

    def begin(self) -> Observation:
        """Start the next episode."""
        self._current = self._reset(self._resets)
        self._resets += 1
        self._actions, self._episode = [], Episode()
        return self._current

    def advance(self, actions: list[int]) -> Step | Failure:
        """Take this copy's action. After a failure, `state_dict` is as it was before."""
        try:
            return self._advance(actions[self._position])
        except UserError as error:
            return Failure(str(error), bad_data=True)
        except Exception:
            return Failure(traceback.format_exc(), bad_data=False)

    def _advance(self, action: int) -> Step:
        raw, reward, terminated, truncated, info = self.env.step(self.spaces.decode_action(action))
        reward = as_reward(reward)
        reached = None if terminated else self._encode(raw, info, must_act=not truncated)
        total_reward, length, regret, _ = self._episode
        if "regret" in info:
            regret = (regret or 0.0) + float(info["regret"])
        episode = Episode(total_reward + reward, length + 1, regret, info.get("bsuite"))
        if reached is None or truncated:
            return Step(reward, reached, self.begin(), episode)
        self._actions.append(action)
        self._episode, self._current = episode, reached
        return Step(reward, reached, reached, None)

    def _reset(self, number: int) -> Observation:
        # The stride is odd and large, so that copies do not walk through each other's seeds.
        seed = (self._first_seed + number * 2_654_435_761) % 2**self._seed_bits
        first = self._encode(*self.env.reset(seed=None if self._bsuite and number else seed))
        assert first is not None
        return first

    def _encode(self, raw: Any, info: dict[str, Any], must_act: bool = True) -> Observation | None:
        """None where no action is legal, and so nothing more can be earned."""
        observation = self.spaces.encode(raw, info.get("action_mask"))
        if not observation.is_dead_end:
            return observation
        if must_act:
            raise UserError("The environment's action_mask allows no action in mid-episode.")
        return None

    def state_dict(self) -> dict[str, Any]:
        return {
            "resets": self._resets,
            "seed_bits": self._seed_bits,
            "actions": np.array(self._actions, np.int32),
            "episode": self._episode._asdict(),
            "observation": self._current._asdict(),
            "bsuite": self._bsuite and self._bsuite.snapshot(),
        }

    def restore(self, states: list[dict[str, Any]]) -> tuple[Observation, bool]:
        """Return to this copy's saved state, or else start a new episode and say False."""
        state = states[self._position]
        self._resets, self._actions = state["resets"], state["actions"].tolist()
        self._seed_bits = state.get("seed_bits", 32)  # as it was in format 1
        self._episode = Episode(**state["episode"])
        self._current = Observation(**state["observation"])
        if self._bsuite:
            self._bsuite.restore(state["bsuite"])
        elif not self._replays():
            return self.begin(), False
        return self._current, True

    def _replays(self) -> bool:
        """Whether the episode's actions lead to the saved observation and return."""
        reached, total_reward = self._reset(self._resets - 1), 0.0
        for action in self._actions:
            if reached.legal is not None and not reached.legal[action]:
                return False
            raw, reward, terminated, truncated, info = self.env.step(
                self.spaces.decode_action(action)
            )
            if terminated or truncated:
                return False
            reached = self.spaces.encode(raw, info.get("action_mask"))
            total_reward += float(reward)
        pairs = zip(reached, self._current, strict=True)
        same = all(np.array_equal(np.asarray(new), np.asarray(old)) for new, old in pairs)
        return same and total_reward == self._episode.total_reward

    def describe(self, name: str) -> Any:
        """An attribute of the environment or of one of its wrappers, if any has it."""
        return self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None
