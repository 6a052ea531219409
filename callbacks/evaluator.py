"""Evaluates the greedy policy during a run, and keeps the best one."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from enndqn.agent.agent import Agent
from enndqn.agent.rollouts import MAX_EPISODE_STEPS, evaluate
from enndqn.callbacks.collector import Collector
from enndqn.envs.contract import Checked
from enndqn.envs.copies import Failure
from enndqn.errors import UserError, require_between
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN

CURVE = "evaluation/return"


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
        self.period = evaluation.every_n_steps or 0
        self.best_return: float | None = None
        self.latest: dict[str, float] = {}
        self.listeners: list[Callable[[dict[str, float]], None]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.evaluation.every_n_steps:
            names = (CURVE, "evaluation/is_success")
            self.collector.monitors.periods |= dict.fromkeys(names, self.evaluation.every_n_steps)
            result = self._on_first_rank(trainer, self._rehearse, "Before training, for evaluation")
            if isinstance(result, Failure):
                raise UserError(result.text)

    def _rehearse(self, agent: Agent) -> None:
        """What an evaluation would trip over is better found before any training."""
        policy = agent.policy()
        with policy.make_env() as env:
            policy.spaces.require_same(env.observation_space, env.action_space, "The policy")
            observation, info = (checked := Checked(env)).reset(agent.settings.seed % 2**31)
            checked.step(policy.act(observation, checked.mask(info)))

    @staticmethod
    def _on_first_rank(trainer: Trainer, function: Callable[[Agent], Any], when: str) -> Any:
        """Every rank gets the result, or the `Failure`."""
        agent = cast(ENNDQN, trainer.lightning_module).agent
        try:
            with isolate_rng(include_cuda=False):  # The environment may use global generators.
                result = function(agent) if trainer.is_global_zero else None
        except Exception as error:
            text = str(error) if isinstance(error, UserError) else traceback.format_exc()
            result = Failure(f"{when}: {text}", False)
        return agent.ranks.gather(result)[0]

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if not self.period or trainer.global_step % self.period:
            return
        when, monitors = (
            f"In the evaluation at update {trainer.global_step}",
            self.collector.monitors,
        )
        figures = self._on_first_rank(trainer, self._evaluate, when)
        if isinstance(figures, Failure):  # The run itself is sound, so it is saved before it ends.
            self.collector.ending.failure, trainer.should_stop = figures, True
            return
        self.latest, mean = figures, figures["mean_return"]
        for listener in self.listeners:
            listener(
                {"update": trainer.global_step, "step": self.collector.tally.env_steps} | figures
            )
        self.best_return = mean if self.best_return is None else max(mean, self.best_return)
        own = {f"evaluation/{name}": y for name, y in figures.items() if "_return" not in name}
        monitors.periods |= dict.fromkeys(own, self.period)
        monitors.publish(trainer, point := own | {CURVE: mean}, trainer.global_step)
        monitors.check(trainer, set(point))
        self._check_goal()
        trainer.should_stop |= self.collector.ending.due

    def _evaluate(self, agent: Agent) -> dict[str, float]:
        plan, policy = self.evaluation, agent.policy()
        limits: Any = {"seed": agent.settings.seed, "max_episode_steps": plan.max_episode_steps}
        figures = evaluate(policy, None, plan.episodes, **limits)
        if self.best_return is None or figures["mean_return"] >= self.best_return:
            policy.save(self.best_path)
        return {name: y for name, y in figures.items() if isinstance(y, float)}

    def _check_goal(self) -> None:
        best, goal = self.best_return, self.evaluation.stop_at_return
        self.collector.ending.reached_goal = best is not None and goal is not None and best >= goal

    def state_dict(self) -> dict[str, Any]:
        return (
            {}
            if self.best_return is None
            else {"best_return": self.best_return, "latest": self.latest}
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_return, self.latest = state_dict["best_return"], state_dict.get("latest", {})
        self._check_goal()
