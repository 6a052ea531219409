"""Holds rows to the columns that a bandit first learned from, and reads their cells."""

import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from enndqn.bandit.rows import Rows
from enndqn.errors import UserError, suggest

MOST_COLUMNS = 2000
LARGEST = 1e100  # so that sums of squares stay finite


class Cells(NamedTuple):
    numbers: np.ndarray  # [rows, numeric columns]: NaN where there is none
    labels: list[list[str]]  # each row's categories, words and missing numbers, by column

    def take(self, rows: np.ndarray | slice) -> "Cells":
        labels = self.labels[rows] if isinstance(rows, slice) else [self.labels[i] for i in rows]
        return Cells(self.numbers[rows], labels)

    def beside(self, other: "Cells") -> "Cells":
        labels = [left + right for left, right in zip(self.labels, other.labels, strict=True)]
        return Cells(np.hstack([self.numbers, other.numbers]), labels)


@dataclass
class Columns:
    what: str
    names: list[str] | None
    is_text: list[bool | None]  # None for one that began with no value, and so may hold either

    @classmethod
    def of(cls, rows: Rows, what: str) -> "Columns":
        if (count := rows.cells.shape[1]) > MOST_COLUMNS:
            raise UserError(f"The {what} can have {MOST_COLUMNS:,} columns, not {count:,}.")
        is_text = [i in rows.categorical or _is_text(each) for i, each in enumerate(rows.cells.T)]
        return cls(what, rows.names, is_text)

    def read(self, rows: Rows) -> Cells:
        cells = self._in_order(rows)
        labels: list[list[str]] = [[] for _ in cells]
        if cells.dtype.kind in "buif" and True not in self.is_text:
            numbers = cells.astype(float)
        else:
            numbers = np.full(cells.shape, np.nan)
            for row, column in np.argwhere(~pd.isna(cells)).tolist():
                numbers[row, column] = self._cell(cells[row, column], column, labels[row])
            numbers = numbers[:, self.numeric]
        if not (usual := abs(numbers) < LARGEST).all():
            numeric = self.numeric
            for row, place in np.argwhere(~usual).tolist():
                if not np.isnan(value := numbers[row, place]):
                    raise UserError(f"{self._name(numeric[place])} holds {value} in row {row}.")
                labels[row].append(f"{self.what} {numeric[place]}")
        return Cells(numbers, labels)

    @property
    def numeric(self) -> list[int]:
        return [column for column, is_text in enumerate(self.is_text) if not is_text]

    def _in_order(self, rows: Rows) -> np.ndarray:
        if rows.names is None or self.names is None or rows.names == self.names:
            if (given := rows.cells.shape[1]) != (count := len(self.is_text)):
                raise UserError(f"The {self.what} must have {count} column(s), not {given}.")
            return rows.cells
        places = {name: place for place, name in enumerate(rows.names)}
        for name in sorted(places.keys() - self.names):
            raise UserError(f"Column {name} of the {self.what} is new.{suggest(name, self.names)}")
        for name in sorted(self.names - places.keys()):
            raise UserError(f"Column {name} of the {self.what} is absent. For no value, give None.")
        return rows.cells[:, [places[name] for name in self.names]]

    def _cell(self, value: Any, column: int, labels: list[str]) -> float:
        """Its number, or NaN. Anything else that it says goes into `labels`."""
        is_text = self.is_text[column]
        if isinstance(value, str):
            if not (value := value.strip().casefold()):
                return np.nan
            if is_text is not False:
                words = [value, *re.findall(r"\w+", value)] if " " in value else [value]
                labels += [f"{self.what} {column} {word}" for word in words]
                return np.nan
        elif not isinstance(value, Real | Decimal | np.bool_):
            raise UserError(
                f"{self._name(column)} holds a {type(value).__name__}. Give numbers or text, such "
                "as a date's weekday."
            )
        elif is_text:  # pandas makes 3 into 3.0 beside a missing value
            labels.append(f"{self.what} {column} {str(value).casefold().removesuffix('.0')}")
            return np.nan
        try:
            return float(value)
        except ValueError:
            raise UserError(f"{self._name(column)} has held numbers, not {value!r}.") from None

    def _name(self, column: int) -> str:
        return f"Column {self.names[column] if self.names else column} of the {self.what}"


def _is_text(column: np.ndarray) -> bool | None:
    given = [each for each in column[~pd.isna(column)].tolist() if each != ""]
    return any(isinstance(each, str) for each in given) if given else None
