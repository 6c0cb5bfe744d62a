"""How a tensor on one of core's grids travels as a quint8 tensor."""

import functools
from collections.abc import Callable, Sequence

import torch

from qcore.plugins import Grid, along
from qcore.torch_engines._engine import spend_deprecation_warning

# The engines multiply and divide scales in float32, where more extreme ones would overflow.
_SAFE_SCALES = 2.0**-30, 2.0**30


class Coding:
    """A quint8 tensor is labelled with one scale and one zero point, whatever its grid.

    Where those cannot describe the grid, the bytes are still the grid's. `q.dequantize()` then
    differs from the value by a `shift` and a `factor`: the value is `(that - shift) * factor`.
    """

    def __init__(self, grid: Grid) -> None:
        spend_deprecation_warning()
        self.grid = grid
        smallest, largest = _SAFE_SCALES
        self.is_native = grid.axis is None and smallest < float(grid.scale) < largest
        """Whether the label says it all, so that torch's operators read the right values."""
        self.has_one_zero_point = len(grid.zero_point.unique()) == 1
        self.scale = float(grid.scale) if self.is_native else 1.0
        self.zero_point = int(grid.zero_point[0]) if self.has_one_zero_point else 0
        self.shift = by_rank(grid.zero_point - self.zero_point, grid.axis)
        self.factor = by_rank(grid.scale / self.scale, grid.axis)
        self._inverse_factor = by_rank(self.scale / grid.scale, grid.axis)

    def empty(
        self, shape: Sequence[int], layout: torch.memory_format = torch.contiguous_format
    ) -> torch.Tensor:
        return torch._empty_affine_quantized(
            shape,
            scale=self.scale,
            zero_point=self.zero_point,
            dtype=torch.quint8,
            memory_format=layout,
        )

    def wrap(self, x: torch.Tensor) -> torch.Tensor:
        """A quint8 view of a uint8 tensor."""
        return _point_at(self.empty([0]), x)

    def quantize(self, x: torch.Tensor) -> torch.Tensor:
        if not self.is_native:
            x = torch.addcmul(self.shift(x.dim()), x, self._inverse_factor(x.dim()))
        return self.round(x)

    def round(self, x: torch.Tensor) -> torch.Tensor:
        """The inverse of `q.dequantize()`: it goes by the label alone."""
        return torch.quantize_per_tensor(x, self.scale, self.zero_point, torch.quint8)

    def dequantize(self, q: torch.Tensor) -> torch.Tensor:
        x = q.dequantize()
        if not self.has_one_zero_point:
            x.sub_(self.shift(x.dim()))
        return x if self.is_native else x.mul_(self.factor(x.dim()))


def by_rank(values: torch.Tensor, axis: int | None) -> Callable[[int], torch.Tensor]:
    """`along`, remembered: a reshape on every call shows in the time of a small layer."""
    return functools.cache(functools.partial(along, values, axis))


def unwrap(q: torch.Tensor) -> torch.Tensor:
    """A uint8 view of a quint8 tensor. `int_repr` would copy it."""
    return _point_at(torch.empty(0, dtype=torch.uint8), q)


def _point_at(view: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return view.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
