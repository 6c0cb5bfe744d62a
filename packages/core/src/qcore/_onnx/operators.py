"""ONNX's QuantizeLinear and DequantizeLinear. They can be traced, but not run."""

import torch

from qcore._ir.layers import along
from qcore._reference.grid import Grid


def quantize_linear(x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
    inputs = x, scale, zero_point
    return torch.onnx.ops.symbolic("QuantizeLinear", inputs, dtype=torch.uint8, shape=x.shape)


def dequantize_linear(
    q: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: int | None = None
) -> torch.Tensor:
    inputs, options = (q, scale, zero_point), {} if axis is None else {"axis": axis}
    return torch.onnx.ops.symbolic(
        "DequantizeLinear", inputs, dict(options), dtype=torch.float32, shape=q.shape
    )


class OnnxGrid:
    """A grid as runtimes take it: one scale and one zero point, after a factor per channel."""

    def __init__(self, grid: Grid) -> None:
        grid = with_one_zero_point(grid)
        self.axis, self.scale = grid.axis, grid.scale.max()
        self.zero_point = grid.zero_point[0].to(torch.uint8)
        self.factors = None if grid.axis is None else grid.scale / self.scale

    def quantize(self, x: torch.Tensor) -> torch.Tensor:
        if self.factors is not None:
            x = x / along(self.factors, self.axis, x.dim())
        return quantize_linear(x, self.scale, self.zero_point)

    def dequantize(self, q: torch.Tensor) -> torch.Tensor:
        x = self.dequantize_evenly(q)
        return x if self.factors is None else x * along(self.factors, self.axis, x.dim())

    def dequantize_evenly(self, q: torch.Tensor) -> torch.Tensor:
        """As if all channels had the one scale. A layer has their factors in its weights."""
        return dequantize_linear(q, self.scale, self.zero_point)


def with_one_zero_point(grid: Grid) -> Grid:
    """The finest grid that covers this one, and whose channels share their zero point."""
    if len(grid.zero_point.unique()) == 1:
        return grid
    choices = torch.arange(1.0, grid.limit)[:, None]
    below, above = (
        grid.zero_point / choices,
        (grid.limit - grid.zero_point) / (grid.limit - choices),
    )
    stretches = below.maximum(above)
    best = stretches.square().sum(1).argmin()
    return Grid(
        grid.scale * stretches[best], choices[best].expand_as(grid.scale), grid.axis, grid.limit
    )
