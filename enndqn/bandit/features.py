"""The linear posterior's features: a constant, numbers, labels, ramps along each number, and
products: of a context's inputs with a candidate's, or with fixed arms of two numbers that interact.

Every possible feature has a key. It gets a place among the weights once a learned row has it.
"""

from typing import Any

import numpy as np
from scipy.special import chdtri

from enndqn.bandit.encoder import KNOTS, Coded, Encoder

CONSTANT, NUMBER, LABEL, CANDIDATE, RAMP, PRODUCT = range(6)  # kinds. CANDIDATE is a label of one.
SPARE = 16  # places after the constant's, for what has none of its own. So a new item is uncertain.
MOST_DERIVED = 128  # ramps, or products, in a row. A wider table goes without.
MOST_PLACES, MOST_ENTRIES = 640, 2**22  # and of all arms' covariances together
MOST_SEARCHED, MOST_PAIRS = 256, 12  # numbers among which pairs are sought, and those kept
FALSE_ALARM = 0.003  # the chance that one search admits a pair by luck
RAMP_MEANS = 1 - (KNOTS[1:] + KNOTS[:-1])[:, None] / 2


class Features:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, numbers, slots = encoder, encoder.numbers, encoder.slots
        context, *candidates = encoder.tables
        self._in_context, self._plain = sum(context.sizes), 1 + numbers + 2 * slots
        self._ramps = len(RAMP_MEANS) * numbers * (len(RAMP_MEANS) * numbers <= MOST_DERIVED)
        widths = [sum(max(size, 1) for size in table.sizes) for table in encoder.tables]
        self._crosses = bool(candidates) and 0 < np.prod(widths) <= MOST_DERIVED
        self._searches = not candidates and 1 < numbers <= MOST_SEARCHED
        products = self._plain**2 * (self._crosses or self._searches)
        counts: list[Any] = [1, numbers, slots, slots, self._ramps, products]
        self._ends, self._spare_kind = np.cumsum(counts), CANDIDATE if candidates else LABEL
        self._places = np.zeros(self._ends[-1], np.int16)
        self.keys = np.zeros(0, np.int64)  # those with a place, in its order
        self.place(self.keys)

    @property
    def size(self) -> int:
        return 1 + SPARE + len(self.keys)

    @property
    def kinds(self) -> np.ndarray:
        own = self._ends.searchsorted(self.keys, "right")
        return np.concatenate([[CONSTANT], [self._spare_kind] * SPARE, own])

    def place(self, keys: np.ndarray) -> None:
        self.keys, unplaced = np.concatenate([self.keys, keys]), self._ends[RAMP]
        self._places[1:unplaced] = 1 + np.arange(1, unplaced) % SPARE
        self._places[self.keys] = np.arange(1 + SPARE, self.size)
        self._pairs = self.keys[(self.keys >= unplaced) & self._searches]

    def search(self, rows: Coded, arms: np.ndarray, errors: np.ndarray) -> None:
        """Place the product of two numbers that best explains the errors, if luck would not."""
        if not self._searches or len(self._pairs) == MOST_PAIRS:
            return
        x, tried = self._encoder.standardised(rows.numbers), np.unique(arms)
        scores = np.zeros((x.shape[1],) * 2)  # χ², with a degree of freedom for each arm
        for arm in tried:
            own, weighted = x[arms == arm], x[arms == arm] * errors[arms == arm, None]
            scores += (weighted.T @ own) ** 2 / (weighted.T**2 @ own**2 + 1e-300)
        left, right = np.triu_indices(len(scores), 1)
        keys = self._ends[RAMP] + (1 + left) * self._plain + 1 + right
        scores = scores[left, right] * (self._places[keys] == 0)
        if scores.max() > chdtri(len(tried), FALSE_ALARM / len(keys)):
            self.place(keys[[scores.argmax()]])

    def admit(self, rows: Coded, arms: int) -> None:
        """Place these rows' features, while there is room. Products leave half of it to others."""
        keys, values = self._entries(rows)
        new = np.setdiff1d(keys[(values != 0) & (keys > 0)], self.keys)
        most = min(MOST_PLACES, int((MOST_ENTRIES / arms) ** 0.5))
        room = np.where(new < self._ends[RAMP], most, most // 2) - self.size
        self.place(new[np.arange(len(new)) < room])

    def reading(self, numbers: np.ndarray) -> np.ndarray:
        """Which places depend on the scale of any of these numbers, given as a mask."""
        plain = np.r_[False, numbers, np.zeros(2 * self._encoder.slots, bool)]
        ramps = np.resize(numbers, self._ramps)
        products = (
            (plain[:, None] | plain).ravel() if self._crosses or self._searches else plain[:0]
        )
        return np.r_[np.zeros(1 + SPARE, bool), np.r_[plain, ramps, products][self.keys]]

    def __call__(self, rows: Coded) -> np.ndarray:
        """[rows, size]."""
        (keys, values), size = self._entries(rows), self.size
        places = self._places[keys]
        if self._crosses:  # A product with no place is left out.
            values[:, 1:] *= places[:, 1:] > 0
        cells = places + np.arange(0, len(keys) * size, size)[:, None]
        return np.bincount(cells.ravel(), values.ravel(), len(keys) * size).reshape(-1, size)

    def _entries(self, rows: Coded) -> tuple[np.ndarray, np.ndarray]:
        """Keys and values [rows, entries]."""
        encoder, (count, numbers) = self._encoder, rows.numbers.shape
        labels = slice(1 + numbers, 1 + numbers + rows.slots.shape[1])
        shape = count, labels.stop + self._ramps
        keys, values = np.empty(shape, np.int64), np.ones(shape)
        keys[:, : labels.start] = np.arange(labels.start)
        values[:, 1 : labels.start] = encoder.standardised(rows.numbers)
        if rows.slots.size:
            keys[:, labels], values[:, labels] = labels.start + rows.slots, rows.slots >= 0
        if self._ramps:
            starts, widths = encoder.knots[:-1], encoder.knots[1:] - encoder.knots[:-1]
            ramps = (rows.numbers[:, None] - starts) / np.where(widths > 0, widths, np.nan)
            ramps = (ramps.clip(0, 1) - RAMP_MEANS).reshape(count, self._ramps)
            keys[:, labels.stop :] = np.arange(self._plain, self._plain + self._ramps)
            values[:, labels.stop :] = np.where(ramps == ramps, ramps, 0)
        if len(self._pairs):
            left, right = np.divmod(self._pairs - self._ends[RAMP], self._plain)
            keys = np.hstack([keys, np.tile(self._pairs, (count, 1))])
            values = np.hstack([values, values[:, left] * values[:, right]])
        return self._with_products(keys, values, labels) if self._crosses else (keys, values)

    def _with_products(
        self, keys: np.ndarray, values: np.ndarray, labels: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        left = np.r_[1 : 1 + self._in_context, labels]
        right = np.r_[1 + self._in_context : labels.stop]
        offered = (keys >= self._ends[LABEL]) | ((keys > self._in_context) & (keys < labels.start))
        pairs = self._ends[RAMP] + keys[:, left, None] * self._plain + keys[:, None, right]
        products = (values * ~offered)[:, left, None] * (values * offered)[:, None, right]
        shape = len(keys), len(left) * len(right)
        return np.hstack([keys, pairs.reshape(shape)]), np.hstack([values, products.reshape(shape)])
