"""The fast path for the networks that the Numba kernel covers."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from enndqn.envs.spaces import Observation
from enndqn.learning.fast import kernel
from enndqn.learning.fast.adam import BETA1, BETA2, AdamState
from enndqn.learning.plain import Backward, PlainPath
from enndqn.learning.weights import Weights
from enndqn.losses import Loss, TemporalDifference
from enndqn.networks.sparse import Inputs, Sparse
from enndqn.replay.batch import Batch, Labelled

_DENSE = np.zeros((0, 0), np.int64)
_NO_NOISE = np.zeros((0, 0), np.float32)
_PRIOR = ("prior.function.particles.0.weight", "prior.shift", "prior.gain")
WIDEST = 128  # Past this, the library's matrix products win.


def covers(weights: Weights, loss: Loss) -> bool:
    """Whether an MLP's or an Epinet's layers are the kernel's, and of a size at which it wins."""
    linear_prior = "prior.function.particles.1.weight" not in weights.frozen
    names = [name for name in weights.shapes if name != "shortcut"]
    layout = kernel.LAYOUT if weights.frozen else kernel.LAYOUT[:6]
    if type(loss) is not TemporalDifference or names != layout or not linear_prior:
        return False
    hidden = ("base.0.bias", "base.1.bias", "head.bias")
    return all(weights.shapes.get(name, [0])[0] <= WIDEST for name in hidden)


class FusedPath(PlainPath):
    def __init__(self, weights: Weights, loss: Loss) -> None:
        super().__init__(weights, loss)
        shapes = weights.shapes
        dim, units = shapes.get("head.from_index", (0, 0))
        _, shortcuts = shapes.get("shortcut", (0, 0))
        base = (*shapes["base.0.weight"], *shapes["base.2.weight"])
        self._sizes = np.array([*base, units, dim, shortcuts])
        self._actions = shapes["base.2.weight"][1]
        self._gradient = weights.gradient.numpy()
        self._online, self._target = weights.online.detach().numpy(), weights.target.numpy()
        self._adam: AdamState | None = None
        # Views, so that the kernel sees any later change to the prior.
        none = np.zeros((0, 0, 0), np.float32), *np.zeros((2, 1), np.float32)
        self._prior = (
            tuple(np.atleast_1d(weights.frozen[name].numpy()) for name in _PRIOR) if dim else none
        )

    @property
    def name(self) -> str:
        return "fused kernel"

    def gradient(
        self, batch: Batch | Labelled, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        assert isinstance(batch, Batch)
        settings, steps = self.loss.settings, batch.trail or batch
        size, ceiling = len(batch.action), batch.ceiling
        action, reward, discount = (
            each.numpy().reshape(-1, size) for each in (steps.action, steps.reward, steps.discount)
        )
        return kernel.td_gradient.call(
            self._gradient,
            self._online,
            self._target,
            self._sizes,
            self._prior,
            _arrays(batch.x),
            self._legal(batch.legal, size),
            (action, reward, discount),
            _arrays(steps.next_x),
            self._legal(steps.next_legal, reward.size),
            z.numpy(),
            _NO_NOISE if batch.signature is None else batch.signature.numpy(),
            (float(l2), settings.cut_gap, settings.advantage),
            np.inf if ceiling is None else ceiling.item(),
            settings.double_q,
            settings.huber,
        )

    def _legal(self, legal: Tensor | None, rows: int) -> np.ndarray:
        return _all_legal(rows, self._actions) if legal is None else legal.numpy()

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float, adam: Optimizer) -> float:
        if self._adam is None or not self._adam.views(adam):
            self._adam = AdamState(adam)
            self._moments = self._adam.mean.numpy(), self._adam.square.numpy()
        loss, constants = self.gradient(batch, z, l2), (BETA1, BETA2, *self._adam.advance())
        kernel.adam_step.call(self._online, *self._moments, self._gradient, constants)
        return loss

    def values(self, observations: Sequence[Observation], z: Tensor) -> np.ndarray:
        pairs = zip(observations, z.numpy(), strict=True)
        return np.array([self.table(each.vector[None], own)[:, 0] for each, own in pairs])

    def table(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return kernel.q_values.call(self._online, self._sizes, self._prior, x, z).swapaxes(1, 2)


@cache
def _all_legal(batch: int, actions: int) -> np.ndarray:
    return np.ones((batch, actions), bool)


def _arrays(x: Inputs) -> tuple[np.ndarray, np.ndarray]:
    return (x.columns.numpy(), x.values.numpy()) if isinstance(x, Sparse) else (_DENSE, x.numpy())
