"""One running copy of an environment, which resets itself and can be saved mid-episode."""

import math
import traceback
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from enndqn.envs import learned
from enndqn.envs.actions import Choice
from enndqn.envs.bsuite_env import BsuiteEnv
from enndqn.envs.contract import Checked, seed_globals, statistics_of
from enndqn.envs.spaces import Observation, Reading, Spaces
from enndqn.errors import UserError

MASK = "The environment's action_mask"


class Episode(NamedTuple):
    """An episode so far."""

    total_reward: float = 0.0
    length: int = 0
    regret: float | None = None
    bsuite: dict[str, float] | None = None  # what it added to bsuite's counters
    statistics: dict[str, float] | None = None  # the environment's own, once it has ended

    def after(self, reward: float, info: dict[str, Any], ends: bool) -> "Episode":
        regret, statistics = self.regret, statistics_of(info) if ends else None
        if "regret" in info and math.isfinite(added := float(info["regret"])):
            regret = (regret or 0.0) + added
        total = self.total_reward + reward
        return Episode(total, self.length + 1, regret, info.get("bsuite"), statistics)


class Step(NamedTuple):
    reward: float
    reached: Observation | None  # None after termination
    current: Observation  # where the next action is taken: after a reset, if the episode ended
    finished: Episode | None


class Failure(NamedTuple):
    """An exception, as text that can cross to another process."""

    text: str
    fatal: bool  # The environment did not merely raise, so the run's state is not fit to save.


class Place(NamedTuple):
    """All that it takes to bring a new copy to where this one is."""

    resets: int
    wrappers: list[dict[str, Any]]  # their states before the episode's reset
    actions: list[Choice]  # of which the episode's `length` count
    episode: Episode
    observation: Observation


class Copy:
    """Steps an environment, and remembers enough to put a new one in the same state.

    bsuite is seeded once and saved attribute by attribute. Any other environment gets a new seed
    for each episode, so that replaying the episode's actions restores it.
    """

    def __init__(self, env: gymnasium.Env, seed: int, reading: Reading = Reading()) -> None:
        self.env, self._checked, self._layers = env, Checked(env), learned.layers_of(env)
        self.spaces = Spaces.of(env.observation_space, env.action_space, reading)
        self._bsuite = env if isinstance(env, BsuiteEnv) else None
        self._first_seed = seed
        self._seed_bits = 32 if self._bsuite else 31  # Many simulators take a C int.
        self._place: Place
        self._before: Place  # the last step

    def begin(self, resets: int = 0) -> Observation:
        """Start an episode."""
        wrappers = learned.snapshot(self._layers)
        self._place = Place(resets + 1, wrappers, [], Episode(), self._reset(resets))
        return self._place.observation

    def advance(self, action: Choice) -> Step | Failure:
        self._before = self._place
        try:
            return self._advance(action)
        except UserError as error:
            return Failure(f"{error} Mend the environment.", fatal=True)
        except Exception:
            return Failure(traceback.format_exc(), fatal=False)

    def take_back(self) -> None:
        """Have `state_dict` be as before the last step, which failed in this copy or another."""
        self._place = self._before

    def _advance(self, action: Choice) -> Step:
        resets, wrappers, actions, episode, _ = self._place
        raw, reward, terminated, truncated, info = self._checked.step(
            self.spaces.choices.decode(action)
        )
        reached = None if terminated else self._encode(raw, info, must_act=not truncated)
        episode = episode.after(reward, info, reached is None or truncated)
        if reached is None or truncated:
            return Step(reward, reached, self.begin(resets), episode)
        actions.append(action)
        self._place = Place(resets, wrappers, actions, episode, reached)
        return Step(reward, reached, reached, None)

    def _reset(self, number: int) -> Observation:
        # The stride is odd and large, so that copies do not walk through each other's seeds.
        seed = (self._first_seed + number * 2_654_435_761) % 2**self._seed_bits
        if not self._bsuite:
            seed_globals(seed)
        first = self._encode(*self._checked.reset(None if self._bsuite and number else seed))
        assert first is not None
        return first

    def _encode(self, raw: Any, info: dict[str, Any], must_act: bool = True) -> Observation | None:
        return self.spaces.encode_next(raw, self._checked.mask(info), must_act, MASK)

    def wrapper_states(self) -> list[dict[str, Any]]:
        return learned.snapshot(self._layers)

    def state_dict(self) -> dict[str, Any]:
        place = self._place
        return place._asdict() | {
            "seed_bits": self._seed_bits,
            "actions": np.array(place.actions[: place.episode.length]),
            "episode": place.episode._asdict(),
            "observation": place.observation._asdict(),
            "bsuite": self._bsuite and self._bsuite.snapshot(),
        }

    def restore(self, state: dict[str, Any]) -> tuple[Observation, bool]:
        """Return to a saved state, or else start a new episode and say False."""
        self._seed_bits = state.get("seed_bits", 32)  # Format 1 has neither this nor wrappers.
        self._place = place = Place(
            state["resets"],
            state.get("wrappers", []),
            state["actions"].tolist() if self.spaces.choices.joint else list(state["actions"]),
            Episode(**state["episode"]),
            Observation(**state["observation"]),
        )
        learned.restore(self._layers, place.wrappers)
        if self._bsuite:
            self._bsuite.restore(state["bsuite"])
        elif not self._replays(place):
            return self.begin(place.resets), False
        return place.observation, True

    def _replays(self, place: Place) -> bool:
        """Whether the episode's actions lead to the saved observation and return."""
        reached, total_reward = self._reset(place.resets - 1), 0.0
        for action in place.actions:
            if not self.spaces.choices.allows(reached.legal, action):
                return False
            raw, reward, *ended, info = self._checked.step(self.spaces.choices.decode(action))
            if any(ended):
                return False
            reached = self.spaces.encode(raw, self._checked.mask(info))
            total_reward += reward
        pairs = zip(reached, place.observation, strict=True)
        same = all(np.array_equal(np.asarray(new), np.asarray(old)) for new, old in pairs)
        return same and total_reward == place.episode.total_reward

    def describe(self, name: str) -> Any:
        """An attribute of the environment or of one of its wrappers, if any has it."""
        return self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None

    def close(self) -> None:
        self.env.close()
