"""Lines 3 to 10 of Algorithm 1: play the environment between updates."""

import inspect
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium
import torch
from gymnasium.vector import VectorEnv
from lightning.pytorch import LightningModule, Trainer

from enndqn.agent.settings import Settings
from enndqn.callbacks.curves import Curves
from enndqn.callbacks.ending import Ending
from enndqn.callbacks.monitors import Monitors
from enndqn.callbacks.tally import Finished, Tally
from enndqn.envs.actions import Choice
from enndqn.envs.contract import check_info_keys, own_globals
from enndqn.envs.copies import Failure, Step
from enndqn.envs.pool import Pool
from enndqn.envs.recipe import Recipe
from enndqn.envs.spaces import Reading, Spaces
from enndqn.envs.vector import VectorPool
from enndqn.errors import UserError, require_between, require_known, require_unchanged
from enndqn.runtime.cpu import TorchMode
from enndqn.runtime.seeds import derive
from enndqn.storage import checkpoints
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN
from enndqn.training.options import check_limits

log = logging.getLogger(__name__)

FIXED = ("id", "kwargs", "wrappers")  # The saved environments were made from these.
PACE = ("num_envs", "steps_per_update", "updates_per_step")


class Collector(LeanCallback):
    """Steps the environment between updates, and ends the run at its last episode.

    Args:
        id: A bsuite id such as catch/0, or anything that gymnasium.make takes. In Python, also an
            environment, a function that makes one, or a vector environment.
        kwargs: The environment's arguments.
        wrappers: Gymnasium wrappers, innermost first: class paths, or class_path with init_args.
        max_episodes: Stop after this many episodes in all. bsuite's ids have a default.
        stop_when_solved: End a DeepSea run once bsuite's score counts it as solved.
        num_envs: Copies of the environment on each device, stepped side by side.
        subprocesses: Run each copy in its own process.
        steps_per_update: Steps that each copy takes for one update.
        updates_per_step: Updates for one step of the copies.
        mnist_dir: The folder of MNIST's four .gz files, which are downloaded if they are missing.
        max_steps: Stop after this many steps of the environment, over all copies and devices.
        info_keys: Entries of an episode's last info to record beside its return.
    """

    def __init__(
        self,
        id: str | gymnasium.Env | VectorEnv | Callable[..., gymnasium.Env] = "deep_sea/0",
        kwargs: dict[str, Any] | None = None,
        wrappers: list[str | dict[str, Any]] | None = None,
        max_episodes: int | None = None,
        stop_when_solved: bool = False,
        num_envs: int = 1,
        subprocesses: bool = False,
        steps_per_update: int = 1,
        updates_per_step: int = 1,
        mnist_dir: str | None = None,
        max_steps: int | None = None,
        info_keys: list[str] | None = None,
        **unknown: Any,
    ) -> None:
        require_known(unknown, set(inspect.signature(Collector).parameters) - {"unknown"})
        require_between("env.max_episodes", 1 if max_episodes is None else max_episodes, 1)
        require_between("env.max_steps", 1 if max_steps is None else max_steps, 1)
        require_between("env.num_envs", num_envs, 1, 1024)
        require_between("env.steps_per_update", steps_per_update, 1)
        require_between("env.updates_per_step", updates_per_step, 1)
        if isinstance(id, VectorEnv):
            if num_envs not in (1, id.num_envs) or subprocesses or kwargs or wrappers:
                raise UserError(
                    "A vector environment takes no num_envs, subprocesses, kwargs or wrappers."
                )
            self.recipe, num_envs = Recipe(id), id.num_envs
        elif isinstance(id, gymnasium.Env) and (num_envs > 1 or subprocesses or kwargs):
            raise UserError(
                "num_envs, subprocesses and kwargs need an id or a function that makes the "
                "environment, not one that is already made."
            )
        else:
            self.recipe = Recipe.of(id, kwargs, wrappers, mnist_dir)
        self.recipe = replace(self.recipe, info_keys=check_info_keys(info_keys or []))
        self.num_envs, self.subprocesses = int(num_envs), subprocesses
        self.steps_per_update, self.updates_per_step = int(steps_per_update), int(updates_per_step)
        self.tally = Tally(self.recipe.experiment)
        self.ending = Ending(self.tally, max_episodes, max_steps, stop_when_solved)
        self.monitors = Monitors(self.ending)
        self.curves = Curves(self.tally, self.monitors)
        self._credit = 0  # an update earns steps_per_update, and a step costs updates_per_step
        self._owed: list[Choice] | None = None  # actions of a step that failed
        self._pool: Pool | VectorPool | None = None
        self._wrapper_states: list[Any] = []
        self._last_states: list[Any] = []  # the copies', for a save_checkpoint after fit
        self._closer = ExitStack()
        self._module: ENNDQN

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, ENNDQN) or stage != "fit":
            raise UserError("A Collector serves trainer.fit of an ENNDQN, and nothing else.")
        if hasattr(self, "_module"):
            raise UserError("A Collector serves one fit. Make a new one for each.")
        self._module = pl_module
        self.recipe = replace(self.recipe, task_seed=pl_module.settings.seed)
        self._closer.enter_context(own_globals())
        pl_module.connect(self._open)
        pl_module.save_hyperparameters(self._hyperparameters())
        check_limits(trainer, self.ending.max_episodes or self.ending.max_steps)
        self._closer.enter_context(TorchMode(pl_module.settings.threads))

    def _hyperparameters(self) -> dict[str, Any]:
        """For the loggers, as plain data."""
        env = {name: getattr(self.recipe, name) for name in FIXED} | {"id": self.recipe.name}
        env |= {name: getattr(self, name) for name in PACE}
        settings = {"model": self._module.settings.to_data(), "env": env}
        return json.loads(json.dumps(settings, default=str, skipkeys=True))

    def spaces(self, reading: Reading) -> Spaces:
        with self.recipe.make() as env:
            observations, actions = env.observation_space, env.action_space
        return Spaces.of(observations, actions, reading)

    def _open(self, settings: Settings) -> dict[str, Any]:
        if self._pool is not None:
            self._pool.close()
        rank, copies = self._module.global_rank, self.num_envs
        seeds = [derive(settings.seed, "environment", rank, i) for i in range(copies)]
        if not isinstance(self.recipe.id, VectorEnv):
            self._pool = Pool(self.recipe, seeds, self.subprocesses, settings.reading)
        elif self._module.trainer.world_size == 1:
            self._pool = VectorPool(
                self.recipe.id, seeds[0], settings.reading, self.recipe.info_keys
            )
        else:  # Steps that only reset would put the ranks out of step.
            raise UserError(
                "On several devices, give an id and num_envs, not a vector environment."
            )
        pool = self._pool
        self.ending.max_episodes = self.ending.max_episodes or pool.default_episodes
        self._observations = pool.call("begin")
        return {
            "spaces": pool.spaces,
            "copies": copies,
            "temperature": pool.temperature,
            "first": self._observations[0],
            "environment": self._environment,
        }

    def _environment(self) -> dict[str, Any]:
        """The recipe, with what the first copy's wrappers have learned. Empty if it is not data."""
        if self._pool is not None:
            self._wrapper_states = self._pool.call("wrapper_states")[0]
        learned = {"wrapper_states": self._wrapper_states, "learns": False}
        try:
            checkpoints.pack(recipe := vars(self.recipe) | learned)
        except UserError:
            return {}
        return recipe

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.curves.start(trainer)
        self._count_episodes()
        self._collect(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._credit += self.steps_per_update
        self._collect(trainer)
        self.curves.after_update(self._module, self._module.global_step)

    def _collect(self, trainer: Trainer) -> None:
        """Take the steps that are owed: the warm-up's, or those that updates have earned."""
        agent, ending = self._module.agent, self.ending
        while not ending.due:
            cost = self.updates_per_step if agent.ready else 0
            if self._credit < cost:
                return
            self._step()
            self._credit -= 0 if ending.failure else cost
        trainer.should_stop = True

    def _step(self) -> None:
        assert self._pool is not None
        agent, observations, ending = self._module.agent, self._observations, self.ending
        actions, self._owed = self._owed or agent.choose(observations), None
        try:
            steps: Any = self._pool.call("advance", actions)
        except UserError as error:  # A worker has died.
            steps = [Failure(str(error), fatal=True)]
        failure = next((step for step in steps if isinstance(step, Failure)), None)
        taken = {copy: step for copy, step in enumerate(steps) if isinstance(step, Step)}
        episodes = [] if failure else [step.finished for step in taken.values() if step.finished]
        number = (
            self.tally.env_steps + (self.num_envs if failure else len(taken)) * agent.ranks.size
        )
        news = self._share((episodes, failure, ending.requested))
        for _, failure, signal in news:
            ending.failure, ending.signal = ending.failure or failure, ending.signal or signal
        if ending.failure and ending.failure.fatal:
            raise UserError(f"At environment step {number}: {ending.failure.text}")
        if ending.failure:  # The run is saved as it was, to try the same actions again.
            self._pool.call("take_back")
            self._owed = actions
            return

        for copy, step in enumerate(steps):
            if copy in taken:
                agent.remember(copy, observations[copy], actions[copy], step.reward, step.reached)
            # A step that only resets gives the first observation.
            observations[copy] = step.current if copy in taken else step
            if copy not in taken or step.finished is not None:
                agent.end_episode(copy)
        agent.count_steps(len(taken))
        self.tally.env_steps = number
        for rank, (episodes, _, _) in enumerate(news):
            self.tally.uncounted.extend(Finished(episode, number, rank) for episode in episodes)
        self._count_episodes()

    def _share(self, news: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Every rank's news. All ranks step together, so uneven episodes cannot make one wait."""
        ranks = self._module.agent.ranks
        if ranks.size == 1:
            return [news]
        return ranks.gather(news) if ranks.average(torch.tensor(float(any(news)))) else []

    def _count_episodes(self) -> None:
        while self.tally.uncounted and not self.ending.counted_enough:
            self.tally.count_next()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.ending.finished(trainer):
            self.curves.log(self._module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._last_states = self._pool.call("state_dict") if self._pool else []
        self._environment()
        self._close()
        if failure := self.ending.failure:  # Only now, so that the run has been saved.
            where = f"\nThe environment raised at step {self.tally.env_steps + 1}."
            raise UserError(failure.text + where * bool(self._owed))

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._close()

    def _close(self) -> None:
        self._closer.close()
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        before, now = checkpoints.unpack(checkpoint.get("environment")), self._environment()
        for key in FIXED if before and now else ():
            require_unchanged(f"env.{key}", before[key], now[key])

    def state_dict(self) -> dict[str, Any]:
        copies = self._pool.call("state_dict") if self._pool else self._last_states
        return self.tally.state_dict() | {
            "copies": checkpoints.pack(self._module.agent.ranks.gather_to_first(copies)),
            "owed": checkpoints.pack(self._module.agent.ranks.gather(self._owed)),
            "credit": self._credit,
            "curves": self.curves.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning restores the module first, so the agent has its own state back."""
        self._credit, agent = state_dict["credit"], self._module.agent
        self.tally.load_state_dict(state_dict)
        self.curves.load_state_dict(state_dict["curves"])
        if self._pool is None or agent.ranks.rank >= len(state_dict["copies"]):
            return
        saved = checkpoints.unpack(state_dict["copies"][agent.ranks.rank])
        if "owed" in state_dict:
            self._owed = checkpoints.unpack(state_dict["owed"][agent.ranks.rank])
        for copy, (observation, exact) in enumerate(self._pool.call("restore", saved)):
            self._observations[copy] = observation
            if not exact:
                self._owed = None
                agent.end_episode(copy)
                log.warning(
                    "Replaying the episode's actions did not bring %s back to its saved state, so "
                    "a new episode starts. All else is restored.",
                    self.recipe.name,
                )
