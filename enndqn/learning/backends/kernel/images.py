"""The kernel for an image, under the convolutions that a large one gets by default."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor, nn

from enndqn.envs.spaces import Observation
from enndqn.learning.backends.kernel import convolve, program
from enndqn.learning.backends.kernel.backend import DENSE, NOTHING, Kernel
from enndqn.learning.backends.kernel.layers import Inputs
from enndqn.learning.weights import Weights
from enndqn.losses import Loss
from enndqn.networks.torso import Convolutions, WithTorso
from enndqn.replay.batch import Batch

REMEMBERED = 2**18  # observations whose prior is kept


def covers(enn: Any) -> bool:
    if type(enn) is not WithTorso or type(enn.torso) is not Convolutions:
        return False
    layers = [each for each in enn.torso.modules() if isinstance(each, nn.Conv2d)]
    as_built = all(each.padding == (0, 0) and each.weight.requires_grad for each in layers)
    plain = program.covers(enn.enn) and not enn.enn.convolution
    linear = not any("particles.1." in name for name in enn.state_dict())  # the prior
    return len(enn.torso.stacks) == 1 and as_built and plain and linear


class ImageKernel(Kernel):
    """The prior is frozen, so it reads each image once. Its layers are given the result."""

    def __init__(self, enn: Any, weights: Weights, loss: Loss) -> None:
        super().__init__(enn.enn, weights, loss)
        (stack,) = enn.torso.stacks
        layers = [each for each in stack if isinstance(each, nn.Conv2d)]
        windows = [(each.out_channels, each.kernel_size[0], each.stride[0]) for each in layers]
        self._offsets = convolve.offsets_of(stack[0].unflattened_size, windows)
        sizes = [len(own[1]) * each[0] for own, each in zip(self._offsets, windows, strict=True)]
        self._convolved, self._activations = sizes[-1], enn.torso.sizes[1] + sum(sizes)
        self._d_torso, self._torso, self._target_torso = (
            _layers(weights.split(each.detach()), "torso.")
            for each in (weights.gradient, weights.online, weights.target)
        )
        self._prior_torso = _layers(weights.frozen, "prior.function.torso.")

    def _prior_matrices(self) -> list[Tensor]:
        matrices, self._known = super()._prior_matrices(), dict[int, Array]()
        if matrices:
            self._projection, matrices[0] = matrices[0].numpy(), torch.eye(len(matrices[1]))
        return matrices

    def _features(
        self,
        layers: convolve.Layers,
        vectors: Array,
        images: Array,
        size: int,
        kept: Array = NOTHING,
    ) -> Inputs:
        """The steps of one episode differ least, so they go one after another."""
        order = np.arange(len(images)).reshape(-1, size).T.ravel()
        convolved = np.empty((len(images), self._convolved), np.float32)
        convolve.convolve.call(convolved, kept, images, order, layers, self._offsets)
        return DENSE, np.hstack([vectors, convolved]) if vectors.size else convolved

    def _prior_outputs(self, vectors: Array, images: Array) -> Inputs:
        if self._prior.size == 0:  # which also forgets what an earlier prior gave
            return DENSE, NOTHING.reshape(len(images), 0)
        if len(self._known) > REMEMBERED:
            self._known.clear()
        keys = [hash((x.tobytes(), y.tobytes())) for x, y in zip(vectors, images, strict=True)]
        if new := [row for row, key in enumerate(keys) if key not in self._known]:
            _, features = self._features(self._prior_torso, vectors[new], images[new], 1)
            for row, each in zip(new, features, strict=True):  # A BLAS might round otherwise.
                self._known[keys[row]] = np.einsum("i,io", each, self._projection)
        return DENSE, np.stack([self._known[key] for key in keys])

    def _add_gradient(self, batch: Batch, x: Inputs, z: Tensor) -> float:
        assert batch.pixels is not None
        size, vectors, images = batch.size, x[1], batch.pixels.numpy()
        kept = np.empty((size, self._activations), np.float32)
        read = None if self.loss.settings.double_q else size  # by the online network
        xs = (
            self._features(self._torso, vectors[:read], images[:read], size, kept),
            self._features(self._target_torso, vectors, images, size),
            self._prior_outputs(vectors, images),
        )
        d_x = np.empty_like(xs[0][1][:size])
        loss = self._td(batch, xs, z, d_x)
        d_features = np.ascontiguousarray(d_x[:, vectors.shape[1] :])
        convolve.convolve_backward.call(self._d_torso, d_features, kept, self._torso, self._offsets)
        return loss

    def _values(self, observation: Observation, z: Array) -> Array:
        seen = observation.vector[None], observation.pixels[None]
        return self._q((self._prior_outputs(*seen), self._features(self._torso, *seen, 1)), z)[:, 0]


def _layers(tensors: dict[str, Tensor], prefix: str) -> convolve.Layers:
    own = [each.numpy() for name, each in tensors.items() if name.startswith(prefix)]
    pairs = zip(own[::2], own[1::2], strict=True)
    return tuple((weight.reshape(len(weight), -1), bias) for weight, bias in pairs)
