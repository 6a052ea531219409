"""Hands a point of the curves to the Trainer: to its loggers, and to callbacks with a `monitor`."""

import warnings

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from enndqn.callbacks.ending import Ending
from enndqn.errors import UserError, suggest
from enndqn.training import internals


class Monitors:
    """Lightning's callbacks wait for the end of an epoch. Here they act on each new point.

    Points do not go through `self.log`, which would cost every later step a tenth of its time.
    """

    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self.periods: dict[str, int] = {}  # for each curve, the updates between its points

    def start(self, trainer: Trainer) -> set[int]:
        """Returns the periods at which a `ModelCheckpoint` needs a new point."""
        warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")
        callbacks, periods = internals.callbacks_of(trainer), set()
        self._stoppers = [each for each in callbacks if isinstance(each, EarlyStopping)]
        self._savers = [each for each in callbacks if isinstance(each, ModelCheckpoint)]
        for stopper in self._stoppers:
            internals.check_only_when_asked(stopper)
        for saver in self._savers:
            usual = self.periods.get(saver.monitor or "", internals.log_period(trainer))
            period = internals.saving_period(saver, usual if saver.monitor else 0)
            periods |= {period} if saver.monitor else set()
        return periods

    def publish(self, trainer: Trainer, point: dict[str, float], step: int) -> None:
        tensors = {name: torch.tensor(float(y)) for name, y in point.items()}
        trainer.callback_metrics.update(tensors)
        trainer.logged_metrics.update(tensors)
        for logger in trainer.loggers:
            logger.log_metrics(point, step)  # These do nothing but on rank 0.
            logger.save()

    def check(self, trainer: Trainer, new: set[str], others: bool = False) -> None:
        """Let those that watch a `new` point act, and with `others`, those that watch a user's."""
        known = {*self.periods, *trainer.callback_metrics, "step", "epoch"}
        watchers: list[EarlyStopping | ModelCheckpoint] = [*self._stoppers, *self._savers]
        for each in watchers if others else []:
            if each.monitor and each.monitor not in known and getattr(each, "strict", True):
                raise UserError(
                    f"{type(each).__name__} monitors {each.monitor}, which nothing has logged."
                    f"{suggest(each.monitor, known)} There are: {', '.join(sorted(known))}."
                )
        stopping, trainer.should_stop = trainer.should_stop, False
        for stopper in self._stoppers:
            if stopper.monitor in new or (others and stopper.monitor not in self.periods):
                internals.check_now(stopper, trainer)
        self.ending.stopped_early |= trainer.should_stop
        trainer.should_stop |= stopping
