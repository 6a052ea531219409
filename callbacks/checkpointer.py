"""Saves the run now and then, and when it ends."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from enndqn.callbacks.recorder import Recorder
from enndqn.errors import UserError, require_between, require_positive
from enndqn.storage import checkpoints
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN

TIME_SHARE = 0.02  # the most of a run that saves by the clock may take
CLOCK_PERIOD = 50  # updates between looks at the clock, on which all ranks must agree


@dataclass(frozen=True)
class Saving:
    """When checkpoints are saved, besides after the warm-up and at the end.

    Args:
        every_seconds: Time between checkpoints. It stretches to keep saving under 2% of the run.
        every_n_steps: Also save after every so many updates.
    """

    every_seconds: float = 60.0
    every_n_steps: int | None = None

    def __post_init__(self) -> None:
        require_positive("checkpoint.every_seconds", self.every_seconds)
        if self.every_n_steps is not None:
            require_between("checkpoint.every_n_steps", self.every_n_steps, 1)


class AtomicIO(TorchCheckpointIO):
    """Lightning's own writes through the temp folder, which is not atomic across filesystems."""

    def __init__(self, loaded: dict[str, Any] | None) -> None:
        super().__init__()
        self._loaded = loaded  # the checkpoint to resume from, which was read for its settings

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        checkpoints.write(checkpoint, Path(path))

    def load_checkpoint(
        self,
        path: Any,
        map_location: Callable[..., Any] | None = None,
        weights_only: bool | None = None,
    ) -> dict[str, Any]:
        loaded, self._loaded = self._loaded, None
        return loaded or checkpoints.read(Path(path))


class Checkpointer(LeanCallback, Checkpoint):
    """Lightning calls a `Checkpoint` after the other callbacks, so it saves whole steps."""

    def __init__(self, recorder: Recorder, saving: Saving) -> None:
        self.recorder, self.saving = recorder, saving
        self.seconds_saving = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._due = time.monotonic() + self.saving.every_seconds

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ranks = cast(ENNDQN, pl_module).agent.ranks
        if len(set(self._ranks.gather(self.recorder.collector.tally.env_steps))) > 1:
            raise UserError(
                "The ranks found different checkpoints. All nodes must share the folder."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.should_stop and not trainer.global_step:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        step, every = trainer.global_step, self.saving.every_n_steps
        by_count = every is not None and step % every == 0
        by_clock = step % CLOCK_PERIOD == 0 and self._ranks.gather(time.monotonic() > self._due)[0]
        if by_count or by_clock:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["callbacks"].pop("Timer", None)  # so that max_time starts again on resume

    def _save(self, trainer: Trainer) -> None:
        start = time.monotonic()
        trainer.save_checkpoint(self.recorder.folder.last, weights_only=False)
        if trainer.is_global_zero:
            self.recorder.write_summary(finished=False)
        took = time.monotonic() - start
        self.seconds_saving += took
        self._due = time.monotonic() + max(self.saving.every_seconds, took / TIME_SHARE)
