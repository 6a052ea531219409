"""The spaces that some logs imply, where there is no environment to ask."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from enndqn.envs.actions import MOST_WHOLE_NUMBERS
from enndqn.errors import UserError
from enndqn.logs.steps import count_rows

MOST_STATES = 4096


def spaces_of(arrays: Mapping[str, Any]) -> tuple[Space, Space]:
    count_rows(arrays)
    seen, masks = (arrays["observations"], arrays["next_observations"]), arrays.get("action_masks")
    if masks is not None and np.ndim(masks) == 2 and np.ndim(arrays["actions"]) == 1:
        return _by_part(_observed, *seen), spaces.Discrete(np.shape(masks)[1])
    return _by_part(_observed, *seen), _by_part(_taken, arrays["actions"])


def _by_part(leaf: Callable[[np.ndarray], Space], *arrays: Any) -> Space:
    try:
        if isinstance(first := arrays[0], Mapping):
            parts = {key: _by_part(leaf, *(each[key] for each in arrays)) for key in first}
            is_tuple = 0 in parts  # An .npz's positions come as numbers, and as text too.
            positions = sorted(key for key in parts if isinstance(key, int))
            return (
                spaces.Tuple(map(parts.__getitem__, positions)) if is_tuple else spaces.Dict(parts)
            )
        values = np.concatenate(arrays)
    except (LookupError, ValueError) as error:
        raise UserError(f"The observations and the next ones differ in form: {error}") from error
    if values.dtype.kind not in "buif":
        raise UserError(f"The data must hold numbers, not {values.flat[0]!r}.")
    return leaf(values)


def _observed(values: np.ndarray) -> Space:
    """A lone whole number is a state's, and bytes in several dimensions are an image or a grid."""
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    if (
        values.dtype.kind in "iu"
        and values.ndim == 1
        and 0 <= values.min() <= values.max() < MOST_STATES
    ):
        return spaces.Discrete(int(values.max()) + 1)
    return spaces.Box(-np.inf, np.inf, values.shape[1:])


def _taken(values: np.ndarray) -> Space:
    """The actions reach as far as the logged ones do."""
    if not np.isfinite(values := values.astype(float)).all():
        raise UserError("An action in the data is missing or infinite.")
    low, high = values.min(0), values.max(0)
    if (values % 1).any() or (high - low >= MOST_WHOLE_NUMBERS).any():
        return spaces.Box(np.array(low), np.array(high), dtype=np.float64)
    if values.ndim == 1:
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
