"""Keeps a network with memory from learning noise.

With its summary, nearly every transition is unique. A free network then learns each one's luck by
heart, and bootstrapping spreads that to the others. Three pulls on the weights resist it. Adam's
steps are about one learning rate long, so each pull is a multiple of that.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.learning.weights import Weights
from enndqn.networks.layers import Perceptron
from enndqn.networks.sparse import Inputs
from enndqn.networks.torso import WithTorso
from enndqn.runtime.ranks import Ranks

PERIOD = 10  # updates, for which one pull stands
SUMMARY_DECAY = 3.0
GAP_DECAY = 0.3  # More would hide the small gaps that keep a pole up, or that a late reward leaves.
# For each of the observation's inputs, and at most. Few inputs seldom fit noise by chance.
COMPETITION, MOST_COMPETITION = 0.0006, 0.03


class Shrinkage:
    def __init__(self, weights: Weights) -> None:
        enn: Any = weights.enn
        enn, observed = (
            (enn.enn, 0)
            if isinstance(enn, WithTorso)
            else (enn, weights.inputs - enn._summary_size)
        )
        trained = {name: each for name, each in enn.named_parameters() if each.requires_grad}
        names = (name for name in enn._summary_readers if name in trained and name != "shortcut")
        self._readers = [_quickest(trained[name]) for name in names]
        last: list[Any] = [each[-1] for each in enn.modules() if isinstance(each, Perceptron)]
        self._outputs = [_quickest(each.weight) for each in last if each.weight.requires_grad]
        self._summary, self._inputs = enn._summary_size, enn._summary_size + observed
        self._competition = min(COMPETITION * observed, MOST_COMPETITION)

    def apply(self, x: Inputs, rate: float, loss: float, noise: float, ranks: Ranks) -> None:
        """Inputs that are 0 throughout the batch keep their weights, as in Adam's step."""
        read = np.zeros(self._inputs, np.float32)
        if isinstance(x, Tensor):
            read[:] = (_quickest(x)[:, : self._inputs] != 0).any(0).tolist()
        else:
            columns, values = (each.cpu().numpy() for each in x)
            read[columns[(values != 0) & (columns < self._inputs)]] = 1
        rate, (rows,) = PERIOD * rate, ranks.maximum(torch.from_numpy(read)).numpy().nonzero()
        own, observed = rows[rows < self._summary], rows[rows >= self._summary]
        # With little noise, as while rewards are sparse, weak inputs and gaps may be real.
        closing = min(rate * GAP_DECAY * noise, 1)
        # By the loss itself: noise that is learned by heart swells the values' variance.
        fall = rate * self._competition * ranks.average(torch.tensor(loss)).clamp(0, 1).item()
        for weight in self._readers:
            weight[..., own, :] *= max(1 - rate * SUMMARY_DECAY, 0)
            if len(observed) and weight.shape[-2] == self._inputs:  # and so not after a convolution
                weight[..., observed, :] = _compete(weight[..., observed, :], fall)
        # Noise moves an untaken action's value both ways, and only a rise gets it tried and mended.
        for weight in self._outputs:
            weight += closing * (weight.mean(-1, keepdims=True) - weight)


def _quickest(tensor: Tensor) -> Any:
    """The same memory, as NumPy's array where it can be: on so few numbers torch is far slower."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def _compete(weight: Any, fall: float) -> Any:
    """Each row's size falls by `fall`, and all grow back to their former total."""
    square = (weight * weight).mean(-1, keepdims=True) + 1e-20
    kept = (1 - fall / square**0.5).clip(min=0)
    total, left = (each.sum(-2, keepdims=True) for each in (square, square * kept * kept))
    return weight * (kept * (total / (left + 1e-20)) ** 0.5)
