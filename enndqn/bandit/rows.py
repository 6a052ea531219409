"""Rows as users give them: arrays, lists, dicts, Series and DataFrames."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from enndqn.errors import UserError


class Rows(NamedTuple):
    cells: np.ndarray  # [rows, columns]: numbers, or objects
    names: list[str] | None  # None where columns go by position
    categorical: frozenset[int] = frozenset()  # columns whose numbers are labels
    single: bool = False  # whether it was given as one row, rather than as a table

    @classmethod
    def of(cls, given: Any, what: str) -> "Rows":
        """A flat list is one row."""
        if given is None:
            given = np.zeros(0)
        if isinstance(given, np.ndarray) and given.ndim == 1:
            return cls(given[None], None, single=True)
        if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping | pd.Series):
            given = pd.DataFrame(given)
        if isinstance(given, pd.DataFrame):
            labels = (i for i, each in enumerate(given.dtypes) if each.name == "category")
            return cls(given.to_numpy(), _names(given.columns, what), frozenset(labels))
        names = None
        if isinstance(given, Mapping | pd.Series):
            names = _names(given.keys(), what)
            given = list(given.values()) if isinstance(given, Mapping) else given.to_numpy()
        cells = as_array(given)
        if cells.ndim > (1 if names else 2):
            raise UserError(f"The {what} must be one row or a table, not of shape {cells.shape}.")
        return cls(np.atleast_2d(cells), names, single=cells.ndim < 2)

    @classmethod
    def of_table(cls, given: Any, what: str) -> "Rows":
        """A flat list is one column."""
        rows = cls.of(pd.DataFrame(given) if isinstance(given, pd.Series) else given, what)
        return cls(rows.cells.T, None) if rows.single and rows.names is None else rows

    def take(self, rows: np.ndarray) -> "Rows":
        return self._replace(cells=self.cells[rows])


def as_array(given: Any) -> np.ndarray:
    """A list becomes objects, or one word in it would turn its numbers into text."""
    return np.asarray(given, object if isinstance(given, list | tuple) else None)


def _names(keys: Any, what: str) -> list[str]:
    names = [str(each) for each in keys]
    if len(set(names)) < len(names):
        raise UserError(f"Two columns of the {what} have the same name.")
    return names
