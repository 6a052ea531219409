"""A network as lists of layers. To give the kernel a new network, say here what its layers are."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor, nn

from enndqn.learning.backends.kernel import layers
from enndqn.learning.backends.kernel.layers import (
    DENSE,
    FOLDED,
    INDEX,
    LOOK_UP,
    MIX,
    NONE,
    NORM,
    PRIOR,
    RELU,
    THIN,
    Layer,
    Space,
)
from enndqn.networks import MLP, Epinet, epinet
from enndqn.networks.layers import Dense, GridConvolution, Perceptron
from enndqn.networks.priors import Prior

KNOWN = {MLP, Epinet, epinet.Head, epinet.Mixture, Prior, Perceptron, Dense, GridConvolution}
FEW = 6  # outputs, up to which a layer is THIN
RECORD = np.dtype([(name, np.int64) for name in Layer._fields])


class Program(NamedTuple):
    """An index's values are base + Σᵢ zᵢ·slopesᵢ + the epinet's head (eq. 5 and 6)."""

    prior: Array  # the layers that the online and the target network share
    trunk: Array  # those that do not depend on the index
    head: Array  # those that do
    folding: Array  # [index_dim + 1, ·]: the places of the weights that [z, 1] mixes into FOLDED
    q: int  # the first row of the values
    outputs: int
    dense_rows: int


def covers(enn: Any) -> bool:
    trained = (each for name, each in enn.named_parameters() if not name.startswith("prior."))
    known = {type(each) for each in enn.modules()} <= KNOWN | {nn.ModuleList}
    if not known or (enn.value and len(enn.base) == 1):  # THIN reads only a hidden layer.
        return False
    return all(each.requires_grad for each in trained)


def prior_matrices(prior: Prior, particles: Any) -> list[Tensor]:
    """The particles as one MLP, with the prior's gain: its weights and biases in turn."""
    first, *rest = (each.weight for each in particles)
    weights = [first.transpose(0, 1).flatten(1), *(torch.block_diag(*each) for each in rest)]
    matrices = [
        m for w, each in zip(weights, particles, strict=True) for m in (w, each.bias.ravel())
    ]
    return [*matrices[:-2], *(prior.gain * each for each in matrices[-2:])]


