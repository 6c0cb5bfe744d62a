"""Run a graph in float, one node at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from qcore._ir import ops
from qcore._ir.graph import Graph, Node, map_leaves
from qcore._ir.layers import Geometry, along
from qcore._weights.quantized import QuantizedWeight, dequantized, float_weight, is_worth_a_table

Visitor = Callable[[Node, dict[str, Any], Any], Any]
"""Sees a node, its arguments and its result, and returns the result to go on with."""


def run(graph: Graph, inputs: Sequence[torch.Tensor], visit: Visitor | None = None) -> list[Any]:
    values: dict[Node, Any] = {}
    unread = {node: len(readers) for node, readers in graph.readers().items()}

    def take(value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        unread[value] -= 1
        return values[value] if unread[value] else values.pop(value)

    for node, tensor in zip(graph.inputs, inputs, strict=True):
        values[node] = visit(node, {}, tensor) if visit else tensor
    for node in graph.nodes:
        arguments = map_leaves(take, node.args)
        result = evaluate(node, arguments)
        values[node] = visit(node, arguments, result) if visit else result
    return [take(output) for output in graph.outputs]


def evaluate(node: Node, arguments: dict[str, Any]) -> Any:
    if has_constant_weight(node):
        return Geometry.of(node).apply(arguments["input"], folded_weight(node), arguments["bias"])
    if has_constant_table(node) and isinstance(table := node.args["weight"], QuantizedWeight):
        return table.rows(arguments["indices"])
    return ops.call(node.target, map_leaves(dequantized, arguments))


def has_constant_weight(node: Node) -> bool:
    """Whether this is a layer in the form that `simplify` gives to those that can be quantized."""
    return (
        node.kind is ops.Kind.LAYER
        and node.dtype == torch.float32
        and isinstance(node.args["input"], Node)
        and isinstance(node.args["weight"], torch.Tensor | QuantizedWeight)
        and len(node.args["weight"].shape) == (2 if node.op == "linear" else len(node.shape))
        and 0 not in node.args["weight"].shape
        and not isinstance(node.args["bias"], Node)
    )


def has_constant_table(node: Node) -> bool:
    """Whether this is an embedding lookup that can be quantized."""
    table = node.args.get("weight")
    is_lookup = node.kind is ops.Kind.TABLE and node.dtype == torch.float32
    return (
        is_lookup
        and isinstance(table, torch.Tensor | QuantizedWeight)
        and is_worth_a_table(table.shape)
    )


def folded_weight(layer: Node) -> torch.Tensor:
    weight = float_weight(layer)
    return weight if layer.gain is None else weight * along(layer.gain, 0, weight.dim())
