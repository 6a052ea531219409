"""Supervised training of an ENN, by the same update that the agent uses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from gymnasium.spaces import Box, Discrete

from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError, require_between
from enndqn.experiments.testbed.problem import Problem
from enndqn.learning.learner import Learner, LearnerSettings
from enndqn.networks import ENN, Epinet
from enndqn.replay.batch import Batch
from enndqn.runtime.seeds import derive

LARGE_DATA_RATIO = 500


@dataclass(frozen=True)
class Training:
    """How a network is trained on a problem with D inputs, N points and temperature T.

    Args:
        enn: The network.
        num_indices: Epistemic indices in an update.
        l2: λ = l2 · T^l2_temperature_power · (D/N)^l2_ratio_power.
        l2_ratio_power: See l2.
        l2_temperature_power: See l2.
        steps: Updates.
        steps_on_large_data: Updates where N/D is over 500, if that differs.
        learning_rate: Adam's step size.
        batch_size: Points in an update.
        compile: Use the tuned update; false runs plain PyTorch.
    """

    enn: Callable[[int, int, torch.Generator], ENN] = Epinet
    num_indices: int = 8
    l2: float = 1.0
    l2_ratio_power: float = 1.0
    l2_temperature_power: float = 0.5
    steps: int = 1000
    steps_on_large_data: int | None = None
    learning_rate: float = 1e-3
    batch_size: int = 100
    compile: bool = True

    def steps_for(self, problem: Problem) -> int:
        large = problem.data_ratio > LARGE_DATA_RATIO and self.steps_on_large_data
        require_between("model.steps", large or self.steps, 1)
        return large or self.steps

    def l2_for(self, problem: Problem) -> float:
        tempered = self.l2 * problem.temperature**self.l2_temperature_power
        return tempered / problem.data_ratio**self.l2_ratio_power

    def run(self, problem: Problem, seed: int) -> Learner:
        shared = ("enn", "learning_rate", "num_indices", "compile")
        given = {name: getattr(self, name) for name in shared}
        settings = LearnerSettings(
            **given, loss="cross_entropy", l2=self.l2_for(problem), seed=seed
        )
        require_between("model.batch_size", self.batch_size, 1, 1_000_000)
        one_arm = Spaces.of(Box(-math.inf, math.inf, (1, problem.input_dim)), Discrete(1))
        learner = Learner(one_arm, settings, temperature=problem.temperature)
        generator = torch.Generator().manual_seed(derive(seed, "batches"))
        for step in range(self.steps_for(problem)):
            rows = torch.randint(len(problem.x), (self.batch_size,), generator=generator)
            loss = learner.update(
                Batch.labelled(problem.x[rows], problem.labels[rows]), settings.l2
            )
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss is {loss} at update {step + 1}. Lower model.learning_rate."
                )
        return learner
