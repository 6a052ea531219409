"""Totals over the episodes of all ranks."""

from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

from enndqn.envs import bsuite_rules
from enndqn.envs.copies import Episode
from enndqn.metrics import Regret

TOTALS = (
    *("episodes", "env_steps", "total_return", "total_regret", "recent_returns", "bsuite"),
    *("solved_episode", "scored_as_solved", "recent_statistics", "best_return"),
)


class Finished(NamedTuple):
    episode: Episode
    step: int  # environment steps in all when it ended
    rank: int


class Tally:
    def __init__(self, experiment: str | None) -> None:
        self.experiment = experiment  # bsuite's name for it
        self.regret = Regret(sync_on_compute=False)  # every rank already sees every episode
        self.episodes = 0
        self.env_steps = 0
        self.total_return = 0.0
        self.total_regret: float | None = None  # None where the environment defines none
        self.recent_returns: list[float] = []
        self.recent_statistics: list[dict[str, float]] = []
        self.best_return: float | None = None  # the greatest mean of 20 episodes in a row
        self.bsuite: dict[str, float] = {}
        self.solved_episode: int | None = None
        self.scored_as_solved = False  # solved at one of the episodes that bsuite's score reads
        self.uncounted: deque[Finished] = deque()  # Some may end with the run's last episode.
        self.listeners: list[Callable[[Finished], None]] = []

    @property
    def is_deep_sea(self) -> bool:
        return self.experiment in bsuite_rules.DEEP_SEAS

    @property
    def recent_return(self) -> float:
        return sum(self.recent_returns) / len(self.recent_returns)

    def count_next(self) -> None:
        finished = self.uncounted.popleft()
        self.add(finished.episode)
        for listener in self.listeners:
            listener(finished)

    def add(self, episode: Episode) -> None:
        self.episodes += 1
        self.total_return += episode.total_reward
        self.recent_returns = [*self.recent_returns[-19:], episode.total_reward]
        self.recent_statistics = [*self.recent_statistics[-19:], episode.statistics or {}]
        if self.episodes <= 20 or self.best_return is None or self.recent_return > self.best_return:
            self.best_return = self.recent_return
        if episode.regret is not None:
            self.regret.update(episode.regret)
            self.total_regret = self.regret.total.item()
        for name, added in (episode.bsuite or {}).items():
            self.bsuite[name] = self.bsuite.get(name, 0.0) + added
        if self.is_deep_sea and self.experiment and episode.bsuite:
            bad = self.bsuite["total_bad_episodes"]
            if bsuite_rules.is_solved(self.experiment, self.episodes, bad):
                self.solved_episode = self.solved_episode or self.episodes
                self.scored_as_solved |= bsuite_rules.is_logged(self.episodes)

    def state_dict(self) -> dict[str, Any]:
        totals = {name: copy(getattr(self, name)) for name in TOTALS}
        return {
            "tally": totals | {"regret": self.regret.state_dict()},
            "uncounted": [(tuple(episode), step, rank) for episode, step, rank in self.uncounted],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.regret.load_state_dict(state["tally"]["regret"])
        vars(self).update({name: each for name, each in state["tally"].items() if name in TOTALS})
        self.uncounted = deque(Finished(Episode(*own), *rest) for own, *rest in state["uncounted"])
