"""The backend for the networks that the kernel covers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.learning.backends.kernel import program, steps, td
from enndqn.learning.backends.kernel.layers import Inputs
from enndqn.learning.backends.plain import Backward, Plain
from enndqn.learning.tables import AVERAGE, SQUARE, TARGET, Tables
from enndqn.learning.update import BETA2, Step
from enndqn.learning.weights import Weights
from enndqn.losses import Loss
from enndqn.networks.epinet import Mixture
from enndqn.networks.priors import priors_of
from enndqn.replay.batch import Batch

DENSE = np.zeros((0, 0), np.int64)  # as the columns of inputs that have none
ALL_LEGAL, NOTHING = np.zeros((0, 0), bool), np.zeros((0, 0), np.float32)
NO_CAUTION = np.zeros(0, np.float32)


class Kernel(Plain):
    """`enn` is the network, or under a torso the part of it that the kernel covers."""

    name = "fused kernel"

    def __init__(self, enn: Any, weights: Weights, loss: Loss) -> None:
        super().__init__(weights, loss)
        self._priors = priors_of(weights.enn)
        self._frozen = [each for prior in self._priors for each in prior.state_dict().values()]
        self._version, self._outputs = -1, len(enn.base[-1].bias)
        matrices = self._prior_matrices()
        widths = [len(each) for each in (*matrices[:1], *matrices[1::2])]
        built = program.Builder(enn, weights.online, widths, enn is not weights.enn)
        # Numba works out a plain tuple's type far sooner than a named one's.
        self._program = tuple(built.program), tuple(built.space)
        self._gradient, self._online, self._target = (
            each.detach().numpy() for each in (weights.gradient, weights.online, weights.target)
        )
        self._moments: Any = None

    def _prior_matrices(self) -> list[Tensor]:
        mixtures = ((p, m) for p in self._priors for m in p.modules() if isinstance(m, Mixture))
        return [each for p, m in mixtures for each in program.prior_matrices(p, m.particles)]

    @property
    def _prior(self) -> np.ndarray:
        """A copy of the prior's weights, which follows any change to them."""
        if (version := sum([each._version for each in self._frozen])) != self._version:
            shifts = [(-each.gain * each.shift).expand(self._outputs) for each in self._priors]
            parts = torch.zeros(1), *self._prior_matrices(), *shifts
            self._copy = torch.cat([each.ravel() for each in parts])[1:].numpy()
            self._version = version
        return self._copy

    def gradient(
        self, batch: Batch, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        self._gradient.fill(0)
        loss = self._add_gradient(batch, _arrays(batch), z)
        if l2:
            self._gradient += 2 * l2 * self._online
        return loss + l2 * float(np.square(self._online).sum()) if l2 else loss

    def update(self, batch: Batch, z: Tensor, moments: tuple[Tensor, Tensor], step: Step) -> float:
        self._gradient.fill(0)
        loss, (mean, square) = self._add_gradient(batch, _arrays(batch), z), self._of(moments)
        return loss + steps.adam.call(self._online, mean, square, self._gradient, tuple(step))

    def update_rows(
        self, batch: Batch, z: Tensor, moments: tuple[Tensor, Tensor], step: Step, tables: Tables
    ) -> float:
        """`update`, for sparse inputs, on only those rows of the tables that they read."""
        x, online, spans = _arrays(batch), self._online, tables.spans
        learned, clocks = tuple(each[: batch.size] for each in x), tables.clocks
        steps.catch_up.call(self._target, online, spans, x, tables.stamps[TARGET], clocks[TARGET])
        if (average := self.weights.average) is not None:
            times = tables.stamps[AVERAGE], clocks[AVERAGE]
            steps.catch_up.call(average.numpy(), online, spans, learned, *times)
        for part in tables.rest if tables.gradient_is_zero else [slice(None)]:
            self._gradient[part] = 0
        loss, (mean, square) = self._add_gradient(batch, x, z), self._of(moments)
        for part in tables.rest:
            parts = (each[part] for each in (online, mean, square, self._gradient))
            steps.adam.call(*parts, tuple(step))
        clocks[SQUARE] += math.log(BETA2)
        times, vectors = (tables.stamps[SQUARE], clocks[SQUARE]), (online, square, self._gradient)
        steps.adam_on_rows.call(*vectors, tuple(step), spans, learned, *times)
        tables.gradient_is_zero = True
        return loss

    def _of(self, moments: tuple[Tensor, Tensor]) -> list[np.ndarray]:
        if moments is not self._moments:
            self._moments, self._arrays = moments, [each.numpy() for each in moments]
        return self._arrays

    def _add_gradient(self, batch: Batch, x: Inputs, z: Tensor) -> float:
        return self._td(batch, (x, x, x), z, NOTHING)

    def _td(self, batch: Batch, xs: tuple[Inputs, ...], z: Tensor, d_x: np.ndarray) -> float:
        settings, masks, noise = self.loss.settings, batch.masks, batch.noise
        arrays = (
            *(batch.actions.numpy(), batch.rewards.numpy(), batch.discounts.numpy()),
            ALL_LEGAL if masks is None else masks.numpy(),
            NOTHING if noise is None else noise.numpy(),
            NO_CAUTION if batch.caution is None else batch.caution.numpy(),
        )
        strengths = settings.cut_gap, settings.advantage, settings.advantage_limit
        return td.td_gradient.call(
            *(self._gradient, d_x, *self._program, (self._online, self._target, self._prior), xs),
            *(
                arrays,
                batch.heads.table,
                z.numpy(),
                (*strengths, batch.ceiling.item(), settings.double_q, settings.huber),
            ),
        )

    def values(self, observations: Sequence[Observation], z: Tensor) -> Sequence[np.ndarray]:
        indices = z.numpy()
        return [self._values(each, indices[i]) for i, each in enumerate(observations)]

    def _values(self, observation: Observation, z: np.ndarray) -> np.ndarray:
        x = DENSE, observation.vector[None]
        if len(observation.vector) > 32:  # One observation fills one lane, unless it is sparse.
            (columns,) = observation.vector.nonzero()
            x = columns[None], observation.vector[columns][None]
        return self._q((x, x), z)[:, 0]

    def table(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._q(((DENSE, x), (DENSE, x)), z)

    def _q(self, xs: tuple[Inputs, Inputs], z: np.ndarray) -> np.ndarray:
        q = np.empty((len(z), len(xs[1][1]), self._outputs), np.float32)
        td.q_values.call(q, *self._program, self._online, self._prior, xs, z)
        return q


def _arrays(batch: Batch) -> Inputs:
    x = batch.vectors
    return (DENSE, x.numpy()) if isinstance(x, Tensor) else (x.columns.numpy(), x.values.numpy())
