"""Ops without weights, on quint8 tensors.

Many of torch's quantized operators choose their kernel by the process-wide engine at run time,
and some of QNNPACK's are wrong. Only forms that never look at that setting are called here.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from qcore.plugins import NonFiniteError, Operation, Quantize
from qcore.torch_engines._coding import Coding, unwrap
from qcore.torch_engines._engine import quantized_operator

_ARITHMETIC = {"add": "add", "add+relu": "add_relu", "mul": "mul", "mul+relu": "mul_relu"}
_WINDOW = "kernel_size", "stride", "padding", "dilation"


def build_operation(operation: Operation) -> nn.Module:
    pattern, options, output = operation.pattern, operation.options, operation.epilogue.output
    sources = [Coding(grid) for grid in operation.inputs if grid]
    target = Coding(output) if output else None
    if len(sources) < len(operation.inputs):
        return ThroughFloat(operation)
    if target and pattern == "max_pool2d" and all(name in options for name in _WINDOW):
        return MaxPool(options, target)
    if target and pattern in _ARITHMETIC and all(each.is_native for each in (*sources, target)):
        return Arithmetic(operation, target)
    if pattern in ("add", "add+relu"):
        return PerChannelAdd(operation, *sources)
    return ThroughFloat(operation)


class QuantizeStep(nn.Module):
    def __init__(self, step: Quantize) -> None:
        super().__init__()
        self._target = Coding(step.grid)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._target.quantize(_finite(x))


class ThroughFloat(nn.Module):
    """Any op on any grids. It reads and writes bytes, and computes in float32 between them."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        output = operation.epilogue.output
        self._sources = [Coding(grid) if grid else None for grid in operation.inputs]
        self._target = Coding(output) if output else None
        self._in_float = dataclasses.replace(
            operation,
            inputs=(None,) * len(self._sources),
            epilogue=dataclasses.replace(operation.epilogue, output=None),
        ).forward

    def forward(self, *tensors: torch.Tensor, **late_options: Any) -> torch.Tensor:
        pairs = zip(self._sources, tensors, strict=True)
        floats = (source.dequantize(x) if source else x for source, x in pairs)
        y = self._in_float(*floats, **late_options)
        if self._target is None:
            return y
        return self._target.quantize(y if all(self._sources) else _finite(y))


class PerChannelAdd(ThroughFloat):
    """A residual add, with the grids of its operands and its result folded into two steps."""

    def __init__(self, operation: Operation, a: Coding, b: Coding) -> None:
        super().__init__(operation)
        self._terms = functools.cache(functools.partial(_add_terms, a, b, self._target))
        output = operation.epilogue.output
        rounding_is_relu = output and not output.zero_point.any()
        self._needs_relu = bool(operation.epilogue.stages) and not rounding_is_relu

    def forward(self, *tensors: torch.Tensor, **late_options: Any) -> torch.Tensor:
        a, b = tensors
        if a.shape != b.shape:
            return super().forward(a, b)
        a_factor, b_factor, offset, zero = self._terms(a.dim())
        y = a.dequantize()
        torch.addcmul(offset, y, a_factor, out=y).addcmul_(b.dequantize(), b_factor)
        if self._needs_relu:
            y.clamp_(min=zero)
        return self._target.round(y) if self._target else y


class Arithmetic(nn.Module):
    def __init__(self, operation: Operation, target: Coding) -> None:
        super().__init__()
        self._target = target
        # Only the overloads that are handed their output ignore the engine.
        self._operator = quantized_operator(_ARITHMETIC[operation.pattern], "out")

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        shape = a.shape if a.shape == b.shape else torch.broadcast_shapes(a.shape, b.shape)
        layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
        return self._operator(a, b, self._target.empty(shape, layout))


class MaxPool(nn.Module):
    """The operator ignores the engine only with `ceil_mode`, which may add a row and a column."""

    def __init__(self, options: Mapping[str, Any], target: Coding) -> None:
        super().__init__()
        self._target, self._keeps_partial_windows = target, options["ceil_mode"]
        given = (options[name] or options["kernel_size"] for name in _WINDOW)
        self._window = [(sizes[0], sizes[-1]) for sizes in given]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel, stride, padding, dilation = self._window
        y = torch.quantized_max_pool2d(x, kernel, stride, padding, dilation, ceil_mode=True)
        height, width = map(_whole_windows, x.shape[2:], *self._window)
        if self._keeps_partial_windows or y.shape[2:] == (height, width):
            return y
        return self._target.wrap(
            unwrap(y).as_strided((*y.shape[:2], height, width), y.stride()).clone()
        )


def _finite(x: torch.Tensor) -> torch.Tensor:
    if not math.isfinite(x.sum()):
        raise NonFiniteError
    return x


def _add_terms(a: Coding, b: Coding, target: Coding | None, rank: int) -> tuple[torch.Tensor, ...]:
    """The operands' factors, the offset of their sum, and what stands for zero in it."""
    unit, zero = (target.factor(rank), target.shift(rank)) if target else (1, torch.zeros(()))
    a_factor, b_factor = a.factor(rank) / unit, b.factor(rank) / unit
    return a_factor, b_factor, zero - a.shift(rank) * a_factor - b.shift(rank) * b_factor, zero


def _whole_windows(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
