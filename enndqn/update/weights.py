"""A network's trained parameters as one vector, so that Adam, L2 and averaging are one op each."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from enndqn.errors import UserError
from enndqn.networks.base import ENN, AdditiveENN
from enndqn.objectives import Function
from enndqn.sparse import Inputs, densify


class Weights:
    """θ and θ_target. The network's own parameters become views of θ."""

    def __init__(self, enn: ENN, inputs: int) -> None:
        self.enn, self.inputs = enn, inputs
        named = dict(enn.named_parameters())
        trained = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        if not trained:
            raise UserError(f"{type(enn).__name__} has no parameters to train.")
        self.shapes = {name: tensor.shape for name, tensor in trained.items()}
        self.frozen = {
            name: tensor.detach() for name, tensor in named.items() if name not in trained
        }
        self.frozen |= dict(enn.named_buffers())
        self.online = nn.Parameter(
            torch.cat([each.detach().flatten() for each in trained.values()])
        )
        self.target = self.online.detach().clone()
        for name, view in self.split(self.online.detach()).items():
            trained[name].data = view

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([shape.numel() for shape in self.shapes.values()])
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def readable(self, x: Inputs) -> Inputs:
        """x in a form that the network can read."""
        return x if isinstance(self.enn, AdditiveENN) else densify(x, self.inputs)

    def bind(self, vector: Tensor, frozen: dict[str, Tensor]) -> Function:
        """f(x, z) with these tensors in place of the network's own."""
        tensors = self.split(vector) | frozen
        return lambda x, z: functional_call(self.enn, tensors, (self.readable(x), z))
