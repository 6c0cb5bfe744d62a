"""Without VNNI, FBGEMM adds pairs of products in 16 bits, and the sum saturates silently."""

import dataclasses

import torch

from qcore import plugins

PAIR_MAX = (2**15 - 1) // 255
"""What two weights may add up to, whatever the inputs are."""


def with_safe_pairs(layer: plugins.Layer) -> plugins.Layer:
    """Shrink each depthwise filter in which a pair exceeds `PAIR_MAX`, and round it again."""
    filters = layer.weight.flatten(1).float()
    # The kernels pair taps 0 and 1, 2 and 3, and so on, and leave the last alone. Guarding
    # against any two taps would shrink most filters, at a cost of several decibels.
    pairs = filters[:, :-1].unflatten(1, (-1, 2))
    worst_pair = pairs.sum(2).abs().amax(1)
    # Rounding may add a half to each of the two.
    largest_factor = torch.where(worst_pair > PAIR_MAX, (PAIR_MAX - 1) / worst_pair, 1.0)

    # A small filter lands much nearer to whole numbers under some factors than under others.
    factors = torch.linspace(1, 0.8, 64)[:, None] * largest_factor
    candidates = (filters * factors[..., None]).round()
    errors = (candidates / factors[..., None] - filters).square().sum(2)
    best = errors.argmin(0), torch.arange(len(filters))
    weight = candidates[best].to(torch.int8).view(layer.weight.shape)
    return dataclasses.replace(layer, weight=weight, scale=layer.scale / factors[best])
