"""Gives each label a slot and each number a scale, whatever its unit."""

import zlib
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from enndqn.bandit.cells import CODE, MIXED, TIME
from enndqn.bandit.columns import Cells, Columns

SLOTS = (8, 256, 512)  # for labels: the least, for each column of text, and the most
SCALE_ROWS = 1024  # in the sample behind a scale
KNOTS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])  # the quantiles that describe a column
STALE = 0.2  # A column is scaled anew once a knot's rank is this far off.
SPREAD = 4.5  # between the outer knots, before arcsinh tames a column's tails


class Coded(NamedTuple):
    numbers: np.ndarray  # [rows, numbers], in their own units: NaN where there is none
    slots: np.ndarray  # [rows, ·], padded with −1. A candidate's count from `Encoder.slots`.

    def take(self, rows: np.ndarray | slice) -> "Coded":
        return Coded(self.numbers[rows], self.slots[rows])

    def beside(self, other: "Coded") -> "Coded":
        return Coded(*map(np.hstack, zip(self, other, strict=True)))


class Encoder:
    def __init__(self, tables: list[Columns], slots: int = 0) -> None:
        self.tables, self.numbers = tables, sum(sum(table.sizes) for table in tables)
        kinds = [kind for table in tables for kind in table.kinds]
        least, each, most = SLOTS
        texts = kinds.count(CODE) + kinds.count(MIXED)
        self.slots = slots or min(least + len(kinds) + 7 * kinds.count(TIME) + each * texts, most)
        self.taken: dict[str, int] = {}  # each learned label's slot
        self._used: set[int] = set()
        self.centre, self.gain = np.zeros((2, self.numbers))
        self.knots, self.fitted_on = np.zeros((len(KNOTS), self.numbers)), 0

    def code(self, cells: Cells, table: int, learning: bool = False) -> Coded:
        """`table` is 0 for a context and 1 for candidates."""
        counts = list(map(len, cells.labels))
        slots = np.full((len(counts), max(counts, default=0)), -1, np.int16)
        if slots.size:
            labels = dict.fromkeys(chain.from_iterable(cells.labels), 0)
            labels = {label: self._slot(label, learning) + table * self.slots for label in labels}
            found = map(labels.__getitem__, chain.from_iterable(cells.labels))
            slots[np.arange(slots.shape[1]) < np.c_[counts]] = np.fromiter(found, np.int16)
        return Coded(cells.numbers, slots)

    def _slot(self, label: str, learning: bool) -> int:
        """The first that is free from its hash onwards, so a label has it before it is learned."""
        if (slot := self.taken.get(label)) is None:
            slot = zlib.crc32(label.encode(errors="replace")) % self.slots
            while slot in self._used and len(self._used) < self.slots:
                slot = (slot + 1) % self.slots
            if learning and slot not in self._used:
                self.taken[label] = slot
                self._used.add(slot)
        return slot

    def follow(self, numbers: np.ndarray) -> np.ndarray:
        """Fit the scales that the rows so far have outgrown. Returns which those are."""
        half = SCALE_ROWS // 2
        older = np.linspace(0, len(numbers) - half - 1, np.clip(len(numbers) - half, 0, half))
        sample = np.vstack([numbers[older.astype(int)], numbers[-half:]])
        if len(sample) >= 2 * self.fitted_on or self.fitted_on < len(sample) == SCALE_ROWS:
            stale, self.fitted_on = np.ones(self.numbers, bool), len(sample)
        else:
            present = (sample == sample).sum(0).clip(1)
            below = (sample < self.knots[:, None]).sum(1) / present - KNOTS[:, None]
            above = (sample > self.knots[:, None]).sum(1) / present - (1 - KNOTS[:, None])
            woken = (self.gain == 0) & (np.fmax.reduce(sample) > np.fmin.reduce(sample))
            stale = woken | (np.maximum(below, above) > STALE).any(0)
        if stale.any():
            self._fit(sample[:, stale], stale)
        return stale

    def _fit(self, sample: np.ndarray, columns: np.ndarray) -> None:
        """By a column's range, not its deviation, which would magnify one that is mostly 0."""
        sample = np.where(np.isnan(sample).all(0), 0, sample)
        self.knots[:, columns] = low, *_, high = np.nanquantile(sample, KNOTS, axis=0)
        spread = np.where(high > low, high - low, np.nanmax(sample, 0) - np.nanmin(sample, 0))
        self.centre[columns] = np.where(high > low, np.nanmean(sample.clip(low, high), 0), low)
        self.gain[columns] = SPREAD / np.where(spread > 1e-100, spread, np.inf)

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        """A column that has been constant says only whether it is above or below that value."""
        away = numbers - self.centre
        away[away != away] = 0
        return np.where(self.gain, np.arcsinh(away * self.gain), np.sign(away))

    def state_dict(self) -> dict[str, Any]:
        own = ("slots", "taken", "centre", "gain", "knots", "fitted_on")
        return {"tables": list(map(vars, self.tables))} | {name: vars(self)[name] for name in own}

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Encoder":
        encoder = cls([Columns(**table) for table in state["tables"]], state["slots"])
        vars(encoder).update(state, tables=encoder.tables, _used=set(state["taken"].values()))
        return encoder
