"""Recorded transitions, from arrays, an .npz or a Minari dataset, checked row by row."""

import logging
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
MASKS = ("action_masks", "next_action_masks")


class Logged(NamedTuple):
    observation: Observation
    action: Choice
    reward: float
    reached: Observation | None  # None after termination
    ends: bool  # its episode


def transitions(spaces: Spaces, arrays: Mapping[str, Any]) -> list[Logged]:
    """An observation's or action's parts are arrays in a dict or a tuple, or a list of rows."""
    arrays = {name: each for name, each in arrays.items() if each is not None}
    for name in arrays:
        if name not in (*REQUIRED, *MASKS):
            raise UserError(
                f"The data has an unknown array, {name}.{suggest(name, REQUIRED + MASKS)}"
            )
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise UserError(f"The data lacks {', '.join(missing)}.")
    (first, count), *others = lengths = [
        each for item in arrays.items() for each in _lengths(*item)
    ]
    for name, length in others:
        if length != count:
            raise UserError(
                f"The data's {name} has {length:,} rows, and its {first} has {count:,}."
            )
    if not lengths[0][1]:
        raise UserError("The data has no rows.")
    logged = []
    for row in range(count):
        try:
            logged.append(_checked(spaces, {name: _at(each, row) for name, each in arrays.items()}))
        except UserError as error:
            raise UserError(f"Row {row} of the data (counting from 0): {error}") from error
    return logged


def _checked(spaces: Spaces, row: dict[str, Any]) -> Logged:
    observation = spaces.encode(row["observations"], row.get("action_masks"))
    action = spaces.choices.encode(row["actions"])
    if not spaces.choices.allows(observation.legal, action):
        raise UserError(f"The action {row['actions']} is illegal under its mask.")
    terminated, truncated = (as_flag(name, row[name]) for name in REQUIRED[-2:])
    reached = None
    if not terminated:
        reached = spaces.encode(row["next_observations"], row.get("next_action_masks"))
        if reached.is_dead_end and not truncated:
            raise UserError("The next mask allows no action in mid-episode.")
        reached = None if reached.is_dead_end else reached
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


def _at(array: Any, row: int | slice) -> Any:
    if isinstance(array, Mapping):
        return {key: _at(part, row) for key, part in array.items()}
    if isinstance(array, tuple) and _has_parts(array):
        return tuple(_at(part, row) for part in array)
    return getattr(array, "iloc", array)[row]  # A pandas Series would go by its labels.


def read(source: str, spaces: Spaces) -> list[Logged]:
    """An .npz file, or else the id of a local Minari dataset."""
    path = Path(source).expanduser()
    if path.is_file() or path.suffix.lower() == ".npz":
        return transitions(spaces, _from_npz(path))
    logged = []
    for number, arrays in enumerate(_from_minari(source, spaces)):
        try:
            logged += transitions(spaces, arrays)
        except UserError as error:
            raise UserError(f"Episode {number} of {source}: {error}") from error
    return logged


def _from_npz(path: Path) -> dict[str, Any]:
    """An observation's parts are arrays with names such as `observations.image`."""
    arrays: dict[str, Any] = {}
    try:
        with np.load(path) as file:  # which refuses pickled objects
            for name, array in file.items():
                first, *keys = name.replace("/", ".").split(".")
                path_to = [first.lower(), *keys]
                inner = arrays
                for key in path_to[:-1]:
                    inner = inner.setdefault(key, {})
                inner[path_to[-1]] = array
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} is not an .npz of plain arrays ({error}). Save each part of an observation as "
            "an array of its own, such as observations.image."
        ) from error
    return {name: _with_positions(each) for name, each in arrays.items()}


def _with_positions(parts: Any) -> Any:
    """A file's `observations.0` may be a Tuple's first part, or a Dict's key."""
    if not isinstance(parts, dict):
        return parts
    parts = {key: _with_positions(each) for key, each in parts.items()}
    return parts | {int(key): each for key, each in parts.items() if key.isdecimal()}


def _from_minari(id: str, spaces: Spaces) -> Iterator[dict[str, Any]]:
    try:
        import minari
        from minari.dataset.minari_storage import is_image_space

        dataset = minari.load_dataset(id, download=False)
    except ImportError as error:
        raise UserError(
            f"{id} is no file. A Minari dataset needs: pip install '.[minari]'."
        ) from error
    except FileNotFoundError as error:
        raise UserError(f"{id} is neither a file nor a local Minari dataset.") from error
    except ValueError as error:
        raise UserError(f"{id} is no file, and Minari refuses it: {error}") from error
    spaces.require_same(dataset.observation_space, dataset.action_space, "This run", id)
    images = (field.of(dataset.observation_space) for field in spaces.fields)
    if getattr(dataset.storage, "jpeg_encoding", True) and any(map(is_image_space, images)):
        logging.getLogger(__name__).warning(
            "%s stores its images as JPEG, so their pixels differ from those that the environment "
            "gave. For exact ones, record it with jpeg_encoding=False.",
            id,
        )
    for episode in dataset.iterate_episodes():
        arrays = {name: getattr(episode, name) for name in REQUIRED if name != "next_observations"}
        states = {"observations": episode.observations}  # One more than there are steps.
        if "action_mask" in (episode.infos or {}):
            states["action_masks"] = episode.infos["action_mask"]
        for name, each in states.items():
            arrays |= {name: _at(each, slice(-1)), f"next_{name}": _at(each, slice(1, None))}
        yield arrays
