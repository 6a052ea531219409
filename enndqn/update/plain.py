"""The plain path: autograd and `torch.optim.Adam`. The tuned paths must agree with it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from enndqn.batch import Batch, Labelled
from enndqn.envs.spaces import Observation
from enndqn.losses import l2_penalty
from enndqn.objectives import Function, Objective
from enndqn.replay.observations import to_inputs
from enndqn.update.weights import Weights


class PlainPath:
    name = "plain PyTorch"

    def __init__(self, weights: Weights, objective: Objective, optimizer: torch.optim.Adam) -> None:
        self.weights, self.objective, self.optimizer = weights, objective, optimizer
        self.device = weights.online.device

    def loss(
        self,
        online: Tensor,
        target: Tensor,
        frozen: dict[str, Tensor],
        batch: Batch | Labelled,
        z: Tensor,
        l2: Tensor | None,
    ) -> Tensor:
        """Eq. 8 divided by |D|, as a pure function of tensors."""
        bind = self.weights.bind
        loss = self.objective.loss(bind(online, frozen), bind(target, frozen), batch, z)
        return loss if l2 is None else loss + l2_penalty(online, l2)

    def gradient(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        """Leave the gradient in `weights.online.grad`, and return the loss."""
        weights = self.weights
        strength = torch.tensor(l2, device=self.device) if l2 else None
        loss = self.loss(weights.online, weights.target, weights.frozen, batch, z, strength)
        weights.online.grad = None
        loss.backward()
        return loss.item()

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        """Take the gradient and Adam's step, and return the loss."""
        loss = self.gradient(batch, z, l2)
        self.optimizer.step()
        return loss

    @torch.no_grad()
    def values(self, observations: Sequence[Observation], z: Tensor) -> np.ndarray:
        """Each observation's best values under its own indices: [observations, actions].

        z is [observations, indices, ...].
        """
        vectors, pixels, _ = zip(*observations, strict=True)
        # Copied into torch's memory, because a product's rounding can depend on its alignment.
        stacked = (torch.stack([*map(torch.from_numpy, each)]) for each in (vectors, pixels))
        x = to_inputs(*(each.to(self.device) for each in stacked))
        return self._act(x, z.to(self.device)).float().cpu().numpy()

    def _act(self, x: Tensor, z: Tensor) -> Tensor:
        return self._own_values(self.weights.enn, x, z)

    def _own_values(self, network: Function, x: Tensor, z: Tensor) -> Tensor:
        values = self.objective.values(network, x, z.flatten(0, 1))
        return values.unflatten(0, z.shape[:2]).amax(1).diagonal().T
