"""Adam for the tuned paths, on the state of a `torch.optim.Adam` so that paths can alternate."""

import torch
from torch import Tensor

BETA1, BETA2 = 0.9, 0.999


def make_adam(weights: Tensor, learning_rate: float, epsilon: float) -> torch.optim.Adam:
    optimizer = torch.optim.Adam([weights], learning_rate, (BETA1, BETA2), epsilon)
    optimizer.state[weights] = {
        "step": torch.tensor(0.0),
        "exp_avg": torch.zeros_like(weights),
        "exp_avg_sq": torch.zeros_like(weights),
    }
    return optimizer


class AdamState:
    """A view of the optimiser's state. Loading a checkpoint replaces that, so make this after."""

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        (self._group,) = optimizer.param_groups
        (state,) = optimizer.state.values()
        self.mean, self.square = state["exp_avg"], state["exp_avg_sq"]
        self._steps = state["step"].numpy()

    def advance(self) -> tuple[float, float]:
        """Count a step. Returns its size and epsilon, with both bias corrections folded in."""
        self._steps[()] = steps = self._steps.item() + 1
        root = (1 - BETA2**steps) ** 0.5
        return self._group["lr"] * root / (1 - BETA1**steps), self._group["eps"] * root


def adam_step(
    weights: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, size: Tensor, epsilon: Tensor
) -> None:
    mean.copy_(BETA1 * mean + (1 - BETA1) * gradient)
    square.copy_(BETA2 * square + (1 - BETA2) * gradient * gradient)
    weights.copy_(weights - size * mean / (square.sqrt() + epsilon))
