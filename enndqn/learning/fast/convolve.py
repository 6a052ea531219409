"""Convolutions with ReLU and no padding, and their gradient, compiled by Numba.

An image goes through every layer before the next one starts, so it stays in the cache, and its
features do not depend on its batch. Activations are [places, channels].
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
# For each layer: where a patch's entries lie in its flat input, and where each patch starts.
Offsets = tuple[tuple[Array, Array], ...]


@helper
def _activations(
    pixels: Array, white: float, layers: Layers, weights: list[Array], offsets: Offsets
) -> list[Array]:
    """The image, and each layer's output."""
    image = scratch(1, len(pixels))
    for i in range(len(pixels)):
        image[0, i] = float32(pixels[i]) / float32(white)
    outputs = [image]
    for depth in range(len(layers)):
        (within, starts), bias = offsets[depth], layers[depth][1]
        out = blank(len(starts), bias.shape[1])
        mix(out, (outputs[-1].ravel(), within, starts), weights[depth])
        for place in range(len(out)):
            for c in range(0, out.shape[1], LANES):
                store(out, place, c, relu_of_sum(load(out, place, c), load(bias, 0, c)))
        outputs.append(out)
    return outputs


@entry
def convolve(
    features: Array, kept: Array, images: Array, white: float, layers: Layers, offsets: Offsets
) -> None:
    """Fills `features` [images, channels × places], and each row of `kept` with activations."""
    weights = [transposed(layer[0]) for layer in layers]
    for n in range(len(images)):
        outputs, start = _activations(images[n], white, layers, weights, offsets), 0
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
    for n in range(len(kept)):
        end, channels = kept.shape[1], len(layers[-1][0])
        d_out = transposed(d_features[n].reshape(channels, d_features.shape[1] // channels))
        for depth in range(len(layers) - 1, -1, -1):
            (within, starts), weight = offsets[depth], layers[depth][0]
            pass_relu(d_out, kept[n, end - d_out.size : end].reshape(d_out.shape))
            end -= d_out.size
            size = len(offsets[depth - 1][1]) * len(layers[depth - 1][0]) if depth else end
            add_rows(d_layers[depth][1][0], d_out)
            mix(d_weights[depth], (kept[n, end - size : end], starts, within), d_out)
            if depth:
                d_patches = product(d_out.T, weight)
                d_out = blank(len(offsets[depth - 1][1]), len(layers[depth - 1][0]))
                d_flat = d_out.ravel()
                for i in range(len(within)):
                    for place in range(len(starts)):
                        d_flat[starts[place] + within[i]] += d_patches[place, i]
    for depth in range(len(layers)):
        add_rows(d_layers[depth][0].ravel(), transposed(d_weights[depth]).reshape(1, -1))


def offsets_of(shape: tuple[int, ...], windows: list[tuple[int, int, int]]) -> Offsets:
    """For an image of (channels, height, width), and each layer's (channels, size, stride)."""
    place, found = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape), []
    for channels, size, stride in windows:
        _, height, width = place.shape
        starts = place[0, : height - size + 1 : stride, : width - size + 1 : stride]
        found.append((place[:, :size, :size].flatten(), starts.flatten()))
        place = np.arange(starts.size * channels, dtype=np.uint64).reshape(*starts.shape, channels)
        place = place.transpose(2, 0, 1)
    return tuple(found)
