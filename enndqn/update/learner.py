"""Line 11 of Algorithm 1: update θ and, now and then, θ_target."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from enndqn.batch import Batch, Labelled
from enndqn.networks import ENN, MLP, Epinet
from enndqn.objectives import Objective, TemporalDifference
from enndqn.settings import Settings
from enndqn.update.adam import make_adam
from enndqn.update.compiler import has_compiler
from enndqn.update.graph import GraphPath
from enndqn.update.plain import PlainPath
from enndqn.update.weights import Weights

log = logging.getLogger(__name__)

AVERAGING_PERIOD = 20  # updates; averaging after each would cost as much as Adam's step


class Learner:
    """Trains a network that is already on its device.

    Args:
        seed: Seeds the indices of the updates.
        identity: For a shipped network, text that says which, so that its graph is found quickly.
        adjust: Changes the gradient in place before Adam reads it, to average or clip it.
    """

    def __init__(
        self,
        enn: ENN,
        inputs: int,
        objective: Objective,
        settings: Settings,
        seed: int,
        identity: str | None = None,
        adjust: Callable[[Tensor], None] | None = None,
    ) -> None:
        self.enn, self.objective, self.settings = enn, objective, settings
        self.weights = Weights(enn, inputs)
        self.optimizer = make_adam(
            self.weights.online, settings.learning_rate, settings.adam_epsilon
        )
        self.generator = torch.Generator().manual_seed(seed)
        self.updates = 0
        self.average = self.weights.target.clone() if settings.average_over else None
        self._identity, self._adjust = identity, adjust

    @cached_property
    def path(self) -> PlainPath:
        """The fastest path for this network and device. The run's length plays no part."""
        weights, objective, optimizer = self.weights, self.objective, self.optimizer
        device = weights.online.device.type
        if not self.settings.compile or device not in ("cpu", "cuda"):
            return PlainPath(weights, objective, optimizer)
        small = device == "cpu" and self.settings.threads == 1
        if small and type(self.enn) in (MLP, Epinet) and isinstance(objective, TemporalDifference):
            from enndqn.update import fused  # Numba takes a while to import

            if fused.covers(weights):
                return fused.FusedPath(weights, objective, optimizer)
        if device == "cpu" and not has_compiler():
            log.warning("No C++ compiler was found, so the update runs as plain PyTorch.")
            return PlainPath(weights, objective, optimizer)
        return GraphPath(weights, objective, optimizer, self._identity)

    def update(self, batch: Batch | Labelled, l2: float) -> float:
        """One step on the batch with new indices. Returns the loss before it."""
        settings, weights, path = self.settings, self.weights, self.path
        z = self.enn.sample_index(settings.num_indices, self.generator).to(path.device)
        if self._adjust is None:
            loss = path.step(batch, z, l2)
        else:
            loss = path.gradient(batch, z, l2)
            self._adjust(weights.online)
            self.optimizer.step()
        self.updates += 1
        if self.updates % settings.target_period == 0:
            if settings.target_rate == 1:
                weights.target.copy_(weights.online.detach())
            else:
                weights.target.lerp_(weights.online.detach(), settings.target_rate)
        if self.average is not None and self.updates % AVERAGING_PERIOD == 0:
            span = min(settings.average_over, self.updates / 5)  # so that the start is forgotten
            self.average.lerp_(weights.online.detach(), min(AVERAGING_PERIOD / span, 1.0))
        return loss

    def policy_weights(self) -> dict[str, Tensor]:
        """The parameters, by name, in which the policy differs from the online network."""
        return {} if self.average is None else self.weights.split(self.average)

    def state_dict(self) -> dict[str, Any]:
        """What the network's and the optimiser's own states leave out."""
        state = {"updates": self.updates, "target": self.weights.target}
        return state if self.average is None else state | {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.weights.target.copy_(state["target"])
        if self.average is not None:
            self.average.copy_(state.get("average", self.weights.online.detach()))
