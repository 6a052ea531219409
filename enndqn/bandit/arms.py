"""Arms as users name them, and masks of those on offer."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from enndqn.bandit.rows import as_array, as_pandas
from enndqn.errors import UserError, require_between, suggest

MOST_ARMS = 1000
NAME = str | Integral | float


class Arms:
    """A count, for the arms 0, 1, 2 and so on; or their names."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, Integral):
            require_between("arms", int(given), 1, MOST_ARMS)
            given = range(int(given))
        names = as_array(given)
        if names.ndim != 1 or not all(isinstance(each, NAME) for each in names):
            raise UserError(f"arms must be a count, or a list of names or numbers, not {given!r}.")
        require_between("The number of arms", len(names), 1, MOST_ARMS)
        self.known = list(map(_plain, names))  # withdrawn ones too, in the order of the outputs
        if len(set(self.known)) < len(self.known):
            raise UserError("Two arms have the same name.")
        self.offer(self.known)

    def offer(self, names: list[Any]) -> None:
        self.names, self._outputs = list(names), {name: i for i, name in enumerate(self.known)}
        self.places = np.array([self._outputs[name] for name in names])  # each one's output
        self._positions = np.full(len(self.known), -1)
        self._positions[self.places] = range(len(names))
        alike = {type(name) for name in names} in ({int}, {float})
        self.array = np.array(names, None if alike else object)

    def find(self, arms: Any) -> tuple[np.ndarray, np.ndarray]:
        """Their outputs, and their positions in `names` or −1."""
        names = np.ravel(as_array(arms)).tolist()
        for name in names:
            if not isinstance(name, NAME) or name not in self._outputs:
                near = suggest(str(name), map(repr, self.names))
                raise UserError(f"There is no arm {name!r}.{near}")
        outputs = np.array([self._outputs[name] for name in names], int)
        return outputs, self._positions[outputs]

    def add(self, name: Any) -> bool:
        """Returns whether it needs a new output."""
        if not isinstance(name, NAME) or name in self.names:
            raise UserError(f"A new arm needs a name or a number of its own, not {name!r}.")
        if is_new := name not in self._outputs:
            require_between(
                "The number of arms, with any withdrawn,", len(self.known) + 1, 1, MOST_ARMS
            )
            self.known.append(_plain(name))
        self.offer([*self.names, _plain(name)])
        return is_new

    def remove(self, name: Any) -> None:
        if self.find([name])[1].min() < 0:
            raise UserError(f"The arm {name!r} has been withdrawn already.")
        if len(self.names) == 1:
            raise UserError(f"{name!r} is the last arm. Add another first.")
        self.offer([other for other in self.names if other != name])

    def in_order(self, mask: Any) -> Any:
        """A mask that names the arms may have them in any order. Withdrawn ones stay so."""
        if mask is None or not isinstance(
            mask := as_pandas(mask), Mapping | pd.Series | pd.DataFrame
        ):
            return mask
        as_text = {str(name): name for name in self.known}  # Some tables have only such names.
        keys = {key if key in self._outputs else as_text.get(key, key): key for key in mask.keys()}  # noqa: SIM118
        if np.count_nonzero(self.find(list(keys))[1] >= 0) != len(self.names) or len(keys) < len(
            mask.keys()
        ):
            raise UserError("A mask that names arms must name each of them once.")
        return np.array([mask[keys[name]] for name in self.names]).T


def _plain(name: Any) -> Any:
    return name.item() if isinstance(name, np.generic) else name


def on_offer(mask: Any, present: np.ndarray) -> np.ndarray:
    """Those of the arms `present` [rows, arms] that the mask allows."""
    if mask is None:
        return present
    mask, (_, arms) = as_array(as_pandas(mask)), present.shape
    if mask.shape not in ((arms,), present.shape):
        raise UserError(f"The mask must have shape ({arms},) or {present.shape}, not {mask.shape}.")
    if pd.isna(mask).any() or not ((mask == 0) | (mask == 1)).all():
        raise UserError("The mask must be True for each arm on offer, and False for the others.")
    mask = present & (mask == 1)
    if not (some := mask.any(1)).all():
        raise UserError(f"The mask offers no arm in row {some.argmin()}.")
    return mask