class Builder:
    """`vector` is θ, of which the network's parameters are views.

    Args:
        prior: The widths of the prior's inputs and layers. Its weights are followed by its shift.
        under_torso: Whether the inputs need a gradient.
    """

    def __init__(self, enn: Any, vector: Tensor, prior: Sequence[int], under_torso: bool) -> None:
        self._start, self._layers, self._patches = vector.data_ptr(), list[Layer](), list[int]()
        convolution, outputs = enn.convolution, len(enn.base[-1].bias)
        inputs = convolution.inputs if convolution else len(enn.base[0].weight)
        self._rows, terms = max([inputs, *prior[:1]]), getattr(enn, "index_dim", 0) + 1
        fixed = self._prior(prior, outputs) if prior else NONE
        prior_layers, slopes = self._finish(), self._take(terms * outputs)
        copy = {"weight": terms - 1, "vector": INDEX, "passes": False}  # by the 1 that follows z
        self._add(MIX, fixed, slopes, bool(prior), (terms - 1) * outputs, **copy)
        features = self._base(enn, base := slopes + (terms - 1) * outputs, under_torso)
        self._add(MIX, fixed + base - slopes, base, bool(prior), outputs, adds=True, **copy)
        if enn.value:
            value, places = self._take(1), map(self._place, enn.value.parameters())
            self._add(THIN, features, value, *enn.value.weight.shape, *places)
            for row in range(base, base + outputs):
                self._add(MIX, value, row, 1, 1, adds=True, **copy | {"passes": True})
        if head := getattr(enn, "head", None):
            shared = self._dense(0, head.from_input, None, passes=False)  # sg[·] of eq. 5
            self._dense(features, head.from_features, None, shared, adds=True, passes=False)
        if getattr(enn, "shortcut", None) is not None:
            sizes = enn._summary_size, enn.shortcut.shape[1]
            self._add(LOOK_UP, 0, slopes, *sizes, self._place(enn.shortcut))
        trunk, q = self._finish(), self._take(outputs)
        folding = self._head(head, shared, q, outputs) if head else np.zeros((1, 0), np.int64)
        self._add(MIX, slopes, q, terms, outputs, 0, vector=INDEX, adds=bool(head))
        lists = prior_layers, trunk, self._finish()
        self.program = Program(*lists, folding, q, outputs, inputs if convolution else 0)
        widest = max(each["outputs"][each["kind"] == DENSE].max(initial=0) for each in lists)
        shapes = *[(self._rows, layers.STRIDE)] * 2, (layers.WIDTH, (widest + 64) // 32 * 32 + 16)
        arrays = (torch.zeros(each).numpy() for each in shapes)  # which start at a cache line
        self.space = Space(*arrays, np.array(self._patches, np.int64))  # type: ignore[call-arg]

    def _prior(self, widths: Sequence[int], outputs: int) -> int:
        source = start = 0
        for depth, (inputs, width) in enumerate(pairwise(widths)):
            if depth:
                self._add(RELU, source, source, inputs, inputs)
            target, bias = self._take(width), start + inputs * width
            self._add(DENSE, source, target, inputs, width, start, bias, PRIOR)
            source, start = target, bias + width
        self._add(DENSE, source, self._take(outputs), 0, outputs, start, start, PRIOR)
        return source

    def _base(self, enn: Any, target: int, under_torso: bool) -> int:
        """Returns the first row of the last hidden layer."""
        source, last = 0, enn.base[-1]
        for layer in enn.base:
            out = target if layer is last else self._take(len(layer.bias) + 1)
            if source == 0 and enn.convolution:
                self._convolve(enn.convolution, layer, out)
            elif source and len(layer.bias) <= FEW:  # A second ReLU changes nothing.
                self._add(
                    THIN, source, out, *layer.weight.shape, *map(self._place, layer.parameters())
                )
            else:
                self._dense(source, layer.weight, layer.bias, out, passes=source > 0 or under_torso)
            if layer is not last:
                source = self._activate(out, len(layer.bias), enn.base.layer_norm)
        return source

    def _activate(self, source: int, width: int, layer_norm: bool) -> int:
        """A layer that is normalised needs a spare row after its own."""
        target = self._take(width) if layer_norm else source
        if layer_norm:
            self._add(NORM, source, source, width, width)
        self._add(RELU, source, target, width, width)
        return target

    def _convolve(self, convolution: Any, following: Any, target: int) -> None:
        """A dense layer at each place, and then the layer that reads them and the other inputs."""
        (places, size), filters = convolution.patches.shape, len(convolution.bias)
        others, weight = convolution.others, following.weight
        patch, features = self._take(max(size, len(others))), self._take(places * filters + 1)
        for place, inputs in enumerate(convolution.patches):
            own = convolution.weight, convolution.bias, features + place * filters
            self._dense(patch, *own, passes=False, patch=self._list(inputs))
        features = self._activate(features, places * filters, convolution.layer_norm)
        self._dense(features, weight[len(others) :], following.bias, target)
        if len(others):
            options = {"adds": True, "passes": False, "patch": self._list(others)}
            self._dense(patch, weight[: len(others)], None, target, **options)

    def _head(self, head: Any, shared: int, q: int, outputs: int) -> Array:
        """z folds into the first bias and the last layer, so no result is [outputs, index_dim]."""
        (dim, width), last = head.from_index.shape, head.last
        hidden, units, thin = shared, len(last.weight), outputs <= FEW and not head.middle
        if not thin:
            self._add(
                RELU, shared, hidden := self._take(width), width, width, vector=FOLDED, shift=0
            )
        for layer in head.middle:
            hidden = self._dense(hidden, layer.weight, layer.bias)
            self._add(RELU, hidden, hidden, len(layer.bias), len(layer.bias))
        bias = width + units * outputs
        self._add(THIN if thin else DENSE, hidden, q, units, outputs, width, bias, FOLDED, shift=0)
        folding = np.full((dim + 1, bias + outputs), NONE)
        places = [self._place(each) + np.arange(each.numel()) for each in last.parameters()]
        folding[:dim, width:] = np.concatenate(places).reshape(-1, dim).T
        folding[:dim, :width] = self._place(head.from_index) + np.arange(dim * width).reshape(
            dim, -1
        )
        folding[dim, :width] = self._place(head.bias) + np.arange(width)
        return folding

    def _dense(
        self, source: int, weight: Any, bias: Any, target: int = NONE, **options: Any
    ) -> int:
        target = self._take(weight.shape[1]) if target == NONE else target
        places = self._place(weight), NONE if bias is None else self._place(bias)
        self._add(DENSE, source, target, *weight.shape, *places, **options)
        return target

    def _add(self, *fields: int, **options: Any) -> None:
        self._layers.append(Layer(*fields, **options))  # type: ignore[arg-type]

    def _finish(self) -> Array:
        finished, self._layers = np.array([*map(tuple, self._layers)], RECORD), []
        return finished

    def _take(self, rows: int) -> int:
        self._rows += rows
        return self._rows - rows

    def _list(self, inputs: Tensor) -> int:
        self._patches += inputs.tolist()
        return len(self._patches) - len(inputs)

    def _place(self, parameter: Tensor) -> int:
        return (parameter.data_ptr() - self._start) // parameter.element_size()
