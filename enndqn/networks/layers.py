"""Linear layers and MLPs, initialised as the paper's are. Weights are [inputs, outputs]."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import layer_norm

from enndqn.errors import require_between
from enndqn.networks.sparse import Inputs, densify
from enndqn.runtime.limits import require_memory

NORM_EPSILON = 1e-5


def require_room(weights: int) -> None:
    """Training keeps six copies of a weight, such as its target, its gradient and Adam's two."""
    require_memory(6 * 4 * weights, "A layer of the network", "Make model.enn smaller.")


def initial_weights(
    shape: Sequence[int], fan_in: float, generator: Generator | None
) -> nn.Parameter:
    """A normal with σ = 1/√fan_in, cut at ±2σ."""
    require_room(math.prod(shape))
    unit = nn.init.trunc_normal_(torch.empty(*shape), generator=generator)
    return nn.Parameter(unit * fan_in**-0.5)


def layer_shapes(inputs: int, hidden: Sequence[int], outputs: int) -> list[tuple[int, int]]:
    for width in hidden:
        require_between("Each hidden width", width, 1)
    shapes = list(pairwise([inputs, *hidden, outputs]))
    require_room(max(map(math.prod, shapes)))  # before any time goes into the other layers
    return shapes


def project(x: Inputs, weight: Tensor) -> Tensor:
    """x @ weight: [batch, inputs], [..., inputs, outputs] -> [..., batch, outputs]."""
    if not isinstance(x, Tensor):
        return (weight[..., x.columns, :] * x.values[..., None]).sum(-2)
    if x.ndim < weight.ndim and weight.shape[-1] < 16:  # narrow members share one pass over x
        return torch.tensordot(weight.mT, x.T, 1).mT
    return x @ weight


def activate(x: Tensor, normalise: bool) -> Tensor:
    """ReLU, after any layer normalisation, which has no gain or shift of its own."""
    return (layer_norm(x, x.shape[-1:], eps=NORM_EPSILON) if normalise else x).relu()


class Dense(nn.Module):
    """A linear layer, or with `members` a stack of them that runs as one batched product."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: Generator | None,
        members: tuple[int, ...] = (),
        random_bias: bool = False,
    ) -> None:
        super().__init__()
        self.weight = initial_weights((*members, inputs, outputs), inputs, generator)
        self.bias = (
            initial_weights((*members, outputs), inputs, generator)
            if random_bias
            else nn.Parameter(torch.zeros(*members, outputs))
        )

    def forward(self, x: Inputs, drawn: Tensor | None = None) -> Tensor:
        if drawn is None:
            return project(x, self.weight) + self.bias[..., None, :]
        return project(x, self.weight[drawn]) + self.bias[drawn][:, None]


class Perceptron(nn.ModuleList):
    """Dense layers with ReLU between them. `random_bias` applies to the first."""

    layer_norm = False

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        generator: Generator | None,
        members: tuple[int, ...] = (),
        random_bias: bool = False,
    ) -> None:
        super().__init__(
            Dense(*shape, generator, members, random_bias and depth == 0)
            for depth, shape in enumerate(layer_shapes(inputs, hidden, outputs))
        )

    def forward(self, x: Inputs, drawn: Tensor | None = None) -> Tensor:
        return self.with_features(x, drawn)[0]

    def with_features(self, x: Inputs, drawn: Tensor | None = None) -> tuple[Tensor, Inputs]:
        """The output and the last hidden layer."""
        *hidden, last = self
        for layer in hidden:
            x = activate(layer(x, drawn), self.layer_norm)
        return last(x, drawn), x


class GridConvolution(nn.Module):
    """3 × 3 filters over a grid that lies among the inputs. The other inputs pass, and come first.

    Args:
        grid: [height, width, channels]: each cell's place among the inputs.
        layer_norm: Over all places and filters. Without it, training shrinks the features to
            quieten the wide layer after them, which then learns slowly.
    """

    patches: Tensor  # [places, 9 × channels]
    others: Tensor

    def __init__(
        self, inputs: int, grid: Tensor, filters: int, layer_norm: bool, generator: Generator | None
    ) -> None:
        super().__init__()
        patches = grid.unfold(0, 3, 1).unfold(1, 3, 1).flatten(0, 1).flatten(1)
        others = torch.arange(inputs)[~torch.isin(torch.arange(inputs), grid)]
        self.register_buffer("patches", patches, persistent=False)
        self.register_buffer("others", others, persistent=False)
        self.inputs, self.outputs = inputs, len(others) + len(patches) * filters
        self.layer_norm = layer_norm
        self.weight = initial_weights((patches.shape[1], filters), patches.shape[1], generator)
        self.bias = nn.Parameter(torch.zeros(filters))

    def forward(self, x: Inputs) -> Tensor:
        x = densify(x, self.inputs)
        features = (x[:, self.patches] @ self.weight + self.bias).flatten(1)
        return torch.cat([x[:, self.others], activate(features, self.layer_norm)], dim=1)
