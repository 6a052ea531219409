"""Rows as users give them: arrays, lists, dicts, and the tables of pandas, Polars and PyArrow."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from enndqn.errors import UserError


class Rows(NamedTuple):
    columns: Any  # an array for each, or one matrix [columns, rows]
    length: int
    names: list[str] | None = None  # None where columns go by position
    categorical: frozenset[int] = frozenset()  # columns whose numbers are labels
    single: bool = False  # whether it was given as one row, rather than as a table

    @classmethod
    def of(cls, given: Any, what: str) -> "Rows":
        """A flat list is one row."""
        given = np.zeros(0) if given is None else as_pandas(given)
        if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping | pd.Series):
            given = pd.DataFrame(given, dtype=object)  # or a missing value would round long ids
        if isinstance(given, pd.DataFrame):
            labels = (i for i, dtype in enumerate(given.dtypes) if dtype.name == "category")
            columns = [_array_of(column) for _, column in given.items()]
            return cls(columns, len(given), _names(given.columns, what), frozenset(labels))
        if isinstance(given, Mapping | pd.Series):
            cells = np.fromiter((cell for _, cell in given.items()), object)
            return cls(cells[:, None], 1, _names(given.keys(), what), single=True)
        cells = as_array(given)
        if cells.ndim > 2:
            raise UserError(f"The {what} must be one row or a table, not of shape {cells.shape}.")
        matrix = np.atleast_2d(cells)
        return cls(matrix.T, len(matrix), single=cells.ndim < 2)

    @classmethod
    def of_table(cls, given: Any, what: str) -> "Rows":
        """A flat list is one column."""
        rows = cls.of(pd.DataFrame(given) if isinstance(given, pd.Series) else given, what)
        flat = rows.single and rows.names is None
        return cls(rows.columns.T, len(rows.columns)) if flat else rows

    def take(self, rows: np.ndarray) -> "Rows":
        return self._replace(columns=[column[rows] for column in self.columns], length=len(rows))


def as_pandas(given: Any) -> Any:
    """Another library's table as a DataFrame. Anything else comes back as it is."""
    if isinstance(given, np.ndarray | list | dict | pd.DataFrame):
        return given
    frame = nw.from_native(given, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if not isinstance(frame, nw.DataFrame):
        return given
    return pd.DataFrame({column.name: _series_of(column) for column in frame.iter_columns()})


def _series_of(column: Any) -> pd.Series:
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return pd.Series(column.to_numpy())
    values = pd.Series(column.to_list(), dtype=object)
    return values.astype("category") if column.dtype in (nw.Categorical, nw.Enum) else values


def _array_of(column: pd.Series) -> np.ndarray:
    if column.dtype.name == "category":  # A missing value has the code −1.
        return np.append(column.cat.categories.to_numpy(object), np.array(None))[column.cat.codes]
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "buif"
    return column.to_numpy(None if plain else object)


def as_array(given: Any) -> np.ndarray:
    """A list becomes objects, or one word in it would turn its numbers into text."""
    return np.asarray(given, object if isinstance(given, list | tuple) else None)


def as_numbers(given: Any, what: str, low: float, high: float) -> np.ndarray:
    """Rewards or propensities, each above `low` and at most `high`. Durations are in seconds."""
    cells = np.ravel(as_array(given))
    if cells.dtype.kind in "buif":
        numbers = cells.astype(float)
    elif pd.api.types.infer_dtype(cells).startswith("timedelta"):
        numbers = pd.to_timedelta(cells).total_seconds().to_numpy()
    else:
        numbers = pd.to_numeric(cells.astype(str if cells.dtype.kind == "M" else object), "coerce")
    if not (usual := (low < numbers) & (numbers <= high)).all():
        row = usual.argmin()
        raise UserError(
            f"The {what} in row {row} is {cells[row]}. Give a number above {low:g}, up to {high:g}."
        )
    return numbers.astype(float)


def _names(keys: Any, what: str) -> list[str]:
    names = [str(key) for key in keys]
    if len(set(names)) < len(names):
        raise UserError(f"Two columns of the {what} have the same name.")
    return names
