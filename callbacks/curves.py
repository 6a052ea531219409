"""The curves of a run, against the number of updates."""

from statistics import fmean
from typing import Any

from lightning.pytorch import Trainer

from enndqn.callbacks.monitors import Monitors
from enndqn.callbacks.tally import Finished, Tally
from enndqn.envs.contract import mean_statistics
from enndqn.training import internals
from enndqn.training.module import ENNDQN

NAMES = (
    *("episode/count", "episode/return", "regret/episode", "regret/total"),
    *("train/loss", "enn/q_std"),
)


class Curves:
    """A point holds the mean of the episodes since the last one, since each point costs time."""

    def __init__(self, tally: Tally, monitors: Monitors) -> None:
        self._tally, self._monitors = tally, monitors
        self.step = -1  # of the last point
        self.returns: list[float] = []
        self.regrets: list[float] = []
        self.statistics: list[dict[str, float]] = []
        tally.listeners.append(self._add)

    def start(self, trainer: Trainer) -> None:
        period = internals.log_period(trainer)
        self._monitors.periods |= dict.fromkeys(NAMES, period)
        self.periods = ({period} | self._monitors.start(trainer)) - {0}

    def _add(self, finished: Finished) -> None:
        self.returns.append(finished.episode.total_reward)
        self.statistics += [finished.episode.statistics] if finished.episode.statistics else []
        if finished.episode.regret is not None:
            self.regrets.append(finished.episode.regret)

    def after_update(self, module: ENNDQN, step: int) -> None:
        for period in self.periods:
            if step % period == 0:
                return self._monitors.check(module.trainer, self.log(module), others=True)

    def log(self, module: ENNDQN) -> set[str]:
        """Returns the names of the curves that have a new point."""
        step, tally = module.trainer.global_step, self._tally
        if step == self.step or not module.agent.steps:
            return set()
        returns, regrets = (fmean(each) if each else None for each in (self.returns, self.regrets))
        values = tally.episodes, returns, regrets, tally.total_regret, module.loss
        named = zip(NAMES, (*values, module.agent.q_std()), strict=True)
        point = {name: y for name, y in named if y is not None}
        own = {f"episode/{name}": y for name, y in mean_statistics(self.statistics).items()}
        self._monitors.periods |= dict.fromkeys(own, 0)
        self._monitors.publish(module.trainer, point := own | point, step)
        self.step, self.returns, self.regrets, self.statistics = step, [], [], []
        return set(point)

    def state_dict(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("returns", "regrets", "statistics")}
        return {"step": self.step} | lists

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
