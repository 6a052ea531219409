"""A progress bar in episodes, redrawn by the clock."""

import sys
import time
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from enndqn.callbacks.ending import Ending
from enndqn.training.internals import LeanCallback

ENDLESS = "{desc}. No limit is set: Ctrl-C saves and stops."


class Progress(LeanCallback, ProgressBar):
    def __init__(self, ending: Ending) -> None:
        super().__init__()
        self.ending = ending
        self._enabled = True
        self._bar: tqdm | None = None
        self._next_draw = 0.0

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._enabled and time.perf_counter() >= self._next_draw:
            self._draw(trainer)

    def _draw(self, trainer: Trainer) -> None:
        tally, limit, now = self.ending.tally, self.ending.max_episodes, time.perf_counter()
        shares = [tally.episodes / limit] if limit else []
        shares += [tally.env_steps / self.ending.max_steps] if self.ending.max_steps else []
        shares += [trainer.global_step / trainer.max_steps] if trainer.max_steps > 0 else []
        share = min(max(shares, default=0.0), 1.0)
        parts = [f"episode {tally.episodes:,}" + (f"/{limit:,}" if limit else "")]
        parts += [f"return {tally.recent_return:.3g}"] if tally.episodes else []
        parts += [f"regret {tally.total_regret:,.1f}"] if tally.total_regret is not None else []
        if self._bar is None:  # after the first update, so that compiling is not in the rate
            self._start = now, tally.env_steps
            layout = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left" if shares else ENDLESS
            self._bar = tqdm(
                desc=", ".join(parts),
                total=1.0,
                initial=share,
                bar_format=layout,
                dynamic_ncols=True,
            )
        else:
            rate = (tally.env_steps - self._start[1]) / (now - self._start[0])
            self._bar.n = share
            self._bar.set_description_str(", ".join([*parts, f"{rate:,.0f} steps/s"]))
        self._next_draw = now + (0.5 if sys.stderr.isatty() else 30)  # a log file keeps every one

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            self._draw(trainer)
            self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if self._bar is not None:
            self._bar.close()
