"""Arrays of recorded transitions, checked row by row."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from enndqn.envs.actions import Choice
from enndqn.envs.contract import as_flag, as_reward
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError, suggest

REQUIRED = (
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminations",
    "truncations",
)
OPTIONAL = ("action_masks", "next_action_masks", "episodes")


class Logged(NamedTuple):
    observation: Observation
    action: Choice
    reward: float
    reached: Observation | None  # None after termination
    ends: bool  # its episode


def transitions(spaces: Spaces, arrays: Mapping[str, Any], labels: Any = None) -> list[Logged]:
    """An observation's or action's parts are arrays in a dict or a tuple, or a list of rows.

    `episodes` says which rows belong together, and `labels` what an error should call each.
    """
    arrays = {name: each for name, each in arrays.items() if each is not None}
    count = count_rows(arrays)
    labels = range(count) if labels is None else labels
    episodes, _ = pd.factorize(pd.Series(list(arrays.pop("episodes", [0] * count))))
    logged, order = [], episodes.argsort(kind="stable")
    for row, is_last in zip(order.tolist(), [*np.diff(episodes[order]), False], strict=True):
        try:
            step = _checked(spaces, {name: at(each, row) for name, each in arrays.items()})
        except UserError as error:
            raise UserError(f"Row {labels[row]} of the data (counting from 0): {error}") from error
        logged.append(step._replace(ends=True) if is_last else step)
    return logged


def count_rows(arrays: Mapping[str, Any]) -> int:
    for name in arrays:
        if name not in (known := REQUIRED + OPTIONAL):
            raise UserError(f"The data has an unknown array, {name}.{suggest(name, known)}")
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise UserError(f"The data lacks {', '.join(missing)}.")
    (first, count), *others = [each for item in arrays.items() for each in _lengths(*item)]
    for name, length in others:
        if length != count:
            raise UserError(
                f"The data's {name} has {length:,} rows, and its {first} has {count:,}."
            )
    if not count:
        raise UserError("The data has no rows.")
    return count


def _checked(spaces: Spaces, row: dict[str, Any]) -> Logged:
    observation = spaces.encode(row["observations"], row.get("action_masks"))
    action = spaces.choices.encode(row["actions"])
    if not spaces.choices.allows(observation.legal, action):
        raise UserError(f"The action {row['actions']} is illegal under its mask.")
    terminated, truncated = (as_flag(name, row[name]) for name in REQUIRED[-2:])
    reached = None
    if not terminated:
        raw, mask = row["next_observations"], row.get("next_action_masks")
        reached = spaces.encode_next(raw, mask, not truncated, "The next mask")
    return Logged(observation, action, as_reward(row["rewards"]), reached, terminated or truncated)


def _lengths(name: str, array: Any) -> Iterator[tuple[str, int]]:
    if isinstance(array, Mapping) or (isinstance(array, tuple) and _has_parts(array)):
        for key, part in array.items() if isinstance(array, Mapping) else enumerate(array):
            yield from _lengths(f"{name}.{key}", part)
    elif not hasattr(array, "__len__") or getattr(array, "ndim", 1) == 0:
        raise UserError(f"The data's {name} must be an array, with a row for each transition.")
    else:
        yield name, len(array)


def _has_parts(array: tuple[Any, ...]) -> bool:
    """A tuple of numbers is a column."""
    return all(isinstance(each, Mapping | tuple) or np.ndim(each) for each in array)


def at(array: Any, row: int | slice) -> Any:
    if isinstance(array, Mapping):
        return {key: at(part, row) for key, part in array.items()}
    if isinstance(array, tuple) and _has_parts(array):
        return tuple(at(part, row) for part in array)
    return getattr(array, "iloc", array)[row]  # A pandas Series would go by its labels.
