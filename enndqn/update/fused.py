"""The tuned path for the networks that the Numba kernel covers."""

import logging
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from enndqn.batch import Batch, Labelled
from enndqn.envs.spaces import Observation
from enndqn.objectives import TemporalDifference
from enndqn.sparse import Inputs, Sparse
from enndqn.update import kernel
from enndqn.update.adam import BETA1, BETA2, AdamState
from enndqn.update.plain import PlainPath
from enndqn.update.weights import Weights

log = logging.getLogger(__name__)

_DENSE = np.zeros((0, 0), np.int64)
_PARTICLES = "prior.function.particles.0.weight"


def covers(weights: Weights) -> bool:
    """Whether an MLP's or an Epinet's layers are the kernel's."""
    linear_prior = "prior.function.particles.1.weight" not in weights.frozen
    names = [name for name in weights.shapes if name != "shortcut"]
    return names == (kernel.LAYOUT if weights.frozen else kernel.LAYOUT[:6]) and linear_prior


class FusedPath(PlainPath):
    name = "fused kernel"
    objective: TemporalDifference

    def __init__(
        self, weights: Weights, objective: TemporalDifference, optimizer: torch.optim.Adam
    ) -> None:
        super().__init__(weights, objective, optimizer)
        if not any(Path(kernel.td_gradient.stats.cache_path).glob("*td_gradient*")):
            log.info("Compiling the update, once for this machine (up to a minute).")
        shapes = weights.shapes
        dim, units = shapes.get("head.from_index", (0, 0))
        _, shortcuts = shapes.get("shortcut", (0, 0))
        base = (*shapes["base.0.weight"], *shapes["base.2.weight"])
        self._sizes = np.array([*base, units, dim, shortcuts])
        self._actions = shapes["base.2.weight"][1]
        weights.online.grad = torch.zeros_like(weights.online)
        self._gradient = weights.online.grad.numpy()
        self._online, self._target = weights.online.detach().numpy(), weights.target.numpy()

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Read on first use, which comes after the prior's calibration."""
        frozen = self.weights.frozen
        if not frozen:
            return np.zeros((0, 0, 0), np.float32), np.zeros(2, np.float32)
        scalars = torch.stack([frozen["prior.shift"], frozen["prior.gain"]])
        return frozen[_PARTICLES].numpy(), scalars.numpy()

    @cached_property
    def _adam(self) -> tuple[AdamState, np.ndarray, np.ndarray]:
        state = AdamState(self.optimizer)
        return state, state.mean.numpy(), state.square.numpy()

    def gradient(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        assert isinstance(batch, Batch)
        action, legal = batch.action.numpy(), batch.next_legal
        return kernel.td_gradient(
            self._gradient,
            self._online,
            self._target,
            self._sizes,
            self._prior,
            _arrays(batch.x),
            action,
            batch.reward.numpy(),
            batch.discount.numpy(),
            _arrays(batch.next_x),
            _all_legal(len(action), self._actions) if legal is None else legal.numpy(),
            z.numpy(),
            float(l2),
            self.objective.double_q,
            self.objective.huber,
        )

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        loss = self.gradient(batch, z, l2)
        adam, mean, square = self._adam
        kernel.adam_step(
            self._online, mean, square, self._gradient, (BETA1, BETA2, *adam.advance())
        )
        return loss

    def values(self, observations: Sequence[Observation], z: Tensor) -> np.ndarray:
        pairs = zip(observations, z.numpy(), strict=True)
        net = (self._online, self._sizes, self._prior)
        return np.array([kernel.q_values(*net, each.vector, own) for each, own in pairs])


@cache
def _all_legal(batch: int, actions: int) -> np.ndarray:
    return np.ones((batch, actions), bool)


def _arrays(x: Inputs) -> tuple[np.ndarray, np.ndarray]:
    return (x.columns.numpy(), x.values.numpy()) if isinstance(x, Sparse) else (_DENSE, x.numpy())
