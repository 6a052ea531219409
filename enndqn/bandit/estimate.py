"""A policy's value from another policy's log, by the doubly robust method (Dudík et al., 2011)."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from enndqn.bandit.choices import Offer, chances, moments
from enndqn.bandit.history import Log, fingerprints
from enndqn.bandit.model import Model

logger = logging.getLogger(__name__)

FOLDS = 5
FEWEST_ROWS = 100  # effective ones, below which it warns
Z = 1.96


class Estimate(NamedTuple):
    value: float  # the mean reward of a decision
    low: float  # the ends of a 95% interval
    high: float
    effective_rows: float  # A log of so many of the policy's own decisions would say as much.


class Decisions(NamedTuple):
    """A log, as the policy that is being judged would have met it."""

    offer: Offer
    taken: np.ndarray  # places among the arms on offer; −1 for one that has been withdrawn
    rewards: np.ndarray
    propensities: np.ndarray

    def scores(self, model: Model | None, rows: np.ndarray) -> np.ndarray:
        """Each row's importance weight, and its own estimate of the value: [2, rows]."""
        offer, taken = self.offer.take(rows), (np.arange(len(rows)), self.taken[rows])
        policy = chances(model, offer)
        means = moments(model, offer)[0] if model else np.full(policy.shape, self.rewards.mean())
        weights = policy[taken] * (taken[1] >= 0) / self.propensities[rows]
        correction = weights * (self.rewards[rows] - means[taken])
        return np.stack([weights, (policy * means).sum(1) + correction])


def estimate(model: Model | None, decisions: Decisions, log: Log | None) -> Estimate:
    """A row that the model has learned from is judged by a twin that has not."""
    weights, scores = judged = decisions.scores(model, np.arange(len(decisions.rewards)))
    doubt = 0.0
    if model is not None and log is not None:
        as_it_is, serials = scores.copy(), model.history.serials_of(log)
        known = log._replace(serials=serials).take(serials >= 0).followed_by(model.history.held)
        known = known.take(np.unique(known.serials, return_index=True)[1])
        # Dealt at random, since equal rows take their serials in order.
        folds = np.random.default_rng(0).integers(FOLDS, size=log.size)
        for fold in np.unique(folds[serials >= 0]):
            (rows,) = ((folds == fold) & (serials >= 0)).nonzero()
            rest = known.take(~np.isin(known.serials, serials[rows]))
            judged[:, rows] = decisions.scores(model.taught_only(rest) if rest.size else None, rows)
        # Where a context recurs, a row may be new and only look like a learned one.
        recurs = pd.Series(fingerprints(log.inputs)).duplicated(keep=False).to_numpy()
        doubt = max(np.mean((as_it_is - scores) * recurs), 0)
    return _interval(weights, scores, decisions.rewards, doubt)


def _interval(
    weights: np.ndarray, scores: np.ndarray, rewards: np.ndarray, doubt: float
) -> Estimate:
    count, value, least, most = len(scores), scores.mean(), rewards.min(), rewards.max()
    effective = weights.sum() ** 2 / (weights @ weights) if weights.any() else 0.0
    # Rare rewards may all have missed the heavy rows, which then look safer than they are.
    variance = max(scores.var(), min(np.mean(weights**2) * rewards.var(), 2 * scores.var()))
    margin = Z * (variance / count) ** 0.5 + (most - least) / (1 + effective)
    # The weights average 1, less the share of the policy's choices that the logger never makes.
    unseen = max(1 - weights.mean() - 3 * weights.std() / count**0.5, 0)
    low = value - margin - unseen * (value - least)
    high = value + margin + unseen * (most - value) + doubt
    if unseen > 0.02 or effective < FEWEST_ROWS or least == most:
        logger.warning(
            "This log cannot tell the policy's value. It is worth %.0f of the policy's own "
            "decisions, its rewards run from %g to %g, and at least %.0f%% of the policy's choices "
            "are ones that it never makes.",
            *(effective, least, most, 100 * unseen),
        )
    if least == most:
        low, high = -np.inf, np.inf
    return Estimate(*map(float, (value, low, high, effective)))
