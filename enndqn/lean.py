"""Base classes that spare Lightning work which it would do on every step for nothing.

An update takes well under a millisecond, so each of these is a few percent of a step. They only
skip work: if Lightning's internals change, runs get slower but stay the same.
"""

import inspect
from typing import Any

from lightning.pytorch import Callback, LightningModule


class LeanModule(LightningModule):
    """For a module whose batches arrive on its device."""

    def __init_subclass__(cls) -> None:
        # Lightning inspects this signature on every step.
        cls.training_step.__signature__ = inspect.signature(cls.training_step)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets the first twice for each hook, and nn.Module's checks are slow.
        if name in ("_current_fx_name", "steps", "loss"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _on_before_batch_transfer(self, batch: Any, dataloader_idx: int = 0) -> Any:
        return batch

    def _apply_batch_transfer_handler(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        return batch


class LeanCallback(Callback):
    """Lightning passes over a hook that is None, but profiles one that does nothing."""

    on_train_batch_start: Any = None
    on_train_batch_end: Any = None
