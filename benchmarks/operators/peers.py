"""One layer on torch's own int8 operators, called directly, with no module in the way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.ao.quantization import MinMaxObserver, default_per_channel_weight_observer

from benchmarks.quiet import quiet

Layer = nn.Conv2d | nn.Linear
Call = Callable[[], Tensor]


@dataclass(frozen=True)
class Peer:
    int8_to_int8: Call
    float_to_float: list[Call]
    """Every way that the engine offers. The fastest one counts."""


class _PackedLayer:
    """A layer on `torch.ops.quantized`, calibrated on `x`."""

    def __init__(self, engine: str, layer: Layer, x: Tensor) -> None:
        torch.backends.quantized.engine = engine
        ops = torch.ops.quantized
        self.x = x
        self.input_range = _scale_and_zero_point(x)
        self.output_range = _scale_and_zero_point(layer(x))
        observer = default_per_channel_weight_observer()
        observer(layer.weight)
        scales, zeros = observer.calculate_qparams()
        self.weight = torch.quantize_per_channel(layer.weight, scales, zeros, 0, torch.qint8)
        if isinstance(layer, nn.Linear):
            self.operator = ops.linear
            self.packed = ops.linear_prepack(self.weight, layer.bias)
        else:
            self.operator = ops.conv2d
            self.packed = ops.conv2d_prepack(self.weight, layer.bias, *_geometry(layer))

    def quantize_input(self) -> Tensor:
        return torch.quantize_per_tensor(self.x, *self.input_range, torch.quint8)

    def run(self, quantized: Tensor) -> Tensor:
        return self.operator(quantized, self.packed, *self.output_range)

    def as_peer(self, *shortcuts: Call) -> Peer:
        return Peer(
            partial(self.run, self.quantize_input()),
            [lambda: self.run(self.quantize_input()).dequantize(), *shortcuts],
        )


@quiet()
def fbgemm(layer: Layer, x: Tensor) -> Peer:
    packed = _PackedLayer("fbgemm", layer, x)
    if isinstance(layer, nn.Conv2d):
        return packed.as_peer()
    fused = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return packed.as_peer(partial(fused, x, *packed.input_range, packed.packed))


@quiet()
def onednn(layer: Layer, x: Tensor) -> Peer:
    """Also through `torch.ops.onednn`, whose kernels write float themselves."""
    packed = _PackedLayer("onednn", layer, x)
    ops = torch.ops.onednn
    integers = packed.weight.int_repr()
    scales = packed.weight.q_per_channel_scales().float()
    zeros = packed.weight.q_per_channel_zero_points()
    geometry = _geometry(layer) if isinstance(layer, nn.Conv2d) else ()
    if isinstance(layer, nn.Linear):
        operator = ops.qlinear_pointwise.default
        weight = ops.qlinear_prepack(integers, x.shape)
    else:
        operator = ops.qconv_pointwise.default
        weight = ops.qconv_prepack(integers, scales, *packed.input_range, *geometry, x.shape)
    float_output: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")
    arguments = (*packed.input_range, weight, scales, zeros, layer.bias, *geometry, *float_output)
    return packed.as_peer(lambda: operator(packed.quantize_input().int_repr(), *arguments))


PEERS = {"FBGEMM": fbgemm, "oneDNN": onednn}


def _scale_and_zero_point(values: Tensor) -> tuple[float, int]:
    observer = MinMaxObserver()
    observer(values)
    scale, zero_point = observer.calculate_qparams()
    return float(scale), int(zero_point)


def _geometry(conv: nn.Conv2d) -> tuple[object, ...]:
    return conv.stride, conv.padding, conv.dilation, conv.groups
