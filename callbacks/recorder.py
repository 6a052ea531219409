"""Writes the run folder's tables and summary, and winds them back to a checkpoint on resume."""

import logging
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from enndqn.agent.naming import introduce, name_of
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.evaluator import Evaluator
from enndqn.callbacks.tally import Finished
from enndqn.envs import bsuite_rules
from enndqn.envs.contract import mean_statistics
from enndqn.learning.flops import count_flops
from enndqn.networks.blueprint import NETWORKS
from enndqn.storage import files
from enndqn.storage.runs import RunFolder
from enndqn.storage.tables import Table
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN

log = logging.getLogger(__name__)

EPISODE_COLUMNS = ["episode", "step", "return", "regret", "total_regret"]


class Recorder(LeanCallback):
    """Only rank 0 writes. A checkpoint carries the tables, so it is whole wherever it is moved."""

    def __init__(self, folder: RunFolder, collector: Collector, config: dict[str, Any]) -> None:
        self.folder, self.collector, self.config = folder, collector, config
        self.with_tensorboard = False
        self._saved: dict[str, Any] = {"tables": {}, "events": {}, "seconds": 0.0}
        self.evaluator: Evaluator | None = None
        self._closer = ExitStack()
        self._trainer: Trainer | None = None  # set once this rank is writing

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        self._trainer, self._started = trainer, time.monotonic() - self._saved["seconds"]
        agent = cast(ENNDQN, pl_module).agent
        self._flops = count_flops(agent.learner, agent.settings.batch_size, agent.replay.steps)
        self._name = name_of(agent.settings)
        log.info(introduce(agent.settings))
        self.write_summary(finished=False)
        files.write(self.folder.config, yaml.safe_dump(self.config, sort_keys=False))
        self._wind_back()
        if self.with_tensorboard:  # Not sooner: Lightning would open a file even for a refused run.
            trainer.logger = TensorBoardLogger(self.folder.events, "", "", default_hp_metric=False)
        self._episodes = self._open(self.folder.episodes, EPISODE_COLUMNS)
        self._episodes.add_columns(["rank"] * (trainer.world_size > 1), earlier="0")
        self._bsuite = self._open(self.folder.bsuite)
        self.collector.tally.listeners.append(self._write_episode)
        if self.evaluator is not None:
            self.evaluator.listeners.append(self._open(self.folder.evaluation).append)

    def _open(self, path: Path, columns: list[str] | None = None) -> Table:
        return self._closer.enter_context(closing(Table(path, columns)))

    def _wind_back(self) -> None:
        """Drop what was written after the checkpoint, which the run is about to write again."""
        for path in self.folder.tables:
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

    def _write_episode(self, finished: Finished) -> None:
        tally, (episode, step, rank) = self.collector.tally, finished
        row = [tally.episodes, step, episode.total_reward, episode.regret, tally.total_regret]
        own = ({"rank": rank} if self._episodes.has("rank") else {}) | (episode.statistics or {})
        self._episodes.append(dict(zip(EPISODE_COLUMNS, row, strict=True)) | own)
        if episode.bsuite is not None and bsuite_rules.is_logged(tally.episodes):
            scored = {
                "steps": step,
                "episode": tally.episodes,
                "total_return": tally.total_return,
                "episode_len": episode.length,
                "episode_return": episode.total_reward,
            } | tally.bsuite
            self._bsuite.append(scored)

    def summary(self, finished: bool) -> dict[str, Any]:
        assert self._trainer is not None
        agent, tally = cast(ENNDQN, self._trainer.lightning_module).agent, self.collector.tally
        summary: dict[str, Any] = {
            "env": self.config["env"]["id"] or Path(self.config["data"]).name,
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
        latest = self.evaluator.latest if self.evaluator else {}
        returns: tuple[Any, ...]
        if self.evaluator and latest:
            returns = latest["mean_return"], self.evaluator.best_return, "evaluation"
        else:
            returns = tally.recent_return if tally.episodes else None, tally.best_return, "training"
            latest = mean_statistics(tally.recent_statistics)
        summary |= dict(zip(("final_return", "best_return", "returns_from"), returns, strict=True))
        summary |= {name: y for name, y in latest.items() if not name.endswith("_return")}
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
        tables = [path for path in self.folder.tables if path.exists()]
        return {
            "tables": {path.name: torch.from_numpy(np.fromfile(path, np.uint8)) for path in tables},
            "events": {path.name: path.stat().st_size for path in self._event_files()},
            "seconds": time.monotonic() - self._started,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict
