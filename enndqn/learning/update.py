"""The gradient step of eq. 8, as a pure function. Every backend computes this."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from enndqn.errors import UserError
from enndqn.losses import Function, Loss
from enndqn.replay.batch import Batch

BETA1, BETA2 = 0.9, 0.999


class State(NamedTuple):
    """Vectors in the order of the network's trained parameters."""

    online: Tensor  # θ
    target: Tensor  # θ_target
    mean: Tensor  # Adam's two moments
    square: Tensor


class Step(NamedTuple):
    """What changes from one update to the next. Adam's bias corrections are folded in."""

    l2: Any  # λ
    size: Any
    epsilon: Any


def update(
    network: Callable[[Tensor], Function],
    loss: Loss,
    state: State,
    batch: Batch,
    z: Tensor,
    step: Step,
) -> tuple[State, Tensor, Tensor]:
    """The next state, the gradient and the loss. `network` gives f(x, z) for any weights."""
    slope, value = gradient(network, loss, state.online, state.target, batch, z, step.l2)
    online, mean, square = adam(state.online, *state[2:], slope, step.size, step.epsilon, BETA1)
    return State(online, state.target, mean, square), slope, value


@torch.enable_grad()
def gradient(
    network: Callable[[Tensor], Function],
    loss: Loss,
    online: Tensor,
    target: Tensor,
    batch: Batch,
    z: Tensor,
    l2: Any,
) -> tuple[Tensor, Tensor]:
    online = online.detach().requires_grad_()
    value = objective(loss, network(online), network(target), online, batch, z, l2)
    return torch.autograd.grad(value, online)[0], value.detach()


def objective(
    loss: Loss,
    online: Function,
    target: Function,
    weights: Tensor,
    batch: Batch,
    z: Tensor,
    l2: Any,
) -> Tensor:
    """Eq. 8 divided by |D|, with ψ(θ) = λ‖θ‖² of eq. 7."""
    value = loss.loss(online, target, batch, z)
    if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
        raise UserError(
            f"{type(loss).__name__}.loss must return one number, as a tensor that was computed "
            "from the online network."
        )
    if batch.caution is not None:  # It moves the weights, and is left out of the reported loss.
        x: Any = batch.x
        legal = None if batch.masks is None else batch.masks[: batch.size]
        shortfall = batch.heads.shortfall(loss.values(online, x, z), batch.actions[0], legal)
        value = value + (batch.caution * (shortfall - shortfall.detach())).mean()
    return value + l2 * weights.square().sum() if isinstance(l2, Tensor) or l2 else value


def adam(
    weights: Any, mean: Any, square: Any, gradient: Any, size: Any, epsilon: Any, momentum: float
) -> tuple[Any, Any, Any]:
    """The next weights and moments. The kernel runs this on its vectors."""
    mean = momentum * mean + (1 - momentum) * gradient
    square = BETA2 * square + (1 - BETA2) * gradient * gradient
    return weights - size * mean / (torch.sqrt(square) + epsilon), mean, square
