"""Turns Ctrl-C, SIGTERM and their like into a stop at the end of a step."""

import signal
import threading
import time
from types import FrameType
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from enndqn.callbacks.ending import Ending
from enndqn.runtime.signals import to_handle
from enndqn.training.internals import LeanCallback

PATIENCE = 10.0  # seconds; launchers forward signals, so one Ctrl-C can arrive twice


class Abandoned(BaseException):
    """Unlike KeyboardInterrupt, Lightning does not turn this into an exit status of 1."""


class Signals(LeanCallback):
    """Lightning would stop in mid-step on Ctrl-C, and exit with status 0 on SIGTERM."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self._before: dict[int, Any] = {}

    def _install(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in to_handle():
                self._before.setdefault(number, signal.signal(number, self._request_stop))

    # Again at the start of training, since Lightning installs its own in between.
    on_fit_start = on_train_start = _install

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        if not self.ending.requested:
            self.ending.requested, self._first = number, time.monotonic()
        elif time.monotonic() > self._first + PATIENCE:  # the step never ended
            raise Abandoned

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
