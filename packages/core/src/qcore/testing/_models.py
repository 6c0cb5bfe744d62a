"""Small float models that put an op or a pattern between int8 layers."""

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from qcore import plugins
from qcore.testing._cases import Case

# Engines have fast paths for multiples of 8, and wider vectors are left with a remainder.
CHANNELS = 24
_IMAGE = (CHANNELS, 6, 6)

_ARITHMETIC = {"add": operator.add, "mul": operator.mul}
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.2),
    "avg_pool2d": lambda x: functional.avg_pool2d(x, 3, 2, 1),
    "adaptive_avg_pool2d": lambda x: functional.adaptive_avg_pool2d(x, 2),
    "max_pool2d": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "upsample_bilinear2d": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "upsample_nearest2d": lambda x: functional.interpolate(x, scale_factor=2),
    "pad": lambda x: functional.pad(x, (1, 2, 0, 1)),
    "slice": lambda x: x[:, 3:14],
    "channel_shuffle": lambda x: functional.channel_shuffle(x, 4),
}


def model_for(case: Case, static_ops: Collection[str]) -> tuple[nn.Module, tuple[int, ...]]:
    """The model, and the shape of one sample of its input."""
    head, *stages = case.ops
    if head not in plugins.LAYERS:
        return _AroundOperation(case.ops, "conv2d" in static_ops).eval(), _IMAGE
    model = _FusedLayer(head, stages) if stages else _LayerVariants(head)
    return model.eval(), (CHANNELS, *(7, 6, 5)[: _spatial_rank(head)])


class _LayerVariants(nn.Module):
    """One layer op with each kind of option. It reads and writes both float and uint8."""

    def __init__(self, op: str) -> None:
        super().__init__()
        self.first, self.last = _layer(op), _layer(op)
        options: dict[str, dict[str, Any]] = {"narrow": {"outputs": 3, "bias": False}}
        if op != "linear":
            options |= {
                "pointwise": {"kernel_size": 1, "padding": 0},
                "strided": {"stride": 2} | ({"output_padding": 1} if "transpose" in op else {}),
                "dilated": {"dilation": 2, "padding": 2},
                "grouped": {"groups": 2},
                "depthwise": {"groups": CHANNELS},
            }
        self.variants = nn.ModuleDict({name: _layer(op, **each) for name, each in options.items()})
        # Equal weights all round to the largest value, where 16-bit sums of pairs overflow.
        self.variants["saturating"] = saturating = _layer(op)
        saturating.weight.fill_(saturating.weight.abs().mean() / 2)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        y = self.first(x)
        return [self.last(y), *(layer(y) for layer in self.variants.values())]


class _FusedLayer(nn.Module):
    def __init__(self, op: str, stages: list[str]) -> None:
        super().__init__()
        self.first, self.fused, self.last = _layer(op), _layer(op), _layer(op)
        self.stages = stages

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        y = self.first(x)
        return [self.last(_apply(self.stages, self.fused(y), y))]


class _AroundOperation(nn.Module):
    """The op's inputs have other readers too, so that it cannot fuse with their layers."""

    def __init__(self, ops: list[str], has_convolutions: bool) -> None:
        super().__init__()
        self.ops, self.norm = ops, nn.BatchNorm2d(CHANNELS)
        for tensor in (*self.norm.parameters(), *self.norm.buffers()):
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
        neighbour = _pointwise if has_convolutions else _ImageLinear
        self.left, self.right, self.other_reader = (neighbour(_IMAGE) for _ in range(3))
        sample = torch.zeros(1, *_IMAGE)
        self.last = neighbour(self._operate(sample, sample).shape[1:])

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        y, z = self.left(x), self.right(x)
        return [self.last(self._operate(y, z)), self.other_reader(y), self.other_reader(z)]

    def _operate(self, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        match self.ops:
            case ["batch_norm", *stages]:
                y = self.norm(y)
            case ["cat", *stages]:
                y = torch.cat([y, z], 1)
            case [head, *stages]:
                y = _apply([head], y, z)
        return _apply(stages, y, z if z.shape == y.shape else torch.full((1,), 0.5))


class _ImageLinear(nn.Linear):
    """The neighbour of an op on images, for a backend without convolutions."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(math.prod(shape), math.prod(_IMAGE))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.flatten(1)).view(-1, *_IMAGE)


def _pointwise(shape: tuple[int, ...]) -> nn.Module:
    return _layer("conv2d", inputs=shape[0], kernel_size=1, padding=0)


def _layer(op: str, inputs: int = CHANNELS, outputs: int = CHANNELS, **options: Any) -> Any:
    """By default it keeps its input's shape, and its size, so that activations bend."""
    if op == "linear":
        layer = nn.Linear(inputs, outputs, **options)
    else:
        cls = getattr(nn, f"Conv{'Transpose' * ('transpose' in op)}{_spatial_rank(op)}d")
        layer = cls(inputs, outputs, **{"kernel_size": 3, "padding": 1} | options)
    layer.weight.mul_(2)
    return layer


def _spatial_rank(op: str) -> int:
    return 0 if op == "linear" else int(op[-2])


def _apply(ops: list[str], x: torch.Tensor, operand: torch.Tensor) -> torch.Tensor:
    def step(y: torch.Tensor, op: str) -> torch.Tensor:
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](y, operand)
        return (_FUNCTIONS.get(op) or getattr(functional, op))(y)

    return functools.reduce(step, ops, x)
