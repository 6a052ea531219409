"""Which of the Trainer's options ENN-DQN honours. It refuses the others by name."""

import os

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from enndqn.agent.settings import Settings
from enndqn.errors import UserError
from enndqn.training import internals

# Lightning calls these only under automatic optimisation, or in loops that a run does not have.
UNCALLED = (
    *("optimizer_step", "optimizer_zero_grad", "lr_scheduler_step", "configure_gradient_clipping"),
    "validation_step",
)
DEFAULT_EPOCHS = 1000  # what Lightning fills in when it is given no limit


def check_precision(precision: str | int) -> None:
    if str(precision) not in ("32", "32-true", "bf16-mixed"):
        raise UserError(f"trainer.precision must be 32-true or bf16-mixed, not {precision}.")


def check_trainer(trainer: Trainer, settings: Settings) -> None:
    strategy = trainer.strategy
    if type(strategy) not in (SingleDeviceStrategy, DDPStrategy) or internals.forks(strategy):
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


def check_module(module: LightningModule, stage: str) -> None:
    if stage != "fit":
        raise UserError("An ENNDQN can only be fitted. Evaluate its policy() instead.")
    if internals.has_outside_data(module.trainer):
        raise UserError(
            "ENNDQN learns from its own replay, so give fit no dataloader or datamodule."
        )
    for name in UNCALLED:
        if internals.overrides(module, name, LightningModule):
            raise UserError(
                f"{type(module).__name__}.{name} would never be called. Use "
                "on_before_optimizer_step, configure_optimizers or a callback instead."
            )


def check_limits(trainer: Trainer, own_limit: int | None) -> None:
    """An epoch never ends, so it cannot be what ends the run."""
    timed = any(isinstance(each, Timer) for each in internals.callbacks_of(trainer))
    limited = own_limit or trainer.max_steps >= 0 or timed or trainer.limit_train_batches != 1
    if not limited and trainer.max_epochs not in (None, -1, 0, DEFAULT_EPOCHS):
        raise UserError(
            "max_epochs cannot end a run, which is one endless epoch. Use the Trainer's max_steps "
            "or the Collector's max_episodes or max_steps."
        )
