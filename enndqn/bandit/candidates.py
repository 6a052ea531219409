"""Arms that are described by features: one table for all the rows, or one for each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from enndqn.bandit.rows import Rows, as_array, as_pandas
from enndqn.errors import UserError


class Candidates(NamedTuple):
    table: Rows
    places: np.ndarray  # [rows, most candidates]: in the table, or −1 past a row's last
    each_its_own: bool

    @classmethod
    def of(cls, given: Any, rows: int | None) -> "Candidates":
        """With no number of `rows`, there are as many as there are tables."""
        listed = isinstance(given, list | tuple | np.ndarray | pd.Series) and len(given)
        if not (several := bool(listed) and _is_table(next(iter(given)))):
            table = Rows.of_table(given, "candidates")
            counts, starts = np.array([table.length]), np.zeros(1 if rows is None else rows, int)
        else:
            if rows not in (None, len(given)):
                raise UserError(f"There are {len(given)} tables of candidates for {rows} row(s).")
            tables = list(map(as_pandas, given))
            table, counts = Rows.of_table(_joined(tables), "candidates"), np.r_[[*map(len, tables)]]
            starts = counts.cumsum() - counts
        if not counts.all():
            raise UserError("Give candidates, a row for each, or make the Bandit with arms.")
        positions = np.arange(counts.max())
        places = np.where(positions < counts[:, None], starts[:, None] + positions, -1)
        return cls(table, places, several)

    def positions(self, arm: Any) -> np.ndarray:
        positions, counts = np.ravel(arm), (self.places >= 0).sum(1)
        fits = (
            (positions >= 0) & (positions < counts) if positions.dtype.kind in "iu" else counts < 0
        )
        if not fits.all():
            raise UserError(f"arm must be a position among the {counts[fits.argmin()]} candidates.")
        return positions

    def chosen(self, positions: np.ndarray) -> Rows:
        return self.table.take(self.places[np.arange(len(positions)), positions])


def _is_table(given: Any) -> bool:
    if isinstance(given := as_pandas(given), pd.DataFrame):
        return True
    if not isinstance(given, list | tuple | np.ndarray):
        return False
    return not len(given) or isinstance(given[0], Mapping) or as_array(given).ndim == 2


def _joined(tables: list[Any]) -> Any:
    frames = [table for table in tables if isinstance(table, pd.DataFrame)]
    if len(frames) == len(tables):
        codes = dict.fromkeys(frames[0].select_dtypes("category"), "category")
        return pd.concat(frames).astype(codes)  # which stay codes though their sets differ
    if frames:
        raise UserError("Give every row's candidates in the same form.")
    if all(
        isinstance(table, np.ndarray) and table.shape[1:] == tables[0].shape[1:] for table in tables
    ):
        return np.concatenate(tables)
    return [row for table in tables for row in table]
