"""Lines 3 to 10 of Algorithm 1: play the environment and fill the replay."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import torch
from lightning.pytorch import LightningModule, Trainer

from enndqn import checkpoints, ranks
from enndqn.agent import ENNDQN
from enndqn.callbacks.curves import Curves
from enndqn.callbacks.tally import Tally
from enndqn.envs.copies import Episode, Failure
from enndqn.envs.pool import Pool
from enndqn.envs.recipe import Recipe, bsuite_experiment, canonical_id
from enndqn.errors import UserError, require_between
from enndqn.lean import LeanCallback
from enndqn.seeds import derive

log = logging.getLogger(__name__)


class Finished(NamedTuple):
    episode: Episode
    step: int  # environment steps in all when it ended
    rank: int


class Collector(LeanCallback):
    """Steps the environment between updates, and ends the run at its last episode.

    Args:
        id: A bsuite id such as catch/0, or anything that gymnasium.make takes.
        kwargs: The environment's arguments.
        wrappers: Gymnasium wrappers, innermost first: class paths, or class_path with init_args.
        max_episodes: Stop after this many episodes in all. bsuite's ids have a default.
        stop_when_solved: End a DeepSea run once bsuite's score counts it as solved.
        num_envs: Copies of the environment on each device, stepped side by side.
        subprocesses: Run each copy in its own process.
        steps_per_update: Steps that each copy takes for one update.
        updates_per_step: Updates for one step of the copies.
        mnist_dir: The folder of MNIST's four .gz files, which are downloaded if they are missing.
    """

    def __init__(
        self,
        id: str = "deep_sea/0",
        kwargs: dict[str, Any] | None = None,
        wrappers: list[str | dict[str, Any]] | None = None,
        max_episodes: int | None = None,
        stop_when_solved: bool = False,
        num_envs: int = 1,
        subprocesses: bool = False,
        steps_per_update: int = 1,
        updates_per_step: int = 1,
        mnist_dir: str | None = None,
    ) -> None:
        require_between("env.max_episodes", 1 if max_episodes is None else max_episodes, 1)
        require_between("env.num_envs", num_envs, 1, 1024)
        require_between("env.steps_per_update", steps_per_update, 1)
        require_between("env.updates_per_step", updates_per_step, 1)
        self.recipe = Recipe(canonical_id(id), kwargs or {}, wrappers or [], mnist_dir)
        self.max_episodes, self.stop_when_solved = max_episodes, stop_when_solved
        self.num_envs, self.subprocesses = num_envs, subprocesses
        self.steps_per_update, self.updates_per_step = steps_per_update, updates_per_step
        self.tally, self.curves = Tally(bsuite_experiment(self.recipe.id)), Curves()
        self.listeners: list[Callable[[Finished], None]] = []
        self.requested_stop = 0  # a signal's number; may be set at any moment, on any one rank
        self.signal = 0  # the same, once all ranks know
        self.reached_goal = False  # an evaluation has found the policy good enough
        self._failure: Failure | None = None
        self._credit = 0  # an update earns steps_per_update, and a step costs updates_per_step
        self._uncounted: deque[Finished] = deque()  # ended together with the run's last episode
        self._pool: Pool | None = None
        self._saved_copies: list[Any] = []  # each rank's, from the checkpoint

    @property
    def finished(self) -> bool:
        """Whether the run has reached a limit, rather than been interrupted."""
        return (
            self._played_enough or 0 <= self._agent.trainer.max_steps <= self._agent.learner.updates
        )

    @property
    def _played_enough(self) -> bool:
        solved = self.stop_when_solved and self.tally.scored_as_solved
        at_limit = self.max_episodes is not None and self.tally.episodes >= self.max_episodes
        return self.reached_goal or solved or at_limit

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._agent = agent = cast(ENNDQN, pl_module)
        seed = agent.settings.seed
        self.recipe = replace(self.recipe, task_seed=seed)
        seeds = [derive(seed, "environment", trainer.global_rank, i) for i in range(self.num_envs)]
        self._pool = pool = Pool(self.recipe, seeds, self.subprocesses)
        self.max_episodes = self.max_episodes or pool.default_episodes
        self._observations = pool.call("begin")
        agent.connect(pool.spaces, self._observations[0], self.num_envs, pool.temperature)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_every = cast(Any, trainer).log_every_n_steps
        self._count_episodes()
        self._collect(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._credit += self.steps_per_update
        self._collect(trainer)
        if self._log_every and self._agent.learner.updates % self._log_every == 0:
            self.curves.log(self._agent, self.tally)

    def _collect(self, trainer: Trainer) -> None:
        """Take the steps that are owed: the warm-up's, or those that updates have earned."""
        agent = self._agent
        while not (self.signal or self._failure or self._played_enough):
            cost = self.updates_per_step if agent.steps >= agent.settings.warm_up_steps else 0
            if self._credit < cost:
                return
            self._step(trainer.world_size)
            self._credit -= 0 if self._failure else cost
        trainer.should_stop = True

    def _step(self, world_size: int) -> None:
        assert self._pool is not None
        agent, observations = self._agent, self._observations
        actions = agent.act(observations)
        episodes, failure = [], None
        for copy, step in enumerate(self._pool.call("advance", actions)):
            if isinstance(step, Failure):
                failure = step
                continue
            agent.remember(copy, observations[copy], actions[copy], step.reward, step.reached)
            observations[copy] = step.current
            if step.finished is not None:
                agent.end_episode(copy)
                episodes.append(step.finished)

        step_number = self.tally.env_steps + self.num_envs * world_size
        for rank, news in enumerate(
            self._share((episodes, failure, self.requested_stop), world_size)
        ):
            self._uncounted.extend(Finished(episode, step_number, rank) for episode in news[0])
            self._failure, self.signal = self._failure or news[1], self.signal or news[2]
        if self._failure is None:
            self.tally.env_steps = step_number
            agent.count_steps(self.num_envs)
        elif self._failure.bad_data:
            raise UserError(
                f"At environment step {step_number}: {self._failure.text} Mend the environment."
            )
        self._count_episodes()

    def _share(self, news: tuple[Any, ...], world_size: int) -> list[tuple[Any, ...]]:
        """Every rank's news. All ranks step together, so uneven episodes cannot make one wait."""
        if world_size == 1:
            return [news]
        anything = ranks.average(torch.tensor(float(any(news)), device=self._agent.device))
        return ranks.gather(news) if anything else []

    def _count_episodes(self) -> None:
        while self._uncounted and not self._played_enough:
            finished = self._uncounted.popleft()
            self.tally.add(finished.episode)
            self.curves.add(finished.episode)
            for listener in self.listeners:
                listener(finished)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.finished:
            self.curves.log(self._agent, self.tally)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert self._pool is not None
        self._last_states = self._pool.call("state_dict")  # for a save_checkpoint after fit
        self._close()
        if self._failure is not None:  # Only now, so that the run has been saved.
            raise UserError(
                f"{self._failure.text}\nThe environment raised at step {self.tally.env_steps + 1}."
            )

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._close()
        pl_module.teardown("fit")  # which Lightning skips after an exception

    def _close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["environment"] = asdict(self.recipe)

    def state_dict(self) -> dict[str, Any]:
        copies = self._pool.call("state_dict") if self._pool else self._last_states
        return {
            "copies": checkpoints.pack(ranks.gather_to_first(copies)),
            "credit": self._credit,
            "uncounted": [(tuple(episode), step, rank) for episode, step, rank in self._uncounted],
            "tally": self.tally.state_dict(),
            "curves": self.curves.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._credit = state_dict["credit"]
        self._uncounted = deque(
            Finished(Episode(*e), *rest) for e, *rest in state_dict["uncounted"]
        )
        self.tally.load_state_dict(state_dict["tally"])
        self.curves.load_state_dict(state_dict["curves"])
        self._saved_copies = state_dict["copies"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the environments, now that the agent has its own state back."""
        assert self._pool is not None
        if trainer.global_rank >= len(self._saved_copies):
            return
        saved = checkpoints.unpack(self._saved_copies[trainer.global_rank])
        if len(saved) != self.num_envs:
            raise UserError(f"env.num_envs cannot change on resume. It was {len(saved)}.")
        for copy, (observation, exact) in enumerate(self._pool.call("restore", saved)):
            self._observations[copy] = observation
            if not exact:
                self._agent.end_episode(copy)
                log.warning(
                    "Replaying the episode's actions did not bring %s back to its saved state, so "
                    "a new episode starts. All else is restored.",
                    self.recipe.id,
                )
