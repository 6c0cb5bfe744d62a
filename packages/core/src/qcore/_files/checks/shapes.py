"""A node's constants, options and stated shape agree with each other and with its inputs.

Backends trust these for the ops that they know. ATen checks the others when it runs them.
"""

import math

import torch

from qcore._files.checks.numbers import check_range, check_vector
from qcore._files.checks.operators import is_tensor
from qcore._files.errors import require
from qcore._ir.graph import Node, leaves
from qcore._ir.interpreter import has_constant_weight
from qcore._ir.layers import Geometry, channel_axis
from qcore._ir.ops import Kind
from qcore._reference.eligibility import tensor_inputs
from qcore._weights.quantized import QuantizedWeight

MAX_IMAGE_OPTION = 2**24
"""Of a stride, a padding or a window, so that products of them cannot overflow."""


def check_node(node: Node) -> None:
    if node.range:
        require(node.dtype == torch.float32, "it has a range, but is not float32")
        check_range(node.range, node.shape)
    if node.kind in (Kind.LAYER, Kind.AVERAGE, Kind.SELECT):
        sizes = (each for each in leaves(node.args) if isinstance(each, int))
        require(all(abs(size) <= MAX_IMAGE_OPTION for size in sizes), "an option is too large")
    if has_constant_weight(node):
        _check_layer(node)
        return
    require(node.gain is None, "it has a gain, but no constant weight")
    if node.kind is Kind.LAYER:
        is_int8 = isinstance(node.args["weight"], QuantizedWeight)
        require(not is_int8, "its int8 weight does not fit its input, bias or result")
    elif node.kind is Kind.TABLE:
        table, indices = node.args["weight"], node.args["indices"]
        fits = len(table.shape) == 2 and node.shape == (*indices.shape, table.shape[1])
        require(fits, "its shape does not follow from its table and its indices")
    elif node.op in ("layer_norm", "rms_norm"):
        _check_norm(node)
    elif node.kind not in (None, Kind.ARITHMETIC, Kind.FLOAT):
        _check_operation(node)


def _check_norm(node: Node) -> None:
    count = len(node.args["normalized_shape"])
    require(count and node.args["input"].shape == node.shape, "it does not normalize its input")
    for name in ("weight", "bias"):
        if (factors := node.args.get(name)) is not None:
            require(factors.shape == node.shape[-count:], f"its {name} does not fit its input")


def _check_operation(node: Node) -> None:
    inputs = tensor_inputs(node)
    require(inputs and all(map(is_tensor, inputs)), "its input is not a tensor")
    source = inputs[0]
    if node.kind is Kind.ACTIVATION:
        fits = source.shape == node.shape
    elif node.kind is Kind.RESHAPE:
        fits = math.prod(source.shape) == math.prod(node.shape)
    else:
        fits = any(len(each.shape) == len(node.shape) for each in inputs)
    require(fits, "its shape does not follow from its input's")
    if node.op == "batch_norm":
        vectors = (node.args[name] for name in ("weight", "bias", "running_mean", "running_var"))
        shapes = {getattr(each, "shape", None) for each in vectors if each is not None}
        require(shapes <= {node.shape[1:2]}, "its statistics are not one per channel")


def _check_layer(layer: Node) -> None:
    source, weight = layer.args["input"], layer.args["weight"]
    fits = source.dtype == torch.float32 and len(source.shape) == len(layer.shape) > 0
    require(fits, "its input is not a float32 tensor of its own rank")
    if layer.op != "linear":
        _check_convolution(layer)
    axis = channel_axis(layer)
    if layer.gain is not None:
        check_vector(layer.gain, layer.shape[axis], "its gain")
    if not isinstance(weight, QuantizedWeight):
        return  # It runs in float, on ATen.
    outputs, groups, bias = weight.shape[0], Geometry.of(layer).groups, layer.args["bias"]
    channels = weight.shape[1] * groups, outputs
    fits = channels == (source.shape[axis], layer.shape[axis]) and outputs % groups == 0
    require(fits, "its weight does not fit its channels")
    if bias is not None:
        fits = isinstance(bias, torch.Tensor) and bias.dtype == torch.float32
        shapes = (), (1,), (outputs,), (1, outputs)
        require(fits and bias.shape in shapes, "its bias does not fit its weight")
    if weight.input_multiplier is not None:
        fits = groups == 1 and (not source.range or source.range.axis == axis)
        require(fits, "its input multiplier does not fit its input")


def _check_convolution(layer: Node) -> None:
    rank = len(layer.shape) - 2
    require(str(layer.op).endswith(f"{rank}d"), "its rank is not that of its operator")
    minima = {"stride": 1, "dilation": 1, "groups": 1, "padding": 0, "output_padding": 0}
    for option in sorted(minima.keys() & layer.args.keys()):
        values = list(leaves(layer.args[option]))
        are_sane = all(type(each) is int and each >= minima[option] for each in values)
        require(are_sane and len(values) in (1, rank), f"its {option} is out of range")
    geometry = Geometry.of(layer)
    for axis in range(rank):
        size, kernel = (layer.args[name].shape[2 + axis] for name in ("input", "weight"))
        stride, dilation = geometry.stride[axis], geometry.dilation[axis]
        overhang = (kernel - 1) * dilation - 2 * geometry.padding[axis]
        extra = geometry.output_padding[axis]
        require(extra < max(stride, dilation), "its output_padding is out of range")
        if geometry.transposed:
            expected = (size - 1) * stride + overhang + extra + 1
        else:
            expected = (size - overhang - 1) // stride + 1
        require(layer.shape[2 + axis] == expected, "its shape does not follow from its options")
