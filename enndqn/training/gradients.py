"""A Trainer's part in an update: its gradient hooks, its clipping, and a module's optimiser."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import Optimizer

from enndqn.errors import UserError, require_between
from enndqn.learning.learner import Hooks
from enndqn.learning.optimiser import Optimiser
from enndqn.training import internals

if TYPE_CHECKING:
    from enndqn.training.module import ENNDQN

log = logging.getLogger(__name__)

HOOKS = (
    *("on_before_zero_grad", "on_before_backward", "on_after_backward"),
    "on_before_optimizer_step",
)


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


class TrainerHooks(Hooks):
    """Calls the hooks in the order of Lightning's automatic optimisation."""

    def __init__(self, module: "ENNDQN", clipping: Clipping) -> None:
        self.module, self.clipping = module, clipping
        callbacks = internals.callbacks_of(module.trainer)
        self.needs_autograd = any(
            internals.overrides(module, name, LightningModule) for name in (*HOOKS, "backward")
        ) or any(internals.overrides(each, name, Callback) for each in callbacks for name in HOOKS)

    @classmethod
    def if_needed(cls, module: "ENNDQN", clipping: Clipping) -> "TrainerHooks | None":
        hooks = cls(module, clipping)
        return hooks if hooks.needs_autograd or clipping.limit else None

    def before_zero_grad(self, optimizer: Optimizer) -> None:
        self._call("on_before_zero_grad", optimizer)

    def backward(self, loss: Tensor) -> None:
        self._call("on_before_backward", loss)
        self.module.backward(loss)  # Not the strategy's, since the learner averages over ranks.
        self._call("on_after_backward")

    def before_step(self, optimizer: Optimizer) -> None:
        self._call("on_before_optimizer_step", optimizer)
        self.module.agent.learner.weights.gathered_gradient()
        self.clipping.apply(self.module.agent.learner.weights.online)

    def _call(self, name: str, *arguments: object) -> None:
        if self.needs_autograd:
            internals.call_hook(self.module.trainer, name, *arguments)


def configured_optimiser(module: "ENNDQN") -> Optimiser:
    """What an overridden `configure_optimizers` returns. Lightning is later given the same."""
    default, settings = module.agent.learner.optimiser, module.settings
    optimizers, schedules = internals.configured_optimizers(module)
    if len(optimizers) != 1 or len(schedules) > 1:
        raise UserError("configure_optimizers must return one optimiser and at most one schedule.")
    (optimizer,), scheduler = optimizers, None
    if optimizer is default.optimizer and not schedules:
        return default
    if settings.lr_scheduler or (settings.optimizer and optimizer is not default.optimizer):
        raise UserError(
            "configure_optimizers is overridden, so leave out optimizer and lr_scheduler."
        )
    for schedule in schedules:
        if schedule.frequency != 1:
            raise UserError("configure_optimizers: a schedule's frequency must be 1.")
        if schedule.interval != "step":
            log.warning("A run is one epoch, so the schedule steps after every update instead.")
        scheduler = schedule.scheduler
    vars(module)["configure_optimizers"] = lambda: optimizer
    return Optimiser(optimizer, scheduler)
