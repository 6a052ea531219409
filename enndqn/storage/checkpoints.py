"""The checkpoint format: tensors and plain containers, with a version."""

import copy
import pickle
import zipfile
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from enndqn.errors import UserError
from enndqn.storage.files import replacing
from enndqn.storage.migrations import MIGRATIONS

FORMAT = 5
KINDS = {
    "enndqn": "an agent or a policy, which enndqn.load reads",
    "bandit": "a bandit, which enndqn.Bandit.load reads",
}


def write(checkpoint: dict[str, Any], path: Path) -> None:
    try:
        with replacing(path) as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        raise UserError(
            f"Cannot write {path} ({error.__context__ or error}). The previous checkpoint is "
            "untouched: make room, and resume from it."
        ) from error


def read(path: Path, kind: str = "enndqn") -> dict[str, Any]:
    if not (path := path.expanduser()).is_file():
        inside = path / "checkpoints" / "last.ckpt"
        mend = f"Did you mean {inside}?" if inside.is_file() else "Check the path."
        raise UserError(f"There is no checkpoint at {path}. {mend}")
    try:
        with zipfile.ZipFile(path) as archive:
            # torch ignores the checksums, and reads nothing of an entry that is marked as a folder.
            as_folder = any(entry.external_attr & 0x10 for entry in archive.infolist())
            if as_folder or archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = _off_the_file(torch.load(path, "cpu", weights_only=True, mmap=True))
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds pickled objects, so enndqn did not write it.") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # What zipfile raises depends on where the damage is.
        raise UserError(
            f"{path} is cut off, damaged or not a checkpoint. Copy it again, or use another."
        ) from error
    return up_to_date(checkpoint, str(path), kind)


def _off_the_file(value: Any) -> Any:
    """Copies of all but a replay's observations, which go from the file straight to their rows."""
    if isinstance(value, dict):
        own = copy.copy(value)  # A state_dict has attributes too.
        own.update({key: _off_the_file(own[key]) for key in own if key != "observations"})
        return own
    if isinstance(value, list | tuple):
        return type(value)(map(_off_the_file, value))
    return value.clone() if isinstance(value, torch.Tensor) else value


def up_to_date(checkpoint: Any, name: str, kind: str = "enndqn") -> dict[str, Any]:
    """The checkpoint in today's format. `kind` is the key that it must have."""
    held = checkpoint.keys() & KINDS.keys() if isinstance(checkpoint, dict) else None
    if not held or "format_version" not in checkpoint:
        raise UserError(f"{name} is not an enndqn checkpoint. Use a run's checkpoints/last.ckpt.")
    if kind not in held:
        raise UserError(f"{name} holds {KINDS[held.pop()]}.")
    if (version := checkpoint["format_version"]) > FORMAT:
        raise UserError(
            f"{name} has format {version}, and this enndqn reads up to {FORMAT}. Upgrade enndqn."
        )
    for older in range(version, FORMAT):
        checkpoint = MIGRATIONS[older](checkpoint) | {"format_version": older + 1}
    return checkpoint


def settings_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Its agent's. Format 1 recorded few, so there the rest are its migration's best guess."""
    return checkpoint["enndqn"].get("likely_settings", {}) | checkpoint["enndqn"]["settings"]


def pack(value: Any) -> Any:
    """NumPy values and paths in tagged forms, since `weights_only=True` refuses to load them."""
    if isinstance(value, PurePath):
        return {"__path__": str(value)}
    if isinstance(value, np.str_):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        tag = "__array__" if isinstance(value, np.ndarray) else "__scalar__"
        return {tag: torch.tensor(np.asarray(value))}
    if isinstance(value, dict):
        return {key: pack(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(pack, value))
    if type(value) in (bool, int, float, str, type(None)) or isinstance(value, torch.Tensor):
        return value
    raise UserError(f"A checkpoint holds data only, and so cannot hold a {type(value).__name__}.")


def unpack(value: Any) -> Any:
    if isinstance(value, dict):
        if "__array__" in value:
            return value["__array__"].numpy().copy()
        if "__path__" in value:
            return Path(value["__path__"])
        if "__scalar__" in value:
            return value["__scalar__"].numpy()[()]
        return {key: unpack(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(unpack, value))
    return value
