"""Supervised training of an ENN, by the same update that the agent uses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from enndqn.errors import UserError, require_between
from enndqn.experiments.testbed.problem import Problem
from enndqn.learning.learner import Learner, LearnerSettings
from enndqn.losses import CrossEntropy
from enndqn.networks import ENN, Epinet, blueprint
from enndqn.networks.priors import priors_of
from enndqn.replay.batch import Labelled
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
        settings = LearnerSettings(
            learning_rate=self.learning_rate,
            num_indices=self.num_indices,
            l2=self.l2_for(problem),
            compile=self.compile,
        )
        require_between("model.batch_size", self.batch_size, 1, 1_000_000)
        generator = torch.Generator().manual_seed(derive(seed, "network"))
        enn: ENN = blueprint.NETWORKS.make(self.enn, problem.input_dim, 2, generator).eval()
        for prior in priors_of(enn):
            prior.temper(problem.temperature)
        identity = blueprint.identity({"enn": blueprint.describe(self.enn)})
        learner = Learner(
            enn, problem.input_dim, CrossEntropy(), settings, derive(seed, "update"), identity
        )
        x, labels = problem.data.x, problem.data.reward
        assert isinstance(x, Tensor)
        for step in range(self.steps_for(problem)):
            rows = torch.randint(len(x), (self.batch_size,), generator=generator)
            if not math.isfinite(
                loss := learner.update(Labelled(x[rows], labels[rows]), settings.l2)
            ):
                raise UserError(
                    f"The loss is {loss} at update {step + 1}. Lower model.learning_rate."
                )
        return learner
