"""Bayesian linear regression, with weights that all arms share and each arm's own.

Each feature's prior variance is fitted by the evidence (MacKay, 1992), so a useless one costs
little. Variances are in units of the noise's. Rows come as Gram matrices [arms, size + 1, size + 1]
of their features and then their reward. The first feature is the constant.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.bandit.features import CONSTANT, PRODUCT

DRAWS = 64
# Where data says little of a variance, it stays near that of its feature, then of its kind. A kind
# is held at effects that would only just show, which keeps the arms worth trying.
FEATURE_PULL, KIND_PULL, VISIBLE, VISIBLE_CONSTANT = 0.5, 0.5, 1.0, 10.0
ARM_PULL = 1.0
BLOCK = 64  # rows in one Kalman step


def _solved(precision: Tensor) -> tuple[Tensor, Tensor]:
    """Its Cholesky factor and its inverse."""
    root = torch.linalg.cholesky(precision)
    return root, torch.cholesky_inverse(root)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


class Posterior:
    """With `sharing` off, as for a lone output, all the variance is the arm's own."""

    def __init__(self, sharing: bool, rng: np.random.Generator) -> None:
        self._sharing, self._rng = sharing, rng
        self.variances = np.zeros((1, 0))  # [1 + arms, size]: the shared weights', then each arm's
        self.usual = np.full((2, PRODUCT + 1), 0.1)  # the same two, for each kind of feature
        self.noise = 1.0  # its standard deviation
        self.mean = np.zeros((0, 0))  # [arms, size]
        self.deviations = np.zeros((0, 0, 0))  # [arms, size, DRAWS], in opposite pairs
        self.covariance = np.zeros((0, 0, 0))  # [arms, size, size], given the shared weights

    def fit(self, gram: Tensor, kinds: np.ndarray) -> None:
        """Solve under the present variances, and then take them a step towards the evidence."""
        variances = self.usual[[0] + [1] * len(gram)][:, kinds]
        variances[: len(self.variances), : self.variances.shape[1]] = self.variances
        variances[0] = variances[0] if self._sharing else 1e-12
        variances[0, 0] = 1 if self._sharing else 1e-12
        shared, own = torch.from_numpy(1 / variances).split([1, len(gram)])
        squares, count = gram[:, :-1, :-1], gram[:, 0, 0].sum().item()
        centre = gram[:, 0, -1].sum().item() / count
        sums = gram[:, :-1, -1] - centre * squares[:, 0]
        root, covariance = _solved(squares + own.diag_embed())
        follows = covariance * own[:, None]  # how an arm's weights move with the shared ones
        alone, free = _times(covariance, sums), torch.eye(len(kinds)) - follows
        pooled_root, pooled = _solved(shared[0].diag() + (own[..., None] * free).sum(0))
        common = pooled @ (own * alone).sum(0)
        mean = alone + follows @ common
        total = gram[:, -1, -1].sum().item() - count * centre**2
        varies = total > 1e-13 * count * centre**2
        left = max(total - (sums * mean).sum().item(), 1e-4 * total)
        self.noise = (left / count) ** 0.5 if varies else abs(centre) or 1.0
        together = pooled @ (pooled_root @ torch.from_numpy(self._paired(len(kinds))))
        apart = root @ torch.from_numpy(self._paired(*mean.shape))
        self.deviations = (covariance @ apart + follows @ together).numpy()
        self.mean, self.covariance = mean.numpy().copy(), covariance.contiguous().numpy()
        self.mean[:, 0] += centre
        unsure = covariance.diagonal(0, 1, 2) + (free @ pooled * free).sum(-1)
        known = 1 - torch.vstack([pooled.diagonal(), unsure]).numpy() / variances
        sizes = (torch.vstack([common, mean - common]).numpy() / self.noise) ** 2
        self._reweigh(sizes, known.clip(0), kinds, count / len(gram))

    def _reweigh(self, sizes: Any, known: Any, kinds: np.ndarray, rows: float) -> None:
        """MacKay's update: squared weights ÷ the number of them that the data determines."""
        members = kinds == np.arange(self.usual.shape[1])[:, None]  # [kinds, size]
        visible = VISIBLE / members.sum(1).clip(1) ** 0.5
        visible[CONSTANT] = VISIBLE_CONSTANT
        size, count = (np.stack([x[0], x[1:].sum(0)]) for x in (sizes, known))
        self.usual = (size @ members.T + KIND_PULL * visible / rows) / (
            count @ members.T + KIND_PULL
        )
        shared, own = (size + FEATURE_PULL * self.usual[:, kinds]) / (count + FEATURE_PULL)
        by_arm = (sizes[1:] + ARM_PULL * own) / (known[1:] + ARM_PULL)
        by_arm[:, 0] = own[0]
        self.variances = np.vstack([shared, by_arm]).clip(1e-12, 1e3)

    def update(self, x: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """Kalman's step, until the next `fit`. Each draw sees the rewards with its own noise."""
        for arm in set(arms.tolist()):
            (own,) = (arms == arm).nonzero()
            for rows in (own[start : start + BLOCK] for start in range(0, len(own), BLOCK)):
                spread = x[rows] @ self.covariance[arm]  # [rows, size]
                gain = (np.linalg.inv(spread @ x[rows].T + np.eye(len(rows))) @ spread).T
                self.mean[arm] += gain @ (rewards[rows] - x[rows] @ self.mean[arm])
                errors = self._paired(len(rows)) - x[rows] @ self.deviations[arm]
                self.deviations[arm] += np.dot(gain, errors)
                self.covariance[arm] -= np.dot(gain, spread)

    def evidence_of_change(self, gram: Tensor) -> float:
        """The log Bayes factor that these rows' weights have moved, by as much as arms differ."""
        squares, variances = gram[:, :-1, :-1], torch.from_numpy(self.variances[1:])
        misses = (gram[:, :-1, -1] - _times(squares, torch.from_numpy(self.mean))) / self.noise
        root = torch.linalg.cholesky(squares + (1 / variances).diag_embed())
        gain = torch.linalg.solve_triangular(root, misses[..., None], upper=False).square().sum()
        cost = 2 * root.diagonal(0, 1, 2).log().sum() + variances.log().sum()
        return (gain - cost).item() / 2

    def _paired(self, *shape: int) -> np.ndarray:
        half = self._rng.standard_normal((*shape, DRAWS // 2))
        return np.concatenate([half, -half], -1)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
