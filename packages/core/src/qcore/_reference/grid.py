"""How float tensors map to unsigned 8-bit ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from qcore._errors import NonFiniteError
from qcore._ir.graph import Range
from qcore._ir.layers import along

SMALLEST_SCALE = 1e-30


@dataclass(frozen=True, eq=False)
class Grid:
    """A uint8 value `q` in [0, limit] stands for `(q - zero_point) * scale`.

    `scale` and `zero_point` are float32 vectors, with one entry per index of `axis`, or a
    single one if `axis` is None. Zero points are whole numbers, so zero is always exact.
    """

    scale: torch.Tensor
    zero_point: torch.Tensor
    axis: int | None
    limit: int

    @classmethod
    def covering(cls, expected: Range, limit: int) -> Grid:
        return cls(*fit(expected.low, expected.high, limit), expected.axis, limit)

    def quantize(self, x: torch.Tensor) -> torch.Tensor:
        """Raises NonFiniteError rather than turn a NaN into a number."""
        require_finite(x)
        scale, zero_point = self._over(x)
        return round_to_steps(x, scale, zero_point, self.limit)

    def dequantize(self, q: torch.Tensor) -> torch.Tensor:
        scale, zero_point = self._over(q)
        return q.float().sub_(zero_point).mul_(scale)

    def _over(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return along(self.scale, self.axis, x.dim()), along(self.zero_point, self.axis, x.dim())


def fit(low: torch.Tensor, high: torch.Tensor, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and the zero point that cover these bounds, and zero."""
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = ((high - low) / limit).clamp(min=SMALLEST_SCALE)
    return scale, (-low / scale).round()


def round_to_steps(
    x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, limit: int
) -> torch.Tensor:
    return (x * scale.reciprocal()).add_(zero_point).round_().clamp_(0, limit).to(torch.uint8)


def require_finite(x: torch.Tensor) -> None:
    if not math.isfinite(x.sum()):
        raise NonFiniteError
