"""LinUCB (Li et al., 2010) and linear Thompson sampling, at every setting of a grid at once."""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.tables import Problem

WIDTHS = (0.01, 0.03, 0.1, 0.3, 1, 3)  # Each multiplies the posterior's deviation
SCALINGS = ("raw", "standardised", "range")
SETTINGS = list(product(SCALINGS, WIDTHS))


def features(contexts: pd.DataFrame, scaling: str) -> np.ndarray:
    """One-hot categories and a constant. The scale comes from all rows, future ones too."""
    x = pd.get_dummies(contexts, drop_first=True).to_numpy(float)
    spread = {"standardised": x.std(0), "range": np.ptp(x, axis=0)}.get(scaling)
    if spread is not None:
        x = (x - x.mean(0)) / np.where(spread, spread, 1)
    return np.c_[x, np.ones(len(x))]


def mistakes(problem: Problem, sample: bool, seed: int) -> np.ndarray:
    """[rounds, settings]. Each arm has its own ridge regression, with a penalty of 1."""
    rng, each = np.random.default_rng(seed), np.arange(len(SETTINGS))
    scaled = np.stack([features(problem.contexts, scaling) for scaling in SCALINGS], 1)
    width, size = np.array([[width] for _, width in SETTINGS]), scaled.shape[2]
    covariance = np.tile(np.eye(size), (len(each), problem.arms, 1, 1))
    weights, wrong = np.zeros(covariance.shape[:3]), []
    for rows, right, pay in zip(scaled, problem.right, problem.rewards, strict=True):
        x = rows.repeat(len(WIDTHS), 0)[:, None]  # [settings, 1, size]
        gain = (covariance @ x[..., None])[..., 0]  # [settings, arms, size]
        mean, variance = (weights * x).sum(2), (gain * x).sum(2).clip(0)
        noise = rng.standard_normal(mean.shape)
        bonus = width * np.sqrt(variance) * (noise if sample else 1)
        arm = (mean + bonus + 1e-12 * noise).argmax(1)
        step = gain[each, arm] / (1 + variance[each, arm, None])
        weights[each, arm] += step * (pay[arm] - mean[each, arm])[:, None]
        covariance[each, arm] -= step[:, :, None] * gain[each, arm, None]
        wrong.append(arm != right)
    return np.array(wrong)
