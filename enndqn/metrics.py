"""Regret, and the quality of marginal and joint predictions, as torchmetrics Metrics."""

import math
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from enndqn.losses import select

__all__ = ["JointKL", "MarginalKL", "Regret"]


class Regret(Metric):
    """Total regret (eq. 3): the sum of the episodes' regrets."""

    higher_is_better = False
    full_state_update = False
    total: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.tensor(0.0, dtype=torch.float64), "sum", persistent=True)

    def update(self, regret: float | Tensor) -> None:
        self.total += regret.sum() if isinstance(regret, Tensor) else regret

    def compute(self) -> Tensor:
        return self.total


class JointKL(Metric):
    """The KL divergence from the true distribution of τ labels to an ENN's joint one (eq. 4).

    It is a Monte Carlo estimate, from labels that were drawn from the true distribution.
    """

    higher_is_better = False
    full_state_update = False
    total: Tensor
    draws: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.tensor(0.0, dtype=torch.float64), "sum")
        self.add_state("draws", torch.tensor(0), "sum")

    def update(self, logits: Tensor, true_logits: Tensor, labels: Tensor) -> None:
        """Add draws of τ inputs each.

        Args:
            logits: The ENN's. A draw's inputs share an index: [indices, draws, τ, classes].
            true_logits: [draws, τ, classes].
            labels: [draws, τ].
        """
        truth = select(true_logits.log_softmax(-1), labels).sum(-1)  # [draws]
        by_index = select(logits.log_softmax(-1), labels).sum(-1)  # [indices, draws]
        self.total += (truth - by_index.logsumexp(0) + math.log(len(logits))).sum()
        self.draws += len(labels)

    def compute(self) -> Tensor:
        return self.total / self.draws


class MarginalKL(JointKL):
    """The same divergence for one label at a time: τ = 1."""

    def update(self, logits: Tensor, true_logits: Tensor, labels: Tensor) -> None:
        """[indices, ..., classes], [..., classes] and [...]. Each input is its own draw."""
        super().update(
            logits.flatten(1, -2)[:, :, None],
            true_logits.flatten(0, -2)[:, None],
            labels.flatten()[:, None],
        )
