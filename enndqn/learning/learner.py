"""Line 11 of Algorithm 1: update θ and, now and then, θ_target."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from torch import Generator, Tensor
from torch.optim import Optimizer

from enndqn.learning import shrinkage
from enndqn.learning.fast.compiler import has_compiler
from enndqn.learning.fast.graph import GraphPath
from enndqn.learning.optimiser import Optimiser, OptimiserSettings
from enndqn.learning.plain import PlainPath
from enndqn.learning.shrinkage import Shrinkage
from enndqn.learning.tables import AVERAGE, TARGET, Tables
from enndqn.learning.weights import Weights
from enndqn.losses import Loss
from enndqn.networks import ENN, MLP, Epinet
from enndqn.networks.torso import WithTorso
from enndqn.replay.batch import Batch, Labelled
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.settings.groups import setting

log = logging.getLogger(__name__)

AVERAGING_PERIOD = 20  # updates; averaging after each would cost as much as Adam's step


@dataclass(frozen=True)
class LearnerSettings(OptimiserSettings):
    num_indices: int = setting(20, "Epistemic indices in an update.", 1, 100_000)
    l2: float = setting(0.0, "λ, the weight of the sum of squared parameters in the loss.")
    anneal_l2: bool = setting(False, "Divide λ by the number of transitions seen.")
    target_period: int = setting(4, "Updates between changes of the target network.", 1)
    target_rate: float = setting(
        1.0, "How far each change moves it towards the online network.", 0, 1, positive=True
    )
    average_over: int = setting(0, "The policy averages the weights of about this many updates.")
    lazy_tables: bool = setting(
        False, "With many sparse inputs, let Adam touch only the weights of those in the batch."
    )
    compile: bool = setting(True, "Use a fast path; false runs plain PyTorch.")
    threads: int = setting(1, "CPU threads. Small networks are fastest on one.", 1)


class Hooks:
    """What a Trainer may do in the course of an update."""

    needs_autograd = False  # if so, only the plain path will do

    def before_zero_grad(self, optimizer: Optimizer) -> None:
        pass

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def before_step(self, optimizer: Optimizer) -> None:
        pass


class Learner:
    """Trains a network that is already on its device.

    Args:
        seed: Seeds the indices of the updates.
        identity: For a shipped network, text that says which, so that its graph is found quickly.
    """

    def __init__(
        self,
        enn: ENN,
        inputs: int,
        loss: Loss,
        settings: LearnerSettings,
        seed: int,
        identity: str | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.enn, self.loss, self.settings, self.ranks = enn, loss, settings, ranks
        self.weights = Weights(enn, inputs)
        self.optimiser = Optimiser.of(self.weights.online, settings)
        self.generator = Generator().manual_seed(seed)
        self.updates = 0
        self.average = self.weights.target.clone() if settings.average_over else None
        self.tables = Tables(self.weights, settings.lazy_tables)
        self.shrinkage = Shrinkage(self.weights) if enn._summary_size else None
        self.hooks: Hooks | None = None
        self._identity, self._plain = identity, PlainPath(self.weights, loss)

    @property
    def path(self) -> PlainPath:
        """The fastest path that nobody could tell from the plain one."""
        watched = self.weights.has_hooks() or (self.hooks and self.hooks.needs_autograd)
        return self._plain if watched else self._fast

    @cached_property
    def _fast(self) -> PlainPath:
        weights, loss, device = self.weights, self.loss, self.weights.online.device.type
        if not self.settings.compile or not loss.is_shipped or device not in ("cpu", "cuda"):
            return self._plain
        if (
            device == "cpu"
            and self.settings.threads == 1
            and type(self.enn) in (MLP, Epinet, WithTorso)
        ):
            from enndqn.learning.fast import fused, images  # Numba takes a while to import

            if fused.covers(self.enn, weights, loss):
                return fused.FusedPath(self.enn, weights, loss)
            if images.covers(self.enn, weights, loss):
                return images.ImagePath(self.enn, weights, loss)
        if device == "cpu" and not has_compiler():
            log.warning("No C++ compiler was found, so the update runs as plain PyTorch.")
            return self._plain
        return GraphPath(weights, loss, self._identity)

    def update(self, batch: Batch | Labelled, l2: float) -> float:
        """One step on the batch with new indices. Returns the loss before it."""
        settings, tables, target, path = self.settings, self.tables, self.weights.target, self.path
        z = self.enn.sample_index(settings.num_indices, self.generator).to(path.device)
        optimizer, is_adam = self.optimiser.optimizer, self.optimiser.is_default_adam
        direct = is_adam and self.hooks is None and self.ranks.size == 1
        lazy = tables.rows and is_adam and batch.is_sparse
        if lazy and direct and path.compiled and not l2:
            loss = cast(Any, path).step_on_rows(batch, z, optimizer, tables, self.average)
        else:
            if tables.rows:
                tables.settle(target, self.average, optimizer)
            loss = (
                path.step(batch, z, l2, optimizer)
                if direct
                else self._step_in_stages(path, batch, z, l2)
            )
            if lazy:
                tables.spend_momentum(optimizer)
        self.updates += 1
        if self.shrinkage and self.updates % shrinkage.PERIOD == 0:
            self.shrinkage.apply(batch.x, float(optimizer.param_groups[0]["lr"]), loss, self.ranks)
        if self.updates % settings.target_period == 0:
            tables.approach(target, TARGET, settings.target_rate)
        if self.average is not None and self.updates % AVERAGING_PERIOD == 0:
            span = min(settings.average_over, self.updates / 5)  # so that the start is forgotten
            tables.approach(self.average, AVERAGE, min(AVERAGING_PERIOD / span, 1.0))
        return loss

    def _step_in_stages(
        self, path: PlainPath, batch: Batch | Labelled, z: Tensor, l2: float
    ) -> float:
        hooks, optimizer = self.hooks or Hooks(), self.optimiser.optimizer
        self.weights.attach_gradient()
        hooks.before_zero_grad(optimizer)
        loss = path.gradient(batch, z, l2, hooks.backward)
        self.ranks.average(self.weights.gathered_gradient())
        hooks.before_step(optimizer)
        self.weights.gathered_gradient()
        self.optimiser.step()
        return loss

    def policy_weights(self) -> dict[str, Tensor]:
        """The parameters, by name, in which the policy differs from the online network."""
        if self.average is None:
            return {}
        return self.weights.split(self.tables.settled(self.average, AVERAGE))

    def state_dict(self) -> dict[str, Any]:
        """What the network's and the optimiser's own states leave out."""
        state = {"updates": self.updates, "target": self.weights.target}
        state |= {"tables": self.tables.state_dict()} if self.tables.rows else {}
        return state if self.average is None else state | {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.weights.target.copy_(state["target"])
        self.tables.load_state_dict(state.get("tables"))
        if self.average is not None:
            self.average.copy_(state.get("average", self.weights.online.detach()))
