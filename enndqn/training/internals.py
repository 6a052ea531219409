"""Every use of a name that Lightning keeps private or leaves undocumented.

pyproject.toml caps Lightning's version for this file's sake, and tests/test_internals.py holds each
use to the installed one.
"""

import inspect
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.core.optimizer import _init_optimizers_and_lr_schedulers
from lightning.pytorch.loops import _TrainingEpochLoop
from lightning.pytorch.plugins import Precision
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy
from lightning.pytorch.trainer import call
from lightning.pytorch.utilities import rank_zero_only

from enndqn.errors import UserError

TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
BATCH_HOOKS = ("on_train_batch_start", "on_train_batch_end")


def overrides(instance: object, name: str, base: type) -> bool:
    """Whether a subclass, or the instance itself, has replaced a method of `base`."""
    method = getattr(instance, name)
    return method is not None and getattr(method, "__func__", method) is not getattr(base, name)


class LeanModule(LightningModule):
    """Spares Lightning work that it would do on every step for nothing.

    An update takes well under a millisecond, so each of these is a few percent of a step.
    """

    def __init_subclass__(cls) -> None:
        # Lightning inspects this signature on every step.
        cls.training_step.__signature__ = inspect.signature(cls.training_step)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets the first twice for each hook, and nn.Module's checks are slow.
        if name in ("_current_fx_name", "loss"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @cached_property
    def _transfers(self) -> bool:
        """The learner moves a batch itself, so only a subclass's code needs it on the device."""
        steps = sum("training_step" in vars(each) for each in type(self).__mro__)
        return steps > 2 or any(overrides(self, name, LightningModule) for name in TRANSFER_HOOKS)

    @cached_property
    def _only_steps(self) -> bool:
        """Whether nothing of the module's or the Trainer's comes between a batch and its step."""
        trainer: Any = self.trainer
        parts = type(trainer.strategy), type(trainer.precision_plugin), type(trainer.profiler)
        hooked = any(overrides(self, name, LightningModule) for name in BATCH_HOOKS)
        plain = parts == (SingleDeviceStrategy, Precision, PassThroughProfiler)
        return plain and not hooked and not self._transfers and not trainer.enable_validation

    def _on_before_batch_transfer(self, batch: Any, dataloader_idx: int = 0) -> Any:
        return super()._on_before_batch_transfer(batch) if self._transfers else batch

    def _apply_batch_transfer_handler(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._transfers:
            return batch
        return super()._apply_batch_transfer_handler(batch, *args, **kwargs)

    def count_optimizer_step(self) -> None:
        """`global_step` counts calls of Lightning's optimiser wrapper, which is never called."""
        progress = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()


class LeanCallback(Callback):
    """Lightning passes over a hook that is None, but profiles one that does nothing."""

    on_train_batch_start: Any = None
    on_train_batch_end: Any = None


class LeanLoop(_TrainingEpochLoop):
    """Lightning's own step, less the calls that would do nothing, which take a tenth of it."""

    def advance(self, data_fetcher: Any) -> None:
        trainer, progress = self.trainer, self.batch_progress
        module, logs = trainer.lightning_module, trainer._logger_connector
        if not getattr(module, "_only_steps", False):
            return super().advance(data_fetcher)
        batch, index = next(data_fetcher)[0], progress.current.ready
        progress.is_last_batch = data_fetcher.done
        progress.increment_ready()
        logs.on_batch_start(batch)
        call._call_callback_hooks(trainer, "on_train_batch_start", batch, index)
        progress.increment_started()
        module.training_step(batch, index)
        progress.increment_processed()
        call._call_callback_hooks(trainer, "on_train_batch_end", {}, batch, index)
        progress.increment_completed()
        if self._results:  # which is empty until something calls `log`
            logs.on_batch_end()
            logs.update_train_step_metrics()
        self._results.batch = None

    def on_advance_end(self, data_fetcher: Any) -> None:
        trainer = self.trainer
        ending = trainer.should_stop or trainer.received_sigterm
        if ending or not getattr(trainer.lightning_module, "_only_steps", False):
            return super().on_advance_end(data_fetcher)
        self._batches_that_stepped += 1


class SeedingCLI(LightningCLI):
    def _set_seed(self) -> None:
        """Put off until `seed_everything`, since a checkpoint may yet supply the seed."""

    def seed_everything(self) -> None:
        super()._set_seed()


def make_lean(trainer: Any) -> None:
    if type(loop := trainer.fit_loop.epoch_loop) is _TrainingEpochLoop:
        loop.__class__ = LeanLoop
    # The profiler that records nothing makes a dozen generators a step to do so.
    if type(trainer.profiler) is PassThroughProfiler:
        vars(trainer.profiler)["profile"] = nullcontext


def call_hook(trainer: Trainer, name: str, *arguments: Any) -> None:
    """On the callbacks and then the module, in a way that lets them call `log`."""
    call._call_callback_hooks(trainer, name, *arguments)
    call._call_lightning_module_hook(trainer, name, *arguments)


def callbacks_of(trainer: Any) -> list[Callback]:
    return trainer.callbacks


def log_period(trainer: Any) -> int:
    return trainer.log_every_n_steps


def is_first_rank() -> bool:
    """By the launcher's variables, so before there is a Trainer."""
    return getattr(rank_zero_only, "rank", 0) == 0


def become_first_rank() -> None:
    rank_zero_only.rank = 0  # type: ignore[attr-defined]


def forks(strategy: Strategy) -> bool:
    return getattr(strategy, "_start_method", "popen") != "popen"


def has_outside_data(trainer: Trainer) -> bool:
    """Whether `fit` was given dataloaders or a datamodule."""
    loop = trainer.fit_loop
    sources = loop._data_source, loop.epoch_loop.val_loop._data_source
    return any(source.instance is not trainer.lightning_module for source in sources)


def configured_optimizers(module: LightningModule) -> tuple[list[Any], list[Any]]:
    """Calls `configure_optimizers`. Under manual optimisation Lightning drops its intervals."""
    module.automatic_optimization = True
    try:
        return _init_optimizers_and_lr_schedulers(module)
    finally:
        module.automatic_optimization = False


def check_only_when_asked(stopper: EarlyStopping) -> None:
    """Or it would check once, as the run's one epoch ends."""
    stopper._check_on_train_epoch_end = False


def check_now(stopper: EarlyStopping, trainer: Trainer) -> None:
    stopper._run_early_stopping_check(trainer)


def saving_period(saver: ModelCheckpoint, default: int) -> int:
    """Updates between its saves. One that would wait for an epoch's end gets the `default`."""
    if saver._train_time_interval is not None:
        raise UserError(
            "ModelCheckpoint's train_time_interval never fires under manual optimisation. Use "
            "every_n_train_steps."
        )
    if not saver._every_n_train_steps and saver.every_n_epochs:
        saver._every_n_train_steps = default
    return saver._every_n_train_steps
