"""The run folder: the names of its files, and who may write there."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from enndqn.errors import UserError
from enndqn.storage import files
from enndqn.storage.migrations import job_from_2


def slug(text: str) -> str:
    """Text as one harmless part of a path."""
    return re.sub(r"[^\w.=-]+", "-", text).strip(".-") or "run"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.episodes = self.path / "episodes.csv"
        self.bsuite = self.path / "bsuite.csv"
        self.evaluation = self.path / "evaluation.csv"
        self.tables = (self.episodes, self.bsuite, self.evaluation)
        self.last = self.path / "checkpoints" / "last.ckpt"
        self.best = self.path / "checkpoints" / "best.ckpt"
        self.events = self.path / "tensorboard"

    @classmethod
    def new(cls, *words: str) -> "RunFolder":
        """An unused name under runs/."""
        stem = "_".join([*(slug(word)[:80] for word in words), f"{datetime.now():%Y%m%d-%H%M%S}"])
        paths = (Path("runs", f"{stem}_{n}" if n > 1 else stem) for n in count(1))
        return cls(next(path for path in paths if not path.exists()))

    @property
    def holds_run(self) -> bool:
        return any(path.exists() for path in (self.config, self.summary, self.episodes, self.last))

    def read_summary(self) -> dict[str, Any]:
        return _read_json(self.summary)

    def write_summary(self, summary: dict[str, Any]) -> None:
        # JSON has no NaN or infinity.
        finite = json.loads(json.dumps(summary), parse_constant=lambda _: None)
        files.write(self.summary, json.dumps(finite, indent=2) + "\n")

    def read_job(self) -> dict[str, Any]:
        """What a sweep asked of this run."""
        job = _read_json(self.path / "sweep.json")
        return job if "format_version" in job or "flags" not in job else job_from_2(job)

    def write_job(self, job: dict[str, Any]) -> None:
        files.write(self.path / "sweep.json", json.dumps(job, indent=2) + "\n")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The system lifts the lock however this one ends."""
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise UserError(
                f"Another process is using {self.path}. Stop it, or choose another folder."
            ) from error
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.path} ({error.strerror}). Choose another folder."
            ) from error
        for folder in (self.path, self.last.parent):
            for left in folder.glob(files.PARTIAL):  # by a process that was killed
                left.unlink()
        try:
            yield
        finally:
            lock.release()
            if is_new and {path.name for path in self.path.iterdir()} <= {".lock"}:
                shutil.rmtree(self.path)  # refused before it began


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}).") from error
