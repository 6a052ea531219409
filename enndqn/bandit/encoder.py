"""Turns cells of any units and kinds into a network's inputs."""

import zlib
from typing import Any

import numpy as np

from enndqn.bandit.columns import Cells, Columns

SLOTS = (8, 256, 512)  # inputs for labels: the least, for each column of text, and the most
SCALE_ROWS = 1024  # that set the scale
SPREAD = 4.5  # between a column's 5th and 95th percentiles, before arcsinh tames its tails
LABEL = 2.5  # the input of a label that is present


class Encoder:
    """The inputs are the standardised numbers, then a slot for each label, then a constant."""

    def __init__(self, tables: list[Columns]) -> None:
        self.numbers = sum(len(each.numeric) for each in tables)
        kinds = [is_text for each in tables for is_text in each.is_text]
        least, each, most = SLOTS
        self.slots = min(least + each * (len(kinds) - kinds.count(False)), most)
        self.width = self.numbers + self.slots + 1
        self.taken: dict[str, int] = {}  # each learned label's slot
        self._used: set[int] = set()
        self.seen = np.zeros((0, self.numbers))  # the first rows, in order
        self.centre, self.gain = np.zeros((2, self.numbers))

    def observe(self, cells: Cells) -> bool:
        """Give its labels their slots, and let it set the scale. Returns whether that changed."""
        for label in (label for row in cells.labels for label in row):
            if label not in self.taken and len(self._used) < self.slots:
                self.taken[label] = slot = self._slot(label)
                self._used.add(slot)
        if (before := len(self.seen)) == SCALE_ROWS:
            return False
        count = min(given := len(cells.numbers), SCALE_ROWS - before)
        self.seen = np.vstack([self.seen, cells.numbers[np.arange(count) * given // count]])
        if doubled := len(self.seen).bit_length() > before.bit_length():
            self._fit()
        return doubled

    def _fit(self) -> None:
        """By a column's range, not its deviation, which would magnify one that is mostly 0."""
        seen = np.where(np.isnan(self.seen).all(0), 0, self.seen)
        if self.numbers:
            least, low, high, most = np.nanquantile(seen, [0, 0.05, 0.95, 1], axis=0)
            spread = np.where(high > low, high - low, most - least)
            mean = np.nanmean(seen.clip(low, high), 0)
            self.centre = np.asarray(np.where(high > low, mean, low))  # with no rounding
            self.gain = np.divide(SPREAD, spread, out=np.zeros_like(spread), where=spread > 1e-100)

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        """A column that has been constant says only whether it is above or below that value."""
        away = numbers - self.centre
        away[away != away] = 0
        return np.where(self.gain, np.arcsinh(away * self.gain), np.sign(away))

    def _slot(self, label: str) -> int:
        """The first that is free from its hash onwards, so a label has it before it is learned."""
        if (slot := self.taken.get(label)) is None:
            slot = zlib.crc32(label.encode(errors="replace")) % self.slots
            while slot in self._used and len(self._used) < self.slots:
                slot = (slot + 1) % self.slots
        return slot

    def inputs(self, cells: Cells) -> np.ndarray:
        """[rows, width]."""
        x = np.zeros((len(cells.labels), self.width), np.float32)
        x[:, : self.numbers], x[:, -1] = self.standardised(cells.numbers), 1
        for row, labels in enumerate(cells.labels):
            for label in labels:
                x[row, self.numbers + self._slot(label)] = LABEL
        return x

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("taken", "seen", "centre", "gain")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _used=set(state["taken"].values()))
