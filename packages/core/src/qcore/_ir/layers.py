"""What the steps need to know about a convolution or a linear."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from qcore._ir.graph import Node


@dataclass(frozen=True)
class Geometry:
    """A convolution's options, one entry per spatial axis. A linear has no such axes."""

    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    output_padding: tuple[int, ...] = ()
    groups: int = 1
    transposed: bool = False

    @classmethod
    def of(cls, layer: Node) -> "Geometry":
        if layer.op == "linear":
            return cls()
        rank = len(layer.shape) - 2

        def per_axis(option: str) -> tuple[int, ...]:
            values = layer.args.get(option, [0])
            return tuple(values) * (rank // len(values))

        options = map(per_axis, ("stride", "padding", "dilation", "output_padding"))
        return cls(*options, layer.args["groups"], "output_padding" in layer.args)  # type: ignore[call-arg, arg-type]

    def apply(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Run the layer in float. `weight` is (outputs, inputs per group, *kernel)."""
        if not self.stride:
            return torch.nn.functional.linear(x, weight, bias)
        options = (
            self.stride,
            self.padding,
            self.dilation,
            self.transposed,
            self.output_padding or [0],
        )
        return torch.convolution(x, self.torch_layout(weight), bias, *options, self.groups)

    def torch_layout(self, weight: torch.Tensor) -> torch.Tensor:
        """Convert a weight from our layout to the one that torch's operator takes, or back."""
        return swap_channels(weight, self.groups) if self.transposed else weight

    def phase_filters(self, weight: torch.Tensor) -> torch.Tensor:
        """A transposed convolution's weight as (outputs, phases, inputs per group, *taps).

        With stride s, the outputs at r, r + s, ... (one phase) read only the taps r, r + s, ...
        So each phase is a plain convolution of stride 1, padded by one less than its taps.
        """
        outputs, inputs, *kernel = weight.shape
        axes = list(zip(kernel, self.dilation, self.stride, strict=True))
        pairs = [
            (math.ceil(((size - 1) * step + 1) / stride), stride) for size, step, stride in axes
        ]
        spread = weight.new_zeros(outputs, inputs, *map(math.prod, pairs))
        spread[:, :, *(slice(0, size * step, step) for size, step, _ in axes)] = weight
        split = spread.view(outputs, inputs, *(size for pair in pairs for size in pair))
        tap_axes, phase_axes = (list(range(first, split.dim(), 2)) for first in (2, 3))
        filters = split.flip(tap_axes).permute(0, *phase_axes, 1, *tap_axes)
        return filters.reshape(outputs, -1, inputs, *(taps for taps, _ in pairs))


def swap_channels(weight: torch.Tensor, groups: int) -> torch.Tensor:
    """Exchange input and output channels, between a transposed layer's layout and ours."""
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def along(values: torch.Tensor, axis: int | None, rank: int) -> torch.Tensor:
    """Shape one value per channel, or one for all (`axis` None), to broadcast over a tensor."""
    if axis is None:
        return values.reshape(())
    return values.reshape([-1 if each == axis % rank else 1 for each in range(rank)])


def channel_axis(layer: Node) -> int:
    return len(layer.shape) - 1 if layer.op == "linear" else 1


def is_depthwise(layer: Node) -> bool:
    """Whether each output channel reads a single input channel."""
    return layer.op != "linear" and 1 < layer.args["groups"] == layer.args["input"].shape[1]


def multiply_adds(node: Node) -> int:
    """Of a convolution, a linear or a matrix product, on the example call. Else 0."""
    operands = [value for value in node.args.values() if hasattr(value, "shape")]
    results = math.prod(node.shape)
    match node.target.split(".")[1]:
        case name if name == "linear" or (name.startswith("conv") and "weight" in node.args):
            channels = node.shape[-1 if name == "linear" else 1]
            positions = results // max(channels, 1)
            if "transpose" in name:
                positions = math.prod(operands[0].shape) // operands[0].shape[1]
            return positions * math.prod(node.args["weight"].shape)
        case "matmul" | "mm" | "bmm":
            return int(results * operands[0].shape[-1])
        case "addmm" | "baddbmm":
            return int(results * operands[1].shape[-1])
        case "scaled_dot_product_attention":
            query, key, value = (operand.shape for operand in operands[:3])
            return int(math.prod(query[:-1]) * key[-2] * (key[-1] + value[-1]))
        case "einsum":
            terms = node.args["equation"].replace(" ", "").split("->")[0].split(",")
            sizes = {
                letter: size
                for term, tensor in zip(terms, node.args["tensors"], strict=True)
                for letter, size in zip(term[::-1], tensor.shape[::-1], strict=False)
            }
            return math.prod(sizes.values()) if len(terms) > 1 else 0
    return 0


def norm_moments(options: Mapping[str, Any]) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The mean and deviation per column after a layer norm or RMS norm with a constant gain."""
    gain, bias = options.get("weight"), options.get("bias")
    if not isinstance(gain, torch.Tensor) or gain.dim() != 1:
        return None
    mean = bias if isinstance(bias, torch.Tensor) else torch.zeros_like(gain)
    return mean.detach().float(), gain.detach().float().abs()


def keeps_channels(node: Node) -> bool:
    """Whether an op that selects values fills each channel with its own, and with zeros."""
    if node.op != "pad":
        return True
    return not node.args["value"] and len(node.args["pad"]) <= 2 * (len(node.shape) - 2)
