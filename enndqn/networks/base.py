"""An epistemic neural network: a function f(x, z) and a distribution of z (section 2.2)."""

from abc import ABC, abstractmethod

from torch import Generator, Tensor, nn

from enndqn.networks.priors import Prior
from enndqn.networks.sparse import Inputs


class ENN(nn.Module, ABC):
    """A network whose variation with the epistemic index z is its uncertainty.

    A subclass is built as `Subclass(inputs, outputs, generator, **settings)` and draws its
    initial weights from that generator. All later randomness enters through z.
    """

    _summary_size = 0  # inputs from a memory, which come first
    _summary_readers: tuple[str, ...] = ()  # the weights [..., inputs, units] that read them
    _tables: tuple[str, ...] = ()  # the weights [inputs, units] that read sparse inputs by row

    @abstractmethod
    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        """Draw n indices from the reference distribution, on the CPU: [n, ...]."""

    @abstractmethod
    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        """[batch, inputs], [indices, ...] -> [indices, batch, outputs]."""


class AdditiveENN(ENN):
    """A trained part plus an optional frozen prior (eq. 6). Both can read sparse inputs."""

    prior: Prior | None

    @abstractmethod
    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        """The trained part: [indices, batch, outputs]."""

    def forward(self, x: Inputs, z: Tensor) -> Tensor:
        trained = self.trained(x, z)
        return trained if self.prior is None else trained + self.prior(x, z)
