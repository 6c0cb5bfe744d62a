"""Symmetric 8-bit weights with one scale per output channel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from qcore._ir.graph import Node
from qcore._ir.layers import Geometry, along
from qcore._weights.rounding import round_balanced

WEIGHT_MAX = 127


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """Stands for `values * scale[output] * input_multiplier[input]`."""

    values: torch.Tensor
    """int8, (outputs, inputs per group, *kernel), for transposed convolutions too."""
    scale: torch.Tensor
    input_multiplier: torch.Tensor | None = None
    """Smoothing: the layer's input is multiplied by this before it is rounded."""

    @classmethod
    def of(
        cls,
        weight: torch.Tensor,
        input_multiplier: torch.Tensor | None = None,
        limit: int = WEIGHT_MAX,
    ) -> QuantizedWeight:
        weight = weight.detach().float()
        if input_multiplier is not None:
            weight = weight / along(input_multiplier, 1, weight.dim())
        scale = weight.flatten(1).abs().amax(1).div(limit).clamp(min=torch.finfo().tiny)
        values = round_balanced(weight / along(scale, 0, weight.dim()), limit)
        return cls(values.contiguous(), scale, input_multiplier)

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        """An embedding lookup in the dequantized weight."""
        rows = torch.embedding(self.values, indices) * torch.embedding(self.scale[:, None], indices)
        return rows if self.input_multiplier is None else rows * self.input_multiplier

    def dequantize(self) -> torch.Tensor:
        weight = self.values * along(self.scale, 0, self.values.dim())
        if self.input_multiplier is not None:
            weight *= along(self.input_multiplier, 1, weight.dim())
        return weight


def dequantized(argument: Any) -> Any:
    """What an operator that runs in float is given for an argument."""
    return argument.dequantize() if isinstance(argument, QuantizedWeight) else argument


def is_worth_a_table(shape: Sequence[int]) -> bool:
    """Narrow embeddings save little, and tend to be attention biases that need their digits."""
    return len(shape) == 2 and shape[0] > 0 and shape[1] >= 16


def float_weight(layer: Node) -> torch.Tensor:
    """A layer's weight as (outputs, inputs per group, *kernel), without its gain."""
    weight = layer.args["weight"]
    if isinstance(weight, QuantizedWeight):
        return weight.dequantize()
    return Geometry.of(layer).torch_layout(weight).float()
