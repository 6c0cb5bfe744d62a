"""Which nodes a backend could run in int8, and why not the others."""

from collections.abc import Mapping

import torch

from qcore._fuse import is_plain_arithmetic
from qcore._ir.graph import Node, leaves
from qcore._ir.interpreter import has_constant_table
from qcore._ir.layers import keeps_channels, multiply_adds
from qcore._ir.ops import Kind
from qcore._reference.modules import tensor_parameters
from qcore._weights.quantized import QuantizedWeight
from qcore.plugins._config import BackendConfig


def tensor_inputs(node: Node) -> list[Node | torch.Tensor]:
    return list(leaves([node.args[name] for name in tensor_parameters(str(node.op))]))


def is_operation(node: Node) -> bool:
    """Whether an Operation module can stand for the node, in int8 or in float."""
    if node.kind in (None, Kind.LAYER, Kind.RESHAPE, Kind.TABLE) or node.dtype != torch.float32:
        return False
    if node.kind is Kind.ARITHMETIC:
        return is_plain_arithmetic(node)
    return all(getattr(each, "dtype", None) == torch.float32 for each in tensor_inputs(node))


class Eligibility:
    def __init__(self, config: BackendConfig, declined: Mapping[Node, str]) -> None:
        self._config, self._declined = config, declined

    def is_static(self, layer: Node) -> bool:
        """Whether a layer reads calibrated uint8, rather than find its scales at run time."""
        if layer.op not in self._config.ops or not layer.args["input"].range:
            return False
        prefers_dynamic = layer.dynamic or not layer.range
        return not (prefers_dynamic and layer.op in self._config.dynamic_ops)

    def obstacle(self, node: Node) -> str | None:
        """Why the node must run in float, whatever its neighbours do."""
        if reason := node.float_reason or self._declined.get(node):
            return reason
        if node.kind is Kind.LAYER:
            return self._layer_obstacle(node)
        if node.kind is Kind.TABLE:
            is_int8 = isinstance(node.args["weight"], QuantizedWeight)
            return (
                None
                if is_int8 and has_constant_table(node)
                else "its rows are short, or not constant float32"
            )
        if multiply_adds(node):
            return "it multiplies two activations, which have no weights to quantize"
        if node.op not in self._config.ops or not is_operation(node):
            return "the backend has no int8 form of it"
        inputs = tensor_inputs(node)
        if not all(isinstance(each, Node) and each.range for each in (*inputs, node)):
            return "it has no calibrated range"
        return _shape_obstacle(node)

    def _layer_obstacle(self, layer: Node) -> str | None:
        if not isinstance(layer.args["weight"], QuantizedWeight):
            return "its weight is not a constant float matrix or filter"
        if self.is_static(layer) or layer.op in self._config.dynamic_ops:
            return None
        needs_data = layer.op in self._config.ops
        return f"the backend has no int8 {layer.op}" + " without calibration" * needs_data


def _shape_obstacle(node: Node) -> str | None:
    rank = len(node.shape)
    if node.kind is Kind.SELECT and rank < 3 + (node.op != "pad"):
        return "it has no batch axis"
    if not keeps_channels(node):
        return "it pads channels, or with a value other than zero"
    return None
