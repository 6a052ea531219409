"""Adam for the fast paths, on the state of a `torch.optim.Adam` so that paths can alternate."""

from torch import Tensor
from torch.optim import Optimizer

from enndqn.learning.optimiser import BETAS

BETA1, BETA2 = BETAS


class AdamState:
    """A view of the optimiser's state."""

    def __init__(self, adam: Optimizer) -> None:
        self._states, (self._group,) = adam.state, adam.param_groups
        (state,) = adam.state.values()
        self.mean, self.square = state["exp_avg"], state["exp_avg_sq"]
        self._steps = state["step"].numpy()

    def views(self, adam: Optimizer) -> bool:
        """Loading a state replaces the optimiser's tensors, and leaves a view of the old ones."""
        return adam.state is self._states

    def advance(self) -> tuple[float, float]:
        """Count a step, and return its `constants`."""
        self._steps[()] = self._steps.item() + 1
        return self.constants()

    def constants(self) -> tuple[float, float]:
        """The last step's size and epsilon, with both bias corrections folded in."""
        steps = self._steps.item()
        root = (1 - BETA2**steps) ** 0.5
        return self._group["lr"] * root / (1 - BETA1**steps), self._group["eps"] * root


def adam_step(
    weights: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, size: Tensor, epsilon: Tensor
) -> None:
    mean.copy_(BETA1 * mean + (1 - BETA1) * gradient)
    square.copy_(BETA2 * square + (1 - BETA2) * gradient * gradient)
    weights.copy_(weights - size * mean / (square.sqrt() + epsilon))
