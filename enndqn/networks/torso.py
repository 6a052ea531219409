"""An ENN on the features of another module, and the module that images get by default."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from enndqn.networks.base import ENN, AdditiveENN
from enndqn.networks.layers import initial_weights


class _OnFeatures(nn.Module):
    def __init__(self, torso: nn.Module, function: nn.Module) -> None:
        super().__init__()
        self.torso = torso
        self.function = function

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.function(self.torso(x).flatten(1), z)


class WithTorso(ENN):
    """`enn` applied to `torso(x)`. The torso trains unless its parameters are frozen.

    A prior must stay a fixed function of x, so it reads a frozen copy of a torso that trains.
    """

    def __init__(self, torso: nn.Module, enn: ENN) -> None:
        super().__init__()
        self.torso = torso
        self.enn, self._summary_size = enn, enn._summary_size
        trains = any(parameter.requires_grad for parameter in torso.parameters())
        self.prior = None
        if trains and isinstance(enn, AdditiveENN) and enn.prior is not None:
            self.prior, enn.prior = enn.prior, None
            frozen = copy.deepcopy(torso).requires_grad_(False)
            self.prior.function = _OnFeatures(frozen, self.prior.function)

    def sample_index(self, n: int, generator: Generator | None = None) -> Tensor:
        return self.enn.sample_index(n, generator)

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        output = self.enn(self.torso(x).flatten(1), z)
        return output if self.prior is None else output + self.prior(x, z)


class Beside(nn.Module):
    """Passes the first inputs through, and gives a torso the rest."""

    def __init__(self, passed: int, torso: nn.Module) -> None:
        super().__init__()
        self.passed, self.torso = passed, torso

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, : self.passed], self.torso(x[:, self.passed :]).flatten(1)], dim=1)


class Convolutions(nn.Module):
    """Convolves each image at the end of a flat input, and passes the rest through."""

    def __init__(
        self, vector: int, images: Sequence[tuple[int, int, int]], generator: Generator
    ) -> None:
        super().__init__()
        self.sizes = [vector, *map(math.prod, images)]
        self.stacks = nn.ModuleList(_stack(shape, generator) for shape in images)

    def forward(self, x: Tensor) -> Tensor:
        vector, *images = x.split(self.sizes, dim=1)
        features = [stack(image) for stack, image in zip(self.stacks, images, strict=True)]
        return torch.cat([vector, *features], dim=1)


def _stack(shape: tuple[int, int, int], generator: Generator) -> nn.Sequential:
    channels, *sides = shape
    # Channels, kernel, stride, padding: DQN's (Mnih et al., 2015) where the image can take them.
    large = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
    small = [(16, 3, 1, 1), (16, 3, 2, 1)]
    layers: list[nn.Module] = [nn.Unflatten(1, shape)]
    for width, kernel, stride, padding in large if min(sides) >= 36 else small:
        # On the meta device, PyTorch's own initialisation draws nothing from the global generator.
        layer = nn.Conv2d(channels, width, kernel, stride, padding, device="meta")
        layer.weight = initial_weights(layer.weight.shape, channels * kernel**2, generator)
        layer.bias = nn.Parameter(torch.zeros(width))
        layers += [layer, nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.Flatten())
