"""The baseline: a conventional network, which ignores its index."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from enndqn.errors import require_between
from enndqn.networks.base import AdditiveENN
from enndqn.networks.layers import Dense, GridConvolution, Perceptron, initial_weights
from enndqn.networks.sparse import Inputs

BIASED_INPUTS = 3  # With so many, the first biases have a deviation of 1.


class MLP(AdditiveENN):
    """An MLP with no uncertainty.

    Args:
        hidden: Widths of the hidden layers.
        layer_norm: Normalise each hidden layer before its ReLU.
        filters: If the observation has a grid, first convolve it with this many 3 × 3 filters.
        dueling: Add to every output a part that they share, as in a dueling network.
    """

    _tables: tuple[str, ...] = ("base.0.weight",)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
        layer_norm: bool = False,
        filters: int = 0,
        dueling: bool = False,
        _grid: Tensor | None = None,
    ) -> None:
        super().__init__()
        require_between("filters", filters, 0, 1000)
        self.convolution = None
        if filters and _grid is not None:
            self.convolution = GridConvolution(inputs, _grid, filters, layer_norm, generator)
            inputs, self._tables = self.convolution.outputs, self._tables[1:]
        self.base = Perceptron(inputs, hidden, outputs, generator)
        self.base.layer_norm, self.prior = layer_norm, None
        if layer_norm and hidden and not self.convolution:
            # With no bias, normalising would hide the inputs' size, and most so where they are few.
            fan_in = (inputs / BIASED_INPUTS) ** 2
            self.base[0].bias = initial_weights(hidden[:1], fan_in, generator)
        self.value = Dense([inputs, *hidden][-1], 1, generator) if dueling else None

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        return torch.empty(n, 0)

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        return self.with_features(x)[0].expand(z.shape[0], -1, -1)

    def with_features(self, x: Inputs) -> tuple[Tensor, Inputs]:
        """The output and the last hidden layer."""
        output, features = self.base.with_features(self.convolution(x) if self.convolution else x)
        return (output + self.value(features) if self.value else output), features
