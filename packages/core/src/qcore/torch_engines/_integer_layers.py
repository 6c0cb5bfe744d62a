"""Calibrated layers on the operators that read and write quint8."""

import dataclasses
import math

import torch
from torch import nn

from qcore.plugins import Grid, Layer, along
from qcore.torch_engines._coding import Coding, by_rank, unwrap
from qcore.torch_engines._engine import Engine, quantized_operator
from qcore.torch_engines._padding import crop, pad
from qcore.torch_engines._requantization import requantization

_OFF_ANY_GRID = 1e30


class _IntegerLayer(nn.Module):
    """The stages of the epilogue must be clamps, such as relu."""

    def __init__(self, engine: Engine, layer: Layer) -> None:
        super().__init__()
        output = layer.epilogue.output or layer.output_range
        assert layer.input
        assert output
        self._source, self._target = Coding(layer.input), Coding(output)
        self._returns_float = layer.epilogue.output is None
        self._bounds = [by_rank(bound, layer.axis) for bound in _bounds(layer, output)]
        weight, multiplier, bias = requantization(layer, self._source, self._target)
        self._packed = engine.pack(
            weight,
            multiplier * self._target.scale / self._source.scale,
            (bias * self._target.scale).float(),
            layer.geometry,
        )
        kind = f"conv{weight.dim() - 2}d" if layer.geometry.stride else "linear"
        overload = "new" if kind in ("conv2d", "conv3d") else "default"
        self._operator = quantized_operator(kind, overload)

    def _apply_weights(self, x: torch.Tensor) -> torch.Tensor:
        return self._operator(x, self._packed, self._target.scale, self._target.zero_point)

    def _finish(self, y: torch.Tensor) -> torch.Tensor:
        if self._bounds:
            unwrap(y).clamp_(*(bound(y.dim()) for bound in self._bounds))
        return self._target.dequantize(y) if self._returns_float else y


class IntegerLinear(_IntegerLayer):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self._apply_weights(x) if x.dim() > 1 else self._apply_weights(x[None])[0]
        return self._finish(y)


class IntegerConvolution(_IntegerLayer):
    def __init__(self, engine: Engine, layer: Layer) -> None:
        super().__init__(engine, layer)
        geometry, self._check_input = layer.geometry, layer.check_input
        # An engine pads with the labelled zero point. If the true ones differ, we pad as well and
        # drop the outputs that this adds: without its own padding FBGEMM leaves its fast kernels.
        self._pads = any(geometry.padding) and not self._source.has_one_zero_point
        axes = list(zip(geometry.padding, geometry.stride, strict=True))
        self._surplus = [math.ceil(padding / stride) for padding, stride in axes]
        self._margins = [math.ceil(padding / stride) * stride for padding, stride in axes]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self._check_input(x)  # QNNPACK does not, and would read past the end.
        if not self._pads:
            return self._finish(self._apply_weights(x))
        padded = pad(unwrap(x), self._margins, self._source.shift(x.dim()))
        y = unwrap(self._apply_weights(self._source.wrap(padded)))
        return self._finish(self._target.wrap(crop(y, self._surplus, self._surplus).clone()))


def _bounds(layer: Layer, output: Grid) -> list[torch.Tensor]:
    """The epilogue's limits per channel, unless they are the ends of the grid, as is usual."""
    epilogue = dataclasses.replace(layer.epilogue, output=output)
    ones = along(torch.ones(len(layer.weight)), output.axis or 0, (output.axis or 0) + 1)
    low, high = (epilogue(ones * end).flatten() for end in (-_OFF_ANY_GRID, _OFF_ANY_GRID))
    return [low, high] if low.max() > 0 or high.min() < 255 else []
