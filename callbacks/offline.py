"""A run that learns from logs alone."""

import inspect
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from enndqn.agent.settings import Settings
from enndqn.callbacks.collector import FIXED, Collector
from enndqn.envs.spaces import Reading, Spaces
from enndqn.errors import UserError
from enndqn.logs.sources import Source


class Offline(Collector):
    """Takes no step. An environment, if one is named, gives its spaces and serves evaluations.

    Args:
        data: The logs, or on resume the spaces that they had.
    """

    def __init__(self, data: Source | Spaces, id: str | None, **settings: Any) -> None:
        usual = inspect.signature(Collector).parameters
        for name, value in settings.items():
            of_the_task = id is not None and name in (*FIXED, "mnist_dir", "info_keys")
            if value != usual[name].default and not of_the_task:
                raise UserError(
                    f"env.{name} does not apply to an offline run{' with no env.id' * (not id)}. "
                    "Its length is trainer.max_steps."
                )
        super().__init__(id or _no_environment, **settings)
        self._data, self._is_named = data, id is not None

    def spaces(self, reading: Reading) -> Spaces:
        if self._is_named:
            return super().spaces(reading)
        return self._data if isinstance(self._data, Spaces) else self._data.spaces(reading)

    def _open(self, settings: Settings) -> dict[str, Any]:
        return {"spaces": self.spaces(settings.reading), "environment": self._environment}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (agent := self._module.agent).ready:
            raise UserError(
                f"The data has {agent.steps:,} steps, and learning starts at "
                f"{agent.settings.warm_up_steps:,}. Give more, or lower model.learning_starts and "
                "model.random_steps."
            )

    def _collect(self, trainer: Trainer) -> None:
        for (signal,) in self._share((self.ending.requested,)):
            self.ending.signal = self.ending.signal or signal
        trainer.should_stop |= self.ending.due


def _no_environment() -> Any:
    """Not being data, it leaves the run's policies with no recipe."""
