"""Writes the run folder's tables and summary, and winds them back to a checkpoint on resume."""

import logging
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TextIO, cast

import numpy as np
import torch
import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from enndqn.agent.naming import introduce, name_of
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.tally import Finished
from enndqn.envs import bsuite_rules
from enndqn.learning.flops import count_flops
from enndqn.networks.blueprint import NETWORKS
from enndqn.storage import files
from enndqn.storage.runs import RunFolder
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN

log = logging.getLogger(__name__)


class Recorder(LeanCallback):
    """Only rank 0 writes. A checkpoint carries the tables, so it is whole wherever it is moved."""

    def __init__(self, folder: RunFolder, collector: Collector, config: dict[str, Any]) -> None:
        self.folder, self.collector, self.config = folder, collector, config
        self.with_tensorboard = False
        self._saved: dict[str, Any] = {"tables": {}, "events": {}, "seconds": 0.0}
        self._tables: dict[Path, TextIO] = {}
        self._closer = ExitStack()
        self._trainer: Trainer | None = None  # set once this rank is writing

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        self._trainer, self._started = trainer, time.monotonic() - self._saved["seconds"]
        agent = cast(ENNDQN, pl_module).agent
        self._flops = count_flops(
            agent.learner, agent.settings.batch_size, agent.replay.trail_steps
        )
        self._name = name_of(agent.settings)
        log.info(introduce(agent.settings))
        self.write_summary(finished=False)
        files.write(self.folder.config, yaml.safe_dump(self.config, sort_keys=False))
        self._wind_back()
        if self.with_tensorboard:  # Not sooner: Lightning would open a file even for a refused run.
            trainer.logger = TensorBoardLogger(self.folder.events, "", "", default_hp_metric=False)
        header = "episode,step,return,regret,total_regret"
        self._open(self.folder.episodes, header + ",rank" * (trainer.world_size > 1))
        self._add_rank_column(trainer.world_size > 1)
        self.collector.tally.listeners.append(self._write_episode)

    def _wind_back(self) -> None:
        """Drop what was written after the checkpoint, which the run is about to write again."""
        for path in (self.folder.episodes, self.folder.bsuite):
            if path.name in self._saved["tables"]:
                files.write(path, self._saved["tables"][path.name].numpy().tobytes())
            else:
                path.unlink(missing_ok=True)
        for path in self._event_files():
            if size := self._saved["events"].get(path.name):
                with path.open("r+b") as file:
                    file.truncate(min(size, path.stat().st_size))
            else:
                path.unlink()

    def _event_files(self) -> list[Path]:
        return list(self.folder.events.glob("events.out.tfevents.*"))

    def _open(self, path: Path, header: str) -> None:
        if not path.exists():
            files.write(path, header + "\n")

    def _add_rank_column(self, needed: bool) -> None:
        """A run keeps the column from the first time that it has several ranks."""
        header, *rows = self.folder.episodes.read_text().splitlines()
        self._with_rank = needed or header.endswith(",rank")
        if needed and not header.endswith(",rank"):
            files.write(
                self.folder.episodes, "".join([f"{header},rank\n", *(f"{r},0\n" for r in rows)])
            )

    def _append(self, path: Path, *values: float | None) -> None:
        if path not in self._tables:
            self._tables[path] = self._closer.enter_context(path.open("a", buffering=1, newline=""))
        try:
            self._tables[path].write(
                ",".join("" if v is None else f"{v:.12g}" for v in values) + "\n"
            )
        except OSError as error:
            raise files.naming(error, path) from error

    def _write_episode(self, finished: Finished) -> None:
        tally, (episode, step, rank) = self.collector.tally, finished
        row = [tally.episodes, step, episode.total_reward, episode.regret, tally.total_regret]
        self._append(self.folder.episodes, *row, *[rank] * self._with_rank)
        if episode.bsuite is not None and bsuite_rules.is_logged(tally.episodes):
            scored = {
                "steps": step,
                "episode": tally.episodes,
                "total_return": tally.total_return,
                "episode_len": episode.length,
                "episode_return": episode.total_reward,
            } | tally.bsuite
            self._open(self.folder.bsuite, ",".join(scored))
            self._append(self.folder.bsuite, *scored.values())

    def summary(self, finished: bool) -> dict[str, Any]:
        assert self._trainer is not None
        agent, tally = cast(ENNDQN, self._trainer.lightning_module).agent, self.collector.tally
        summary = {
            "env": self.collector.recipe.id,
            "agent": self._name,
            "enn": NETWORKS.name(agent.description["enn"]),
            "seed": agent.settings.seed,
            "episodes": tally.episodes,
            "env_steps": tally.env_steps,
            "updates": agent.learner.updates,
            "total_regret": tally.total_regret,
            "finished": finished,
            "seconds": round(time.monotonic() - self._started, 1),
            "ranks": self._trainer.world_size,
            "flops_per_update": self._flops,
        }
        return summary | ({"solved_episode": tally.solved_episode} if tally.is_deep_sea else {})

    def write_summary(self, finished: bool) -> None:
        self.folder.write_summary(self.summary(finished))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._closer.close()
        if self._trainer is not None:
            self.write_summary(self.collector.ending.finished(trainer))

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        with suppress(OSError):  # On a full disk, this would hide the error that names the file.
            self._closer.close()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["config"] = self.config

    def state_dict(self) -> dict[str, Any]:
        if self._trainer is None:
            return {}
        if isinstance(logger := self._trainer.logger, TensorBoardLogger):
            logger.experiment.flush()
        tables = [path for path in (self.folder.episodes, self.folder.bsuite) if path.exists()]
        return {
            "tables": {path.name: torch.from_numpy(np.fromfile(path, np.uint8)) for path in tables},
            "events": {path.name: path.stat().st_size for path in self._event_files()},
            "seconds": time.monotonic() - self._started,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict
