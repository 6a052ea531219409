"""Which folder a `fit` writes to, which checkpoint it continues, and what may change."""

import logging
from pathlib import Path
from typing import Any

from enndqn.callbacks.collector import FIXED
from enndqn.errors import UserError, require_unchanged
from enndqn.storage import checkpoints
from enndqn.storage.runs import RunFolder

log = logging.getLogger(__name__)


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
    """Before the environment is made, which a changed setting might not allow."""
    for key, unset in {
        "data": None,
        "offline": False,
        "init_from": None,
        "keep_replay": False,
    }.items():
        require_unchanged(key, saved.get(key, unset), now[key])
    for key in (*FIXED, "num_envs"):
        require_unchanged(f"env.{key}", saved["env"][key], now["env"][key])
