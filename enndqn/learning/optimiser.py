"""The optimiser and its schedule: Adam by default, or any of torch's."""

import inspect
import logging
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from enndqn.errors import UserError
from enndqn.learning.update import BETA1, BETA2, Step, adam
from enndqn.settings.groups import Group, setting
from enndqn.settings.parts import Kind

log = logging.getLogger(__name__)

OPTIMIZERS = Kind("model.optimizer", Optimizer, "torch.optim", supplied=1)
SCHEDULERS = Kind("model.lr_scheduler", LRScheduler, "torch.optim.lr_scheduler", supplied=1)
BETAS = BETA1, BETA2


@dataclass(frozen=True)
class OptimiserSettings(Group):
    optimizer: Any = setting(None, "A torch optimiser and its arguments, in place of Adam.")
    lr_scheduler: Any = setting(None, "A torch schedule. It steps after every update.")
    learning_rate: float = setting(1e-3, "The optimiser's step size.", positive=True)
    adam_epsilon: float = setting(
        1e-8, "Adam's ε. Smaller gradients make steps in proportion to them.", positive=True
    )


class Optimiser:
    """An optimiser with its schedule. `ours` is the default Adam, which a backend runs itself."""

    def __init__(
        self, optimizer: Optimizer, scheduler: LRScheduler | None = None, ours: bool = False
    ) -> None:
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise UserError(f"{type(optimizer).__name__} needs a closure. Use another optimizer.")
        if isinstance(scheduler, ReduceLROnPlateau):
            raise UserError("An lr_scheduler steps with no metric, so ReduceLROnPlateau cannot.")
        self.optimizer, self.scheduler = optimizer, scheduler
        self.share = 1.0  # of their usual size, that the next step and the target's take
        self._states: Any = None
        self._ours = ours and scheduler is None
        groups = optimizer.param_groups
        self._initial = [{k: v for k, v in each.items() if k != "params"} for each in groups]
        self._kind: dict[str, list[Any]] = {
            "classes": [type(each).__name__ for each in (optimizer, scheduler) if each is not None],
            "sizes": [[tensor.numel() for tensor in each["params"]] for each in groups],
        }

    @classmethod
    def of(cls, weights: Tensor, settings: OptimiserSettings) -> "Optimiser":
        optimizer = _make(weights, settings)
        scheduler = settings.lr_scheduler and SCHEDULERS.make(settings.lr_scheduler, optimizer)
        return cls(optimizer, scheduler, ours=settings.optimizer is None)

    @property
    def is_default(self) -> bool:
        """Asked at every update, since a callback can change the optimiser or hook onto it."""
        optimizer, group = self.optimizer, self.optimizer.param_groups[0]
        changed = group.get("betas") != BETAS or group.get("weight_decay") or group.get("maximize")
        hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        return self._ours and not changed and not hooked

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The default Adam's. They are torch's state, so that either may take the next step."""
        if self._states is not self.optimizer.state:  # Loading replaces it.
            (state,) = (states := self.optimizer.state).values()
            self._states, self._count = states, state["step"].numpy()
            self._moments = state["exp_avg"], state["exp_avg_sq"]
        return self._moments

    @property
    def step_size(self) -> float:
        return self.share * float(self.optimizer.param_groups[0]["lr"])

    def advance(self, l2: float) -> Step:
        """Count a step of the default Adam, whose `moments` have been asked for."""
        self._count[()] = self._count.item() + 1
        return self.last_step(l2)

    def last_step(self, l2: float) -> Step:
        count, (group,) = self._count.item(), self.optimizer.param_groups
        root = (1 - BETA2**count) ** 0.5
        return Step(float(l2), self.step_size * root / (1 - BETA1**count), group["eps"] * root)

    def step(self, gradient: Tensor) -> None:
        if self.is_default:
            state = self.optimizer.param_groups[0]["params"][0].detach(), *self.moments
            new = adam(*state, gradient, *self.advance(0)[1:], BETA1)
            for vector, values in zip(state, new, strict=True):
                vector.copy_(values)
            return
        rates = [(group, group["lr"]) for group in self.optimizer.param_groups if self.share < 1]
        for group, rate in rates:
            group["lr"] = self.share * rate
        self.optimizer.step()
        for group, rate in rates:  # A schedule reads its last rate.
            group["lr"] = rate
        if self.scheduler is not None:
            self.scheduler.step()

    def follow_weights(self) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict())  # which moves it to them

    def state_dict(self) -> dict[str, Any]:
        """Under the keys that Lightning gives them."""
        return {
            "optimizer_states": [self.optimizer.state_dict()],
            "lr_schedulers": [self.scheduler.state_dict()] if self.scheduler else [],
            "optimiser": {"kind": self._kind, "initial": self._initial},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Moments come from the state, and step sizes and their like from this run's settings."""
        saved = state["optimiser"]
        if saved["kind"] != self._kind:
            names = (" with ".join(each["classes"]) for each in (saved["kind"], self._kind))
            log.warning("The checkpoint's optimiser (%s) gives way to a new one (%s).", *names)
            return
        if self.scheduler is not None:
            for before, now in zip(saved["initial"], self._initial, strict=True):
                if changed := [key for key in before if before[key] != now.get(key, before[key])]:
                    raise UserError(
                        f"The optimiser's {changed[0]} cannot change on resume under an "
                        f"lr_scheduler: the run has {before[changed[0]]}."
                    )
            self.scheduler.load_state_dict(state["lr_schedulers"][0])
        self.optimizer.load_state_dict(deepcopy(state["optimizer_states"][0]))  # or it shares
        if self.scheduler is None:
            for group, initial in zip(self.optimizer.param_groups, self._initial, strict=True):
                group.update(initial)


def _make(weights: Tensor, settings: OptimiserSettings) -> Optimizer:
    if settings.optimizer is None:
        default = Adam([weights], settings.learning_rate, BETAS, settings.adam_epsilon)
        default.state[weights] = {  # now, because its `step` is never called
            "step": torch.tensor(0.0),
            "exp_avg": torch.zeros_like(weights),
            "exp_avg_sq": torch.zeros_like(weights),
        }
        return default
    factory = OPTIMIZERS.factory(settings.optimizer)
    cls, own = (factory.func, factory.keywords) if isinstance(factory, partial) else (None, {})
    is_class = isinstance(cls, type)
    for key, name, takes in [
        ("lr", "learning_rate", is_class),
        ("eps", "adam_epsilon", is_class and "Adam" in getattr(cls, "__name__", "")),
    ]:
        value = getattr(settings, name)
        if takes and key not in own:
            factory = partial(factory, **{key: value})
        elif value not in (getattr(OptimiserSettings, name), own.get(key)):
            log.warning("model.%s (%g) plays no part under this model.optimizer.", name, value)
    return OPTIMIZERS.make(factory, [weights])
