"""Brings rewards to the size that the network and its prior are made for, as the data comes."""

import math
from bisect import insort
from typing import Any, NamedTuple

import numpy as np
import torch

from enndqn.replay.ring import Transitions
from enndqn.runtime.ranks import Ranks

TINY = float(np.finfo(np.float32).tiny)  # Training reads anything smaller as 0.
REWARD_LIMIT = 2.0  # in units, for a reward whose like is too rare to trust
MOST_OUTLIERS = 5  # at each end. One is borne at first, and one more whenever the steps double.
ROUNDING = 1e-7  # A reward under this share of the others was meant to be 0.
DWARFING = 3.0  # spreads of the rewards, from which an offset hides them
MOST_PRIOR_GAIN = 10.0  # A larger prior takes long to cancel.


class Units(NamedTuple):
    """The network learns from (reward − offset) ÷ unit."""

    unit: float = 1.0
    offset: float = 0.0
    horizon: float = 1.0  # the discounted steps for which a value counts the offset

    def restored(self, values: Any) -> Any:
        """The network's values, in the rewards' own units."""
        return values * self.unit + self.offset * self.horizon


class RewardScale:
    """The unit is the size of the largest reward so far, but for any outliers, which are clipped.

    Args:
        horizon: 1 / (1 − γ). If given, an offset is taken out while that changes no action's rank.
    """

    def __init__(self, bear_outliers: bool = False, horizon: float = 0.0) -> None:
        self._bears, self._horizon = bear_outliers, horizon
        # The extremes so far, from the outside in. The highest are negated, so that both ascend.
        self._highest: list[float] = []
        self._lowest: list[float] = []
        self._count = 0
        # Within an episode: the first step that has ever terminated one, and the last that has not.
        self.ends_at, self.goes_to = math.inf, 0.0
        self._goal = 0.0  # the most that a terminating step has paid
        self.prior_gain = 1.0  # by which the prior was enlarged
        self.inherited: Units | None = None  # from a policy that the run started from
        self._settle()

    def observe(self, reward: float, terminated: bool = False, step: float = 1) -> None:
        """`step` counts from 1 in each episode."""
        self._count += 1
        changed = step < self.ends_at if terminated else step > self.goes_to
        if changed:
            self.ends_at, self.goes_to = (
                (step, self.goes_to) if terminated else (self.ends_at, step)
            )
        changed = (changed and self.ends_at < math.inf) or self._count.bit_count() == 1
        if terminated and reward > self._goal:
            self._goal, changed = reward, True
        for extremes, key in ((self._highest, -reward), (self._lowest, reward)):
            if len(extremes) <= MOST_OUTLIERS or key < extremes[-1]:
                insort(extremes, key)
                del extremes[MOST_OUTLIERS + 1 :]
                changed = True
        if changed:
            self._settle()

    def _settle(self) -> None:
        outliers = min(max(self._count.bit_length() - 7, 1), MOST_OUTLIERS, (self._count - 1) // 2)
        whole, usual = self._range(0), self._range(max(outliers, 0) * self._bears)
        source, mixed = self.inherited, self.ends_at <= self.goes_to
        if mixed and usual[1] <= 0 < self._goal:  # Clipped, it might not seem worth its costs.
            usual = usual[0], self._goal
        self.worst, self.best = whole
        self.largest = max(map(abs, whole))
        offset = self._offset(*usual)
        unit = min(_unit(low - offset, high - offset) for low, high in (whole, usual))
        if source and (not self._count or abs(offset - source.offset) <= 4 * source.unit):
            (_, high), size = usual, max(abs(each - source.offset) for each in whole)
            # Rewards far smaller than the source's are of another task, unless none has paid yet.
            if high <= source.offset or size > source.unit / 30:
                offset = 0.0 if mixed else source.offset
                unit = max(source.unit, *(abs(each - offset) for each in usual))
        self.units = Units(unit, offset, self._steps_left())
        beyond = max(abs(each - offset) for each in whole) > REWARD_LIMIT * unit
        # On the size of one reward less the offset. None while it would clip none.
        self.limit = REWARD_LIMIT * unit if self._bears and beyond else None

    def _range(self, outliers: int) -> tuple[float, float]:
        if not self._count:
            return 0.0, 0.0
        low, high = self._lowest[outliers], -self._highest[outliers]
        return low, 0.0 if abs(high) < ROUNDING * abs(low) else high

    def _offset(self, low: float, high: float) -> float:
        """Where an episode may end or go on at the same step, an offset is part of the task."""
        if not self._horizon or self.ends_at <= self.goes_to:
            return 0.0
        # Costs stay costs, as large as their spread: values of 0 are then optimistic.
        offset = low if low > 0 else min(2 * high - low, 0.0) * (high > low)
        # What it adds to a value then depends on the time left, so it goes only if it has to.
        return offset * (
            not 1 < self.ends_at < math.inf or abs(offset) > DWARFING * (high - low) > 0
        )

    def _steps_left(self) -> float:
        """Discounted, and on average over an episode."""
        if not self._horizon or self.ends_at == math.inf:
            return self._horizon
        discount, length = 1 - 1 / self._horizon, self.ends_at
        if length == 1 or length <= self.goes_to:
            return 1.0
        return self._horizon * (1 - self._horizon * discount * (1 - discount**length) / length)

    def weigh_costs(self, steps: Transitions, unit: float, ranks: Ranks) -> None:
        """Set `prior_gain` to twice the cost of random play, if one action costs and one is free.

        With less, the agent learns to stay still before anything has paid.
        """
        costs, cost = -steps.reward.clip(-(self.limit or math.inf)), 0.0
        costly = costs > ROUNDING * costs.max()
        _, action, times = np.unique(steps.action, axis=0, return_inverse=True, return_counts=True)
        paid = np.bincount(action.ravel(), costly)[times > 2] / times[times > 2]  # not by chance
        if not self.best and 0 in paid and 1 in paid:
            cost = costs.sum() / max((1 - steps.discount).sum(), 1) / unit  # over one horizon
        gain = ranks.average(torch.tensor(2 * float(cost)))
        self.prior_gain = gain.clamp(1, MOST_PRIOR_GAIN).item()

    def pool(self, ranks: Ranks) -> None:
        """Take in the other ranks' extremes. All ranks have seen equally many rewards."""
        negated = [-each for each in (*self._highest, *self._lowest, self.ends_at)]
        own = torch.tensor([*negated, self.goes_to, self._goal], dtype=torch.float64)
        *pooled, ends_at, goes_to, self._goal = ranks.maximum(own).tolist()
        keys, half = [-each for each in pooled], len(self._highest)
        self._highest, self._lowest = keys[:half], keys[half:]
        self.ends_at, self.goes_to = -ends_at, goes_to
        self._settle()

    def inherit(self, units: Units) -> None:
        self.inherited = units
        self._settle()

    def state_dict(self) -> dict[str, Any]:
        return {
            "highest": [-each for each in self._highest],
            "lowest": list(self._lowest),
            "count": self._count,
            "steps": (self.ends_at, self.goes_to),
            "goal": self._goal,
            "prior_gain": self.prior_gain,
            "inherited": self.inherited and tuple(self.inherited),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._highest, self._lowest = [-each for each in state["highest"]], list(state["lowest"])
        self._count, (self.ends_at, self.goes_to) = state["count"], state["steps"]
        self._goal, self.prior_gain = state["goal"], state["prior_gain"]
        self.inherited = state["inherited"] and Units(*state["inherited"])
        self._settle()


def _unit(low: float, high: float) -> float:
    # Where doing nothing is best so far, the other rewards are costs on the way to a goal not yet
    # found. Scaled up, they would outweigh the prior's optimism.
    return max(abs(low), abs(high), TINY if high else 1.0)
