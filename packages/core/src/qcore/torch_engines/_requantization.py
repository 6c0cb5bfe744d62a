"""Fold a layer's grids into what an engine takes: a positive multiplier and a bias per channel."""

from typing import NamedTuple

import torch

from qcore.plugins import Layer, along
from qcore.torch_engines._coding import Coding

# QNNPACK keeps `bias / multiplier` in an int32, and refuses a multiplier of 256 or more.
_MULTIPLIERS = 2.0**-21, 255.0


class Requantization(NamedTuple):
    """The output is `sums * multiplier + bias`, with both sides' labelled zero points removed."""

    weight: torch.Tensor
    multiplier: torch.Tensor
    bias: torch.Tensor


def requantization(layer: Layer, source: Coding, target: Coding) -> Requantization:
    exact = layer.scale.double() / target.grid.scale
    multiplier = exact.abs().clamp(*_MULTIPLIERS)
    # The weights take the sign, and shrink where the multiplier had to grow.
    ratio = exact / multiplier
    weight = (layer.weight * along(ratio.clamp(-1, 1), 0, layer.weight.dim())).round()
    filters = weight.flatten(1)

    # Where the multiplier had to shrink, one unit of the sum already spans the whole grid. All
    # that matters is where the result changes sign, so the bias shrinks with it.
    bias = layer.bias.double() / target.grid.scale / ratio.abs().clamp(min=1)
    bias += target.grid.zero_point - target.zero_point
    if not source.has_one_zero_point:
        zero_points = source.grid.zero_point.repeat_interleave(len(weight) // layer.in_channels)
        bias -= zero_points * filters.sum(1) * multiplier
    # Beyond this the output saturates, whatever the input is.
    reach = 255 * (filters.abs().sum(1) * multiplier + 1)
    return Requantization(weight.to(torch.int8), multiplier, bias.clamp(-reach, reach))
