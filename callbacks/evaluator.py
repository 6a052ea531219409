"""Evaluates the greedy policy during a run, and keeps the best one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from enndqn.agent import ENNDQN
from enndqn.callbacks.collector import Collector
from enndqn.errors import require_between
from enndqn.lean import LeanCallback
from enndqn.rollouts import MAX_EPISODE_STEPS, play


@dataclass(frozen=True)
class Evaluation:
    """Evaluation during training, on an environment of its own.

    Args:
        every_n_steps: Updates between evaluations. By default there are none.
        episodes: Episodes in an evaluation. Each evaluation plays the same seeds.
        max_episode_steps: Cut off an episode that lasts this long.
    """

    every_n_steps: int | None = None
    episodes: int = 10
    max_episode_steps: int = MAX_EPISODE_STEPS

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_between(f"evaluation.{name}", 1 if value is None else value, 1)


class Evaluator(LeanCallback):
    def __init__(self, collector: Collector, evaluation: Evaluation, best_path: Path) -> None:
        self.collector, self.evaluation, self.best_path = collector, evaluation, best_path
        self.best_return: float | None = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        plan, agent = self.evaluation, cast(ENNDQN, pl_module)
        if (
            plan.every_n_steps
            and trainer.global_step % plan.every_n_steps == 0
            and trainer.is_global_zero
        ):
            policy, recipe = agent.policy(), self.collector.recipe
            with (
                isolate_rng(include_cuda=False),
                recipe.make() as env,
            ):  # it may use global generators
                returns = play(
                    policy, env, plan.episodes, agent.settings.seed, False, plan.max_episode_steps
                )
            mean = fmean(returns)
            for logger in trainer.loggers:
                logger.log_metrics({"evaluation/return": mean}, trainer.global_step)
            if self.best_return is None or mean >= self.best_return:
                policy.environment = asdict(recipe)
                policy.save(self.best_path)
                self.best_return = mean

    def state_dict(self) -> dict[str, Any]:
        return {} if self.best_return is None else {"best_return": self.best_return}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_return = state_dict["best_return"]
