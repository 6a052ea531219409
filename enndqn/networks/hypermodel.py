"""A linear hypermodel: an MLP whose every weight and bias is affine in the index."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import normalize, pad

from enndqn.errors import require_between
from enndqn.networks.base import AdditiveENN
from enndqn.networks.layers import layer_shapes, project, require_room
from enndqn.networks.priors import Prior
from enndqn.networks.sparse import Inputs


class HyperDense(nn.Module):
    """A layer whose weights and biases are Σᵢ cᵢ·(its i-th weights and biases)."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)  # [terms, inputs, outputs]
        self.bias = nn.Parameter(bias)  # [terms, outputs]

    def forward(self, x: Inputs, c: Tensor) -> Tensor:
        indices, terms = c.shape
        if isinstance(x, Tensor) and (x.ndim == 3 or indices <= terms):
            products = x @ torch.tensordot(c, self.weight, 1)
        else:  # x is the same for many indices: project it once per term
            products = torch.tensordot(c, project(x, self.weight), 1)
        return products + (c @ self.bias)[:, None]  # [indices, batch, outputs]


class HyperPrior(nn.Module):
    """An MLP with one hidden layer. Each layer is linear in its own half of z."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, generator: Generator | None, index_dim: int
    ) -> None:
        super().__init__()

        def unit(*shape: int) -> Tensor:
            return normalize(torch.randn(shape, generator=generator), dim=0)

        self.halves = first, second = [index_dim // 2, index_dim - index_dim // 2]
        self.first = HyperDense(unit(first, inputs, hidden), unit(first, hidden))
        self.second = HyperDense(unit(second, hidden, outputs) / hidden**0.5, unit(second, outputs))

    def forward(self, x: Inputs, z: Tensor) -> Tensor:
        first, second = z.split(self.halves, dim=1)
        return self.second(self.first(x, first).relu(), second)


class Hypermodel(AdditiveENN):
    """A linear hypermodel with an additive prior.

    Args:
        hidden: Widths of the hidden layers.
        index_dim: Dimensions of the index, which is N(0, I / index_dim).
        prior_hidden: Width of the prior's hidden layer.
        prior_scale: Size of the prior function.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
        index_dim: int = 6,
        prior_hidden: int = 10,
        prior_scale: float = 1.0,
    ) -> None:
        super().__init__()
        require_between("index_dim", index_dim, 2, 1000)
        require_between("prior_hidden", prior_hidden, 1, 10_000)
        self.index_dim = index_dim

        def affine(*shape: int) -> Tensor:
            """The slopes, then the offset: [index_dim + 1, *shape]."""
            size = math.prod(shape)
            require_room((index_dim + 1) * size)
            terms = torch.randn(index_dim + 1, *shape, generator=generator)
            return torch.cat([terms[:-1] * (2 / (index_dim + size)) ** 0.5, terms[-1:] / size**0.5])

        self.layers = nn.ModuleList(
            HyperDense(affine(*shape), affine(shape[1]))
            for shape in layer_shapes(inputs, hidden, outputs)
        )
        function = HyperPrior(inputs, prior_hidden, outputs, generator, index_dim)
        self.prior = Prior(function, prior_scale, temperature_power=0.5)

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        return torch.randn(n, self.index_dim, generator=generator) / self.index_dim**0.5

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        c = pad(z, (0, 1), value=1.0)  # the 1 multiplies the offsets
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x, c).relu()
        return last(x, c)
