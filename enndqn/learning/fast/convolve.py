"""Convolutions with ReLU and no padding, and their gradient, compiled by Numba.

An image goes through every layer before the next one starts, so it stays in the cache. Places that
see the same pixels as in the image before, as on a game's background, keep their outputs. So an
image's features do not depend on its batch. Activations are [places, channels].
"""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.fast.jit import entry, helper
from enndqn.learning.fast.products import (
    add_rows,
    blank,
    mix,
    pass_relu,
    product,
    scratch,
    transposed,
)
from enndqn.learning.fast.simd import LANES, load, relu_of_sum, store

# For each layer: weights [channels, patch], and biases [1, channels].
Layers = tuple[tuple[Array, Array], ...]
# For each layer: where a patch's entries lie in its flat input, and where each patch starts. Then
# the same two for an input of one channel.
Offsets = tuple[tuple[Array, ...], ...]


@helper
def _renew(
    out: Array,
    source: Array,
    changed: Array,
    weight: Array,
    bias: Array,
    offsets: tuple[Array, ...],
) -> Array:
    """Recompute the places that read a place of the source that has `changed`. Returns which."""
    within, starts, window, corners = offsets
    renewed = np.zeros(len(starts), np.uint8)
    for place in range(len(starts)):
        for offset in window:
            renewed[place] |= changed[corners[place] + offset]
    places = np.flatnonzero(renewed)
    sums = blank(len(places), out.shape[1])
    mix(sums, (source.ravel(), within, starts[places]), weight)
    for i in range(len(places)):
        for c in range(0, out.shape[1], LANES):
            store(out, places[i], c, relu_of_sum(load(sums, i, c), load(bias, 0, c)))
    return renewed


@entry
def convolve(
    features: Array,
    kept: Array,
    images: Array,
    order: Array,
    white: float,
    layers: Layers,
    offsets: Offsets,
) -> None:
    """Fills `features` [images, channels × places], and each row of `kept` with activations."""
    weights, planes = (
        [transposed(layer[0]) for layer in layers],
        len(offsets[0][0]) // len(offsets[0][2]),
    )
    outputs = [scratch(planes, images.shape[1] // planes)]
    for depth in range(len(layers)):
        outputs.append(scratch(len(offsets[depth][1]), len(layers[depth][0])))
    for turn, n in enumerate(order):
        image, start = outputs[0], 0
        now, before = (
            images[n].reshape(image.shape),
            images[order[max(turn - 1, 0)]].reshape(image.shape),
        )
        changed = np.full(image.shape[1], turn == 0, np.uint8)
        for plane in range(planes):
            for i in range(len(changed)):
                image[plane, i] = float32(now[plane, i]) / float32(white)
            for i in range(len(changed)):
                changed[i] |= np.uint8(now[plane, i] != before[plane, i])
        for depth in range(len(layers)):
            own = weights[depth], layers[depth][1], offsets[depth]
            changed = _renew(outputs[depth + 1], outputs[depth], changed, *own)
        _copy(features[n], transposed(outputs[-1]).ravel())
        for output in outputs[: len(outputs) * (n < len(kept))]:
            _copy(kept[n, start:], output.ravel())
            start += output.size


@helper
def _copy(out: Array, source: Array) -> None:
    for i in range(len(source)):  # Numba's assignment to a slice is far slower.
        out[i] = source[i]


@entry
def convolve_backward(
    d_layers: Layers, d_features: Array, kept: Array, layers: Layers, offsets: Offsets
) -> None:
    """Adds to `d_layers`."""
    d_weights = [blank(layer[0].shape[1], len(layer[0])) for layer in layers]
    by_offset = [  # [places of a patch, channels, input channels]
        transposed(layers[i][0].reshape(-1, len(offsets[i][2]))).reshape(
            len(offsets[i][2]), len(layers[i][0]), -1
        )
        for i in range(len(layers))
    ]
    for n in range(len(kept)):
        end, channels = kept.shape[1], len(layers[-1][0])
        d_out = transposed(d_features[n].reshape(channels, d_features.shape[1] // channels))
        for depth in range(len(layers) - 1, -1, -1):
            within, starts, window, corners = offsets[depth]
            pass_relu(d_out, kept[n, end - d_out.size : end].reshape(d_out.shape))
            end -= d_out.size
            size = len(offsets[depth - 1][1]) * len(layers[depth - 1][0]) if depth else end
            add_rows(d_layers[depth][1][0], d_out)
            mix(d_weights[depth], (kept[n, end - size : end], starts, within), d_out)
            if depth:
                d_in = blank(len(offsets[depth - 1][1]), len(layers[depth - 1][0]))
                for i in range(len(window)):
                    part = product(d_out.T, by_offset[depth][i])
                    for place in range(len(corners)):
                        row = corners[place] + window[i]
                        for c in range(part.shape[1]):
                            d_in[row, c] += part[place, c]
                d_out = d_in
    for depth in range(len(layers)):
        add_rows(d_layers[depth][0].ravel(), transposed(d_weights[depth]).reshape(1, -1))


def offsets_of(shape: tuple[int, ...], windows: list[tuple[int, int, int]]) -> Offsets:
    """For an image of (channels, height, width), and each layer's (channels, size, stride)."""
    place, found = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape), []
    for channels, size, stride in windows:
        _, height, width = place.shape
        plane = np.arange(height * width, dtype=np.uint64).reshape(1, height, width)
        corners = np.s_[0, : height - size + 1 : stride, : width - size + 1 : stride]
        parts = [
            each[part] for each in (place, plane) for part in (np.s_[:, :size, :size], corners)
        ]
        found.append(tuple(part.flatten() for part in parts))
        place = np.arange(parts[1].size * channels, dtype=np.uint64).reshape(*parts[1].shape, -1)
        place = place.transpose(2, 0, 1)
    return tuple(found)
