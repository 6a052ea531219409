"""Which of the Trainer's options ENN-DQN honours. It refuses the others by name."""

import os
from dataclasses import dataclass

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from enndqn.errors import UserError, require_between
from enndqn.settings import Settings


@dataclass(frozen=True)
class Clipping:
    limit: float = 0.0  # 0 for none
    by_value: bool = False

    @classmethod
    def taken_from(cls, trainer: Trainer) -> "Clipping":
        limit, trainer.gradient_clip_val = trainer.gradient_clip_val or 0.0, None
        require_between("trainer.gradient_clip_val", limit, 0)
        return cls(limit, trainer.gradient_clip_algorithm == "value")

    def apply(self, weights: Tensor) -> None:
        if self.limit:
            (clip_grad_value_ if self.by_value else clip_grad_norm_)(weights, self.limit)


def check_precision(precision: str | int) -> None:
    if str(precision) not in ("32", "32-true", "bf16-mixed"):
        raise UserError(f"trainer.precision must be 32-true or bf16-mixed, not {precision}.")


def check_trainer(trainer: Trainer, settings: Settings) -> None:
    strategy = trainer.strategy
    forks = getattr(strategy, "_start_method", "popen") != "popen"
    if type(strategy) not in (SingleDeviceStrategy, DDPStrategy) or forks:
        raise UserError("trainer.strategy must be auto or ddp.")
    alone = isinstance(getattr(strategy, "cluster_environment", None), LightningEnvironment)
    if trainer.num_nodes > 1 and alone and "MASTER_ADDR" not in os.environ:
        raise UserError(
            f"trainer.num_nodes is {trainer.num_nodes}, but nothing says where the other nodes "
            "are. Launch with torchrun, or add --trainer.num_nodes 1."
        )
    check_precision(trainer.precision)
    if trainer.precision != "32-true" and settings.compile:
        raise UserError(f"trainer.precision {trainer.precision} needs --model.compile false.")
