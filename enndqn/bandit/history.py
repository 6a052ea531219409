"""The decisions that a bandit has learned from: the newest whole, and far more as fingerprints."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from enndqn.bandit.encoder import Coded

MOST_PRINTS = 2**22


class Log(NamedTuple):
    numbers: np.ndarray
    slots: np.ndarray
    outputs: np.ndarray  # each row's arm, or 0 for a candidate
    rewards: np.ndarray
    serials: np.ndarray  # how many rows were learned before it

    @property
    def inputs(self) -> Coded:
        return Coded(self.numbers, self.slots)

    @property
    def size(self) -> int:
        return len(self.rewards)

    def take(self, rows: np.ndarray | slice) -> "Log":
        return Log(*(column[rows] for column in self))

    def widened(self, slots: int) -> "Log":
        if (extra := slots - self.slots.shape[1]) <= 0:
            return self
        return self._replace(slots=np.pad(self.slots, [(0, 0), (0, extra)], constant_values=-1))

    def followed_by(self, other: "Log") -> "Log":
        pair = self.widened(other.slots.shape[1]), other.widened(self.slots.shape[1])
        return Log(*map(np.concatenate, zip(*pair, strict=True)))

    def prints(self) -> np.ndarray:
        last = np.c_[self.outputs, self.rewards]
        return fingerprints(Coded(np.hstack([self.numbers, last]), self.slots))


def fingerprints(rows: Coded) -> np.ndarray:
    """Of four digits of each number, so that a row is known again after a trip through a file."""
    fraction, exponent = np.frexp(np.where(np.isnan(rows.numbers), -np.pi, rows.numbers))
    rounded = np.ldexp((fraction * 2**14).round(), exponent) + 0.0
    places = np.arange(rounded.shape[1], dtype=np.uint64)
    parts = np.hstack([rounded.view(np.uint64) + places, (rows.slots + 1).astype(np.uint64)])
    return pd.util.hash_array(parts.ravel()).reshape(parts.shape).sum(1)  # Padding hashes to 0.


class History:
    def __init__(self, numbers: int) -> None:
        whole = np.zeros(0, np.int64)
        columns = np.zeros((0, numbers)), np.zeros((0, 0), np.int16), whole, np.zeros(0), whole
        self._room = self.held = Log(*columns)  # `held` is a view of the first rows, oldest first
        self.count = 0  # of rows ever added
        self._gone = np.zeros((2, 0), np.uint64)  # the prints and serials of those no longer held

    def add(self, log: Log) -> None:
        start, end = self.held.size, self.held.size + log.size
        if end > self._room.size:
            self._room = Log(*(np.resize(x, (end * 3 // 2, *x.shape[1:])) for x in self.held))
        self._room = self._room.widened(log.slots.shape[1])
        log = log.widened(self._room.slots.shape[1])
        for column, values in zip(self._room, log, strict=True):
            column[start:end] = values
        self.held, self.count = self._room.take(slice(end)), self.count + log.size

    def trim(self, most: int) -> Log:
        """Give up the oldest rows of the arms that have the most, so that no arm is forgotten."""
        held = self.held
        if held.size <= most:
            return held.take(slice(0))
        newer = pd.Series(held.outputs).groupby(held.outputs).cumcount(ascending=False).to_numpy()
        order = newer.argsort(kind="stable")
        self._room = self.held = held.take(np.sort(order[:most]))
        gone = held.take(np.sort(order[most:]))
        marks = np.stack([gone.prints(), gone.serials.astype(np.uint64)])
        self._gone = np.hstack([self._gone, marks])[:, -MOST_PRINTS:]
        return gone

    def serials_of(self, log: Log) -> np.ndarray:
        """Each row's serial if one like it was learned, or else −1. None is given out twice."""
        prints = np.concatenate([self._gone[0], self.held.prints()])[::-1]
        serials = np.concatenate([self._gone[1].astype(np.int64), self.held.serials])[::-1]
        learned, asked = (_numbered(each) for each in (prints, log.prints()))
        return np.append(serials, -1)[learned.get_indexer(asked)]

    def state_dict(self) -> dict[str, Any]:
        return {"held": tuple(self.held), "count": self.count, "gone": self._gone.view(np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._room = self.held = Log(*state["held"])
        self.count, self._gone = state["count"], state["gone"].view(np.uint64)


def _numbered(prints: np.ndarray) -> pd.Index:
    """Equal prints, told apart by the order in which they come."""
    return pd.Index(prints + pd.Series(prints).groupby(prints).cumcount().to_numpy(np.uint64))
