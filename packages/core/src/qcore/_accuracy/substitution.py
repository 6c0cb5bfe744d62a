"""Run a float graph in which only a few layers are int8."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from qcore._ir import interpreter
from qcore._ir.graph import Graph, Node
from qcore._reference.build import build_reference
from qcore._reference.modules import Epilogue, Layer, Lookup
from qcore._runtime.executable import Executable

Substitute = Layer | Lookup


def substitutes(lowered: Executable) -> dict[Node, Substitute]:
    """The graph's int8 layers and tables, each without what the backend would fuse to it."""
    backend = lowered.backend
    in_float = {unit.head: reason for unit, reason in lowered.float_reasons.items() if reason}
    reference = build_reference(lowered.graph, backend.config, backend.patterns, in_float)
    found: dict[Node, Substitute] = {}
    for step in reference.module.graph.find_nodes(op="call_module"):
        module = step.meta["reference"]
        if isinstance(module, Layer):
            found[step.meta["unit"].head] = dataclasses.replace(module, epilogue=Epilogue())
        elif isinstance(module, Lookup):
            found[step.meta["unit"].head] = module
    return found


def run_with(graph: Graph, chosen: Mapping[Node, Substitute], *inputs: torch.Tensor) -> list[Any]:
    def substitute(node: Node, arguments: dict[str, Any], result: Any) -> Any:
        match chosen.get(node):
            case Lookup() as table:
                return table(arguments["indices"])
            case Layer() as layer:
                x = arguments["input"]
                return layer(layer.input.quantize(x) if layer.input else x)
        return result

    return interpreter.run(graph, inputs, substitute)
