"""Times whole `fit` steps in rounds, taking turns with Stable-Baselines3's DQN.

A shared machine's speed drifts by the minute. Ratios within a round do not.
"""

import os
import platform
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from lightning.pytorch import Trainer
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from enndqn.envs.recipe import Recipe
from enndqn.envs.spaces import Reading, Spaces
from enndqn.experiments.fit.arguments import Arguments
from enndqn.experiments.fit.run import Run, fit
from enndqn.runtime.console import quieten
from enndqn.training.internals import LeanCallback

WARM_UP = 500  # updates before the clock starts, which include compiling


def prepare() -> None:
    """Pin the process to one core, and say what the machine is."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    quieten()
    print(platform.platform(), torch.backends.cpu.get_cpu_capability(), "torch", torch.__version__)


class Grid(BaseFeaturesExtractor):
    """Our convolution, for SB3."""

    def __init__(self, space: gymnasium.Space, shape: tuple[int, ...], filters: int) -> None:
        super().__init__(space, (shape[0] - 2) * (shape[1] - 2) * filters)
        self.shape, self.convolution = shape, torch.nn.Conv2d(shape[2], filters, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.convolution(x.view(-1, *self.shape).permute(0, 3, 1, 2)).relu().flatten(1)


def peer(flags: list[str], steps: int = 100) -> Callable[[], float]:
    """A function that trains SB3's DQN a little more, and returns its seconds per update.

    It has the environment, base network, batch, rate of updates and device that `flags` give `fit`.
    """
    given = Arguments(flags).settings()
    own, world = given["model"], given["env"]
    env = Recipe.of(world["id"], world["kwargs"], world["wrappers"], None).make()
    same_base = own["enn"]["class_path"].endswith(("Epinet", "MLP"))
    same_base |= any(flag.startswith("--model.enn.hidden=") for flag in flags)
    hidden = list(own["enn"]["init_args"]["hidden"]) if same_base else [50, 50]
    spaces = Spaces.of(env.observation_space, env.action_space, Reading(own["read_grids"]))
    frames, period, network = spaces.images, world["steps_per_update"], {"net_arch": hidden}
    if frames:
        network = {"net_arch": hidden[1:], "features_extractor_kwargs": {"features_dim": hidden[0]}}
    elif spaces.grid is not None and (filters := own["enn"]["init_args"].get("filters")):
        grid = {"shape": spaces.grid.shape, "filters": filters}
        network |= {"features_extractor_class": Grid, "features_extractor_kwargs": grid}
    model = DQN(
        "CnnPolicy" if frames else "MlpPolicy",
        env if frames else gymnasium.wrappers.FlattenObservation(env),
        learning_rate=1e-3,
        buffer_size=10_000,
        learning_starts=128,
        batch_size=own["batch_size"],
        train_freq=period,
        exploration_fraction=1e-6,  # or each call would begin with cheap random actions
        policy_kwargs=network,
        device=given["trainer"]["accelerator"],
        seed=0,
    ).learn(300)

    def run() -> float:
        start = time.perf_counter()
        model.learn(steps * period, reset_num_timesteps=False)
        return (time.perf_counter() - start) / steps

    return run


@dataclass
class Rounds:
    steps: int
    peer: Callable[[], float]
    ours: list[float] = field(default_factory=list)  # seconds per step
    theirs: list[float] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)  # resident bytes

    @property
    def speedups(self) -> np.ndarray:
        return np.divide(self.theirs, self.ours)


class Stopwatch(LeanCallback):
    rounds: Rounds  # on the class, because `fit` builds callbacks from their names

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        rounds, timed = self.rounds, trainer.global_step - WARM_UP
        if timed >= 0 and timed % rounds.steps == 0:
            if timed:
                rounds.ours.append((time.perf_counter() - self.start) / rounds.steps)
                rounds.memory.append(psutil.Process().memory_info().rss)
                rounds.theirs.append(rounds.peer())
            self.start: float = time.perf_counter()


def time_fit(flags: list[str], rounds: Rounds, count: int) -> Run:
    """Run `fit` with its default logging, bar and checkpoints, and fill in `rounds`."""
    Stopwatch.rounds = rounds
    with tempfile.TemporaryDirectory() as scratch:
        return fit(
            [
                *flags,
                f"--trainer.max_steps={WARM_UP + count * rounds.steps}",
                f"--trainer.callbacks={__name__}.Stopwatch",
                f"--trainer.default_root_dir={Path(scratch, 'run')}",
            ]
        )
