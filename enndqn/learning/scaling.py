"""Brings observations and rewards to the size that the network and its prior are made for."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enndqn.envs.spaces import Observation
from enndqn.networks.sparse import Inputs, Sparse
from enndqn.replay.ring import Transitions
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.settings.groups import Group, setting

SPREAD = 3.0  # larger inputs let a small network learn sharp changes in value sooner
NEAR_UNIT_SIZE = (0.1, 10.0)  # bounds on the largest root mean square of an input
INPUT_LIMIT = 3.0  # times the largest usual input. Past it, inputs approach twice that.
TINY = float(np.finfo(np.float32).tiny)  # Training reads anything smaller as 0.
REWARD_LIMIT = 2.0  # in units, for a reward whose like has not been seen twice
ROUNDING = 1e-7  # A reward under this share of the others was meant to be 0.
MOST_PRIOR_GAIN = 10.0  # A larger prior takes long to cancel.


@dataclass(frozen=True)
class ScaleSettings(Group):
    normalise_rewards: bool = setting(False, "Learn from rewards divided by the largest so far.")
    normalise_observations: bool = setting(False, "Standardise observations far from unit size.")
    bear_outliers: bool = setting(False, "Limit a lone huge reward, and huge observations.")
    outweigh_costs: bool = setting(False, "Enlarge the prior where only doing nothing is free.")
    read_grids: bool = setting(False, "Read small grids of bytes as numbers, not as images.")


class ObservationScale(nn.Module):
    """Standardises the first `width` inputs, once `fit` has seen some.

    The map is then fixed, so that the prior stays a fixed function of the observation.
    """

    mean: Tensor
    gain: Tensor  # 0 for an input that passes as it is
    limit: Tensor  # only where outliers are borne

    def __init__(self, width: int, bear_outliers: bool = False) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.zeros(width))
        if bear_outliers:
            self.register_buffer("limit", torch.tensor(math.inf))
        self._refresh()
        self.register_load_state_dict_post_hook(ObservationScale._refresh)

    def fit(self, x: Inputs, ranks: Ranks = ALONE, standardise: bool = True) -> None:
        if standardise:
            self._fit_moments(x, ranks)
        if hasattr(self, "limit"):
            seen = self(x)
            sizes = (seen if isinstance(seen, Tensor) else seen.values).abs().amax(1).cpu()
            usual = ranks.maximum(sizes.sort().values[-min(2, len(sizes))].clamp(min=1))
            self.limit.copy_(INPUT_LIMIT * usual)
            self._refresh()

    def _fit_moments(self, x: Inputs, ranks: Ranks) -> None:
        """Leaves alone flags, constants, and observations that are sparse or near unit size."""
        dense = isinstance(x, Tensor)
        if not all(ranks.gather(dense)):
            return
        assert isinstance(x, Tensor)
        x = x[:, : len(self.mean)].cpu().double()
        if hasattr(self, "limit") and len(x) > 2:  # Each input's extremes give way to the next.
            ordered = x.sort(0).values
            x = x.clamp(ordered[1], ordered[-2])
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
        self.standardises = bool(self.gain.any())
        self._limit = float(getattr(self, "limit", math.inf))
        self._arrays = self.mean.cpu().numpy().copy(), self.gain.cpu().numpy().copy()

    def forward(self, x: Inputs) -> Inputs:
        """[..., inputs]."""
        if isinstance(x, Sparse):
            return x if self._limit == math.inf else Sparse(x.columns, self._squeeze(x.values))
        width = len(self.mean)
        if self.standardises:
            numbers = _standardised(torch, x[..., :width], self.mean, self.gain)
            x = torch.cat([numbers, x[..., width:]], dim=-1) if x.shape[-1] > width else numbers
        return x if self._limit == math.inf else self._squeeze(x)

    def _squeeze(self, x: Tensor) -> Tensor:
        return _squeezed(torch, x, self._limit)

    def of_observation(self, observation: Observation) -> Observation:
        vector = self.of_array(observation.vector)
        return observation if vector is observation.vector else observation._replace(vector=vector)

    def of_array(self, x: np.ndarray) -> np.ndarray:
        if self.standardises:
            x = _standardised(np, x, *self._arrays)
        if self._limit < math.inf and x.size and abs(x.item(abs(x).argmax())) > self._limit:
            x, beyond = x.copy(), np.flatnonzero(abs(x) > self._limit)  # a few, as a rule
            x.put(beyond, _squeezed(np, x.take(beyond), self._limit))
        return x


def _squeezed(library: ModuleType, x: Any, limit: float) -> Any:
    """Within twice the limit, in an order that is kept."""
    size = abs(x)
    outer = limit * (2 - limit / size.clip(min=limit))
    return library.where(size > limit, library.where(x < 0, -outer, outer), x)


def _standardised(library: ModuleType, x: Any, mean: Any, gain: Any) -> Any:
    """The logarithm tames states far from those that random actions reach."""
    standard = (x - mean) * gain
    return library.where(
        gain > 0, SPREAD * library.sign(standard) * library.log1p(abs(standard)), x
    )


class RewardScale:
    """The unit in which the network learns values: the size of the largest reward so far.

    To bear outliers, the very largest counts only if it makes the unit smaller, and is clipped.
    """

    def __init__(self, bear_outliers: bool = False, prior_gain: float = 1.0) -> None:
        self._bears = bear_outliers
        self.best, self.largest = -math.inf, 0.0
        self.usual_best, self.usual_largest = -math.inf, 0.0  # of all but the very largest
        self.prior_gain = prior_gain  # by which the prior was enlarged
        self.inherited = 0.0  # the unit of a policy that the run started from

    def observe(self, reward: float) -> None:
        if abs(reward) > self.largest:
            self.usual_best, self.usual_largest = self.best, self.largest
        else:
            self.usual_best = max(self.usual_best, reward)
            self.usual_largest = max(self.usual_largest, abs(reward))
        self.best, self.largest = max(self.best, reward), max(self.largest, abs(reward))
        if abs(self.best) < ROUNDING * self.usual_largest:
            self.best = self.usual_best = 0.0

    def weigh_costs(self, steps: Transitions, unit: float, ranks: Ranks) -> None:
        """Set `prior_gain` to twice the cost of random play, if one action costs and one is free.

        With less, the agent learns to stay still before anything has paid.
        """
        costs, cost = -steps.reward.clip(-(self.limit or math.inf)), 0.0
        costly = costs > ROUNDING * costs.max()
        paid, unpaid = ({*map(tuple, steps.action[each])} for each in (costly, ~costly))
        if not self.best and paid - unpaid and unpaid - paid:
            cost = costs.sum() / max((1 - steps.discount).sum(), 1) / unit  # over one horizon
        self.prior_gain = (
            ranks.average(torch.tensor(2 * float(cost))).clamp(1, MOST_PRIOR_GAIN).item()
        )

    def pool(self, ranks: Ranks) -> None:
        """Take in what the other ranks have seen."""
        state = self.state_dict()
        extremes = ranks.maximum(torch.tensor(list(state.values()), dtype=torch.float64))
        self.load_state_dict(dict(zip(state, extremes.tolist(), strict=True)))

    @property
    def unit(self) -> float:
        if self.inherited:
            return max(self.inherited, self.usual_largest if self._bears else self.largest)
        unit = _unit(self.best, self.largest)
        return min(unit, _unit(self.usual_best, self.usual_largest)) if self._bears else unit

    @property
    def limit(self) -> float | None:
        """On the size of one reward, in the rewards' own units. None while it would clip none."""
        limit = REWARD_LIMIT * self.unit
        return limit if self._bears and self.largest > limit else None

    def state_dict(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load_state_dict(self, state: dict[str, float]) -> None:
        vars(self).update(state)


def _unit(best: float, largest: float) -> float:
    # Where doing nothing is best so far, the other rewards are costs on the way to a goal not yet
    # found. Scaled up, they would outweigh the prior's optimism.
    return max(largest, TINY) if best and largest else max(largest, 1.0)
