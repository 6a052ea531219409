"""The plain path: autograd and a torch optimiser. The fast paths must agree with it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from enndqn.envs.spaces import Observation
from enndqn.errors import UserError
from enndqn.learning.weights import Weights
from enndqn.losses import Function, Loss, l2_penalty
from enndqn.replay.batch import Batch, Labelled
from enndqn.replay.observations import to_inputs

Backward = Callable[[Tensor], None]

# A network values every input under every index, so the cost of a block of copies is its square.
ACTING_BLOCK = {"cpu": 8}


class PlainPath:
    compiled = False  # whether it is the kernel's, which has `pack` and `step_on_rows`

    def __init__(self, weights: Weights, loss: Loss) -> None:
        self.weights, self.loss = weights, loss
        self.device = weights.online.device

    @property
    def name(self) -> str:
        return "plain PyTorch"

    @torch.enable_grad()
    def gradient(
        self, batch: Batch | Labelled, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        """Fill `weights.gradient`, and return the loss: eq. 8 divided by |D|."""
        weights = self.weights
        loss = self.loss.loss(weights, weights.bind(weights.target, weights.frozen), batch, z)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise UserError(
                f"{type(self.loss).__name__}.loss must return one number, as a tensor that was "
                "computed from the online network."
            )
        if l2:
            loss = loss + l2_penalty(weights.online, torch.tensor(l2, device=self.device))
        weights.attach_gradient()
        weights.gradient.zero_()
        backward(loss)
        return loss.item()

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float, adam: Optimizer) -> float:
        """Take the gradient and the default Adam's step, and return the loss."""
        loss = self.gradient(batch, z, l2)
        adam.step()
        return loss

    @torch.no_grad()
    def values(self, observations: Sequence[Observation], z: Tensor) -> Sequence[np.ndarray]:
        """Each observation's values under its own indices: [observations, indices, actions].

        z is [observations, indices, ...].
        """
        vectors, pixels, _ = zip(*observations, strict=True)
        # Copied into torch's memory, because a product's rounding can depend on its alignment.
        stacked = (torch.stack([*map(torch.from_numpy, each)]) for each in (vectors, pixels))
        x = to_inputs(*(each.to(self.device) for each in stacked))
        size = ACTING_BLOCK.get(self.device.type, 256)
        z = z.to(self.device)
        blocks = (
            map(self._act, x.split(size), z.split(size)) if len(x) > size else [self._act(x, z)]
        )
        return [own for block in blocks for own in block.float().cpu().numpy()]

    @torch.no_grad()
    def table(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Every vector's values under every index: [indices, vectors, actions]."""
        inputs = (torch.tensor(each, device=self.device) for each in (x, z))
        return self.weights.enn(*inputs).cpu().numpy()

    def _act(self, x: Tensor, z: Tensor) -> Tensor:
        return self._own_values(self.weights.enn, x, z)

    def _own_values(self, network: Function, x: Tensor, z: Tensor) -> Tensor:
        values = self.loss.values(network, x, z.flatten(0, 1))
        return values.unflatten(0, z.shape[:2]).diagonal(0, 0, 2).permute(2, 0, 1)
