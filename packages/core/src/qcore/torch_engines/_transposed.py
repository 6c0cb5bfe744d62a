"""A transposed convolution as a plain one, whose output channels are then interleaved.

The engines' own operators are of no use: FBGEMM's gives wrong values for some shapes, and
QNNPACK's takes no scale per channel.
"""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import nn

from qcore.plugins import Geometry, Grid, Layer
from qcore.torch_engines._coding import Coding, unwrap
from qcore.torch_engines._padding import crop


class TransposedConvolution(nn.Module):
    def __init__(self, layer: Layer, build_plain: Callable[[Layer], nn.Module]) -> None:
        super().__init__()
        geometry, output = layer.geometry, layer.epilogue.output
        self._target = Coding(output) if output else None
        self._stride, self._before = geometry.stride, geometry.padding
        taps, self._after = [], []
        for axis, size in enumerate(layer.weight.shape[2:]):
            stride, span = geometry.stride[axis], (size - 1) * geometry.dilation[axis] + 1
            end = span + geometry.output_padding[axis] - geometry.padding[axis]
            taps.append(math.ceil(max(span, end) / stride))
            self._after.append(taps[-1] * stride - end)
        self.phases = build_plain(_phase_layer(layer, taps))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.phases(x)
        if self._target:
            return self._target.wrap(self._interleave(unwrap(y)))
        return self._interleave(y)

    def _interleave(self, y: torch.Tensor) -> torch.Tensor:
        """From (N, C * phases, *sizes) to (N, C, *sizes times strides), channels-last."""
        rank = len(self._stride)
        sizes = [size * stride for size, stride in zip(y.shape[2:], self._stride, strict=True)]
        y = y.unflatten(1, (-1, *self._stride))
        pairs = [axis for phase in range(2, 2 + rank) for axis in (phase + rank, phase)]
        y = y.permute(0, *pairs, 1).reshape(len(y), *sizes, y.shape[1])
        return crop(y.movedim(-1, 1), self._before, self._after)


def _phase_layer(layer: Layer, taps: list[int]) -> Layer:
    """The plain convolution with one output channel for each channel and phase."""
    ones, phases = (1,) * len(taps), math.prod(layer.geometry.stride)
    weight = layer.geometry.phase_filters(layer.weight).flatten(0, 1)
    # Where the output padding reaches past the filter, it gets more taps, which are zero.
    spare = [(count - size, 0) for count, size in zip(taps, weight.shape[2:], strict=True)]

    def repeated(grid: Grid | None) -> Grid | None:
        if grid is None or grid.axis is None:
            return grid
        scale, zero_point = (v.repeat_interleave(phases) for v in (grid.scale, grid.zero_point))
        return dataclasses.replace(grid, scale=scale, zero_point=zero_point)

    return dataclasses.replace(
        layer,
        op=f"conv{len(taps)}d",
        weight=nn.functional.pad(weight, [size for pair in reversed(spare) for size in pair]),
        scale=layer.scale.repeat_interleave(phases),
        bias=layer.bias.repeat_interleave(phases),
        geometry=Geometry(ones, tuple(n - 1 for n in taps), ones, groups=layer.geometry.groups),
        epilogue=dataclasses.replace(layer.epilogue, output=repeated(layer.epilogue.output)),
        output_range=repeated(layer.output_range),
    )
