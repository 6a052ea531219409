"""Deep ensembles, with and without prior functions. The index picks a member."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from enndqn.errors import require_between
from enndqn.networks.base import AdditiveENN
from enndqn.networks.layers import Perceptron
from enndqn.networks.priors import Prior
from enndqn.networks.sparse import Inputs


class Members(nn.Module):
    """Equally shaped MLPs that run as one batch."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        generator: Generator | None,
        count: int,
        random_bias: bool,
    ) -> None:
        super().__init__()
        require_between("members", count, 1)
        self.count = count
        self.layers = Perceptron(inputs, hidden, outputs, generator, (count,), random_bias)

    def forward(self, x: Inputs, z: Tensor) -> Tensor:
        if z.shape[0] < self.count:
            return self.layers(x, z)  # only the members drawn
        return self.layers(x)[z]  # each member once


class Ensemble(AdditiveENN):
    """MLPs that differ only in their initial weights.

    Args:
        hidden: Widths of each member's hidden layers.
        members: Size of the ensemble.
    """

    random_bias = False

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
        members: int = 100,
    ) -> None:
        super().__init__()
        self.members = Members(inputs, hidden, outputs, generator, members, self.random_bias)
        self.prior = None

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        return torch.randint(self.members.count, (n,), generator=generator)

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        return self.members(x, z)


class EnsemblePlus(Ensemble):
    """An ensemble in which each member adds its own frozen MLP.

    Args:
        hidden: Widths of the hidden layers, in members and priors.
        members: Size of the ensemble.
        prior_scale: Size of the prior functions.
    """

    random_bias = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
        members: int = 100,
        prior_scale: float = 1.0,
    ) -> None:
        super().__init__(inputs, outputs, generator, hidden, members)
        function = Members(inputs, hidden, outputs, generator, members, self.random_bias)
        self.prior = Prior(function, prior_scale, temperature_power=0.5)
