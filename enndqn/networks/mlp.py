"""The baseline: a conventional network, which ignores its index."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from enndqn.networks.base import AdditiveENN
from enndqn.networks.layers import Perceptron
from enndqn.networks.sparse import Inputs


class MLP(AdditiveENN):
    """An MLP with no uncertainty.

    Args:
        hidden: Widths of the hidden layers.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
    ) -> None:
        super().__init__()
        self.base = Perceptron(inputs, hidden, outputs, generator)
        self.prior = None

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        return torch.empty(n, 0)

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        return self.base(x).expand(z.shape[0], -1, -1)
