"""How much of the loss is noise. Where states differ widely in value, a large loss fits well."""

from dataclasses import dataclass

PERIOD = 100  # updates, of which one stands for all
NOISY_LOSS = 0.1  # of the values' variance. A smaller loss makes an update noisy in part.
LEAST_STEP = 0.1  # of the step size, so that a settled agent still follows a change


@dataclass
class Noise:
    latest: float = 0.0  # from 0 to 1
    updates: float = 0.0  # the noisy ones so far

    def observe(self, loss: float, variance: float) -> None:
        self.latest = min(abs(loss) / max(variance, 1) / NOISY_LOSS, 1)
        self.updates += PERIOD * self.latest

    def step_share(self, settle_after: int) -> float:
        """Small steps average out noise. Rare rewards make little of it, and much to learn."""
        settled = self.updates / settle_after if settle_after else 0.0
        return max(1 / max(settled, 1), LEAST_STEP)
