"""Without VNNI, FBGEMM adds pairs of products in 16 bits, and the sum saturates silently."""

import dataclasses

import torch

from qcore import plugins

PAIR_MAX = (2**15 - 1) // 255
"""What two weights may add up to, whatever the inputs are."""


def with_safe_pairs(layer: plugins.Layer) -> plugins.Layer:
    """Shrink each filter in which two weights exceed `PAIR_MAX`, and round it again."""
    filters = layer.weight.flatten(1).float()
    worst_pair = torch.maximum(*(side.topk(2).values.sum(1) for side in (filters, -filters)))
    # Rounding may add a half to each of the two.
    largest_factor = torch.where(worst_pair > PAIR_MAX, (PAIR_MAX - 1) / worst_pair, 1.0)

    # A small filter lands much nearer to whole numbers under some factors than under others.
    factors = torch.linspace(1, 0.8, 64)[:, None] * largest_factor
    candidates = (filters * factors[..., None]).round()
    errors = (candidates / factors[..., None] - filters).square().sum(2)
    best = errors.argmin(0), torch.arange(len(filters))
    weight = candidates[best].to(torch.int8).view(layer.weight.shape)
    return dataclasses.replace(layer, weight=weight, scale=layer.scale / factors[best])
