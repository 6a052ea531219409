"""Holds rows to the columns that a bandit first learned from, and reads their cells."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from enndqn.bandit import cells
from enndqn.bandit.cells import CODE, MIXED, NUMBER, TIME, VECTOR
from enndqn.bandit.rows import Rows
from enndqn.errors import UserError, suggest

MOST_COLUMNS = 2000  # with each entry of a list counted
LARGEST = 1e100  # so that sums of squares stay finite
SAMPLE = 1000  # values that show a column's kind


class Cells(NamedTuple):
    numbers: np.ndarray  # [rows, numbers]: NaN where there is none
    labels: list[list[str]]  # each row's categories, words and missing numbers, by column


@dataclass
class Columns:
    what: str
    names: list[str] | None
    kinds: list[str]
    sizes: list[int]  # the numbers that each gives

    @classmethod
    def of(cls, rows: Rows, what: str) -> "Columns":
        _require_few(len(rows.columns), what)
        found = [
            (CODE, 0) if place in rows.categorical else _kind_and_size(column)
            for place, column in enumerate(rows.columns)
        ]
        sizes = [size for _, size in found]
        _require_few(sum(size for kind, size in found if kind == VECTOR), what)
        return cls(what, rows.names, [kind for kind, _ in found], sizes)

    def read(self, rows: Rows) -> Cells:
        columns = self._in_order(rows)
        labels: list[list[str]] = [[] for _ in range(rows.length)]
        plain = isinstance(columns, np.ndarray) and columns.dtype.kind in "buif"
        if plain and self.kinds.count(NUMBER) == len(self.kinds):
            numbers = columns.T.astype(float)
            if (abs(numbers) < LARGEST).all():
                return Cells(numbers, labels)
        numbers = np.full((rows.length, sum(self.sizes)), np.nan)
        for place, end in enumerate(accumulate(self.sizes)):
            self._read(place, columns[place], numbers[:, end - self.sizes[place] : end], labels)
        for row, number in np.argwhere(abs(numbers) >= LARGEST)[:1]:
            place = np.repeat(range(len(self.sizes)), self.sizes)[number]
            raise UserError(f"{self._name(place)} holds {numbers[row, number]} in row {row}.")
        return Cells(numbers, labels)

    def _read(self, place: int, column: np.ndarray, out: np.ndarray, labels: Any) -> None:
        kind, prefix = self.kinds[place], f"{self.what} {place}"
        if kind == NUMBER and column.dtype.kind in "buif":
            out[:, 0] = column
            for row in np.flatnonzero(column != column).tolist():
                labels[row].append(prefix)
            return
        for row, value in enumerate(column if column.dtype.kind in "mM" else column.tolist()):
            try:
                reader = _remembered if isinstance(value, str | int) else _cell
                numbers, words = reader(kind, prefix, value)
                if len(numbers) not in (0, out.shape[1]):
                    raise ValueError(f"has held lists of {out.shape[1]}, not of {len(numbers)}")
            except ValueError as error:
                raise UserError(f"{self._name(place)} {error} (row {row}).") from None
            labels[row] += words
            if numbers:
                out[row] = numbers

    def _in_order(self, rows: Rows) -> Any:
        if rows.names is None or self.names is None or rows.names == self.names:
            if (given := len(rows.columns)) != (count := len(self.kinds)):
                raise UserError(f"The {self.what} must have {count} column(s), not {given}.")
            return rows.columns
        places = {name: place for place, name in enumerate(rows.names)}
        for name in sorted(places.keys() - self.names):
            raise UserError(f"Column {name} of the {self.what} is new.{suggest(name, self.names)}")
        for name in sorted(self.names - places.keys()):
            raise UserError(f"Column {name} of the {self.what} is absent. For no value, give None.")
        return [rows.columns[places[name]] for name in self.names]

    def _name(self, place: int) -> str:
        return f"Column {self.names[place] if self.names else place} of the {self.what}"


def _cell(kind: str, prefix: str, value: Any) -> cells.Reading:
    """With its column's prefix on each label. The prefix alone says that a number is missing."""
    if cells.is_missing(value):
        return (), (prefix,) * (kind != CODE)
    numbers, words = cells.read(kind, value)
    return numbers, tuple(f"{prefix} {word}" for word in words)


_remembered = lru_cache(2**14, typed=True)(_cell)


def _kind_and_size(column: np.ndarray) -> tuple[str, int]:
    """A column that begins with no value may come to hold numbers or text."""
    if column.dtype.kind in "bf":
        return (NUMBER if (column == column).any() else MIXED), 1
    spread = column[:: len(column) // SAMPLE + 1]
    values = [value for value in spread if not cells.is_missing(value)]
    values = values or [value for value in column if not cells.is_missing(value)]
    kinds = set(map(cells.kind_of, values))
    if VECTOR in kinds:
        return VECTOR, next(len(value) for value in values if cells.kind_of(value) == VECTOR)
    kind = kinds.pop() if len(kinds) == 1 else MIXED
    return kind, cells.TIME_NUMBERS if kind == TIME else 1


def _require_few(count: int, what: str) -> None:
    if count > MOST_COLUMNS:
        raise UserError(f"The {what} can have {MOST_COLUMNS:,} columns, not {count:,}.")
