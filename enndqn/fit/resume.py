"""Which folder a `fit` writes to, which checkpoint it continues, and what may change."""

import logging
from pathlib import Path
from typing import Any

from enndqn import checkpoints
from enndqn.errors import UserError
from enndqn.runs import RunFolder

log = logging.getLogger(__name__)

# The saved networks, environments and random streams were made from these.
FIXED = [
    "seed_everything",
    *(f"env.{key}" for key in ("id", "kwargs", "wrappers", "num_envs")),
    *(f"model.{key}" for key in ("enn", "torso", "freeze_torso", "loss")),
    *(f"model.{key}" for key in ("random_steps", "calibrate_prior")),
    *(f"model.{key}" for key in ("normalise_rewards", "normalise_observations", "acting_indices")),
]


def own_folder(ckpt_path: str | None, named: RunFolder | None) -> RunFolder | None:
    """The folder that the arguments imply, if they imply one."""
    if ckpt_path == "last" and named is None:
        raise UserError("--ckpt_path last needs the run folder: add --trainer.default_root_dir.")
    if named is None and ckpt_path is not None:
        path = Path(ckpt_path).expanduser()
        if path.is_file() and path.absolute().parent.name == "checkpoints":
            return RunFolder(path.parent.parent if len(path.parts) > 1 else "..")
    return named


def find_checkpoint(ckpt_path: str | None, folder: RunFolder | None) -> Path | None:
    if ckpt_path == "last":
        return folder.last if folder and folder.last.exists() else None
    return None if ckpt_path is None else Path(ckpt_path).expanduser()


def check_folder(
    folder: RunFolder, ckpt_path: str | None, checkpoint: dict[str, Any] | None
) -> None:
    """Refuse to write over anything that the run would not write again."""
    elsewhere = "Choose another folder with --trainer.default_root_dir"
    if ckpt_path is None:
        if folder.holds_run:
            raise UserError(f"{folder.path} holds a run. {elsewhere}, or add --ckpt_path last.")
    elif checkpoint is None:
        if folder.holds_run and folder.read_summary().get("finished", True):
            raise UserError(f"{folder.path} holds results but no checkpoint. {elsewhere}.")
        log.info("%s has no checkpoint yet, so the run starts.", folder.path)
    elif ckpt_path != "last" and folder.holds_run:
        path = Path(ckpt_path).expanduser().resolve()
        if path.parent != folder.last.parent.resolve():
            raise UserError(f"{folder.path} holds another run than {ckpt_path}. {elsewhere}.")
        if path != folder.last.resolve() and _updates_in(folder.last) > checkpoint["global_step"]:
            raise UserError(f"The run in {folder.path} has gone past {path.name}. {elsewhere}.")


def _updates_in(path: Path) -> int:
    try:
        return checkpoints.read(path)["global_step"]
    except UserError:  # missing or damaged, which is when a user reaches for a copy
        return -1


def check_changes(saved: dict[str, Any], now: dict[str, Any]) -> None:
    for name in FIXED:
        section, _, key = name.rpartition(".")
        before, after = ((each[section] if section else each)[key] for each in (saved, now))
        while isinstance(before, dict) and isinstance(after, dict) and before != after:
            key = next(key for key in before | after if before.get(key, ...) != after.get(key, ...))
            name, before, after = f"{name}.{key}", before.get(key), after.get(key)
        if before != after and (before or after):
            raise UserError(
                f"{name} cannot change on resume: the run has {before}, not {after}. Leave it as "
                "it was, or start a new run."
            )
