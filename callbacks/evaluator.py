"""Evaluates the greedy policy during a run, and keeps the best one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from enndqn import ranks
from enndqn.agent import ENNDQN
from enndqn.callbacks.collector import Collector
from enndqn.errors import UserError, require_between
from enndqn.lean import LeanCallback
from enndqn.rollouts import MAX_EPISODE_STEPS, play


@dataclass(frozen=True)
class Evaluation:
    """Evaluation during training, on an environment of its own.

    Args:
        every_n_steps: Updates between evaluations. By default there are none.
        episodes: Episodes in an evaluation. Each evaluation plays the same seeds.
        max_episode_steps: Cut off an episode that lasts this long.
        stop_at_return: End the run at the first evaluation whose mean return is this or more.
    """

    every_n_steps: int | None = None
    episodes: int = 10
    max_episode_steps: int = MAX_EPISODE_STEPS
    stop_at_return: float | None = None

    def __post_init__(self) -> None:
        for name in ("every_n_steps", "episodes", "max_episode_steps"):
            value = getattr(self, name)
            require_between(f"evaluation.{name}", 1 if value is None else value, 1)
        if self.stop_at_return is not None and self.every_n_steps is None:
            raise UserError("evaluation.stop_at_return needs evaluation.every_n_steps.")


class Evaluator(LeanCallback):
    def __init__(self, collector: Collector, evaluation: Evaluation, best_path: Path) -> None:
        self.collector, self.evaluation, self.best_path = collector, evaluation, best_path
        self.best_return: float | None = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        period = self.evaluation.every_n_steps
        if not period or trainer.global_step % period:
            return
        if trainer.is_global_zero:
            self._evaluate(trainer, cast(ENNDQN, pl_module))
        self.best_return = ranks.gather(self.best_return)[0]
        self._check_goal()
        trainer.should_stop |= self.collector.reached_goal

    def _evaluate(self, trainer: Trainer, agent: ENNDQN) -> None:
        plan, policy, recipe = self.evaluation, agent.policy(), self.collector.recipe
        # The environment may use global generators.
        with isolate_rng(include_cuda=False), recipe.make() as env:
            seed = agent.settings.seed
            mean = fmean(play(policy, env, plan.episodes, seed, False, plan.max_episode_steps))
        for logger in trainer.loggers:
            logger.log_metrics({"evaluation/return": mean}, trainer.global_step)
        if self.best_return is None or mean >= self.best_return:
            policy.environment = asdict(recipe)
            policy.save(self.best_path)
            self.best_return = mean

    def _check_goal(self) -> None:
        best, goal = self.best_return, self.evaluation.stop_at_return
        self.collector.reached_goal = best is not None and goal is not None and best >= goal

    def state_dict(self) -> dict[str, Any]:
        return {} if self.best_return is None else {"best_return": self.best_return}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_return = state_dict["best_return"]
        self._check_goal()
