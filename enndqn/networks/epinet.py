"""The epinet: a base network plus a small network that carries the uncertainty (section 2.3)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor, nn

from enndqn.errors import require_between
from enndqn.networks.layers import Dense, Perceptron, initial_weights, layer_shapes, project
from enndqn.networks.mlp import MLP
from enndqn.networks.priors import Prior
from enndqn.networks.sparse import Inputs, only_one_hot, without_first


class Head(nn.Module):
    """σᴸ = g([z, x, φ])ᵀz, factored so that x and φ are read once for all indices."""

    def __init__(
        self,
        inputs: int,
        features: int,
        hidden: Sequence[int],
        outputs: int,
        generator: Generator | None,
        index_dim: int,
    ) -> None:
        super().__init__()
        fan_in = index_dim + inputs + features
        (_, width), *middle, last = layer_shapes(fan_in, hidden, outputs * index_dim)
        self.from_index = initial_weights((index_dim, width), fan_in, generator)
        self.from_input = initial_weights((inputs, width), fan_in, generator)
        self.from_features = initial_weights((features, width), fan_in, generator)
        self.bias = nn.Parameter(torch.zeros(width))
        self.middle = nn.ModuleList(Dense(*shape, generator) for shape in middle)
        self.last = Dense(*last, generator)

    def forward(self, x: Inputs, features: Tensor, z: Tensor) -> Tensor:
        shared = project(x, self.from_input) + features @ self.from_features  # [batch, width]
        h = (shared + (z @ self.from_index + self.bias)[:, None]).relu()  # [indices, batch, width]
        for layer in self.middle:
            h = layer(h).relu()
        # Folding z into the last layer avoids an [indices, batch, outputs, index_dim] result.
        by_dimension = (-1, z.shape[1])
        weight = torch.einsum("hoi,ni->nho", self.last.weight.unflatten(1, by_dimension), z)
        return h @ weight + (z @ self.last.bias.view(by_dimension).T)[:, None]


class Mixture(nn.Module):
    """σᴾ = Σᵢ zᵢ·pᵢ(x)."""

    def __init__(self, particles: Perceptron) -> None:
        super().__init__()
        self.particles = particles

    def forward(self, x: Inputs, z: Tensor) -> Tensor:
        return torch.tensordot(z, self.particles(x), 1)


class Epinet(MLP):
    """A base MLP plus an epinet (eq. 5 and 6). The defaults are the paper's for bsuite.

    Args:
        hidden: Widths of the base network's hidden layers.
        epinet_hidden: Widths of the epinet's hidden layers.
        index_dim: Dimensions of the index, which is standard normal.
        prior_hidden: Widths of the prior's hidden layers. With none, the prior is linear.
        prior_scale: Size of the prior function.
        sphere: Draw indices in opposite pairs, from the sphere of radius √index_dim.
        shortcut: For one-hot inputs, add a trained table that can cancel the prior state by state.
            It shows no gain, and is here for the stored networks that have one.
        layer_norm: Normalise each of the base network's hidden layers before its ReLU.
        filters: If the observation has a grid, the base network convolves it with this many.
        dueling: Add to every output a part that they share, as in a dueling network.
    """

    _tables = ("base.0.weight", "head.from_input", "shortcut")

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None = None,
        hidden: Sequence[int] = (50, 50),
        epinet_hidden: Sequence[int] = (50,),
        index_dim: int = 2,
        prior_hidden: Sequence[int] = (),
        prior_scale: float = 1.0,
        sphere: bool = False,
        shortcut: bool = False,
        layer_norm: bool = False,
        filters: int = 0,
        dueling: bool = False,
        _grid: Tensor | None = None,
    ) -> None:
        super().__init__(inputs, outputs, generator, hidden, layer_norm, filters, dueling, _grid)
        require_between("index_dim", index_dim, 1, 1000)
        require_between("The number of layers in hidden", len(hidden), 1)
        require_between("The number of layers in epinet_hidden", len(epinet_hidden), 1)
        self.index_dim, self.sphere = index_dim, sphere
        self.head = Head(inputs, hidden[-1], epinet_hidden, outputs, generator, index_dim)
        particles = Perceptron(inputs, prior_hidden, outputs, generator, (index_dim,))
        self.prior = Prior(Mixture(particles), prior_scale, temperature_power=1.0)
        self.shortcut = nn.Parameter(torch.zeros(inputs, index_dim * outputs)) if shortcut else None

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        if not self.sphere:
            return torch.randn(n, self.index_dim, generator=generator)
        # In a pair's loss, errors in the mean and in the slope along z do not mix.
        half = []  # Plain Python is far quicker on so few numbers.
        for row in torch.randn((n + 1) // 2, self.index_dim, generator=generator).tolist():
            gain = self.index_dim**0.5 / math.hypot(*row)
            half.append([gain * each for each in row])
        opposite = [[-each for each in row] for row in half[: n // 2]]
        return torch.from_numpy(np.array(half + opposite, np.float32))

    def trained(self, x: Inputs, z: Tensor) -> Tensor:
        base, features = self.with_features(x)
        assert isinstance(features, Tensor)
        # sg[·] of eq. 5. It covers x too, which a trained torso may have produced.
        x = x.detach() if isinstance(x, Tensor) else x
        q = base + self.head(x, features.detach(), z)
        if self.shortcut is None:
            return q
        # On other inputs, a few states would teach it to cancel a linear prior at unseen ones too.
        slopes = project(
            only_one_hot(without_first(x, self._summary_size)), self.shortcut
        ).unflatten(1, (self.index_dim, -1))
        return q + torch.einsum("bio,ni->nbo", slopes, z)
