"""The fused path for an image, under the convolutions that a large one gets by default."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from enndqn.envs.spaces import Observation
from enndqn.learning.fast import convolve, fused
from enndqn.learning.fast.jit import entry
from enndqn.learning.fast.packing import DENSE, NOTHING, Packed
from enndqn.learning.fast.products import product
from enndqn.learning.scaling import ObservationScale
from enndqn.learning.weights import Weights
from enndqn.losses import Loss
from enndqn.networks.torso import Convolutions, WithTorso
from enndqn.replay.ring import Replay


def covers(enn: Any, weights: Weights, loss: Loss) -> bool:
    if type(enn) is not WithTorso or type(enn.torso) is not Convolutions:
        return False
    one_image = enn.torso.sizes[0] == 0 and len(enn.torso.stacks) == 1
    layers = [each for each in enn.torso.modules() if isinstance(each, nn.Conv2d)]
    as_built = all(each.padding == (0, 0) and each.weight.requires_grad for each in layers)
    return one_image and as_built and fused.covers(enn.enn, weights, loss)


class ImagePath(fused.FusedPath):
    """The prior is frozen, so its convolutions read each of the replay's images only once."""

    def __init__(self, enn: Any, weights: Weights, loss: Loss) -> None:
        super().__init__(enn.enn, weights, loss)
        (stack,) = enn.torso.stacks
        layers = [each for each in stack if isinstance(each, nn.Conv2d)]
        windows = [(each.out_channels, each.kernel_size[0], each.stride[0]) for each in layers]
        self._offsets = convolve.offsets_of(stack[0].unflattened_size, windows)
        sizes = [len(own[1]) * each[0] for own, each in zip(self._offsets, windows, strict=True)]
        self._features, self._activations = sizes[-1], weights.inputs + sum(sizes)
        vectors = weights.gradient, weights.online.detach(), weights.target
        self._d_torso, self._torso, self._old_torso = (
            _layers(weights.split(each), "torso.") for each in vectors
        )
        self._prior_torso = _layers(weights.frozen, "prior.function.torso.")
        # The kernel is given the particles' outputs, in place of their inputs.
        self._passing = np.eye(self._prior[0].shape[1], dtype=np.float32), *self._prior[1:]
        self._known, self._serials = NOTHING, np.zeros(0, np.int64)  # for each row of the replay

    def _convolved(
        self, images: np.ndarray, layers: convolve.Layers, kept: np.ndarray = NOTHING, skip: int = 0
    ) -> np.ndarray:
        features = np.zeros((len(images), self._features), np.float32)
        white = 255.0 if images.dtype == np.uint8 else 1.0
        if layers:  # An MLP has no prior.
            convolve.convolve.call(
                features[skip:], kept, images[skip:], white, layers, self._offsets
            )
        return features

    def _particles(self, images: np.ndarray) -> np.ndarray:
        return _project.call(self._convolved(images, self._prior_torso), self._prior[0])

    def pack(self, replay: Replay, scale: ObservationScale, unit: float, ceiling: float) -> Packed:
        batch, store = super().pack(replay, scale, unit, ceiling), replay.observations
        assert batch.rows is not None
        if len(self._serials) != store.rows:
            self._known = np.zeros((store.rows, len(self._passing[0])), np.float32)
            self._serials = np.zeros(store.rows, np.int64)
        new = np.unique(batch.rows[self._serials[batch.rows] != store.serials[batch.rows]])
        if len(new):
            self._known[new] = self._particles(store.images(new))
            self._serials[new] = store.serials[new]
        return batch._replace(x=(DENSE, store.images(batch.rows)))

    def _add_gradient(self, batch: Packed, z: Tensor) -> float:
        settings, images, size = self.loss.settings, batch.x[1], batch.trail[1].shape[1]
        kept = np.empty((size, self._activations), np.float32)
        features = (
            self._convolved(images if settings.double_q else images[:size], self._torso, kept),
            self._convolved(images, self._old_torso, skip=0 if settings.advantage else size),
            self._particles(images) if batch.rows is None else self._known[batch.rows],
        )
        d_x = np.zeros((size, self._features), np.float32)
        loss = self._td(batch, z, tuple((DENSE, each) for each in features), self._passing, d_x)
        convolve.convolve_backward.call(self._d_torso, d_x, kept, self._torso, self._offsets)
        return loss

    def _values(self, observation: Observation, z: np.ndarray) -> np.ndarray:
        image = observation.pixels[None]
        own, fixed = (self._convolved(image, each) for each in (self._torso, self._prior_torso))
        return self._q(own, fixed, z)[..., 0]


def _layers(tensors: dict[str, Tensor], prefix: str) -> convolve.Layers:
    own = [each.numpy() for name, each in tensors.items() if name.startswith(prefix)]
    pairs = zip(own[::2], own[1::2], strict=True)
    return tuple((weight.reshape(len(weight), -1), bias[None]) for weight, bias in pairs)


@entry
def _project(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """x @ weight. Unlike a library's product, a row's result does not depend on the others."""
    return product(x.T, weight)
