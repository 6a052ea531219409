"""What a new run starts with: a trained network, recorded transitions, or both."""

from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer

from enndqn.agent import tuning
from enndqn.logs.sources import Source
from enndqn.training.internals import LeanCallback
from enndqn.training.module import ENNDQN


class HeadStart(LeanCallback):
    """It goes after the Collector, and acts before anything is written to the run's folder."""

    def __init__(
        self, source: dict[str, Any] | None, keep_replay: bool, data: Source | None
    ) -> None:
        self._source, self._keep_replay, self._data = source, keep_replay, data

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        agent = cast(ENNDQN, pl_module).agent
        if self._source is not None:
            tuning.start_from(agent, self._source, self._keep_replay)
            self._source = None  # which may hold a replay
        if self._data is not None:
            agent.remember_logs(self._data.steps(agent.spaces))
            self._data = None
