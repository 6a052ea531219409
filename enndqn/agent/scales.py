"""Keeps the network's inputs and rewards near unit size, whatever units the task has."""

import math

import numpy as np
import torch

from enndqn.agent.settings import Settings
from enndqn.envs.spaces import Spaces
from enndqn.learning.observation_scale import ObservationScale, is_due
from enndqn.learning.reward_scale import RewardScale, Units
from enndqn.losses import Loss, TemporalDifference
from enndqn.replay.batch import Batch
from enndqn.replay.ring import Replay
from enndqn.runtime.ranks import Ranks

SAMPLE = 2**18  # numbers in the sample behind a fit, in 256 to 4,096 rows


class Scales:
    def __init__(
        self, settings: Settings, spaces: Spaces, replay: Replay, loss: Loss, ranks: Ranks
    ) -> None:
        self._settings, self._replay, self._ranks = settings, replay, ranks
        width = replay.observations.width
        self.inputs = ObservationScale(width, settings.bear_outliers)
        # What an offset adds to a value is known only for the TD loss, and with a discount.
        is_td = type(loss) is TemporalDifference
        shifts = settings.normalise_rewards and is_td and settings.discount < 1
        self._horizon = 1 / (1 - settings.discount) if shifts else 0.0
        self.rewards = RewardScale(settings.bear_outliers, self._horizon)
        # A memory's summary, which comes first, and grids and categories are in scale as they are.
        kinds = [field.kind for field in spaces.vector_fields for _ in range(field.size)]
        own = [kind == "numbers" and settings.normalise_observations for kind in kinds]
        self._numbers = torch.tensor(([False] * width + own)[len(own) :], dtype=torch.bool)
        wanted = settings.normalise_observations or settings.bear_outliers
        self._follows = wanted and settings.torso is None  # which may be trained on raw inputs
        self.fitted_at = 0  # a step

    def observe(self, reward: float, terminated: bool, step: int) -> None:
        self.rewards.observe(self._replay.clipped(reward), terminated, step)

    def recount(self) -> None:
        """Go by the rewards that the replay holds, and no others."""
        old, steps = self.rewards, self._replay.held()
        self.rewards = RewardScale(self._settings.bear_outliers, self._horizon)
        self.rewards.prior_gain, self.rewards.inherited = old.prior_gain, old.inherited
        self.rewards.ends_at, self.rewards.goes_to = old.ends_at, old.goes_to
        known = old.goes_to or old.ends_at < math.inf  # or else, any end may have been early
        for reward, discount in zip(steps.reward.tolist(), steps.discount.tolist(), strict=True):
            ends = discount == 0
            self.rewards.observe(reward, ends, old.ends_at if known and ends else 1)

    def follow(self, before: int, steps: int) -> None:
        """Fit the inputs' scale as the random steps end, and from then on ever more seldom."""
        first = self._settings.random_steps
        if not self._follows or steps < first or steps <= self.fitted_at:
            return
        if before >= first and not is_due(before, steps):
            return
        store = self._replay.observations
        rows = self._replay.spread(int(np.clip(SAMPLE // max(store.slots, 1), 256, 4096)))
        self.inputs.fit(store.read(rows)[0], self._numbers, steps - self.fitted_at, self._ranks)
        self.fitted_at = steps

    @property
    def units(self) -> Units:
        return self.rewards.units if self._settings.normalise_rewards else Units()

    def batch(self, rows: np.ndarray) -> Batch:
        rewards = self.rewards
        if self._ranks.size > 1:
            rewards.pool(self._ranks)
        unit, offset, _ = self.units
        ceiling = 0.0 if self._settings.cap_values and rewards.best < offset else math.inf
        return self._replay.batch(rows, self.inputs.of_inputs, unit, rewards.limit, ceiling, offset)
