"""A network's trained parameters as one vector, so that Adam, L2 and averaging are one op each."""

from collections import OrderedDict
from itertools import product

import torch
from torch import Tensor, nn
from torch.func import functional_call

from enndqn.errors import UserError
from enndqn.losses import Function
from enndqn.networks.base import ENN, AdditiveENN
from enndqn.networks.sparse import Inputs, densify

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Weights:
    """θ, θ_target and any average of θ. The network's own parameters become views of θ."""

    def __init__(self, enn: ENN, inputs: int, averaged: bool = False) -> None:
        self.enn, self.inputs = enn, inputs
        trained = {name: each for name, each in enn.named_parameters() if each.requires_grad}
        if not trained:
            raise UserError(f"{type(enn).__name__} has no parameters to train.")
        self.shapes = {name: tensor.shape for name, tensor in trained.items()}
        self.target = torch.cat([each.detach().flatten() for each in trained.values()])
        self.online = nn.Parameter(self.target.clone())
        self.average = self.target.clone() if averaged else None
        self.follow_network()
        self._hook_tables = [getattr(module, name) for module in enn.modules() for name in HOOKS]
        for parameter, name in product([self.online, *trained.values()], TENSOR_HOOKS):
            if getattr(parameter, name) is None:  # Made now, since asking a tensor is slow.
                setattr(parameter, name, OrderedDict())
            self._hook_tables.append(getattr(parameter, name))

    def follow_network(self) -> None:
        """Gather the parameters into θ, on whichever device they now are."""
        named = dict(self.enn.named_parameters())
        trained = [named.pop(name) for name in self.shapes]
        self.frozen = {name: each.detach() for name, each in named.items()}
        self.frozen |= dict(self.enn.named_buffers())
        self.online.grad = None
        self.online.data = vector = torch.cat([each.detach().flatten() for each in trained])
        for parameter, view in zip(trained, self.split(self.online.detach()).values(), strict=True):
            parameter.data = view
        self.target, self.gradient = self.target.to(vector.device), torch.zeros_like(vector)
        self.average = None if self.average is None else self.average.to(vector.device)
        views = [self.gradient, *self.split(self.gradient).values()]
        self._gradients = list(zip([self.online, *trained], views, strict=True))
        self.attach_gradient()

    def is_whole(self) -> bool:
        """Whether the parameters are still views of θ."""
        return self._gradients[1][0].data_ptr() == self.online.data_ptr()

    def attach_gradient(self) -> None:
        """Make every parameter's `grad` a view of `gradient`, as `zero_grad` may have undone."""
        for parameter, view in self._gradients:
            parameter.grad = view

    def gathered_gradient(self) -> Tensor:
        """`gradient`, with any `grad` that a hook has replaced rather than changed in place."""
        for parameter, view in self._gradients:
            if parameter.grad is not view:
                view.copy_(0 if parameter.grad is None else parameter.grad)  # type: ignore[arg-type]
                parameter.grad = view
        return self.gradient

    def has_hooks(self) -> bool:
        """Whether the network or its parameters have hooks, which only the plain backend calls."""
        return any(self._hook_tables)

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([shape.numel() for shape in self.shapes.values()])
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def readable(self, x: Inputs) -> Inputs:
        """x in a form that the network can read."""
        return x if isinstance(self.enn, AdditiveENN) else densify(x, self.inputs)

    def __call__(self, x: Inputs, z: Tensor) -> Tensor:
        """f_θ(x, z)."""
        return self.enn(self.readable(x), z)

    def bind(self, vector: Tensor, frozen: dict[str, Tensor] | None = None) -> Function:
        """f(x, z) with these tensors in place of the network's own."""
        tensors = self.split(vector) | (frozen or {})
        return lambda x, z: functional_call(self.enn, tensors, (self.readable(x), z))
