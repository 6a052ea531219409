"""Logs as a table: a row for each step, and a column for each number."""

import csv
import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from enndqn.envs.actions import filled
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError

log = logging.getLogger(__name__)

# What a column's name may be, or for the last three begin with. Any other is an observation's.
ROLES = {
    "episodes": r"episodes?([_ ]id)?",
    "steps": r"steps?",
    "rewards": r"rewards?",
    "terminations": r"terminat(ed|ions?)",
    "truncations": r"truncat(ed|ions?)",
    "action_masks": r"action_masks?([._ ](?P<part>.+))?",
    "actions": r"actions?([._ ](?P<part>.+))?",
    "observations": r"(observations?\.)?(?P<part>.*)",
}


def is_table(path: Path) -> bool:
    return bool({".csv", ".parquet"} & {suffix.lower() for suffix in path.suffixes[-2:]})


def read(path: Path) -> pd.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        return pd.read_csv(
            path, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True
        )
    except ImportError as error:
        raise UserError(f"{path} needs: pip install '.[parquet]'.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from error


def arrays(table: pd.DataFrame, spaces: Spaces | None = None) -> tuple[dict[str, Any], Any]:
    """The transitions, and the row of each.

    With no next observations, an episode's next row gives them, so its last may be no transition.
    """
    table = table.reset_index(drop=True).dropna(how="all")  # as spreadsheets leave them
    now, later = _by_role(table)
    order, is_last = _in_order(now)
    if spaces is not None:
        log.info("The observation is the column(s) %s.", ", ".join(now["observations"]))
    found = {role: _numbers(own)[order] for role, own in now.items() if role not in list(ROLES)[:2]}
    ended = found["terminations"][:, 0]
    cut = found["truncations"][:, 0] if "truncations" in found else np.zeros(len(order))
    is_last |= (ended == 1) | (cut == 1)
    kept = np.full(len(order), True) if later else ~is_last | (ended == 1)
    for role in {"observations", "action_masks"} & found.keys():
        if role in later:
            found[f"next_{role}"] = _numbers(later[role][now[role].columns])[order]
        else:  # The last row of an episode has itself, which nothing reads if it terminated.
            found[f"next_{role}"] = found[role][np.arange(len(order)) + ~is_last]
    is_last |= np.roll(~kept, -1)
    found |= {"terminations": ended, "truncations": np.where(is_last, ended != 1, cut)}
    found = {role: each[kept] for role, each in found.items()}
    for role in ("observations", "next_observations"):
        found[role] = _observations(found[role], list(now["observations"]), spaces)
    found["actions"] = _actions(found["actions"], list(now["actions"]), spaces)
    return found | {"rewards": found["rewards"][:, 0]}, table.index[order[kept]]


def _by_role(table: pd.DataFrame) -> tuple[dict[str, pd.DataFrame], ...]:
    """Each role's columns, by the rest of their names: the step's own, and the `next_` ones."""
    columns: tuple[dict[str, Any], ...] = {}, {}
    for label, column in table.items():
        name = str(label).strip().casefold()
        if name.startswith("unnamed: ") and column.isna().all():
            continue
        if name in ("done", "dones") or name.startswith("unnamed: "):
            raise UserError(
                f"The column {label} is ambiguous. Name an episode's ends terminated or "
                "truncated, and save a table with no index."
            )
        own = name.removeprefix("next_")
        role, match = next((r, m) for r, x in ROLES.items() if (m := re.fullmatch(x, own, re.S)))
        parts = columns[own != name].setdefault(role, {})
        if (part := match.groupdict().get("part") or "") in parts:
            raise UserError(f"The columns {parts[part].name} and {label} say the same.")
        parts[part] = column
    now, later = columns
    for role, name in {
        "actions": "action",
        "rewards": "reward",
        "terminations": "terminated",
    }.items():
        if role not in now:
            raise UserError(f"The table has no column {name}. It has {list(table.columns)}.")
    if "" in (taken := now["actions"]) and len(taken) > 1:
        names = [each.name for each in taken.values()]
        raise UserError(f"Of the columns {names}, rename those that are not the action.")
    if "observations" not in now or table.empty:
        raise UserError("The table has no observations.")
    for role in later.keys() | ({"observations"} if later else set()):
        own, partners = now.get(role, {}), later.get(role, {})
        odd = [(own | partners)[part].name for part in own.keys() ^ partners.keys()]
        if odd or role not in ("observations", "action_masks"):
            raise UserError(
                f"Only observations and masks have next_ columns, one each: see {odd or role}."
            )
    return tuple({role: _frame(parts) for role, parts in each.items()} for each in columns)


def _frame(parts: dict[str, pd.Series]) -> pd.DataFrame:
    frame = pd.DataFrame(parts)
    frame.attrs["labels"] = {part: column.name for part, column in parts.items()}
    return frame


def _in_order(columns: dict[str, pd.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """The rows, an episode after another, and which of them end one."""
    episodes = np.zeros(len(columns["rewards"]), int)
    if "episodes" in columns:
        episodes, _ = pd.factorize(columns["episodes"][""])
        if episodes.min() < 0:
            raise UserError(
                f"Row {columns['episodes'].index[episodes.argmin()]} of the table has no episode."
            )
    elif "steps" in columns:
        raise UserError("The column step orders an episode's rows, so it needs a column episode.")
    steps = _numbers(columns["steps"])[:, 0] if "steps" in columns else 0 * episodes
    order = np.lexsort((steps, episodes))
    return order, np.append(np.diff(episodes[order]) != 0, True)


def _numbers(columns: pd.DataFrame) -> np.ndarray:
    for part, column in columns.items():
        try:
            if column.dtype.kind in "mM":
                raise TypeError("it holds times")
            column.astype(float)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The column {columns.attrs['labels'][part]} must hold numbers, but {error}. Turn "
                "it into some, or leave it out."
            ) from error
    return columns.astype(float).to_numpy()


def _observations(values: np.ndarray, names: list[str], spaces: Spaces | None) -> Any:
    if spaces is None:
        return values
    parts = _split(
        values, names, [(each.path, each.shape) for each in spaces.fields], "observation"
    )
    whole: dict[Any, Any] = {}
    for field, part in zip(spaces.fields, parts, strict=True):
        *keys, last = ("", *field.path)
        inner = whole
        for key in keys:
            inner = inner.setdefault(key, {})
        inner[last] = part
    return whole[""]


def _actions(values: np.ndarray, names: list[str], spaces: Spaces | None) -> Any:
    if spaces is None:
        return values[:, 0] if names == [""] else values
    paths, leaves = _paths(spaces.choices.layout), spaces.choices.leaves
    forms = [(path, leaf.shape or ()) for path, leaf in zip(paths, leaves, strict=True)]
    return filled(spaces.choices.layout, _split(values, names, forms, "action"))


def _paths(layout: Any) -> list[tuple[Any, ...]]:
    if isinstance(layout, int):
        return [()]
    keys = layout if isinstance(layout, dict) else range(len(layout))
    return [(key, *rest) for key in keys for rest in _paths(layout[key])]


def _split(values: np.ndarray, names: list[str], forms: list[Any], what: str) -> list[np.ndarray]:
    """A part of a Dict or a Tuple takes the columns that begin with its name, in their order."""
    parts, left = [], set(names)
    for path, shape in forms:
        key = "".join(f"{each}." for each in path).casefold()
        own = [name for name in names if f"{name}.".startswith(key)]
        if len(own) != math.prod(shape):
            raise UserError(
                f"The {what}'s {key[:-1] or 'space'} takes {math.prod(shape)} column(s), and the "
                f"table has {len(own)}: {own}."
            )
        parts.append(values[:, list(map(names.index, own))].reshape(-1, *shape))
        left -= set(own)
    if left:
        raise UserError(f"The {what} has no part for the column(s) {sorted(left)}.")
    return parts
