"""Arms as users name them, and masks of those on offer."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from enndqn.bandit.rows import as_array
from enndqn.errors import UserError, require_between, suggest

MOST_ARMS = 1000


class Arms:
    """A count, for the arms 0, 1, 2 and so on; or their names."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, Integral):
            require_between("arms", int(given), 1, MOST_ARMS)
            given = range(int(given))
        names = as_array(given)
        if names.ndim != 1 or not all(isinstance(each, str | Integral | float) for each in names):
            raise UserError(f"arms must be a count, or a list of names or numbers, not {given!r}.")
        require_between("The number of arms", len(names), 1, MOST_ARMS)
        self.names = [each.item() if isinstance(each, np.generic) else each for each in names]
        self._places = {name: place for place, name in enumerate(self.names)}
        if len(self._places) < len(self.names):
            raise UserError("Two arms have the same name.")
        alike = {type(each) for each in self.names} in ({int}, {float})
        self.array = np.array(self.names, None if alike else object)

    def places(self, arms: Any) -> np.ndarray:
        names = np.ravel(as_array(arms)).tolist()
        for name in names:
            if not isinstance(name, str | float | Integral) or name not in self._places:
                near = suggest(str(name), map(repr, self.names))
                raise UserError(f"There is no arm {name!r}.{near}")
        return np.array([self._places[name] for name in names], int)

    def in_order(self, mask: Any) -> Any:
        """A mask that names the arms may have them in any order."""
        if not isinstance(mask, Mapping | pd.Series | pd.DataFrame):
            return mask
        if len(self.places(list(mask.keys()))) != len(self.names):
            raise UserError("A mask that names arms must name each of them once.")
        return np.array([mask[name] for name in self.names]).T


def on_offer(mask: Any, rows: int, arms: int) -> np.ndarray:
    """[rows, arms]."""
    mask = as_array(mask)
    if mask.shape not in ((arms,), (rows, arms)):
        raise UserError(f"The mask must have shape ({arms},) or {rows, arms}, not {mask.shape}.")
    if pd.isna(mask).any() or not ((mask == 0) | (mask == 1)).all():
        raise UserError("The mask must be True for each arm on offer, and False for the others.")
    mask = np.broadcast_to(mask == 1, (rows, arms))
    if not (some := mask.any(1)).all():
        raise UserError(f"The mask offers no arm in row {some.argmin()}.")
    return mask
