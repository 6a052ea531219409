"""From a model's values for what is on offer to choices, and to each choice's exact chance."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from enndqn.bandit.encoder import Coded
from enndqn.bandit.model import Model
from enndqn.bandit.posterior import DRAWS

VALUES = 2**16  # found at once
FLOOR = 0.01  # the share of choices that go evenly to the arms that are not ruled out
RULED_OUT = 3.0  # standard deviations below the best arm


class Offer(NamedTuple):
    offered: np.ndarray  # [rows, arms]
    # Each arm's output [arms]; or each candidate's row in `candidates` [rows, arms].
    places: np.ndarray
    contexts: Coded | None = None  # None before anything has been learned
    candidates: Coded | None = None

    def take(self, rows: np.ndarray | slice) -> "Offer":
        places = self.places if self.places.ndim == 1 else self.places[rows]
        return Offer(
            self.offered[rows], places, self.contexts and self.contexts.take(rows), self[3]
        )

    def blocks(self, draws: int) -> Iterator[tuple[slice, "Offer"]]:
        count, arms = self.offered.shape
        size = max(VALUES // arms // max(draws, 16), 1)
        for rows in (slice(start, start + size) for start in range(0, count, size)):
            yield rows, self.take(rows) if count > size else self

    def read(self, function: Callable[[Coded], np.ndarray]) -> np.ndarray:
        """A model's function, for each arm: [rows, draws, arms]."""
        assert self.contexts is not None
        if self.candidates is None:
            return function(self.contexts)[..., self.places]
        rows = np.repeat(np.arange(len(self.places)), self.places.shape[1])
        values = function(
            self.contexts.take(rows).beside(self.candidates.take(self.places.ravel()))
        )
        return values.reshape(*self.places.shape, -1).swapaxes(1, 2)

    def values(self, model: Model, draws: slice) -> np.ndarray:
        values = self.read(partial(model.values, draws=draws))
        return np.where(self.offered[:, None], values, -np.inf)


def ranked(model: Model | None, offer: Offer, rng: np.random.Generator) -> np.ndarray:
    """Each row's arms from best to worst under a draw of its own, with ties at random."""
    luck = rng.random((len(offer.offered), 3 + offer.offered.shape[1]))
    values = np.where(offer.offered, 0.0, -np.inf)
    if model is not None:
        # Two more draws stand for the floor, and for ε.
        draws = np.where(luck[:, 0] < FLOOR, DRAWS, luck[:, 1] * DRAWS).astype(int)
        draws[luck[:, 2] < model.settings.epsilon] = DRAWS + 1
        for draw in set(draws.tolist()) - {DRAWS + 1}:
            (rows,) = (draws == draw).nonzero()
            own = offer if len(rows) == len(draws) else offer.take(rows)
            for block, part in own.blocks(DRAWS if draw == DRAWS else 1):
                if draw == DRAWS:
                    values[rows[block]] += _shortfalls(model, part).clip(max=-RULED_OUT)
                else:
                    values[rows[block]] = part.values(model, slice(draw, draw + 1))[:, 0]
    return np.lexsort((luck[:, 3:], -values))


def chances(model: Model | None, offer: Offer) -> np.ndarray:
    """Of coming first in `ranked`: [rows, arms]."""
    result = _evenly(offer.offered)
    for rows, part in offer.blocks(4 * DRAWS) if model else ():
        assert model is not None
        values = part.values(model, slice(None))
        shares = _evenly(values == values.max(2, keepdims=True)).mean(1)
        shares += FLOOR * (_evenly(_shortfalls(model, part) >= -RULED_OUT) - shares)
        result[rows] = shares + model.settings.epsilon * (result[rows] - shares)
    return result


def moments(model: Model, offer: Offer) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's mean and standard deviation: [rows, arms]."""
    mean, std = np.empty((2, *offer.offered.shape))
    for rows, part in offer.blocks(DRAWS):
        samples = part.read(model.samples)
        mean[rows], std[rows] = samples.mean(1), samples.std(1)
    return mean, std


def _shortfalls(model: Model, offer: Offer) -> np.ndarray:
    """Each arm's mean less the best arm's, in standard deviations of that difference."""
    samples = offer.read(model.samples)
    best = np.where(offer.offered, samples.mean(1), -np.inf).argmax(1)
    gaps = samples - samples[np.arange(len(best)), :, best, None]
    return np.where(offer.offered, gaps.mean(1) / (gaps.std(1) + 1e-200), -np.inf)


def _evenly(chosen: np.ndarray) -> np.ndarray:
    return chosen / chosen.sum(-1, keepdims=True)
