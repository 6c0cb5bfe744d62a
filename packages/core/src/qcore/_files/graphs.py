"""Captured parts, to records and back."""

from typing import Any

import torch

from qcore._capture.captured import Captured
from qcore._capture.structure import is_constant
from qcore._files import schema
from qcore._files.checks.interface import check_interface
from qcore._files.checks.operators import check_call, check_outputs
from qcore._files.checks.shapes import check_node
from qcore._files.classes import find_classes
from qcore._files.constants import ConstantReader, ConstantWriter, item, name_of, named
from qcore._files.errors import require, within
from qcore._ir import ops
from qcore._ir.graph import INPUT, Graph, Node, Range, map_leaves
from qcore._weights.quantized import QuantizedWeight


def encode_part(part: Captured, constants: ConstantWriter) -> schema.PartRecord:
    graph = part.graph
    indices = {node: index for index, node in enumerate((*graph.inputs, *graph.nodes))}

    def encode_value(value: Any) -> Any:
        match value:
            case Node():
                return schema.NodeRef(indices[value])
            case torch.Tensor():
                return constants.view(value)
            case QuantizedWeight():
                return schema.WeightRef(constants.weight(value))
        return value if is_constant(value) else schema.Symbol(name_of(value))

    def encode_node(node: Node) -> schema.NodeRecord:
        with within(f"node {node.name!r}"):
            return schema.NodeRecord(
                target=node.target,
                args=_without_defaults(node.target, map_leaves(encode_value, node.args)),
                name=node.name,
                dtype=name_of(node.dtype) if node.dtype else None,
                shape=tuple(node.shape),
                gain=constants.optional_tensor(node.gain),
                range=_encode_range(node.range, constants) if node.range else None,
                dynamic=node.dynamic,
                float_reason=node.float_reason,
            )

    inputs, nodes = map_leaves(encode_node, [graph.inputs, graph.nodes])
    outputs = map_leaves(encode_value, graph.outputs)
    return schema.PartRecord(inputs, nodes, outputs, part.signature, part.result)


def decode_part(part: schema.PartRecord, constants: ConstantReader) -> Captured:
    """Each node is checked before the next can read it."""
    nodes: list[Node] = []

    def decode_value(value: Any) -> Any:
        match value:
            case schema.NodeRef():
                return item(nodes, value.index, "earlier node")
            case schema.TensorRef():
                return constants.view(value)
            case schema.WeightRef():
                return constants.weight(value.index)
            case schema.Symbol():
                return named(schema.SYMBOLS, value.name)
        return value

    for index, record in enumerate((*part.inputs, *part.nodes)):
        with within(f"node {index} ({record.name!r})"):
            node = Node(
                target=record.target,
                args=map_leaves(decode_value, record.args),
                name=record.name,
                dtype=None if record.dtype is None else named(schema.DTYPES, record.dtype),
                shape=record.shape,
                gain=constants.optional_tensor(record.gain),
                range=_decode_range(record.range, constants) if record.range else None,
                dynamic=record.dynamic,
                float_reason=record.float_reason,
            )
            if index < len(part.inputs):
                require(node.target == INPUT and not node.args, "it stands among the inputs")
            else:
                check_call(node)
                if node.target not in ops.PYTHON_FUNCTIONS:
                    node.args = ops.bind(node.target, **node.args)
            check_node(node)
        nodes.append(node)
    count = len(part.inputs)
    graph = Graph(nodes[:count], nodes[count:], map_leaves(decode_value, part.outputs))
    check_outputs(graph.outputs)
    check_interface(graph, part.signature, part.result)
    return Captured(graph, part.signature, part.result, find_classes(part.result))


def _without_defaults(target: str, args: dict[str, Any]) -> dict[str, Any]:
    if target == INPUT or target in ops.PYTHON_FUNCTIONS:
        return args
    # By repr, because 1, 1.0 and True are equal in Python and not to an operator.
    defaults = {
        name: repr(each.default_value)
        for name, each in ops.parameters_of(target).items()
        if each.has_default_value()
    }
    return {name: value for name, value in args.items() if repr(value) != defaults.get(name)}


def _encode_range(bounds: Range, constants: ConstantWriter) -> schema.RangeRecord:
    low, high = constants.tensor(bounds.low), constants.tensor(bounds.high)
    return schema.RangeRecord(low, high, bounds.axis)


def _decode_range(record: schema.RangeRecord, constants: ConstantReader) -> Range:
    return Range(constants.tensor(record.low), constants.tensor(record.high), record.axis)
