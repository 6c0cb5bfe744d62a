"""Layers as matrix products, the only operators that give their sums without rounding them."""

import torch
from torch import nn

from qcore.plugins import Layer
from qcore.torch_engines._coding import by_rank, unwrap
from qcore.torch_engines._engine import Engine
from qcore.torch_engines._padding import pad


class _ProductLayer(nn.Module):
    def __init__(self, engine: Engine, layer: Layer) -> None:
        super().__init__()
        self._engine, self._layer = engine, layer
        matrix = layer.weight.movedim(1, -1).flatten(1)
        self._packed = [engine.pack(group) for group in matrix.chunk(layer.geometry.groups)]
        self._weight_sums = by_rank(matrix.sum(1).float(), layer.axis)
        self._scale, self._bias = by_rank(layer.scale, layer.axis), by_rank(layer.bias, layer.axis)

    def _sums(self, x: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
        """As `Layer.sums`."""
        if self._layer.op == "linear":
            sums = self._multiply(x, 1, *self._packed)
        else:
            sums = self._convolve(pad(x, self._layer.geometry.padding, zero_point))
        return sums.addcmul_(zero_point, self._weight_sums(x.dim()), value=-1)

    def _finish(self, y: torch.Tensor) -> torch.Tensor:
        torch.addcmul(self._bias(y.dim()), y, self._scale(y.dim()), out=y)
        return self._layer.epilogue(y)

    def _convolve(self, x: torch.Tensor) -> torch.Tensor:
        geometry, kernel = self._layer.geometry, self._layer.weight.shape[2:]
        axes = zip(kernel, geometry.stride, geometry.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(axes, start=2):
            x = x.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
        windows = x.movedim(1, -1).chunk(geometry.groups, -1)
        groups = [
            self._multiply(window, len(kernel) + 1, packed)
            for window, packed in zip(windows, self._packed, strict=True)
        ]
        return (groups[0] if len(groups) == 1 else torch.cat(groups, -1)).movedim(-1, 1)

    def _multiply(self, x: torch.Tensor, summed_axes: int, packed: object) -> torch.Tensor:
        """Sum over the last axes of `x`, and put the output channels in their place."""
        rows = x.reshape(-1, x.shape[-summed_axes:].numel())
        sums = self._engine.multiply(rows, packed)
        return sums.view(*x.shape[:-summed_axes], sums.shape[1])


class FloatOutputLayer(_ProductLayer):
    """Reads quint8 and returns float."""

    def __init__(self, engine: Engine, layer: Layer) -> None:
        super().__init__(engine, layer)
        assert layer.input
        self._zero_point = layer.input.zero_point[0]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._finish(self._sums(unwrap(x), self._zero_point))


class DynamicLayer(_ProductLayer):
    """Reads and returns float, with a scale per row or per sample found at run time."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, scale, zero_point = self._layer.quantize_input(x)
        return self._finish(self._sums(x, zero_point).mul_(scale))
