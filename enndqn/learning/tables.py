"""Weights with a row for each of many inputs, of which a sparse batch reads few."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from enndqn.learning.update import BETA1, Step
from enndqn.learning.weights import Weights

FEWEST_ROWS = 1024  # Stepping a smaller table whole costs little.
TARGET, AVERAGE, SQUARE = range(3)


class Tables:
    """Lets an update pass over the rows that it does not read.

    With no momentum, such a row's weights stand still. Three things move on without it: the target
    and the average approach the weights, and Adam's mean square fades. Each has a clock, which is
    the logarithm of the share of the gap that is left. A row's stamp is the clock's reading when it
    last caught up.

    With no tables, `rest` is the whole vector and nothing is put off.
    """

    def __init__(self, weights: Weights, wanted: bool) -> None:
        self._weights = weights
        self.rows = weights.inputs if wanted and weights.inputs >= FEWEST_ROWS else 0
        spans, start, end = [], 0, 0
        self.rest: list[slice] = []
        for name, shape in weights.shapes.items():
            if name in weights.enn._tables and shape[0] == self.rows:
                spans.append((start, shape[1]))
                self.rest += [slice(end, start)] * (start > end)
                end = start + shape.numel()
            start += shape.numel()
        self.rest.append(slice(end, None))
        self.spans = np.array(spans)  # each table's start in the vector, and its width
        self.rows *= bool(spans)
        self.clocks, self.stamps = np.zeros(3), np.zeros((3, self.rows))
        self.gradient_is_zero = False  # in the tables, as an update of some rows leaves it

    @property
    def _online(self) -> Tensor:
        return self._weights.online.detach()

    def _of(self, vector: Tensor) -> list[Tensor]:
        return [vector[at : at + self.rows * n].view(self.rows, n) for at, n in self.spans]

    def approach(self, vector: Tensor, which: int, rate: float) -> None:
        """Move the target or the average this share of the way to the weights."""
        if not self.rows:
            vector.copy_(self._online) if rate == 1 else vector.lerp_(self._online, rate)
            return
        for part in self.rest:
            vector[part].lerp_(self._online[part], rate)
        self.clocks[which] += math.log(max(1 - rate, 1e-30))

    def settled(self, vector: Tensor, which: int) -> Tensor:
        """The vector as it would be had no row been passed over: a copy, if that differs."""
        if (self.stamps[which] == self.clocks[which]).all():
            return vector
        kept = torch.tensor(np.exp(self.clocks[which] - self.stamps[which])).float()
        kept, vector = kept.to(vector.device)[:, None], vector.clone()
        for table, online in zip(self._of(vector), self._of(self._online), strict=True):
            table.mul_(kept) if which == SQUARE else table.lerp_(online, 1 - kept)
        return vector

    def settle(self, optimizer: Optimizer) -> None:
        """Before an update that touches every row."""
        target, average = self._weights.target, self._weights.average
        square = next((each.get("exp_avg_sq") for each in optimizer.state.values()), None)
        for which, vector in enumerate((target, average, square)):
            if vector is not None and vector.shape == target.shape:
                vector.copy_(self.settled(vector, which))
        self.stamps[:], self.gradient_is_zero = self.clocks[:, None], False

    def spend_momentum(self, moments: tuple[Tensor, Tensor], step: Step) -> None:
        """Take at once the steps that Adam's momentum would spread over the next updates."""
        size = step.size * BETA1 / (1 - BETA1)
        for table, mean, square in zip(*map(self._of, (self._online, *moments)), strict=True):
            table.addcdiv_(mean, square.sqrt().add_(step.epsilon), value=-size)
            mean.zero_()

    def state_dict(self) -> dict[str, Any]:
        """Catching up would round, and then saving would change a run."""
        return {"clocks": torch.tensor(self.clocks), "stamps": torch.tensor(self.stamps)}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        self.clocks[:] = state["clocks"].numpy() if state else 0
        self.stamps[:] = state["stamps"].numpy() if state else 0
