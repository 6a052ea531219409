"""The fast path for the networks that the Numba kernel covers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from enndqn.envs.spaces import Observation
from enndqn.learning.fast import epinet, packing, steps, td
from enndqn.learning.fast.adam import BETA1, BETA2, AdamState
from enndqn.learning.fast.packing import NOTHING, Packed
from enndqn.learning.fast.products import Inputs
from enndqn.learning.plain import Backward, PlainPath
from enndqn.learning.scaling import ObservationScale
from enndqn.learning.tables import AVERAGE, SQUARE, TARGET, Tables
from enndqn.learning.weights import Weights
from enndqn.losses import Loss, TemporalDifference
from enndqn.networks import MLP, Epinet
from enndqn.networks.priors import priors_of
from enndqn.replay.ring import Replay

WIDEST = 128  # Past this, the library's matrix products win.


def covers(enn: Any, weights: Weights, loss: Loss) -> bool:
    """Whether a network's layers are the kernel's, and of a size at which it wins."""
    if type(loss) is not TemporalDifference or type(enn) not in (MLP, Epinet):
        return False
    shapes = {name: each.shape for name, each in enn.named_parameters() if each.requires_grad}
    layout = epinet.LAYOUT if type(enn) is Epinet else epinet.LAYOUT[:6]
    hidden = ("base.0.bias", "base.1.bias", "head.bias")
    return (
        [name for name in shapes if name != "shortcut"] == layout
        and not any(name.endswith("particles.1.weight") for name in weights.frozen)
        and all(shapes.get(name, [0])[0] <= WIDEST for name in hidden)
    )


class FusedPath(PlainPath):
    """`enn` is the network, or under a torso the part of it that the kernel covers."""

    compiled = True

    def __init__(self, enn: Any, weights: Weights, loss: Loss) -> None:
        super().__init__(weights, loss)
        shapes = {name: each.shape for name, each in enn.named_parameters() if each.requires_grad}
        dim, units = shapes.get("head.from_index", (0, 0))
        _, shortcuts = shapes.get("shortcut", (0, 0))
        base = (*shapes["base.0.weight"], *shapes["base.2.weight"])
        self._sizes = np.array([*base, units, dim, shortcuts, enn._summary_size])
        self._actions = base[-1]
        vectors = weights.gradient, weights.online.detach(), weights.target
        self._gradient, self._online, self._target = (each.numpy() for each in vectors)
        own = sum(shape.numel() for shape in shapes.values())  # They come after a torso's.
        self._own = tuple(each.numpy()[-own:] for each in vectors)
        self._adam: AdamState | None = None
        self._priors, self._version = priors_of(weights.enn), -1
        self._particles = [v for k, v in weights.frozen.items() if k.endswith("particles.0.weight")]
        self._arrays = np.zeros((base[0], 0), np.float32), *np.zeros((2, 1), np.float32)

    @property
    def _prior(self) -> tuple[np.ndarray, ...]:
        """With each input's weights side by side: a copy, which follows any change to them."""
        for weight in self._particles:
            if weight._version != self._version:
                (prior,), self._version = self._priors, weight._version
                rows = weight.transpose(0, 1).flatten(1).contiguous()
                self._arrays = tuple(
                    each.numpy() for each in (rows, prior.shift[None], prior.gain[None])
                )
        return self._arrays

    @property
    def name(self) -> str:
        return "fused kernel"

    def pack(self, replay: Replay, scale: ObservationScale, unit: float, ceiling: float) -> Packed:
        return packing.from_replay(replay, scale, unit, ceiling)

    def _packed(self, batch: Any) -> Packed:
        if isinstance(batch, Packed):
            return batch
        return packing.from_batch(batch, self.weights.inputs, self._actions)

    def gradient(
        self, batch: Any, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        self._gradient.fill(0)
        loss = self._add_gradient(self._packed(batch), z)
        return loss + steps.add_l2.call(self._gradient, self._online, float(l2)) if l2 else loss

    def _add_gradient(self, batch: Packed, z: Tensor) -> float:
        return self._td(batch, z, (batch.states, batch.states, batch.states), self._prior, NOTHING)

    def _td(
        self, batch: Packed, z: Tensor, inputs: tuple[Inputs, ...], prior: Any, d_x: np.ndarray
    ) -> float:
        settings, (gradient, online, target) = self.loss.settings, self._own
        return td.td_gradient.call(
            *(gradient, d_x, online, target, self._sizes, prior, *inputs),
            *(batch.legal, batch.trail, z.numpy(), batch.signature),
            (settings.cut_gap, settings.advantage, batch.ceiling),
            *(settings.double_q, settings.huber),
        )

    def _advance(self, adam: Optimizer) -> steps.Constants:
        if self._adam is None or not self._adam.views(adam):
            self._adam = AdamState(adam)
            self._mean, self._square = self._adam.mean.numpy(), self._adam.square.numpy()
        return BETA1, BETA2, *self._adam.advance()

    def step(self, batch: Any, z: Tensor, l2: float, adam: Optimizer) -> float:
        loss, constants = self.gradient(batch, z, l2), self._advance(adam)
        steps.adam.call(self._online, self._mean, self._square, self._gradient, constants)
        return loss

    def step_on_rows(
        self, batch: Any, z: Tensor, adam: Optimizer, tables: Tables, average: Tensor | None
    ) -> float:
        """`step`, for sparse inputs, on only those rows of the tables that they read."""
        batch, constants = self._packed(batch), self._advance(adam)
        online, spans, stamps, clocks = self._online, tables.spans, tables.stamps, tables.clocks
        learned = tuple(each[: batch.trail[1].shape[1]] for each in batch.states)
        steps.catch_up.call(
            self._target, online, spans, batch.states, stamps[TARGET], clocks[TARGET]
        )
        if average is not None:
            own = stamps[AVERAGE], clocks[AVERAGE]
            steps.catch_up.call(average.numpy(), online, spans, learned, *own)
        for part in tables.rest if tables.gradient_is_zero else [slice(None)]:
            self._gradient[part] = 0
        loss, vectors = self._add_gradient(batch, z), (online, self._mean, self._square)
        for part in tables.rest:
            steps.adam.call(*(each[part] for each in vectors), self._gradient[part], constants)
        clocks[SQUARE] += math.log(BETA2)
        own = stamps[SQUARE], clocks[SQUARE]
        steps.adam_on_rows.call(
            online, self._square, self._gradient, constants, spans, learned, *own
        )
        tables.gradient_is_zero = True
        return loss

    def values(self, observations: Sequence[Observation], z: Tensor) -> Sequence[np.ndarray]:
        indices = z.numpy()
        return [self._values(each, indices[i]) for i, each in enumerate(observations)]

    def _values(self, observation: Observation, z: np.ndarray) -> np.ndarray:
        x = observation.vector[None]
        return self._q(x, x, z)[:, 0]

    def table(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._q(x, x, z)

    def _q(self, x: np.ndarray, prior_x: np.ndarray, z: np.ndarray) -> np.ndarray:
        q = np.empty((len(z), len(x), self._actions), np.float32)
        epinet.q_values.call(q, self._own[1], self._sizes, self._prior, x, prior_x, z)
        return q
