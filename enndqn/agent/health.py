"""Says so, once for each kind of trouble, when learning has gone wrong."""

import logging
import math

import numpy as np

log = logging.getLogger(__name__)

PERIOD = 1000  # updates between checks
SLACK = 10.0  # times the prior's scale. Optimism adds up along a path: to 7 on DeepSea 100.
EXPLOSION = 1000.0  # times the least mean loss of any period
LONG_EPISODE = 10_000  # steps


class Health:
    def __init__(self, copies: int) -> None:
        self._began = np.zeros(copies, np.int64)  # the step at which each copy's episode did
        self._longest = 0
        self._total_loss, self._least_loss = 0.0, math.inf
        self._said: set[str] = set()

    def begin_episode(self, copy: int | slice, step: int) -> None:
        if isinstance(copy, int):
            self._longest = max(self._longest, step - self._began[copy])
        self._began[copy] = step

    def add_loss(self, loss: float) -> None:
        self._total_loss += loss

    def check_loss(self, update: int) -> None:
        mean, self._total_loss = self._total_loss / PERIOD, 0.0
        if mean > EXPLOSION * max(self._least_loss, 1.0):
            self._say(
                "loss",
                f"By update {update:,} the loss has grown from {self._least_loss:.3g} to {mean:.3g}"
                ". Lower model.learning_rate, or set model.normalise_rewards and model.huber.",
            )
        self._least_loss = min(self._least_loss, mean)

    def check_values(
        self, update: int, value: float, allowed: tuple[float, float], prior: float
    ) -> None:
        """All in the rewards' own units. `value` is the mean of recent states' values."""
        low, high = allowed
        if not 1.5 * low - SLACK * prior <= value <= 1.5 * high + SLACK * prior:
            self._say(
                "values",
                f"At update {update:,} the values average {value:,.3g}, but the rewards so far "
                f"allow only {low:,.3g} to {high:,.3g}. Lower model.discount or "
                "model.enn.prior_scale, or start from the recommended config.",
            )

    def check_rewards(self, largest: float) -> None:
        if 0 < largest < np.finfo(np.float32).tiny:
            self._say("rewards", f"Rewards of {largest:.3g} are 0 in float32. Scale them up.")

    def check_episodes(self, step: int) -> None:
        lasted = step - self._began.max()
        if lasted / len(self._began) >= LONG_EPISODE and lasted > 10 * self._longest:
            self._say(
                "episodes",
                f"No episode has ended in {lasted:,} steps. Unless the task has no end, the agent "
                "may be going in circles: add gymnasium.wrappers.TimeLimit to env.wrappers.",
            )

    def _say(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning(text)
