"""Where logs come from: an .npz, a table, or a local Minari dataset."""

import logging
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space

from enndqn.envs.spaces import Reading, Spaces
from enndqn.errors import UserError
from enndqn.logs import tables
from enndqn.logs.guessing import spaces_of
from enndqn.logs.steps import REQUIRED, Logged, at, transitions


class Source:
    """A DataFrame, a file's path or a Minari id. It is opened once, here."""

    def __init__(self, given: str | os.PathLike[str] | pd.DataFrame) -> None:
        self._data: Any = given
        if isinstance(given, pd.DataFrame):
            return
        if not isinstance(given, str | os.PathLike):
            raise UserError(f"Give a DataFrame, a path or named arrays, not {type(given)}.")
        self._name, path = os.fspath(given), Path(given).expanduser()
        if tables.is_table(path):
            self._data = tables.read(path)
        elif path.is_file() or path.suffix.lower() == ".npz":
            self._data = _from_npz(path)
        else:
            self._data = _open_minari(self._name)

    def spaces(self, reading: Reading) -> Spaces:
        """For a run that has no environment."""
        data = self._data
        if isinstance(data, pd.DataFrame):
            data, _ = tables.arrays(data)
        found: tuple[Space, Space] = (
            spaces_of(data)
            if isinstance(data, dict)
            else (data.observation_space, data.action_space)
        )
        return Spaces.of(*found, reading)

    def steps(self, spaces: Spaces) -> list[Logged]:
        if isinstance(self._data, pd.DataFrame):
            return transitions(spaces, *tables.arrays(self._data, spaces))
        if isinstance(self._data, dict):
            return transitions(spaces, self._data)
        logged = []
        for number, arrays in enumerate(_episodes(self._data, self._name, spaces)):
            try:
                logged += transitions(spaces, arrays)
            except UserError as error:
                raise UserError(f"Episode {number} of {self._name}: {error}") from error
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


def _open_minari(id: str) -> Any:
    try:
        import minari

        return minari.load_dataset(id, download=False)
    except ImportError as error:
        raise UserError(
            f"{id} is no file. A Minari dataset needs: pip install '.[minari]'."
        ) from error
    except FileNotFoundError as error:
        raise UserError(f"{id} is neither a file nor a local Minari dataset.") from error
    except ValueError as error:
        raise UserError(f"{id} is no file, and Minari refuses it: {error}") from error


def _episodes(dataset: Any, id: str, spaces: Spaces) -> Iterator[dict[str, Any]]:
    from minari.dataset.minari_storage import is_image_space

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
            arrays |= {name: at(each, slice(-1)), f"next_{name}": at(each, slice(1, None))}
        yield arrays
