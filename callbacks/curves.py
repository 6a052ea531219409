"""The curves that go to the Trainer's loggers, against the number of updates."""

from statistics import fmean
from typing import Any

from enndqn.agent import ENNDQN
from enndqn.callbacks.tally import Tally
from enndqn.envs.copies import Episode


class Curves:
    """A point holds the mean of the episodes since the last one, since each point costs time."""

    def __init__(self) -> None:
        self.step = -1  # of the last point
        self.returns: list[float] = []
        self.regrets: list[float] = []

    def add(self, episode: Episode) -> None:
        self.returns.append(episode.total_reward)
        if episode.regret is not None:
            self.regrets.append(episode.regret)

    def log(self, agent: ENNDQN, tally: Tally) -> None:
        trainer, step = agent.trainer, agent.learner.updates
        if step == self.step:
            return
        if trainer.loggers and trainer.is_global_zero and agent.steps:
            point = {
                "episode/count": tally.episodes,
                "episode/return": fmean(self.returns) if self.returns else None,
                "regret/episode": fmean(self.regrets) if self.regrets else None,
                "regret/total": tally.total_regret,
                "train/loss": agent.loss,
                "enn/q_std": agent.q_std(),
            }
            for logger in trainer.loggers:
                logger.log_metrics({name: y for name, y in point.items() if y is not None}, step)
        self.step, self.returns, self.regrets = step, [], []

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "returns": list(self.returns), "regrets": list(self.regrets)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
