"""The plain backend: PyTorch as it comes. The others must agree with it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.learning import update
from enndqn.learning.update import State, Step
from enndqn.learning.weights import Weights
from enndqn.losses import Function, Loss
from enndqn.replay.batch import Batch, to_inputs
from enndqn.runtime.transfer import upload

Backward = Callable[[Tensor], None]

# A network values every input under every index, so the cost of a block of them is its square.
ACTING_BLOCK = {"cpu": 8}


class Plain:
    name = "plain PyTorch"

    def __init__(self, weights: Weights, loss: Loss) -> None:
        self.weights, self.loss, self.device = weights, loss, weights.online.device

    def update(self, batch: Batch, z: Tensor, moments: tuple[Tensor, Tensor], step: Step) -> float:
        """`update.update`, in place. Returns the loss."""
        weights = self.weights
        state = State(weights.online.detach(), weights.target, *moments)
        new, gradient, loss = update.update(
            weights.bind, self.loss, state, *self._upload(batch, z), step
        )
        for vector, values in zip((*state, weights.gradient), (*new, gradient), strict=True):
            vector.copy_(values)
        return loss.item()

    @torch.enable_grad()
    def gradient(
        self, batch: Batch, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        """Fill `weights.gradient` by way of the module itself, whose hooks then run."""
        weights = self.weights
        networks = weights, weights.bind(weights.target)
        loss = update.objective(self.loss, *networks, weights.online, *self._upload(batch, z), l2)
        weights.attach_gradient()
        weights.gradient.zero_()
        backward(loss)
        return loss.item()

    def _upload(self, batch: Batch, z: Tensor) -> tuple[Batch, Tensor]:
        z, *tensors = upload([z, *batch.tensors()], self.device)
        return batch.holding(iter(tensors).__next__), z

    @torch.no_grad()
    def values(self, observations: Sequence[Observation], z: Tensor) -> Sequence[np.ndarray]:
        """Each observation's values under its own indices: [observations, indices, outputs].

        z is [observations, indices, ...].
        """
        vectors, pixels, _ = zip(*observations, strict=True)
        parts = *(torch.from_numpy(np.stack(each)) for each in (vectors, pixels)), z
        size = ACTING_BLOCK.get(self.device.type, 256)
        blocks = zip(*(each.split(size) for each in parts), strict=True)
        return [row for block in blocks for row in self._act(*block).float().cpu().numpy()]

    @torch.no_grad()
    def table(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Every vector's values under every index: [indices, vectors, outputs]."""
        inputs = (torch.tensor(each, device=self.device) for each in (x, z))
        return self.weights.enn(*inputs).cpu().numpy()

    def _act(self, *data: Tensor) -> Tensor:
        return self._paired_values(self.weights.enn, *upload([*data], self.device))

    def _paired_values(self, network: Function, *data: Tensor) -> Tensor:
        vectors, pixels, z = data
        x: Any = to_inputs(vectors, pixels)
        values = self.loss.values(network, x, z.flatten(0, 1))
        return values.unflatten(0, z.shape[:2]).diagonal(0, 0, 2).permute(2, 0, 1)
