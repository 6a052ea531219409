"""Frozen prior functions, which give an ENN its uncertainty before any data."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from enndqn.errors import require_between
from enndqn.networks.sparse import Inputs

MOST_VALUES = 2**21  # that calibration holds at once


class Prior(nn.Module):
    """gain · (function(x, z) − shift), never trained.

    On a problem of temperature T its scale is divided by T to the `temperature_power`.
    """

    shift: Tensor
    gain: Tensor

    def __init__(self, function: nn.Module, scale: float, temperature_power: float) -> None:
        super().__init__()
        require_between("prior_scale", scale, 0)
        self.function = function.requires_grad_(False)
        self.scale = scale
        self.temperature_power = temperature_power
        self.register_buffer("shift", torch.tensor(0.0))
        self.register_buffer("gain", torch.tensor(float(scale)))

    def forward(self, x: Inputs, z: Tensor) -> Tensor:
        return self.gain * (self.function(x, z) - self.shift)

    def temper(self, temperature: float) -> None:
        self.gain.fill_(self.scale / temperature**self.temperature_power)

    def calibrate(self, x: Inputs, z: Tensor, average: Callable[[Tensor], Tensor]) -> None:
        """Set the mean to 0 and the standard deviation to `scale` (section 6.2).

        The moments are over inputs, outputs and indices together, since a bandit has only one
        observation. `average` pools them over processes.
        """
        moments = torch.zeros(2, dtype=torch.float64)
        for block in z.split(max(MOST_VALUES // self.function(x, z[:1]).numel(), 1)):
            values = self.function(x, block).cpu().double()  # Some GPUs have no float64.
            moments += torch.stack([values.mean(), values.square().mean()]) * (len(block) / len(z))
        mean, square = average(moments)
        deviation = (square - mean**2).sqrt()
        self.shift.copy_(mean)
        if deviation > 0:
            self.gain.copy_(self.scale / deviation)


@torch.no_grad()
def calibrate_priors(
    network: nn.Module, x: Inputs, z: Tensor, average: Callable[[Tensor], Tensor]
) -> None:
    """Calibrate each prior on what it reads when the network reads x: features, under a torso."""
    read: list[Inputs] = []
    for prior in priors_of(network):
        with prior.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0])):
            network(x, z[:1])
        prior.calibrate(read.pop(), z, average)


def priors_of(network: nn.Module) -> list[Prior]:
    return [module for module in network.modules() if isinstance(module, Prior)]
