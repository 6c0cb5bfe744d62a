"""Swap the reference modules for those that trace to ONNX."""

import dataclasses
from typing import Any

import torch
from torch import fx, nn

from qcore._ir.graph import Graph
from qcore._ir.layers import along
from qcore._onnx.operators import OnnxGrid, dequantize_linear, quantize_linear, with_one_zero_point
from qcore._reference.build import build_reference
from qcore._reference.grid import SMALLEST_SCALE, Grid, fit
from qcore._reference.modules import Epilogue, Layer, Operation, Quantize
from qcore.plugins import ACTIVATIONS, LAYERS, BackendConfig

# Rounding around other ops would cost accuracy and gain a runtime nothing.
_OPS = LAYERS | {"add", "cat", "max_pool2d"}
_CONFIG = BackendConfig(ops=_OPS, dynamic_ops=LAYERS, per_channel_ops=_OPS)
_PATTERNS = {f"{head}+{activation}" for head in LAYERS | {"add"} for activation in ACTIVATIONS}
# Runtimes round a bias to int32, in steps of the layer's scale.
_LARGEST_BIAS_STEPS = 2**30


def traceable_model(graph: Graph) -> fx.GraphModule:
    model = build_reference(graph, _CONFIG, _PATTERNS, {}).module
    for name, module in list(model.named_children()):
        match module:
            case Layer():
                model.add_module(name, _OnnxLayer(module))
            case Operation():
                module.inputs = tuple(map(_onnx_grid, module.inputs))
                module.epilogue = _onnx_epilogue(module.epilogue)
            case Quantize():
                module.grid = _onnx_grid(module.grid)
    return model


class _OnnxLayer(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        layer = _with_one_output_scale(_with_one_input_zero_point(layer))
        self._geometry, self._axis = layer.geometry, layer.axis
        self._input: OnnxGrid | None = _onnx_grid(layer.input)
        self._epilogue = _onnx_epilogue(layer.epilogue)
        self._multiplier, self._granularity = layer.input_multiplier, layer.granularity

        # A folded batch norm can make a scale negative or zero, which ONNX's must not be.
        least = layer.bias.abs() / _LARGEST_BIAS_STEPS * (layer.input is not None)
        scale = layer.scale.abs().maximum(least).clamp(min=SMALLEST_SCALE)
        weight = (layer.weight * along(layer.scale / scale, 0, layer.weight.dim())).round()
        self.bias, self.scale = layer.bias, scale / self._input.scale if self._input else scale
        self.weight_sums = weight.flatten(1).sum(1) * scale
        # MatMul takes its weight transposed.
        self._weight_axis = int(layer.op == "linear")
        self.weight = weight.movedim(0, self._weight_axis).to(torch.int8).contiguous()
        self.zero_point = torch.zeros(len(scale), dtype=torch.int8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = dequantize_linear(self.weight, self.scale, self.zero_point, self._weight_axis)
        if not self._input:
            y = self._with_run_time_scales(x, weight)
        elif self._geometry.stride:
            y = self._geometry.apply(self._input.dequantize_evenly(x), weight, self.bias)
        else:
            y = self._input.dequantize_evenly(x) @ weight + self.bias
        return self._epilogue(y)

    def _with_run_time_scales(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """DynamicQuantizeLinear would give the whole batch one scale, so we find them ourselves."""
        if self._multiplier is not None:
            x = x * along(self._multiplier, self._axis, x.dim())
        first = {"row": None, "sample": 1, "channel": 2}[self._granularity]
        axes = list(range(first, x.dim())) if first else [self._axis]
        scale, zero_point = fit(x.amin(axes, True), x.amax(axes, True), _CONFIG.activation_max)
        unit = torch.tensor(1.0), torch.tensor(0, dtype=torch.uint8)
        steps = dequantize_linear(quantize_linear(x / scale + zero_point, *unit), *unit)
        if self._geometry.stride:
            sums = self._geometry.apply(steps - zero_point, weight)
        else:
            # The zero point comes off afterwards, so that a runtime sees a product of integers.
            sums = steps @ weight - zero_point * self.weight_sums
        return sums * scale + along(self.bias, self._axis, x.dim())


def _with_one_input_zero_point(layer: Layer) -> Layer:
    """Only a depthwise layer can have several. Its own scales include those of its input."""
    if not layer.input or (grid := with_one_zero_point(layer.input)) is layer.input:
        return layer
    stretch = (grid.scale / layer.input.scale).repeat_interleave(
        len(layer.scale) // len(grid.scale)
    )
    return dataclasses.replace(layer, input=grid, scale=layer.scale * stretch)


def _with_one_output_scale(layer: Layer) -> Layer:
    """Fold the output's factors into the layer, since a float step there would stop a fusion."""
    grid, stages = layer.epilogue.output, layer.epilogue.stages
    if not grid or any(each.op != "relu" for each in stages):
        return layer
    grid = with_one_zero_point(grid)
    even = Grid(grid.scale.amax(0, keepdim=True), grid.zero_point[:1], None, grid.limit)
    gain = even.scale / grid.scale
    epilogue = dataclasses.replace(layer.epilogue, output=even)
    return dataclasses.replace(
        layer, scale=layer.scale * gain, bias=layer.bias * gain, epilogue=epilogue
    )


def _onnx_grid(grid: Grid | None) -> Any:
    return OnnxGrid(grid) if grid else None


def _onnx_epilogue(epilogue: Epilogue) -> Epilogue:
    """None of our patterns has operands."""
    return dataclasses.replace(epilogue, output=_onnx_grid(epilogue.output))
