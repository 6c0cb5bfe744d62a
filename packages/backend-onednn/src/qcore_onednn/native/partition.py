"""Gather each run of supported nodes into one native program."""

import operator
from collections import defaultdict
from collections.abc import Mapping

from torch import fx, nn

from qcore.plugins import Layer
from qcore_onednn import _native, library, settings
from qcore_onednn.native import isa, tables
from qcore_onednn.native.kernels import Kernel, is_about_sizes, kernel_for
from qcore_onednn.native.program import NativeProgram


def lower(model: fx.GraphModule) -> nn.Module:
    chosen = isa.best_kernels()
    layers = [each for each in map(_reference, model.graph.nodes) if isinstance(each, Layer)]
    with tables.pooled(sum(layer.weight.numel() for layer in layers)):
        kernels = {
            node: kernel
            for node in model.graph.nodes
            if not _belongs_to_library(node) and (kernel := kernel_for(node, chosen))
        }
    graph, modules = fx.Graph(), {}
    copies: dict[fx.Node, fx.Node] = {}

    def copied(node: fx.Node) -> fx.Node:
        if node not in copies:
            if node.op in ("get_attr", "call_module"):
                modules[node.target] = getattr(model, str(node.target))
            copies[node] = graph.node_copy(node, copied)
        return copies[node]

    for level, nodes in sorted(_levels(model.graph, kernels).items()):
        if level % 2 == 0 or not any(isinstance(_reference(node), Layer) for node in nodes):
            for node in nodes:
                copied(node)
            continue
        program, inputs, outputs = _extract(model, nodes, kernels, chosen)
        if (inputs, tuple(outputs)) == _interface(model.graph) and len(nodes) == _count_calls(
            model
        ):
            return program
        modules[f"program_{level}"] = program
        call = graph.call_module(f"program_{level}", tuple(map(copied, inputs)))
        for index, output in enumerate(outputs):
            copies[output] = graph.call_function(operator.getitem, (call, index))
    copied(model.graph.output_node())
    return fx.GraphModule(modules, graph)  # type: ignore[arg-type]


def _levels(graph: fx.Graph, kernels: Mapping[fx.Node, Kernel]) -> dict[int, list[fx.Node]]:
    """Nodes by the earliest turn in which they can run. Python takes the even turns."""
    level_of: dict[fx.Node, int] = {}
    for node in graph.nodes:
        level = max((level_of[source] for source in node.all_input_nodes), default=0)
        takes_turn = not is_about_sizes(node) and level % 2 != (node in kernels)
        level_of[node] = level + takes_turn
    # Sizes wait for their first reader, since within a program they cost nothing.
    for node in filter(is_about_sizes, reversed(graph.nodes)):
        level_of[node] = min((level_of[user] for user in node.users), default=0)
    levels = defaultdict(list)
    for node, level in level_of.items():
        if node.op not in ("get_attr", "output"):
            levels[level].append(node)
    return levels


def _extract(
    model: fx.GraphModule,
    nodes: list[fx.Node],
    kernels: Mapping[fx.Node, Kernel],
    chosen: _native.Kernels,
) -> tuple[NativeProgram, list[fx.Node], list[fx.Node]]:
    """The program for these nodes, and the nodes that it reads and that it stands for."""
    members = set(nodes)
    sources = {source for node in nodes for source in node.all_input_nodes} - members
    inputs = [node for node in model.graph.nodes if node in sources and node.op != "get_attr"]
    readers_outside = (
        each for node in model.graph.nodes if node not in members for each in node.all_input_nodes
    )
    outputs = list(dict.fromkeys(node for node in readers_outside if node in members))

    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in (*(source for source in sources if source.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    own_kernels = {copies[node]: kernels[node] for node in nodes}
    return NativeProgram(fx.GraphModule(model, graph), own_kernels, chosen), inputs, outputs


def _interface(graph: fx.Graph) -> tuple[list[fx.Node], object]:
    return list(graph.find_nodes(op="placeholder")), graph.output_node().args[0]


def _count_calls(model: fx.GraphModule) -> int:
    return sum(node.op.startswith("call_") for node in model.graph.nodes)


def _reference(node: fx.Node) -> nn.Module | None:
    return node.meta.get("reference")


def _belongs_to_library(node: fx.Node) -> bool:
    layer = _reference(node)
    has_choice = not settings.forced_kernels() and isa.instruction_set() == "avx512_vnni"
    return isinstance(layer, Layer) and library.is_faster(layer) and has_choice
