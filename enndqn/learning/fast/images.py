"""The fused path for an image, under the convolutions that a large one gets by default."""

from typing import Any, cast

import numpy as np
from numpy import ndarray as Array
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
    layers = [each for each in enn.torso.modules() if isinstance(each, nn.Conv2d)]
    as_built = all(each.padding == (0, 0) and each.weight.requires_grad for each in layers)
    return len(enn.torso.stacks) == 1 and as_built and fused.covers(enn.enn, weights, loss)


class ImagePath(fused.FusedPath):
    """The prior is frozen, so its convolutions read each of the replay's images only once."""

    def __init__(self, enn: Any, weights: Weights, loss: Loss) -> None:
        super().__init__(enn.enn, weights, loss)
        (stack,) = enn.torso.stacks
        layers = [each for each in stack if isinstance(each, nn.Conv2d)]
        windows = [(each.out_channels, each.kernel_size[0], each.stride[0]) for each in layers]
        self._offsets = convolve.offsets_of(stack[0].unflattened_size, windows)
        sizes = [len(own[1]) * each[0] for own, each in zip(self._offsets, windows, strict=True)]
        self._vector, pixels = enn.torso.sizes
        self._convolved, self._activations = sizes[-1], pixels + sum(sizes)
        vectors = weights.gradient, weights.online.detach(), weights.target
        self._d_torso, self._torso, self._old_torso = (
            _layers(weights.split(each), "torso.") for each in vectors
        )
        self._prior_torso = _layers(weights.frozen, "prior.function.torso.")
        # The kernel is given the particles' outputs, in place of their inputs.
        self._passing = np.eye(self._prior[0].shape[1], dtype=np.float32), *self._prior[1:]
        self._known, self._serials = NOTHING, np.zeros(0, np.int64)  # for each row of the replay

    def _features(
        self,
        layers: convolve.Layers,
        vectors: Array,
        images: Array,
        rows: Array | None = None,
        kept: Array = NOTHING,
    ) -> Array:
        """Images from nearby rows of the replay differ least, so they go one after another."""
        order = np.arange(len(images)) if rows is None else rows[: len(images)].argsort()
        convolved = (np.empty if layers else np.zeros)((len(images), self._convolved), np.float32)
        white = 255.0 if images.dtype == np.uint8 else 1.0
        if layers:  # An MLP has no prior.
            convolve.convolve.call(convolved, kept, images, order, white, layers, self._offsets)
        return np.hstack([vectors, convolved]) if self._vector else convolved

    def _prior_outputs(self, vectors: Array, images: Array) -> Array:
        return _project.call(self._features(self._prior_torso, vectors, images), self._prior[0])

    def pack(self, replay: Replay, scale: ObservationScale, unit: float, ceiling: float) -> Packed:
        batch, store = super().pack(replay, scale, unit, ceiling), replay.observations
        rows = cast(Array, batch.rows)
        if len(self._serials) != store.rows:
            self._known = np.zeros((store.rows, len(self._passing[0])), np.float32)
            self._serials = np.zeros(store.rows, np.int64)
        images, new = store.images(rows), self._serials[rows] != store.serials[rows]
        if new.any():
            self._known[rows[new]] = self._prior_outputs(batch.states[1][new], images[new])
            self._serials[rows] = store.serials[rows]
        return batch._replace(images=images)

    def _add_gradient(self, batch: Packed, z: Tensor) -> float:
        size, vectors, images = batch.trail[1].shape[1], batch.states[1], batch.images
        if batch.rows is None:
            vectors, images = (each.copy() for each in np.hsplit(vectors, [self._vector]))
        kept = np.empty((size, self._activations), np.float32)
        read = None if self.loss.settings.double_q else size  # by the online network
        features = (
            self._features(self._torso, vectors[:read], images[:read], batch.rows, kept),
            self._features(self._old_torso, vectors, images, batch.rows),
            self._prior_outputs(vectors, images) if batch.rows is None else self._known[batch.rows],
        )
        d_x = np.zeros((size, self._vector + self._convolved), np.float32)
        loss = self._td(batch, z, tuple((DENSE, each) for each in features), self._passing, d_x)
        d_convolved = np.ascontiguousarray(d_x[:, self._vector :])
        convolve.convolve_backward.call(
            self._d_torso, d_convolved, kept, self._torso, self._offsets
        )
        return loss

    def _values(self, observation: Observation, z: Array) -> Array:
        seen = observation.vector[None], observation.pixels[None]
        own, fixed = (self._features(each, *seen) for each in (self._torso, self._prior_torso))
        return self._q(own, fixed, z)[:, 0]


def _layers(tensors: dict[str, Tensor], prefix: str) -> convolve.Layers:
    own = [each.numpy() for name, each in tensors.items() if name.startswith(prefix)]
    pairs = zip(own[::2], own[1::2], strict=True)
    return tuple((weight.reshape(len(weight), -1), bias[None]) for weight, bias in pairs)


@entry
def _project(x: Array, weight: Array) -> Array:
    """x @ weight. Unlike a library's product, a row's result does not depend on the others."""
    return product(x.T, weight)
