"""Brings observations and rewards to the size that the network and its prior are made for."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enndqn.envs.spaces import Observation
from enndqn.networks.sparse import Inputs
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.settings.groups import Group, setting

SPREAD = 3.0  # larger inputs let a small network learn sharp changes in value sooner
NEAR_UNIT_SIZE = (0.1, 10.0)  # bounds on the largest root mean square of an input


@dataclass(frozen=True)
class ScaleSettings(Group):
    normalise_rewards: bool = setting(False, "Learn from rewards divided by the largest so far.")
    normalise_observations: bool = setting(False, "Standardise observations far from unit size.")


class ObservationScale(nn.Module):
    """Standardises the first `width` inputs, once `fit` has seen some.

    The map is then fixed, so that the prior stays a fixed function of the observation.
    """

    mean: Tensor
    gain: Tensor  # 0 for an input that passes as it is

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.zeros(width))
        self.active = False
        self.register_load_state_dict_post_hook(ObservationScale._refresh)

    def fit(self, x: Inputs, ranks: Ranks = ALONE) -> None:
        """Leaves alone flags, constants, and observations that are sparse or near unit size."""
        dense = isinstance(x, Tensor)
        if not all(ranks.gather(dense)):
            return
        assert isinstance(x, Tensor)
        x = x[:, : len(self.mean)].cpu().double()
        mean = ranks.average(x.mean(0))
        deviation = ranks.average((x - mean).square().mean(0)).sqrt()
        not_flags = ranks.average((x * (x.abs() - 1)).abs().mean(0)) > 0  # beyond −1, 0 and 1
        numbers = not_flags & (deviation > 1e-6 * mean.abs())
        # These need no help, and centred on the first states they explore less (MountainCar).
        least, most = NEAR_UNIT_SIZE
        if not numbers.any() or least <= mean.hypot(deviation)[numbers].max() <= most:
            return
        self.mean.copy_(mean)
        self.gain.copy_(torch.where(numbers, 1 / deviation, 0))
        self._refresh()

    def _refresh(self, *_: object) -> None:
        self.active = bool(self.gain.any())
        self._arrays = self.mean.cpu().numpy().copy(), self.gain.cpu().numpy().copy()

    def forward(self, x: Inputs) -> Inputs:
        """[..., inputs]."""
        if not self.active:
            return x
        assert isinstance(x, Tensor)
        width = len(self.mean)
        if x.shape[-1] > width:
            return torch.cat([self(x[..., :width]), x[..., width:]], dim=-1)
        return _standardised(torch, x, self.mean, self.gain)

    def of_observation(self, observation: Observation) -> Observation:
        return observation._replace(vector=_standardised(np, observation.vector, *self._arrays))

    def of_batch(self, x: Inputs) -> Inputs:
        """As `forward`, but through NumPy where it can: on small arrays that is far quicker."""
        if isinstance(x, Tensor) and x.is_cpu and x.shape[-1] == len(self.mean):
            # Copied into torch's memory, because a product's rounding can depend on its alignment.
            return torch.from_numpy(_standardised(np, x.numpy(), *self._arrays)).clone()
        return self(x)


def _standardised(library: ModuleType, x: Any, mean: Any, gain: Any) -> Any:
    """The logarithm tames states far from those that random actions reach."""
    standard = (x - mean) * gain
    return library.where(
        gain > 0, SPREAD * library.copysign(library.log1p(abs(standard)), standard), x
    )


class RewardScale:
    """The unit in which the network learns values: the size of the largest reward so far."""

    def __init__(self) -> None:
        self.best, self.largest = -math.inf, 0.0

    def observe(self, reward: float) -> None:
        self.best, self.largest = max(self.best, reward), max(self.largest, abs(reward))

    def pool(self, ranks: Ranks) -> None:
        """Take in what the other ranks have seen."""
        extremes = torch.tensor([self.best, self.largest], dtype=torch.float64)
        self.best, self.largest = ranks.maximum(extremes).tolist()

    @property
    def unit(self) -> float:
        # Where doing nothing is best so far, the other rewards are costs on the way to a goal not
        # yet found. Scaled up, they would outweigh the prior's hope of it.
        return self.largest if self.best and self.largest else max(self.largest, 1.0)
