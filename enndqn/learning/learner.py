"""Line 11 of Algorithm 1: update θ and, now and then, θ_target."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor
from torch.optim import Optimizer

from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.learning import shrinkage
from enndqn.learning.backends.compiler import has_compiler
from enndqn.learning.backends.graph import Graph
from enndqn.learning.backends.plain import Plain
from enndqn.learning.noise import Noise
from enndqn.learning.optimiser import Optimiser, OptimiserSettings
from enndqn.learning.shrinkage import Shrinkage
from enndqn.learning.tables import AVERAGE, TARGET, Tables
from enndqn.learning.weights import Weights
from enndqn.losses import LOSSES, Loss, LossSettings, TemporalDifference
from enndqn.memory import Memory
from enndqn.networks import MLP, Epinet, WithTorso, blueprint
from enndqn.networks.priors import priors_of
from enndqn.replay.batch import Batch
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.runtime.seeds import derive
from enndqn.settings.groups import setting

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
AVERAGING_PERIOD = 20  # updates; averaging after each would cost as much as Adam's step


@dataclass(frozen=True)
class LearnerSettings(OptimiserSettings, LossSettings, blueprint.NetworkSettings):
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
    compile: bool = setting(True, "Use a fast backend; false runs plain PyTorch.")
    threads: int = setting(1, "CPU threads. Small networks are fastest on one.", 1)


class Hooks:
    """What a Trainer may do in the course of an update."""

    needs_autograd = False  # if so, only the plain backend will do

    def before_zero_grad(self, optimizer: Optimizer) -> None:
        pass

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def before_step(self, optimizer: Optimizer) -> None:
        pass


class Learner:
    """A network, its loss and its optimiser, for the agent, the bandit and the Testbed alike.

    Args:
        temperature: The problem's, if it has one. A loss may scale the prior and λ by it.
    """

    def __init__(
        self,
        spaces: Spaces,
        settings: LearnerSettings,
        device: torch.device = CPU,
        ranks: Ranks = ALONE,
        temperature: float | None = None,
    ) -> None:
        self.settings, self.ranks, self.updates = settings, ranks, 0
        self.loss: Loss = LOSSES.make(settings.loss)
        self.loss.settings, shape = settings, self.loss.shape(spaces)
        self.temperature = (self.loss.tempered and temperature) or 1.0
        self.memory = Memory(spaces) if settings.memory else None
        if self.memory and shape[0] != spaces.size:
            raise UserError("model.memory needs a model.loss that reads whole observations.")
        summary = self.memory.size if self.memory else 0
        self.enn = blueprint.build(settings, spaces, shape, summary).to(device)  # θ₀
        for tensor in self.enn.state_dict().values():  # A user's torso may differ between ranks.
            ranks.copy_first(tensor)
        for prior in priors_of(self.enn):
            prior.temper(self.temperature)
        self.weights = Weights(self.enn, summary + shape[0], bool(settings.average_over))
        self.optimiser = Optimiser.of(self.weights.online, settings)
        self.generator = Generator().manual_seed(derive(settings.seed, "update", ranks.rank))
        self.tables = Tables(self.weights, settings.lazy_tables)
        self.noise = Noise()
        self.hooks: Hooks | None = None
        self.spaces = spaces

    def follow_network(self) -> None:
        """Bring all else to where the network is. A Trainer moves that to the CPU as it ends."""
        self.weights.follow_network()
        self.optimiser.follow_weights()
        for name in ("_plain", "_fast", "shrinkage"):
            vars(self).pop(name, None)

    @property
    def backend(self) -> Plain:
        """The fastest that nobody could tell from the plain one."""
        watched = self.weights.has_hooks() or (self.hooks and self.hooks.needs_autograd)
        return self._plain if watched else self._fast

    @cached_property
    def _plain(self) -> Plain:
        return Plain(self.weights, self.loss)

    @cached_property
    def _fast(self) -> Plain:
        weights, loss, device = self.weights, self.loss, self.weights.online.device.type
        if not self.settings.compile or not loss.is_shipped or device not in ("cpu", "cuda"):
            return Plain(weights, loss)
        alone = device == "cpu" and self.settings.threads == 1
        if (
            alone
            and type(loss) is TemporalDifference
            and type(self.enn) in (MLP, Epinet, WithTorso)
        ):
            from enndqn.learning.backends.kernel import backend, images, program  # slow to import

            if program.covers(self.enn):
                return backend.Kernel(self.enn, weights, loss)
            if images.covers(self.enn):
                return images.ImageKernel(self.enn, weights, loss)
        if device == "cpu" and not has_compiler():
            log.warning("No C++ compiler was found, so the update runs as plain PyTorch.")
            return Plain(weights, loss)
        return Graph(weights, loss, blueprint.identity(self.settings, self.spaces))

    @cached_property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage(self.weights)

    def update(self, batch: Batch, l2: float) -> float:
        """One step on the batch with new indices. Returns the loss before it."""
        settings, weights, tables = self.settings, self.weights, self.tables
        backend: Any = self.backend
        optimiser, is_adam = self.optimiser, self.optimiser.is_default
        z = self.enn.sample_index(settings.num_indices, self.generator)
        whole = is_adam and backend is self._fast and self.hooks is None and self.ranks.size == 1
        lazy = tables.rows and is_adam and not isinstance(batch.vectors, Tensor)
        if lazy and whole and not l2 and hasattr(backend, "update_rows"):
            loss = backend.update_rows(batch, z, optimiser.moments, optimiser.advance(l2), tables)
        else:
            if tables.rows:
                tables.settle(optimiser.optimizer)
            if whole:
                loss = backend.update(batch, z, optimiser.moments, optimiser.advance(l2))
            else:
                loss = self._update_in_stages(backend, batch, z, l2)
            if lazy:
                tables.spend_momentum(optimiser.moments, optimiser.last_step(l2))
        self.updates += 1
        if self.memory and self.updates % shrinkage.PERIOD == 0:
            self.shrinkage.apply(batch.x, optimiser.step_size, loss, self.noise.latest, self.ranks)
        if self.updates % settings.target_period == 0:
            tables.approach(weights.target, TARGET, settings.target_rate * optimiser.share)
        if weights.average is not None and self.updates % AVERAGING_PERIOD == 0:
            span = min(settings.average_over, self.updates / 5)  # so that the start is forgotten
            tables.approach(weights.average, AVERAGE, min(AVERAGING_PERIOD / span, 1.0))
        return loss

    def _update_in_stages(self, backend: Plain, batch: Batch, z: Tensor, l2: float) -> float:
        """For hooks, ranks and other optimisers, which come between the gradient and the step."""
        hooks, optimizer = self.hooks or Hooks(), self.optimiser.optimizer
        self.weights.attach_gradient()
        hooks.before_zero_grad(optimizer)
        loss = backend.gradient(batch, z, l2, hooks.backward)
        self.ranks.average(self.weights.gathered_gradient())
        hooks.before_step(optimizer)
        self.optimiser.step(self.weights.gathered_gradient())
        return loss

    def policy_weights(self) -> dict[str, Tensor]:
        """The parameters, by name, in which the policy differs from the online network."""
        if self.weights.average is None:
            return {}
        return self.weights.split(self.tables.settled(self.weights.average, AVERAGE))

    def state_dict(self) -> dict[str, Any]:
        """What the network's and the optimiser's states leave out."""
        state = {"updates": self.updates, "target": self.weights.target}
        state |= {"tables": self.tables.state_dict()} if self.tables.rows else {}
        return state if self.weights.average is None else state | {"average": self.weights.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.weights.target.copy_(state["target"])
        self.tables.load_state_dict(state.get("tables"))
        if self.weights.average is not None:
            self.weights.average.copy_(state.get("average", self.weights.online.detach()))
