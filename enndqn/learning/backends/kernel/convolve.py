"""Convolutions with ReLU and no padding, and their gradient, compiled by Numba.

An image goes through every layer before the next one starts, so it stays in the cache. Places that
see the same pixels as in the image before, as on a game's background, keep their outputs. So an
image's features do not depend on its batch. Activations are [places, channels].
"""

import numpy as np
import torch
from numpy import float32
from numpy import ndarray as Array

from enndqn.learning.backends.kernel.jit import allocating, entry
from enndqn.learning.backends.kernel.products import add, clear, matrix, product, relu, transpose
from enndqn.learning.backends.kernel.simd import LANES, keep, view

# For each layer: weights [channels, patch] and biases. Its channels fill whole vectors.
Layers = tuple[tuple[Array, Array], ...]
# For each layer: where a patch's entries lie in its flat input, and where each patch starts. Then
# the same two for an input of one channel.
Offsets = tuple[tuple[Array, ...], ...]


@allocating
def _transposed(array: Array) -> Array:
    out = np.empty(array.shape[::-1], float32)
    transpose(matrix(out), matrix(array), *array.shape)
    return out


@allocating
def _each_transposed(layers: Layers, offsets: Offsets, by_offset: bool) -> list[Array]:
    """[patch, channels]; or by offset, [places of a patch, channels × input channels]."""
    return [
        _transposed(layers[i][0].reshape(-1, len(offsets[i][2 if by_offset else 0])))
        for i in range(len(layers))
    ]


@allocating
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
    sums, patches = (
        np.zeros((len(places), len(bias)), float32),
        (matrix(source), starts[places], within),
    )
    product(matrix(sums), patches, matrix(weight), len(places), len(within), len(bias))
    for i, row in enumerate(places):
        for c in range(0, len(bias), LANES):
            matrix(out).at(row, c)[0] = relu(matrix(sums).at(i, c)[0] + matrix(bias).at(0, c)[0])
    keep(sums)
    return renewed


@entry
def convolve(
    features: Array, kept: Array, images: Array, order: Array, layers: Layers, offsets: Offsets
) -> None:
    """Fills `features` [images, channels × places], and each row of `kept` with activations."""
    weights = _each_transposed(layers, offsets, False)
    planes = len(offsets[0][0]) // len(offsets[0][2])
    outputs = [np.empty((planes, images.shape[1] // planes), float32)]
    for depth in range(len(layers)):
        outputs.append(np.empty((len(offsets[depth][1]), len(layers[depth][0])), float32))
    for turn, n in enumerate(order):
        image, start = outputs[0], 0
        now = images[n].reshape(image.shape)
        before = images[order[max(turn - 1, 0)]].reshape(image.shape)
        changed = np.full(image.shape[1], turn == 0, np.uint8)
        for plane in range(planes):
            for i in range(len(changed)):
                image[plane, i] = float32(now[plane, i]) / float32(255)
            for i in range(len(changed)):
                changed[i] |= np.uint8(now[plane, i] != before[plane, i])
        for depth in range(len(layers)):
            own = weights[depth], layers[depth][1], offsets[depth]
            changed = _renew(outputs[depth + 1], outputs[depth], changed, *own)
        places, channels = outputs[-1].shape
        transpose(
            view(features, n * features.shape[1], places, 1), matrix(outputs[-1]), places, channels
        )
        for output in outputs[: len(outputs) * (n < len(kept))]:
            row, flat = kept[n, start:], output.ravel()
            for i in range(len(flat)):  # Numba's assignment to a slice is far slower.
                row[i] = flat[i]
            start += len(flat)


@entry
def convolve_backward(
    d_layers: Layers, d_features: Array, kept: Array, layers: Layers, offsets: Offsets
) -> None:
    """Adds to `d_layers`."""
    d_weights = _each_transposed(d_layers, offsets, False)
    by_offset = _each_transposed(layers, offsets, True)
    for n in range(len(kept)):
        end, d_out = kept.shape[1], _transposed(d_features[n].reshape(len(layers[-1][0]), -1))
        for depth in range(len(layers) - 1, -1, -1):
            (within, starts, window, corners), (places, channels) = offsets[depth], d_out.shape
            end -= d_out.size
            out, d = view(kept, n * kept.shape[1] + end, channels, 1), matrix(d_out)
            for i in range(places):
                for c in range(0, channels, LANES):
                    d.at(i, c)[0] = passed = torch.where(out.at(i, c)[0] > 0, d.at(i, c)[0], 0)
                    add(matrix(d_layers[depth][1]).at(0, c), LANES, passed)
            inner = len(within) // len(window)  # channels
            size = len(offsets[depth - 1][1]) * inner if depth else end
            patches = matrix(kept).at(n, end - size), within, starts
            product(matrix(d_weights[depth]), patches, d, len(within), places, channels)
            d_in = np.zeros((size // inner if depth else 0, inner), float32)
            part = np.empty((places, inner), float32)
            for i in range(len(window) if depth else 0):
                clear(matrix(part), places, inner)
                weight = view(by_offset[depth], i * channels * inner, inner, 1)
                product(matrix(part), d, weight, places, channels, inner)
                for place in range(places):
                    for c in range(0, inner, LANES):
                        row = matrix(d_in).at(corners[place] + window[i], c)
                        add(row, LANES, matrix(part).at(place, c)[0])
            keep((part, d_out))
            d_out = d_in
    for depth in range(len(layers)):
        transpose(matrix(d_layers[depth][0]), matrix(d_weights[depth]), *d_weights[depth].shape)
    keep((by_offset, d_weights))


def offsets_of(shape: tuple[int, ...], windows: list[tuple[int, int, int]]) -> Offsets:
    """For an image of (channels, height, width), and each layer's (channels, size, stride)."""
    place, found = np.arange(np.prod(shape), dtype=np.int64).reshape(shape), []
    for channels, size, stride in windows:
        _, height, width = place.shape
        plane = np.arange(height * width, dtype=np.int64).reshape(1, height, width)
        corners = np.s_[0, : height - size + 1 : stride, : width - size + 1 : stride]
        parts = [
            each[part] for each in (place, plane) for part in (np.s_[:, :size, :size], corners)
        ]
        found.append(tuple(part.flatten() for part in parts))
        place = np.arange(parts[1].size * channels, dtype=np.int64).reshape(*parts[1].shape, -1)
        place = place.transpose(2, 0, 1)
    return tuple(found)
