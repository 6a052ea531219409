"""Dropout as an ENN. The index is the masks, so it holds for a whole batch or episode."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from enndqn.errors import require_between
from enndqn.networks.base import AdditiveENN
from enndqn.networks.layers import Perceptron
from enndqn.networks.sparse import Inputs


class Dropout(AdditiveENN):
    """An MLP whose hidden units are dropped at random.

    Args:
        hidden: Widths of the hidden layers.
        rate: Chance that a hidden unit is dropped.
    """

    _tables = ("layers.0.weight",)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (100, 100),
        rate: float = 0.1,
    ) -> None:
        super().__init__()
        require_between("The number of hidden layers", len(hidden), 1)
        require_between("The dropout rate", rate, 0, 0.99)
        self.hidden = list(hidden)
        self.rate = rate
        self.layers = Perceptron(inputs, hidden, outputs, generator, random_bias=True)
        self.prior = None

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        kept = torch.rand(n, sum(self.hidden), generator=generator) >= self.rate
        return kept / (1 - self.rate)

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        first, *rest = self.layers
        h = first(x)  # [batch, hidden]: the same for every index
        for layer, mask in zip(rest, z.split(self.hidden, dim=1), strict=True):
            h = layer(h.relu() * mask[:, None])  # [indices, batch, width]
        return h
